"""The calls that are specific to Linux."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
lazy import ctypes

assert sys.platform == "linux"

_PIDFD_SEND_SIGNAL = 424  # on every processor


def return_free_memory() -> None:
    """Ask glibc to give freed memory back to the system, which it does not do unasked for the middle of its heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def watch_exit(pid: int) -> int | None:
    """Return a descriptor that becomes readable when the process exits. It saves a thread, and half a millisecond."""
    try:
        return os.pidfd_open(pid)
    except AttributeError, OSError:  # not in this build of Python, or in this kernel
        return None


def has_descendants(leader: int) -> bool:
    """Return whether anything that an unreaped leader started is still running."""
    return any(_descendants(leader))


def signal_other_groups(leader: int, number: int) -> None:
    """Signal the other process groups of the leader's session, which `timeout` and job control create."""
    for pid in _descendants(leader):
        with suppress(OSError):
            handle = os.open(f"/proc/{pid}", os.O_RDONLY)  # names this process, whoever gets its id next
            try:
                if os.getsid(pid) == leader and os.getpgid(pid) != leader:
                    _send_signal(handle, number)
            finally:
                os.close(handle)


def _send_signal(handle: int, number: int) -> None:
    """Make the `pidfd_send_signal` system call. Python builds for old systems, such as conda's, lack the function."""
    ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, handle, number, 0, 0)))


def _descendants(leader: int) -> Iterator[int]:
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
