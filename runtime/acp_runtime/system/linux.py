"""What Linux does in its own way."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
lazy import ctypes

assert sys.platform == "linux"

_PIDFD_SEND_SIGNAL = 424  # on every processor

waitid = os.waitid


def return_free_memory() -> None:
    """glibc keeps what was freed in the middle of its heap until it is asked."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def watch_exit(pid: int) -> int | None:
    """A descriptor that is readable once the process has exited. It saves a thread, and half a millisecond."""
    try:
        return os.pidfd_open(pid)
    except AttributeError, OSError:  # not in this build of Python, or in this kernel
        return None


def has_followers(leader: int) -> bool:
    """Whether anything that an unreaped leader started is still running."""
    return any(_followers(leader))


def signal_other_groups(leader: int, number: int) -> None:
    """`timeout` and job control move processes to other groups of the leader's session."""
    for pid in _followers(leader):
        with suppress(OSError):
            handle = os.open(f"/proc/{pid}", os.O_RDONLY)  # names this process, whoever gets its id next
            try:
                if os.getsid(pid) == leader and os.getpgid(pid) != leader:
                    _send_signal(handle, number)
            finally:
                os.close(handle)


def _send_signal(handle: int, number: int) -> None:
    """`signal.pidfd_send_signal` is missing from Pythons that are built to run on old systems too, such as conda's."""
    ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, handle, number, 0, 0)))


def _followers(leader: int) -> Iterator[int]:
    seen = {str(leader)}
    # Look again until nothing is new: a process may fork and exit between the listing and its turn.
    while fresh := set(filter(str.isdigit, os.listdir("/proc"))) - seen:
        seen |= fresh
        yield from (pid for pid in map(int, fresh) if _runs_in_session(pid, leader))


def _runs_in_session(pid: int, leader: int) -> bool:
    try:
        if os.getsid(pid) != leader:
            return False
        with open(f"/proc/{pid}/stat", "rb") as status:
            return not status.read().rpartition(b") ")[2].startswith(b"Z")
    except OSError:
        return False
