"""Changing many files as one, for an undo, a redo or a merge.

The changes are logged before they are made. If they fail half way, or the process dies, they are reverted.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread

from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.base.text import decode_file, encode_file, well_formed
from acp_runtime.core.changes.contents import Contents
from acp_runtime.core.changes.plan import NOT_KEPT, Plan, Step, by_path, plan_for
from acp_runtime.core.changes.tracker import Tracker
from acp_runtime.log import events
from acp_runtime.ports.checkpoints import LINK, MAX_REWRITTEN_BYTES, REGULAR, Change, File, contents_of
from acp_runtime.ports.workspace import Workspace, approving

_ROLL_BACK_S = 60


async def prepare(tracker: Tracker, steps: Iterable[Step], contents: Contents, workspace: Workspace | None) -> Plan:
    """Return the plan for applying steps to the files as they are now, and as the `workspace`'s editor has them."""
    grouped = by_path(steps)
    current = await tracker.checkpoints.read(grouped, MAX_REWRITTEN_BYTES)
    unsaved = await _unsaved(workspace, current) if workspace else {}
    current |= unsaved
    changes = (step for its_steps in grouped.values() for step in its_steps if isinstance(step, Change))
    wanted = {each for change in changes for each in change.content_ids}
    known = contents_of(current.values())
    known |= await contents.get(wanted - known.keys())
    plan = await to_thread.run_sync(plan_for, grouped, current, known)
    plan.unsaved = unsaved.keys() & plan.files.keys()
    for path in await tracker.checkpoints.obstacles(plan.files):
        plan.conflicts[path] = "something else is in its place, or in that of its folder"
        del plan.files[path]
    for path in [path for path, file in plan.files.items() if not await contents.fetch_parts(file)]:
        plan.conflicts[path] = NOT_KEPT
        del plan.files[path]
    return plan


async def carry_out(
    tracker: Tracker,
    plan: Plan,
    workspace: Workspace | None,
    *outcome: events.Event,
    ended: events.RewriteEnded | None = None,
) -> None:
    """Make all of a plan's changes and log the `outcome`, or else make none. Hold the tracker's `rewrite_lock`."""
    if not (changes := plan.changes):
        return await tracker.journal.record(*outcome) if outcome else None
    await tracker.contents.put(changes, plan.contents)
    await tracker.journal.record(events.Rewriting(changes))
    tracker.expect_changes()
    in_editor: list[str] = []
    try:
        for path in sorted(plan.unsaved) if workspace else ():
            await _write_in_editor(workspace, path, plan.current[path], plan.files[path])
            in_editor.append(path)
        on_disk = {path: file for path, file in plan.files.items() if path not in plan.unsaved}
        with anyio.CancelScope(shield=True):
            await tracker.checkpoints.write(
                on_disk, {path: plan.current[path].version for path in on_disk}, tracker.roots()
            )
            await tracker.journal.record(ended or events.RewriteEnded(), *outcome)
    except BaseException:
        with anyio.move_on_after(_ROLL_BACK_S, shield=True), suppress(Failure, OSError):  # or a later try does it
            for path in in_editor:
                await _write_in_editor(workspace, path, plan.files[path], plan.current[path])
            await _revert(tracker, changes)
        raise


async def roll_back(tracker: Tracker) -> None:
    """Revert a rewrite that never ended, if the log has one."""
    async with tracker.rewrite_lock:
        if changes := tracker.journal.state.rewriting:
            await _revert(tracker, changes)


async def _revert(tracker: Tracker, changes: Iterable[Change]) -> None:
    """Put back the files that a rewrite got to, keeping what has been changed in them since."""
    changes = list(changes)
    await tracker.checkpoints.clean_up(change.path for change in changes)
    plan = await prepare(tracker, [change.reversed() for change in changes], tracker.contents, None)
    files = {path: file for path, file in plan.files.items() if path not in plan.conflicts}
    await tracker.checkpoints.write(files, {}, tracker.roots())
    await tracker.journal.record(events.RewriteEnded())


async def _unsaved(workspace: Workspace, on_disk: Mapping[str, File]) -> dict[str, File]:
    unsaved = {}
    for path, file in on_disk.items():
        if file.version is None or (file.mode not in (None, LINK) and not file.parts):
            with approving([path]):  # the user asked for this, and the model sees nothing of the file
                text = await workspace.unsaved_text(path)
            if text is not None:
                unsaved[path] = File.of(file.mode or REGULAR, encode_file(text, like=file.data))
    return unsaved


async def _write_in_editor(workspace: Workspace | None, path: str, old: File, new: File) -> None:
    def revise(old: File, text: str | None) -> tuple[str | None, None]:
        if text != (decode_file(old.data) if old.mode else None) or (new.mode and decode_file(new.data) is None):
            raise WorkspaceError(f"{well_formed(path)} has unsaved changes in the editor. Save it first.")
        return decode_file(new.data) if new.mode else None, None

    assert workspace
    with approving([path]):
        await workspace.update(path, partial(revise, old))
