"""Telling, for one `stat` each, whether files and folders are still as they were when they were read."""

import os
import time
from collections.abc import Hashable

Stamp = tuple[int, int, int, int] | None  # None where nothing can be seen

_COARSEST_CLOCK_NS = 2 * 10**9  # FAT's


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version_of(path: str) -> Hashable:
    """Its stamp or, if it is so fresh that it could change again without a new time, what equals no other version."""
    stamp = stamp_of(path)
    return object() if stamp and max(stamp[2:]) >= time.time_ns() - _COARSEST_CLOCK_NS else stamp


class Stamps:
    def __init__(self) -> None:
        self._seen: dict[str, Hashable] = {}
        self._leads_to: dict[str, str] = {}

    def take(self, path: str, *, top: bool = False) -> None:
        """Before it is read. Nothing above a `top` is stamped, so it is noted where that leads, as for a link."""
        version = self._seen[path] = version_of(path)
        if version and (top or os.path.islink(path)):
            self._leads_to[path] = os.path.realpath(path)

    def hold(self) -> bool:
        unchanged = all(stamp_of(path) == version for path, version in self._seen.items())
        return unchanged and all(os.path.realpath(path) == place for path, place in self._leads_to.items())
