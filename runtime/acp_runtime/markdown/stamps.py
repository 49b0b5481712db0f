"""Telling, for one `stat` each, whether files and folders are still as they were when they were read."""

import os
import time

Stamp = tuple[int, int, int, int] | None  # None where nothing can be seen

_COARSEST_CLOCK_NS = 2 * 10**9  # FAT's


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Stamps:
    def __init__(self) -> None:
        self._seen: dict[str, Stamp] = {}
        self._leads_to: dict[str, str] = {}
        self._settled_before = time.time_ns() - _COARSEST_CLOCK_NS
        self._settled = True

    def take(self, path: str, *, top: bool = False) -> None:
        """Before it is read. Nothing above a `top` is stamped, so it is noted where that leads, as for a link."""
        stamp = self._seen[path] = stamp_of(path)
        if stamp and (top or os.path.islink(path)):
            self._leads_to[path] = os.path.realpath(path)
        if stamp and max(stamp[2:]) >= self._settled_before:  # it may change again without a new time
            self._settled = False

    def hold(self) -> bool:
        return (
            self._settled
            and all(stamp_of(path) == stamp for path, stamp in self._seen.items())
            and all(os.path.realpath(path) == place for path, place in self._leads_to.items())
        )
