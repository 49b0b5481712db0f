"""Merging an isolated subagent's work into its parent's files: one edit, which takes the path of any other call."""

from anyio import to_thread

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import ToolUse, text_of
from acp_protocol.values.progress import Fault
from acp_protocol.values.tools import Access, Diff, Location, ToolFilter, ToolSpec, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import shortened
from acp_runtime.base.text import decode_file, well_formed
from acp_runtime.core.changes.patch import SessionDiff, describe, gaps_in, listed, patch_of
from acp_runtime.core.changes.plan import Plan
from acp_runtime.core.changes.rewrite import carry_out, prepare
from acp_runtime.core.changes.span import changed_files, diffs_of
from acp_runtime.core.context import Context
from acp_runtime.core.pipeline import CallScope, Pipeline
from acp_runtime.core.subagents.isolation import Work, with_large_bases, work_of
from acp_runtime.core.subagents.run import PUT_OFF, Caller
from acp_runtime.log import events
from acp_runtime.ports.checkpoints import MAX_FILE_BYTES, Change
from acp_runtime.ports.store import StoredSession
from acp_runtime.ports.tool import Action, Part, ToolContext, ToolError, ToolResult

MERGE = "merge_subagent"


class Merge:
    """The merge of one subagent's work. It is the tool for its own call, and the model is never offered it."""

    spec = ToolSpec(MERGE, "Apply an isolated subagent's changes.", {"type": "object"})
    parallel = True

    def __init__(self, parent: Context, pipeline: Pipeline, child: StoredSession, work: Work) -> None:
        self._parent, self._pipeline, self._subagent, self._work = parent, pipeline, child.id, work
        self._contents = parent.changes.contents_in(child)
        self._plan = Plan({})
        self._shown: set[str] = set()
        self._is_applied = False

    @classmethod
    async def of(cls, subagent: str, parent: Context, pipeline: Pipeline) -> Merge:
        """Return the merge of all that a subagent has done and that has not been merged yet."""
        stored = await parent.services.store.open(subagent)
        work = await work_of(stored, parent.state.children[subagent].merged_through, parent.cwd)
        changes = await with_large_bases(work.changes, parent.changes.tracker.checkpoints)
        return cls(parent, pipeline, stored, work._replace(changes=changes))

    async def patch(self) -> SessionDiff:
        changes = self._work.changes
        return SessionDiff(await patch_of(changes, self._contents, self._parent.cwd), changed_files(changes))

    def _left_unmerged(self, fault: Fault | None = None) -> events.Merged:
        return events.Merged(unmerged=changed_files(self._work.changes), fault=fault)

    def outcome(self) -> events.Merged:
        """Return how things stand, which holds also if the merge was cancelled."""
        return self._merged() if self._is_applied else self._left_unmerged()

    def _merged(self) -> events.Merged:
        return events.Merged(self._work.through, changed_files(self._plan.changes))

    async def apply(self, caller: Caller, started: events.SubagentStarted) -> events.Merged:
        """Apply all of the work, if it has no conflict and the gate allows it, or else none."""
        try:
            await self._make_plan()
        except (Failure, OSError) as error:
            return self._left_unmerged(Fault("merge_conflict", well_formed(str(error))))
        if not self._plan.files:
            self._is_applied = True
            return self.outcome()
        small = {each: data for each, data in self._plan.contents.items() if len(data) <= MAX_FILE_BYTES}
        self._shown = await self._contents.passing(self._plan.changes, small)
        # A call in the background may outlast any turn, and so is in none.
        turn = None if caller.background else caller.turn
        scope = CallScope(turn, ToolFilter(), caller.ledger, caller.answer, started.undone_with)
        use = ToolUse(started.merge_call, MERGE, f'{{"id": "{self._subagent}"}}')
        closed = (await self._pipeline.run(use, scope, self)).closed
        if self._is_applied:
            return self.outcome()
        if closed.outcome == "deferred":
            return self._left_unmerged(PUT_OFF)
        reason = "denied" if closed.outcome == "denied" else "merge_conflict"
        return self._left_unmerged(Fault(reason, text_of(closed.content).removesuffix(".")))

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        """Return the action. Hooks and the gate judge it as a write of each file that the work touches."""
        parts = tuple(self._part(change) for change in self._work.changes)
        title = f"Merge the work of subagent: {self._parent.state.children[self._subagent].started.title}"
        view = ToolView(title, "edit", tuple(Location(part.access.target) for part in parts))
        return Action(view, parts[0].access, self._run, self._preview, parts=parts, writes_large_files=True)

    def _part(self, change: Change) -> Part:
        path, file = well_formed(change.path), self._plan.files.get(change.path)
        is_shown = file is not None and file.mode is not None and file.content_id in self._shown
        content = well_formed(decode_file(file.data) or "") if file and is_shown else ""
        return Part("write_file", {"path": path, "content": content}, Access("write", path))

    async def _preview(self) -> tuple[Diff, ...]:
        return await to_thread.run_sync(diffs_of, self._plan.changes, self._plan.contents, self._shown)

    async def _run(self) -> ToolResult:
        tracker = self._parent.changes.tracker
        async with tracker.rewrite_lock:
            await self._make_plan()  # again, since an approval can take hours
            ended = events.RewriteEnded(self._subagent, self._merged())
            await carry_out(tracker, self._plan, self._pipeline.workspace, ended=ended)
            self._is_applied = True
        return ToolResult(f"Merged: {describe(changed_files(self._plan.changes), self._parent.cwd)}.")

    async def _make_plan(self) -> None:
        parent, changes = self._parent, self._work.changes
        if gaps := gaps_in(changes, parent.cwd):
            raise ToolError(f"its changes conflict with the limits of a merge, which cannot take {'; '.join(gaps)}")
        self._plan = await prepare(parent.changes.tracker, changes, self._contents, self._pipeline.workspace)
        if conflicts := self._plan.conflicts:
            names = listed([f"{shortened(path, parent.cwd)} ({why})" for path, why in conflicts.items()])
            raise ToolError(f"its changes conflict with the files as they are now, in {names}")
