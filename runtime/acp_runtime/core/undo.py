"""Undoing the last turn: its history, and what the edit tools changed, in its subagents too."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio

from acp_runtime.base.diff import apply
from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.base.text import fingerprint
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.run import report_id
from acp_runtime.log import events
from acp_runtime.log.journal import read_log
from acp_runtime.log.state import MAX_UNDO
from acp_runtime.ports.store import Store, StoredSession
from acp_runtime.ports.workspace import FileChange, Workspace, approving


class UndoResult(NamedTuple):
    turn: str
    files: list[str]
    outsiders: list[str]  # providers whose children work with their own tools

    @property
    def message(self) -> str:
        restored = "".join(f"\n- {path}{'' if os.path.lexists(path) else ' (deleted)'}" for path in self.files)
        files = f"Its edits to these files are taken back:{restored}\n" if restored else "No file was restored."
        return (
            f"The last turn is undone. {files}\nWhat {' and '.join(['commands', *self.outsiders])} did is not undone."
        )


async def undo_last_turn(context: Context, workspace: Workspace) -> UndoResult:
    state = context.state
    if not state.undo_points:
        raise Failure("nothing_to_undo", f"there is no turn to undo; only a session's own last {MAX_UNDO} can be")
    if state.has_open_work:
        raise Failure("session_busy", "subagents or tools are still at work: wait for them, or cancel them")
    if context.journal.continued_elsewhere():
        raise Failure("undo_conflict", "another process has changed which turn is last. Undo again to take that one")
    checkpoint, stored = state.undo_points[-1], context.journal.stored
    since = [event async for _, event in read_log(stored, checkpoint.seq)]
    undone = {call for event in since if isinstance(event, events.Undone) for call in event.calls}
    found = [each async for each in _work(context.services.store, stored, checkpoint.seq, 0)]
    work = [event for _, event in sorted(found, key=lambda each: each[0])]
    edits = [event for event in work if isinstance(event, events.CallClosed) and event.call not in undone]
    try:
        files = await undo(workspace, [change for closed in edits for change in closed.changes])
    except anyio.get_cancelled_exc_class():
        context.feed.notice("The undo was cancelled, perhaps with some files restored. Undo again to finish it.")
        raise
    with anyio.CancelScope(shield=True):
        await context.journal.record(events.Undone(checkpoint.turn, tuple(closed.call for closed in edits)))
        await _mend_inbox(context, since)
    used = {event.provider for event in work if isinstance(event, events.SubagentStarted)}
    outsiders = [name for name, each in context.services.providers.items() if name in used and not each.confined]
    return UndoResult(checkpoint.turn, files, outsiders)


async def _work(
    store: Store, stored: StoredSession, after: int, since: int
) -> AsyncIterator[tuple[int, events.CallClosed | events.SubagentStarted]]:
    """The model's edits and delegations, with their times. A child's events before `since` are older work."""
    children: dict[str, int] = {}
    async for row, event in read_log(stored, max(after, stored.inherited)):
        if row.at >= since and isinstance(event, events.CallClosed) and event.turn and event.changes:
            yield row.at, event
        elif row.at >= since and isinstance(event, events.SubagentStarted) and event.call:
            children.setdefault(event.subagent, row.at)
            yield row.at, event
    for child, started in children.items():
        async for each in _work(store, await store.open(child), 0, started):
            yield each


async def _mend_inbox(context: Context, undone: Sequence[events.Event]) -> None:
    """Reports of the undone turn's own children go with it. The news that it took of earlier work comes again."""
    own = {report_id(event.child_turn) for event in undone if isinstance(event, events.SubagentStarted)}
    for item in own:
        await context.inbox.withdraw(item)
    for event in undone:
        if isinstance(event, events.Noted) and event.item and event.item not in own:
            await context.inbox.post_note(event.item, event.text)


async def undo(workspace: Workspace, changes: Sequence[FileChange]) -> list[str]:
    """Take back the changes, given oldest first, and return their paths. If one file is in the way, none is touched.

    Each file goes back in one step, so this can be run again after a crash or a cancellation.
    """
    histories: dict[str, list[FileChange]] = {}
    for change in changes:
        histories.setdefault(change.path, []).append(change)
    for history in histories.values():
        await _restore(workspace, history, dry_run=True)
    for done, history in enumerate(histories.values()):
        try:
            await _restore(workspace, history, dry_run=False)
        except Failure as failure:  # an editor's user may reject any one of them
            restored = f" Already restored: {', '.join(list(histories)[:done])}." if done else ""
            raise Failure(failure.reason, failure.message + restored) from None
    for folder in sorted({folder for change in changes for folder in change.created_folders}, reverse=True):
        if workspace.resolve(folder) == folder:
            with suppress(OSError):  # it is gone, or holds something else by now
                await workspace.remove_folder(folder)
    return list(histories)


async def _restore(workspace: Workspace, history: Sequence[FileChange], *, dry_run: bool) -> None:
    path = history[0].path
    if workspace.resolve(path) != path:
        raise _conflict(path, "it now leads somewhere else")
    try:
        with approving([path]):  # the user asked for this, and the model sees nothing of the file
            await workspace.update(path, partial(_original, history), dry_run=dry_run)
    except (WorkspaceError, OSError) as error:
        raise _conflict(path, str(error).removesuffix(".")) from None


def _original(history: Sequence[FileChange], text: str | None) -> tuple[str | None, None]:
    first = history[0]
    state = None if text is None else fingerprint(text)
    if state == first.before:
        return text, None
    if text is None or [change.after for change in history] != [*(change.before for change in history[1:]), state]:
        raise _conflict(first.path, "it was changed since the agent edited it")
    if first.before is None:
        return None, None
    for change in reversed(history):
        if change.reverse is None:
            raise _conflict(first.path, "the text that was removed from it was not kept, as it may have held a secret")
        text = apply(text, change.reverse)
    return text, None


def _conflict(path: str, why: str) -> Failure:
    return Failure("undo_conflict", f"{path} cannot be restored: {why}.")
