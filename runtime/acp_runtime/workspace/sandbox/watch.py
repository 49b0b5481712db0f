"""Taking back the guarded files that a sandboxed command creates.

A mount can keep a file from changing, but no mount keeps a name from being created. So the workspace is compared with
what it held when the command started. What is new is renamed and never deleted, since the user may have made it.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import NamedTuple
from weakref import WeakSet

import anyio

from acp_runtime.base.paths import is_within
from acp_runtime.permissions.bounds import Bounds, Scan

CHECK_EVERY_S = 1
SUFFIX = ".blocked"
_LISTED = 10


class _Identity(NamedTuple):
    """Stays the same when a folder above it is renamed, and when the user's editor saves it anew."""

    folder: tuple[int, int]
    name: str
    link: str | None


def guarded_in(scan: Scan) -> list[str]:
    """Return the outermost guarded paths."""
    paths = set(scan.paths("guarded"))
    return sorted(path for path in paths if paths.isdisjoint(_folders_above(path)))


class Watch:
    """Watches the workspace for one sandboxed command. `report` tells the user and the model."""

    def __init__(
        self, bounds: Bounds, roots: Sequence[str], before: Scan, report: Callable[[str], Awaitable[None]]
    ) -> None:
        self._bounds, self._roots, self._report = bounds, roots, report
        self._known: dict[_Identity, str] = {}
        self._dangling: list[str] = []  # where guarded links lead, if nothing is there
        self._excused = 0  # approved changes that are under way
        self._ended = anyio.Event()
        self._checking = anyio.Lock(fast_acquire=True)
        self._accept(before)
        _watches.add(self)

    async def keep_checking(self) -> None:
        """Check now and then, for a command that runs long or leaves something running."""
        while not self._ended.is_set():
            with anyio.move_on_after(CHECK_EVERY_S):
                await self._ended.wait()
                return
            if not self._excused:
                await self.check()

    async def end(self) -> None:
        """Check for the last time, now that nothing of the command is running."""
        await self.check(last=True)

    async def check(self, *, last: bool = False) -> None:
        with anyio.CancelScope(shield=True):
            async with self._checking:
                if self._ended.is_set():
                    return
                if last:
                    self._ended.set()
                    _watches.discard(self)
                if changes := self._take_back(await self._bounds.scan(self._roots, self._roots)):
                    more = f"; and {len(changes) - _LISTED} more" if len(changes) > _LISTED else ""
                    await self._report(
                        "Files that can grant permissions or make commands run changed while a sandboxed command ran: "
                        f"{'; '.join(changes[:_LISTED])}{more}. Such a change needs the user's approval."
                    )

    def _take_back(self, scan: Scan) -> list[str]:
        present = _identities(scan)
        new = [path for identity, path in present.items() if identity not in self._known]
        changes = [_set_aside(path) for path in (*new, *self._dangling) if os.path.lexists(path)]
        changes += filter(None, (_restore(*each) for each in self._known.items() if each[0] not in present))
        return changes if scan.complete else [*changes, "the workspace now has too many folders to check them all"]

    def _accept(self, scan: Scan) -> None:
        self._known = _identities(scan)
        targets = (os.path.realpath(path) for identity, path in self._known.items() if identity.link)
        inside = (path for path in targets if any(is_within(path, root) for root in self._roots))
        self._dangling = [path for path in inside if not os.path.lexists(path)]


_watches: WeakSet[Watch] = WeakSet()  # of every session in the process, since they may share a workspace


@asynccontextmanager
async def approved_changes() -> AsyncIterator[None]:
    """Let the guarded files stand that the block creates, although a sandboxed job may be running."""
    watches = list(_watches)
    for watch in watches:
        if not watch._excused:
            await watch.check()
        watch._excused += 1
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            for watch in watches:
                watch._accept(await watch._bounds.scan(watch._roots, watch._roots))
                watch._excused -= 1


def _identities(scan: Scan) -> dict[_Identity, str]:
    """A folder that can be entered but not listed counts too, since it could hide any name."""
    identities = {}
    for path in (*guarded_in(scan), *(each for each in scan.paths("unlistable") if os.access(each, os.X_OK))):
        with suppress(OSError):
            folder, name = os.path.split(path)
            link = os.readlink(path) if os.path.islink(path) else None
            if not name.endswith(SUFFIX):
                identities[_Identity(_inode(folder), name, link)] = path
    return identities


def _set_aside(path: str) -> str:
    names = (f"{path}{f'.{number}' if number else ''}{SUFFIX}" for number in count())
    new_path = next(name for name in names if not os.path.lexists(name))
    try:
        _make_writable(os.path.dirname(path))
        os.rename(path, new_path)
    except OSError as error:
        return f"{path} is new, and could not be renamed ({error.strerror})"
    return f"{path} was new, and is renamed to {os.path.basename(new_path)}"


def _restore(identity: _Identity, path: str) -> str | None:
    """Put back a link that was removed or replaced. Anything else was a mount point, which only the user can remove."""
    with suppress(OSError):
        if identity.link and _inode(os.path.dirname(path)) == identity.folder:
            os.symlink(identity.link, path)
            return f"the link {path} is restored"
    return None


def _make_writable(folder: str) -> None:
    if not os.access(folder, os.W_OK):
        os.chmod(folder, os.stat(folder).st_mode | 0o200)


def _inode(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _folders_above(path: str) -> list[str]:
    folders = []
    while (folder := os.path.dirname(path)) != path:
        folders.append(path := folder)
    return folders
