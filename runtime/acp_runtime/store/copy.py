"""Copying a tenant's data to another store. It only adds, so it can be run again, and it reads back what it wrote."""

from collections.abc import AsyncIterator
from typing import Literal

from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import UnknownSession
from acp_runtime.store import export, importing
from acp_runtime.store.export import Artifact, Snapshot
from acp_runtime.store.sql import SqlStore

Outcome = Literal["new", "extended", "unchanged"]


class Copier:
    def __init__(self, source: SqlStore, target: SqlStore) -> None:
        self._source, self._target = source, target
        self._sent: dict[int, tuple[str, int]] = {}

    async def sessions(self) -> AsyncIterator[tuple[str, Outcome | Failure]]:
        """Copy each session, and yield its outcome. A session's failure stops nothing else, but a store's is raised."""
        left_out: set[str] = set()
        for session_id in await export.all_ids(self._source):
            try:
                original = await export.snapshot(self._source, session_id, self._sent)
                if original.head.parent in left_out:
                    raise Failure("copy_differs", f"it goes with its session, {original.head.parent}")
                yield session_id, await self._copy(original)
            except Failure as failure:
                if failure.reason in ("store_failed", "store_too_new"):
                    raise
                left_out.add(session_id)
                yield session_id, failure

    async def archive(self) -> int:
        """Copy memories and experiences, and return how many there are."""
        unseen = set()
        async for shelf, text, body in export.archived(self._source):
            await self._target.put(shelf, text, body)
            unseen.add(hash((shelf, body)))
        count = len(unseen)
        async for shelf, _, body in export.archived(self._target):
            unseen.discard(hash((shelf, body)))
        if unseen:
            raise Failure("copy_differs", f"{len(unseen)} memories or experiences did not arrive")
        return count

    async def _copy(self, original: Snapshot) -> Outcome:
        try:
            found = await self._in_target(original)
        except UnknownSession:
            async with importing.staging(self._target) as staging:
                writer = await staging.begin(original.head, original.updated_at)
                await _write(original, writer)
            outcome: Outcome = "new"
        else:
            outcome = await self._extend(original, found)
        if outcome != "unchanged" and not await _contains(await self._in_target(original), original):
            raise Failure("copy_differs", "what was read back is not what was written")
        self._sent[original.stored.number] = original.head.id, original.last_seq
        return outcome

    async def _extend(self, original: Snapshot, found: Snapshot) -> Outcome:
        if await _contains(found, original):
            return "unchanged"
        if found.head.parent != original.head.parent or not await _log_starts_with(original, found, original.base_seq):
            raise Failure("copy_differs", "the target has a session of that id with another history")
        await found.stored.acquire()
        try:
            if (await self._in_target(original)).last_seq != found.last_seq:
                raise Failure("session_busy", "it is in use in the target")
            writer = importing.Writer(found.stored, found.last_seq, original.updated_at)
            await writer.forget_copied_inbox()  # the new events may have consumed those items
            await found.stored.set_title(original.head.title)
            await _write(original, writer)
        finally:
            await found.stored.release()
        return "extended"

    async def _in_target(self, original: Snapshot) -> Snapshot:
        return await export.snapshot(self._target, original.head.id, {})


async def _write(original: Snapshot, writer: importing.Writer) -> None:
    async for record in original.records(writer.last_seq):
        if not (isinstance(record, Artifact) and record.seq <= writer.stored.inherited):  # the target shares those
            await writer.add(record)
    await writer.flush()


async def _contains(copy: Snapshot, original: Snapshot) -> bool:
    """Return whether the copy has all of the original. Its inbox may differ if its log has grown since."""
    if not await _log_starts_with(copy, original, original.base_seq):
        return False
    async for artifact in original.artifacts():
        if await copy.stored.artifact(artifact.name) != artifact.data:
            return False
    return copy.last_seq > original.last_seq or all(item in copy.inbox for item in original.inbox)


async def _log_starts_with(whole: Snapshot, beginning: Snapshot, after: int) -> bool:
    """Return whether one log starts with the other. Events through `after` are shared, and were compared before."""
    if not after < beginning.last_seq <= whole.last_seq:
        return False
    rows = whole.events(after)
    async for row in beginning.events(after):
        if row != await anext(rows):
            return False
    return True
