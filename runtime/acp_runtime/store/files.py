"""The files beside the SQLite database: leases, reserved disk space, and markers of unfinished erasures."""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress

from acp_runtime import system

_MINIMUM_RESERVE = 512 * 1024
_RESERVE_STEP = 64 * 1024
_MARK_PREFIX = "erasing-"


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


class Leases:
    """Leases as locks on single bytes of one file. The kernel drops them when the process dies, however it dies."""

    def __init__(self, folder: str) -> None:
        self._descriptor = os.open(os.path.join(folder, "leases"), os.O_CREAT | os.O_RDWR, 0o600)
        self.held: set[int] = set()  # a process never conflicts with its own locks

    def acquire(self, number: int) -> bool:
        if number in self.held or not system.try_lock_byte(self._descriptor, number):
            return False
        self.held.add(number)
        return True

    def release(self, number: int) -> None:
        self.held.remove(number)
        system.unlock_byte(self._descriptor, number)

    def close(self) -> None:
        os.close(self._descriptor)


class Reserve:
    """A file of zeros that gives up its space when a deletion meets a full disk.

    Deleting takes room: the database must first grow by the new pages in the write-ahead log, and then the erased rows
    pass through that log. So the reserve covers those pages, the largest write, and some to spare.
    """

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "reserve")
        self._at_rest = max(self._size(), _MINIMUM_RESERVE)  # what it needs when the log is empty
        self._uncovered = 0

    def is_due(self, write_bytes: int) -> bool:
        """Count a write, and return whether `cover` should be called before it."""
        self._uncovered += write_bytes
        return self._uncovered >= _RESERVE_STEP

    def cover(self, write_bytes: int, logged_bytes: int) -> None:
        """Grow so that this write can be erased later. Raises `OSError` if the disk has no room for that."""
        before, needed = self._size(), _MINIMUM_RESERVE + write_bytes
        try:
            self._grow(needed + logged_bytes)
        except OSError as error:
            self._shrink(before)
            if is_disk_full(error):
                raise
        else:
            self._at_rest = max(self._at_rest, needed)
        self._uncovered = 0

    def refill(self) -> None:
        """Take back the space that was given up, or as much as there is."""
        with suppress(OSError):
            self._grow(self._at_rest)

    def release(self) -> None:
        self._shrink(0)

    def release_a_little(self) -> None:
        """Give up enough for SQLite to open the database, which needs 32 KB for the index of its log."""
        self._shrink(max(0, self._size() - 2 * _RESERVE_STEP))

    def trim(self) -> None:
        """Give up the part that covered the write-ahead log."""
        self._shrink(self._at_rest)

    def _size(self) -> int:
        try:
            return os.stat(self._path).st_size
        except OSError:
            return 0

    def _grow(self, size: int) -> None:
        if (missing := size - self._size()) <= 0:
            return
        with open(self._path, "ab", buffering=0, opener=_open_private) as file:
            while missing > 0:
                missing -= file.write(bytes(min(missing, _RESERVE_STEP)))

    def _shrink(self, size: int) -> None:
        if self._size() > size:
            with suppress(OSError):
                os.truncate(self._path, size)


class ErasureMarks:
    """Empty files that ask any process to finish an erasure.

    Each has a name of its own, so a process that has finished one erasure never removes the mark of a later one.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def add(self) -> None:
        os.close(_open_private(os.path.join(self._folder, _MARK_PREFIX + os.urandom(8).hex()), os.O_CREAT))

    def list(self) -> list[str]:
        return [name for name in os.listdir(self._folder) if name.startswith(_MARK_PREFIX)]

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self._folder, name))


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
