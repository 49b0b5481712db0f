"""The contents of changed files.

They are artifacts in the session's store, so they go wherever the session goes: into forks, exports and copies, and
away when it is deleted. Each is stored as its difference from the version before. Whatever may hold a secret, and
whatever is very large, stays on this machine.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from compression import zstd
from contextlib import suppress
from itertools import batched

import anyio
from anyio import to_thread

from acp_runtime.ports.checkpoints import (
    MAX_WHOLE_BYTES,
    REGULAR,
    Change,
    Checkpoints,
    File,
    NoCheckpoint,
    contents_of,
    id_of,
)
from acp_runtime.ports.store import StoredSession

MAX_SHARED_FILE_BYTES = 2**20
MAX_SHARED_BYTES = 32 * 2**20  # of one call's changes
MAX_SHARED_FILES = 2000

_MAX_DEPTH = 200  # differences on top of each other, before a content is stored whole again
_FETCHED_AT_ONCE = 200
_ID_LENGTH = 40
_NO_BASE = b"0" * _ID_LENGTH

# From the files' paths and contents to whether each may be shown and stored.
type Screen = Callable[[Sequence[tuple[str, bytes]]], Awaitable[list[bool]]]


class Contents:
    """One session's contents, by their ids. With `share_large`, size keeps nothing out of the store.

    A fork finds what was kept only on this machine in the checkpoints of its `sources`.
    """

    def __init__(
        self,
        stored: StoredSession,
        checkpoints: Checkpoints,
        screen: Screen,
        *,
        share_large: bool = False,
        sources: Sequence[Checkpoints] = (),
    ) -> None:
        self._stored, self._checkpoints, self._screen = stored, checkpoints, screen
        self._share_large, self._sources = share_large, sources
        self._depths: dict[str, int] = {}  # of those that this process has stored

    async def get(self, ids: Collection[str]) -> dict[str, bytes]:
        """Return those of the contents that are in the store or on this machine."""
        found = await self._checkpoints.contents(ids) if ids else {}
        for each in ids:
            if each not in found and (data := await self._load(each, found)) is not None:
                found[each] = data
        for source in self._sources:
            if missing := {*ids} - found.keys():
                found |= await source.contents(missing)
        return found

    async def gather(self, changes: Sequence[Change]) -> dict[str, bytes]:
        """Return the contents of changes that checkpoints found, about as many as `put` would store.

        The rest are kept on this machine a few at a time, since the project's repository may come to drop them.
        """
        gathered: dict[str, bytes] = {}
        room = MAX_SHARED_BYTES
        for batch in batched((each for each in changes if not each.gap), _FETCHED_AT_ONCE, strict=False):
            found = await self.get({each for change in batch for each in change.content_ids})
            if self._share_large or (room > 0 and len(gathered) < 2 * MAX_SHARED_FILES):
                gathered |= found
                room -= sum(map(len, found.values()))
                continue
            try:
                await self._checkpoints.keep(found.values())
            except NoCheckpoint, OSError:  # an undo will name the files that it cannot restore
                break
        return gathered

    async def put_if_possible(self, changes: Sequence[Change], contents: Mapping[str, bytes]) -> set[str]:
        """Do as `put`, for a call that must not fail because this machine has no room for checkpoints."""
        with suppress(NoCheckpoint, OSError):
            return await self.put(changes, contents)
        return set()

    async def put_file(self, change: Change, file: File) -> None:
        """Store the file that a change has left, with its parts."""
        await self.put([change], contents_of([file]))
        for part in file.parts if self._share_large else ():
            await self.put([Change(change.name, None, f"{REGULAR} {part}")], await self.get([part]))

    async def fetch_parts(self, file: File) -> bool:
        """Bring a file's parts to this machine, and return whether all were found."""
        for part in file.parts:
            if not (found := await self.get([part])):
                return False
            await self._checkpoints.keep(found.values())
        return True

    def has_stored(self, ids: Iterable[str]) -> bool:
        """Return whether this process has put all the contents in the store."""
        return all(each in self._depths for each in ids)

    async def showable(self, changes: Iterable[Change], contents: Mapping[str, bytes]) -> set[str]:
        """Return the ids of the contents that could be stored at the time, and still could."""
        stored = {each: data for each, data in contents.items() if await self._is_stored(each)}
        return await self.passing(changes, stored)

    async def put(self, changes: Sequence[Change], contents: Mapping[str, bytes]) -> set[str]:
        """Store the changes' contents, and return the ids of those that went to the store and may be shown.

        The rest is kept on this machine, as is all that is left when this is cancelled.
        """
        try:
            chosen = self._within_limits(changes, contents)
            shared = await self.passing(changes, chosen)
            for change in changes:
                base = None
                for each in (each for each in change.content_ids if each in shared):
                    await self._store(each, base, contents)
                    base = each
            return shared
        finally:
            if rest := [data for each, data in contents.items() if each not in self._depths]:
                with anyio.CancelScope(shield=True):
                    await self._checkpoints.keep(rest)

    async def _is_stored(self, content_id: str) -> bool:
        return content_id in self._depths or await self._stored.artifact(_name(content_id)) is not None

    async def passing(self, changes: Iterable[Change], contents: Mapping[str, bytes]) -> set[str]:
        """Return the ids of the changes' contents that hold no secret, and are those of no restricted file."""
        uses = [(change.path, each) for change in changes for each in change.content_ids if each in contents]
        passed = await self._screen([(path, contents[each]) for path, each in uses]) if uses else []
        withheld = {each for (_, each), passes in zip(uses, passed, strict=True) if not passes}
        return {each for _, each in uses} - withheld

    def _within_limits(self, changes: Sequence[Change], contents: Mapping[str, bytes]) -> Mapping[str, bytes]:
        if self._share_large:
            return contents
        chosen, room = {}, MAX_SHARED_BYTES
        for change in changes[:MAX_SHARED_FILES]:
            for each in change.content_ids:
                if each in contents and len(contents[each]) <= min(room, MAX_SHARED_FILE_BYTES):
                    chosen[each] = contents[each]
                    room -= len(contents[each])
        return chosen

    async def _store(self, content_id: str, base: str | None, contents: Mapping[str, bytes]) -> None:
        if content_id in self._depths:
            return
        if base is None or self._depths[base] >= _MAX_DEPTH:
            depth, header, prefix = 0, _NO_BASE, b""
        else:
            depth, header, prefix = self._depths[base] + 1, base.encode(), contents[base]
        packed = await to_thread.run_sync(lambda: zstd.compress(contents[content_id], zstd_dict=_as_prefix(prefix)))
        await self._stored.put_artifact(_name(content_id), header + packed)
        self._depths[content_id] = depth

    async def _load(self, content_id: str, known: Mapping[str, bytes]) -> bytes | None:
        """Return a content from the store, or None if it is missing or damaged."""
        differences: dict[str, bytes] = {}
        base = content_id
        while base not in known and base.encode() != _NO_BASE:
            if base in differences or (body := await self._stored.artifact(_name(base))) is None:
                return None
            differences[base] = body[_ID_LENGTH:]
            base = body[:_ID_LENGTH].decode("ascii", "replace")

        def rebuild() -> bytes | None:
            data = known.get(base, b"")
            try:
                for packed in reversed(differences.values()):
                    data = zstd.ZstdDecompressor(_as_prefix(data)).decompress(packed, MAX_WHOLE_BYTES)
            except zstd.ZstdError:
                return None
            return data if id_of(data) == content_id else None

        return await to_thread.run_sync(rebuild)


def _name(content_id: str) -> str:
    return f"content {content_id}"


def _as_prefix(base: bytes) -> tuple[zstd.ZstdDict, int] | None:
    """Return what lets zstd refer to an earlier content. It takes none that is shorter than eight bytes."""
    return zstd.ZstdDict(base, is_raw=True).as_prefix if len(base) >= 8 else None
