"""What macOS does in its own way. It follows the manual pages, and has not been run on a Mac."""

import ctypes
import errno
import os
import sys

assert sys.platform == "darwin"


class _SignalInfo(ctypes.Structure):
    """`siginfo_t` of <sys/signal.h>."""

    si_code: int
    si_status: int
    _fields_ = (
        *((name, ctypes.c_int) for name in ("si_signo", "si_errno", "si_code", "si_pid", "si_uid", "si_status")),
        ("rest", ctypes.c_long * 10),
    )


_libc = ctypes.CDLL(None, use_errno=True)


def waitid(kind: int, pid: int, options: int) -> _SignalInfo | None:
    """As `os.waitid`, which Python has here only from 3.13 on."""
    info = _SignalInfo()
    while _libc.waitid(kind, pid, ctypes.byref(info), options):
        if (number := ctypes.get_errno()) != errno.EINTR:
            raise OSError(number, os.strerror(number))
    return info if info.si_pid else None


def return_free_memory() -> None:
    _libc.malloc_zone_pressure_relief(None, ctypes.c_size_t(0))  # of every zone, as much as it can


def watch_exit(pid: int) -> int | None:
    """A thread does the waiting."""
    return None


def has_followers(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except ProcessLookupError, PermissionError:  # it refuses a group that holds only zombies
        return False
    return True


def signal_other_groups(leader: int, number: int) -> None:
    """They are left running: without a handle on a process, a signal could reach a stranger that has got its id."""
