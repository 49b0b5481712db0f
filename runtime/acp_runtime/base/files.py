"""Writing private files, and telling by `stat` whether files have changed."""

import os
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, BinaryIO, cast

_COARSEST_CLOCK_NS = 2 * 10**9  # FAT's


def create_private(path: str, *, overwrite: bool = False) -> BinaryIO:
    return open(path, "wb" if overwrite else "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: str, data: bytes) -> None:
    """Write a file that only its owner can read, atomically: after a crash it holds the old data or the new."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with create_private(draft) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


Stat = tuple[int, int, int, int] | None  # None where nothing can be seen


def stat_of(path: str) -> Stat:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def version_of(path: str) -> Hashable:
    """Return a value that changes whenever the file does.

    A very recent file could change again within the same clock tick, so its version equals no other.
    """
    stamp = stat_of(path)
    return object() if stamp and max(stamp[2:]) >= time.time_ns() - _COARSEST_CLOCK_NS else stamp


_lookups: ContextVar[list[dict[Hashable, Any]]] = ContextVar("lookups")


@contextmanager
def sharing_lookups() -> Iterator[None]:
    """Let the block, such as a turn's set-up, make each `shared_lookup` only once."""
    token = _lookups.set(holder := [dict[Hashable, Any]()])
    try:
        yield
    finally:
        holder.clear()  # a task that began in the block has a copy of the context
        _lookups.reset(token)


def shared_lookup[*A, R](look_up: Callable[[*A], R]) -> Callable[[*A], R]:
    """Wrap a function that reads the disk, so that its result is reused inside `sharing_lookups`."""

    def shared(*arguments: *A) -> R:
        results, key = next(iter(_lookups.get([])), {}), (look_up, arguments)
        if key not in results:
            results[key] = look_up(*arguments)
        return cast(R, results[key])

    return shared


class StatCache:
    """Remembers the files that something was computed from, to tell later whether any has changed."""

    def __init__(self) -> None:
        self._seen: dict[str, Hashable] = {}
        self._leads_to: dict[str, str] = {}

    def take(self, path: str, *, top: bool = False) -> None:
        """Record a file's version, before it is read. For a link or a `top` folder, record where it leads too."""
        version = self._seen[path] = version_of(path)
        if version and (top or os.path.islink(path)):
            self._leads_to[path] = os.path.realpath(path)

    def hold(self) -> bool:
        """Return whether every recorded file is unchanged."""
        unchanged = all(stat_of(path) == version for path, version in self._seen.items())
        return unchanged and all(os.path.realpath(path) == place for path, place in self._leads_to.items())
