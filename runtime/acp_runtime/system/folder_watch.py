"""Knowing that nothing has changed in some folders, without looking at their files. Only Linux can tell.

All watches share one inotify instance, since a user has few of those. They may be used from any thread.
"""

import ctypes
import os
import struct
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path

CAN_WATCH = sys.platform == "linux"

# From inotify(7): MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF.
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_OVERFLOW, _REMOVED = 0x4000, 0x8000
_EVENT = struct.Struct("iIII")
# From statfs(2): ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. Others may be changed by another machine, unseen.
_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x2FC12FC1, 0x01021994, 0x794C7630}
_READ_BYTES = 2**20
_SHARE = 4  # we take at most a quarter of the user's watches, which editors need too

_lock = threading.RLock()  # the garbage collector may end a watch at any time


class _Folders:
    """The state of one watch."""

    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self.has_changed = True
        self.is_complete = CAN_WATCH


class FolderWatch:
    """Watches the entries of folders, until it is garbage collected."""

    def __init__(self) -> None:
        self._folders = _Folders()
        weakref.finalize(self, _release, self._folders).atexit = False

    def add(self, folder: str) -> None:
        """Watch a folder too. A new one counts as a change, and one that cannot be watched does so for good."""
        if self._folders.is_complete:
            with _lock:
                try:
                    _inotify().add(folder, self._folders)
                except OSError:
                    self._folders.is_complete = False
                    _release(self._folders)

    def take_change(self) -> bool:
        """Return whether anything may have changed since this was last called."""
        with _lock:
            if not self._folders.numbers:
                return True
            _inotify().read()
            has_changed, self._folders.has_changed = self._folders.has_changed, False
            return has_changed


class _Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // _SHARE
        self._descriptor = self._libc.inotify_init1(0)
        os.set_inheritable(self._descriptor, False)  # which raises `OSError` if the user has no instance left
        os.set_blocking(self._descriptor, False)
        self._watchers: dict[int, set[_Folders]] = {}  # by the kernel's number for a folder

    def add(self, folder: str, watcher: _Folders) -> None:
        name, file_system = os.fsencode(folder), (ctypes.c_long * 32)()  # which starts with its type
        if self._libc.statfs(name, file_system):  # it has just gone
            watcher.has_changed = True
            return
        if file_system[0] & 0xFFFFFFFF not in _LOCAL_FILE_SYSTEMS:
            raise OSError(f"{folder} is not on a local disk")
        is_full = len(self._watchers) >= self._limit
        if is_full or (number := self._libc.inotify_add_watch(self._descriptor, name, _CHANGES)) < 0:
            raise OSError("too many folders are watched")
        if number not in watcher.numbers:
            self._watchers.setdefault(number, set()).add(watcher)
            watcher.numbers.add(number)
            watcher.has_changed = True

    def remove(self, number: int, watcher: _Folders) -> None:
        if others := self._watchers.pop(number, set()) - {watcher}:
            self._watchers[number] = others
        else:
            self._libc.inotify_rm_watch(self._descriptor, number)

    def read(self) -> None:
        """Mark the watches that the waiting events are for."""
        events, at = b"", 0
        with suppress(BlockingIOError):
            events = os.read(self._descriptor, _READ_BYTES)
        has_missed = len(events) > _READ_BYTES // 2  # more may be waiting
        while at < len(events):
            number, kind, _, name_length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + name_length
            has_missed |= bool(kind & _OVERFLOW)
            self._mark(number, is_removed=bool(kind & _REMOVED))
        for number in list(self._watchers) if has_missed else ():
            self._mark(number, is_removed=False)

    def _mark(self, number: int, *, is_removed: bool) -> None:
        for watcher in self._watchers.pop(number, ()) if is_removed else self._watchers.get(number, ()):
            watcher.has_changed = True
            if is_removed:
                watcher.numbers.discard(number)


@cache
def _inotify() -> _Inotify:
    return _Inotify()


def _release(folders: _Folders) -> None:
    with _lock:
        while folders.numbers:
            _inotify().remove(folders.numbers.pop(), folders)
