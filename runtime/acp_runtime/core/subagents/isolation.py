"""An isolated subagent's side: each of its turns runs in a new copy of its parent's files.

Its *work* is what its log says that it changed in the copy. Work that was not merged is carried over into the next
copy, with any conflict marked in the text. So a copy can be removed at any time, and a worker can take over.
"""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio
from msgspec.json import encode

from acp_protocol.values.messages import StopReason
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.paths import is_within, moved, shortened
from acp_runtime.base.text import well_formed
from acp_runtime.core.changes.patch import listed
from acp_runtime.core.changes.rewrite import prepare
from acp_runtime.core.changes.span import net
from acp_runtime.core.context import Context
from acp_runtime.core.runner import Driver
from acp_runtime.core.subagents import transfer
from acp_runtime.core.turn import Turn
from acp_runtime.log import events
from acp_runtime.log.journal import read_log
from acp_runtime.ports.checkpoints import (
    MAX_REWRITTEN_BYTES,
    REGULAR,
    Change,
    Checkpoint,
    Checkpoints,
    File,
    NoCheckpoint,
    gap_of,
)
from acp_runtime.ports.store import StoredSession

_NOTE = (
    "You work in a private copy of {original}, at {copy}. Commands start there: use relative paths. "
    "Your changes are merged back when you finish, but not commits or what commands write to ignored files. "
    "Dependency folders are links to the original's: to install something, replace the link with a folder of your own. "
    "If a local package is still imported from {original}, your changes to it may not be in effect."
)


class Work(NamedTuple):
    changes: list[Change]  # one for each path
    through: int  # the last event of the subagent's log that it takes in
    source: str | None  # the turn whose files a worker's latest copy was made from


async def work_of(stored: StoredSession, merged_through: int, folder: str) -> Work:
    """Return what a subagent has changed in its latest copy since an event, as changes in `folder`."""
    copied: events.Copied | None = None
    changes: list[Change] = []
    through = stored.inherited
    async for row, event in read_log(stored, stored.inherited):
        through = row.seq
        if isinstance(event, events.Copied | events.Imported):  # an import could name any file
            copied, changes = event if isinstance(event, events.Copied) else None, []
        elif isinstance(event, events.Changed) and copied and row.seq > merged_through:
            inside = (each for each in event.changes if is_within(each.path, copied.folder))
            changes += (Change.of(moved(each.path, copied.folder, folder), each.before, each.after) for each in inside)
    # Ignored files are build output.
    work = net(each for each in changes if each.gap not in ("ignored", "repository", "late"))
    return Work(work, through, copied.source if copied else None)


async def with_large_bases(changes: Sequence[Change], checkpoints: Checkpoints) -> list[Change]:
    """Return the changes with the contents that large files had before them, which no checkpoint holds.

    A file that is still as it was has that content. For any other, the change is given one that nothing matches.
    """
    based = []
    for change in changes:
        if gap_of(change.before) == "large":
            is_same = (await checkpoints.read([path := change.path]))[path].version == change.before
            file = (await checkpoints.read([path], MAX_REWRITTEN_BYTES))[path] if is_same else None
            base = file or File.of(REGULAR, encode(change))
            based.append(Change(change.name, base.version, change.after))
        else:
            based.append(change)
    return based


