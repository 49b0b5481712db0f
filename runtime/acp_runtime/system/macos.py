"""The calls that are specific to macOS. They follow the manual pages, and have not been run on a Mac."""

import ctypes
import os
import sys

assert sys.platform == "darwin"


_libc = ctypes.CDLL(None)


def return_free_memory() -> None:
    _libc.malloc_zone_pressure_relief(None, ctypes.c_size_t(0))  # of every zone, as much as it can


def watch_exit(pid: int) -> int | None:
    """Return None, so that a thread does the waiting."""
    return None


def has_descendants(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except ProcessLookupError, PermissionError:  # it refuses a group that holds only zombies
        return False
    return True


def signal_other_groups(leader: int, number: int) -> None:
    """Do nothing: without a process handle, a signal could reach another process that has reused the id."""