class IsolatedDriver:
    """Runs another driver's turns in a copy. `stop_work` ends the subagents and the processes that a turn leaves."""

    def __init__(
        self, context: Context, parent: Context | None, driver: Driver, stop_work: Callable[[], Awaitable[None]]
    ) -> None:
        self._context, self._parent, self._driver, self._stop_work = context, parent, driver, stop_work
        assert context.changes.copy
        self._tracker, self._copy = context.changes.tracker, context.changes.copy
        self._must_keep = False  # the copy holds changes that the log lacks
        self._has_left = False  # a turn has ended in this process

    @property
    def stays_open(self) -> bool:
        return self._driver.stays_open

    async def drive(self, turn: Turn) -> StopReason:
        try:
            first = await self._enter(turn.id)
        except (NoCheckpoint, OSError) as error:
            raise Failure("no_checkpoint", f"an isolated copy of the files cannot be made: {error}") from None
        self._must_keep = True
        try:
            return await self._driver.drive(turn)
        finally:
            with anyio.CancelScope(shield=True):
                await self._leave(first, turn.id)

    async def reconfigured(self) -> None:
        await self._driver.reconfigured()

    async def aclose(self) -> None:
        await self._driver.aclose()
        if not self._must_keep:
            with suppress(Failure, OSError):
                await self._context.changes.recover()  # what a crash left in the copy
                if not self._has_left and os.path.isdir(self._context.cwd):
                    async with self._context.journal.held():
                        await self._log_large_files(None)
                await self._copy.remove()

    async def _enter(self, turn: str) -> Checkpoint:
        """Make the copy, carry the unmerged work over, and return the checkpoint from before that."""
        context, tracker = self._context, self._tracker
        if self._parent:
            merged_through, source = self._parent.state.children[context.id].merged_through, None
            first = await self._copy.make(await self._parent.changes.tracker.checkpoint())
        else:
            earlier = await work_of(context.journal.stored, context.state.seq, context.cwd)
            await self._copy.make_empty()
            source, merged_through = await transfer.receive(context, turn, earlier.source)
            first = await tracker.checkpoints.take([context.cwd], None)
        work = await work_of(context.journal.stored, merged_through, context.cwd)
        changes = await with_large_bases(work.changes, tracker.checkpoints)
        plan = await prepare(tracker, [each for each in changes if not each.gap], tracker.contents, None)
        await tracker.contents.put(plan.changes, plan.contents)
        await tracker.checkpoints.write(plan.files, {}, [context.cwd])
        tracker.start_in_copy(first, has_changed=bool(plan.files))
        await context.journal.record(
            events.Copied(context.cwd, source, self._parent.cwd if self._parent else None),
            events.Changed(new_call_id(), turn, plan.changes),
        )
        await context.note(_NOTE.format(original=context.originals[0], copy=context.cwd), "copy")
        if plan.conflicts:
            names = listed([f"{shortened(path, context.cwd)} ({why})" for path, why in plan.conflicts.items()])
            await context.note(
                f"Your earlier changes are now on top of the current files, and conflict in: {names}. Resolve each, "
                "keeping what both sides meant, and remove the conflict markers."
            )
        return first

    async def _leave(self, first: Checkpoint, turn: str) -> None:
        """Log all that the copy has gained. If that fails, the copy stays, so that nothing is lost."""
        await self._stop_work()
        await self._context.changes.stop_following_jobs()
        try:
            await self._tracker.log_all_since(first, turn)
            await self._log_large_files(turn)
        except (NoCheckpoint, OSError) as error:
            where = f"They are in {self._context.cwd}" if os.path.isdir(self._context.cwd) else "Its copy is gone"
            raise Failure("no_checkpoint", f"its changes could not be recorded ({error}). {where}") from None
        except Failure as failure:
            self._must_keep = failure.reason != "session_busy"  # or else another worker has taken the turn over
            raise
        self._must_keep, self._has_left = False, True
        if self.stays_open:
            with suppress(OSError):
                await self._copy.make_empty()

    async def _log_large_files(self, turn: str | None) -> None:
        """Log the contents of the changed files that are too large for a checkpoint. Raises `NoCheckpoint`."""
        context, tracker = self._context, self._tracker
        for change in (await work_of(context.journal.stored, 0, context.cwd)).changes:
            if gap_of(change.after) in ("large", "unreadable"):
                file = (await tracker.checkpoints.read([change.path], MAX_REWRITTEN_BYTES))[change.path]
                if gap_of(file.version):
                    name = well_formed(shortened(change.path, context.cwd))
                    raise NoCheckpoint(f"{name} is over {MAX_REWRITTEN_BYTES >> 30} GB, or cannot be read")
                await tracker.contents.put_file(logged := Change(change.name, change.after, file.version), file)
                await context.journal.record(events.Changed(new_call_id(), turn, (logged,)))
