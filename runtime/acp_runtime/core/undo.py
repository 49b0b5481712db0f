"""Undo, redo and diff: taking turns back with all that they changed in the files, and showing what that is."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import anyio

from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.base.text import well_formed
from acp_runtime.core.changes.patch import SessionDiff, gaps_in, listed, patch_of
from acp_runtime.core.changes.plan import Plan, Step
from acp_runtime.core.changes.rewrite import carry_out, prepare
from acp_runtime.core.changes.span import changed_files
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.run import report_id
from acp_runtime.log import events
from acp_runtime.log.journal import read_log
from acp_runtime.log.state import MAX_UNDO, UndoPoint
from acp_runtime.ports.checkpoints import NoCheckpoint
from acp_runtime.ports.store import Store, StoredSession, UnknownSession
from acp_runtime.ports.workspace import FileChange, Workspace


class UndoResult(NamedTuple):
    turn: str  # the first of the turns that were undone or redone
    files: tuple[str, ...]
    message: str


async def undo_turns(context: Context, workspace: Workspace, turn: str | None) -> UndoResult:
    """Take back a turn and all after it, by default the last. On a conflict, nothing changes."""
    points = list(context.state.undo_points)
    if not points:
        raise Failure("nothing_to_undo", f"there is no turn to undo; only a session's last {MAX_UNDO} can be")
    starts = [at for at, point in enumerate(points) if turn is None or turn in point.turns]
    if not starts:
        raise Failure(
            "unknown_turn", f"{(turn or '')[:100]!r} is not among the turns of this session that can be undone"
        )
    points = points[starts[-1] :]
    first, turns = points[0], {each for point in points for each in point.turns}
    await _require_idle(context)
    since: list[events.Event] = []
    changed: dict[int, events.Changed] = {}
    async for row, event in read_log(context.journal.stored):  # a prompt's hooks run before its turn starts
        if row.seq > first.seq:
            since.append(event)
        if isinstance(event, events.Changed) and event.turn in turns:
            changed[row.seq] = event
    plan = await _plan(context, workspace, await _steps_back(context, points, changed), "restored")
    not_covered = _not_covered(changed.values(), since, context.cwd)
    what = "the last turn" if len(points) == 1 else f"the last {len(points)} turns"
    note = f"The user undid {what}, which you no longer see."
    if names := _names(plan):
        note += f" These files are back as they were before: {listed(names)}."
    if not_covered:
        note += f" Not undone: {not_covered}."
    noted = events.Noted(await context.screen.text_or_placeholder(note, "context"))
    await _carry_out(context, workspace, plan, events.Undone(first.turn, (), plan.changes), noted)
    with anyio.CancelScope(shield=True):
        await _take_back_reports(context, since, turns)
    said = f"{what.capitalize()} {'is' if len(points) == 1 else 'are'} undone. {_restored(plan)}"
    return UndoResult(first.turn, names, said + (f"\n\nNot undone: {not_covered}." if not_covered else ""))


async def redo_turns(context: Context, workspace: Workspace) -> UndoResult:
    """Take back the last undo, if no turn has started since. On a conflict, nothing changes."""
    if not context.state.redo_points:
        raise Failure("nothing_to_redo", "there is no undo to take back: a new turn ends the chance to redo")
    await _require_idle(context)
    point = context.state.redo_points[-1]
    plan = await _plan(context, workspace, [change.reversed() for change in point.changes], "changed again")
    first = point.undo_points[0]
    await _carry_out(context, workspace, plan, events.Redone(first.turn))
    with anyio.CancelScope(shield=True):
        async for _, event in read_log(context.journal.stored, first.seq):
            if isinstance(event, events.Noted) and event.item:  # the undo posted it again, and now the model has it
                await context.inbox.withdraw(event.item)
    what = "The turn is" if len(point.undo_points) == 1 else f"The {len(point.undo_points)} turns are"
    return UndoResult(first.turn, _names(plan), f"{what} back. {_restored(plan)}")


async def diff_of_turns(context: Context, turn: str | None) -> SessionDiff:
    """Return what a turn changed, or by default all that the session did and has not undone.

    A turn includes those that went on from its deferred approvals.
    """
    await context.changes.look_at_jobs()
    changed: list[events.Changed] = []
    turns: set[str] = set()
    is_wanted = False
    async for _, event in read_log(context.journal.stored):
        if isinstance(event, events.TurnStarted):
            if is_wanted := event.turn == turn or (event.resumes and is_wanted):
                turns.add(event.turn)
        elif isinstance(event, events.SubagentStarted) and turn and event.undone_with == turn:
            turns.add(turn)
        elif isinstance(event, events.Said) and event.admitted_as and is_wanted:
            turns.add(event.admitted_as)
        elif isinstance(event, events.Changed) and event.changes:
            changed.append(event)
    wanted = (each for each in changed if (each.turn in turns if turn else each.turn not in context.state.undone))
    changes = [change for each in wanted for change in each.changes]
    if turn is not None and not turns:
        raise Failure("unknown_turn", f"this session has no turn {turn[:100]!r}")
    if not changes:
        return SessionDiff("", ())
    return SessionDiff(await patch_of(changes, context.changes.tracker.contents, context.cwd), changed_files(changes))


async def _require_idle(context: Context) -> None:
    if context.state.has_open_work:
        raise Failure("session_busy", "subagents or tools are still at work: wait for them, or cancel them")
    if context.journal.continued_elsewhere():
        raise Failure("undo_conflict", "another process has changed which turn is last. Ask again to take that one")
    await context.changes.recover()
    await context.changes.look_at_jobs()
    if context.state.rewriting:
        raise Failure("undo_conflict", "an interrupted undo or merge must be reverted first, and cannot be yet")


async def _steps_back(
    context: Context, points: Sequence[UndoPoint], changed: Mapping[int, events.Changed]
) -> list[Step]:
    """Return the steps that take back some turns' changes, the latest first.

    They follow the log and not the turns, since a turn's subagent may still be at work during later ones.
    """
    covered: dict[str | None, set[str]] = {turn: set() for point in points for turn in point.turns}
    steps: list[tuple[int, Step]] = []
    for seq, event in changed.items():
        changes = [change for change in event.changes if not change.gap]
        covered[event.turn].update(change.path for change in changes)
        steps += ((seq, change.reversed()) for change in changes)
    # Edits that no checkpoint has: those that release 0.1.0 stored, and those of very large files.
    for point in points:
        for turn in point.turns:
            edits = [each async for each in _edits(context.services.store, context.journal.stored, point.seq, turn)]
            edits.sort(key=lambda each: each[0])
            steps += ((point.seq, edit) for _, edit in edits if edit.path not in covered[turn])
    steps.sort(key=lambda each: each[0])
    return [step for _, step in reversed(steps)]


async def _edits(store: Store, stored: StoredSession, after: int, turn: str) -> AsyncIterator[tuple[int, FileChange]]:
    """Yield the edits of a turn and of the subagents that it set to work in its own files, each with its time."""
    children = []
    async for row, event in read_log(stored, after):
        if isinstance(event, events.CallClosed) and event.turn == turn:
            for edit in event.changes:
                yield row.at, edit
        elif isinstance(event, events.SubagentStarted) and event.turn == turn and not event.isolated:
            children.append(event)
        elif isinstance(event, events.TurnFinished) and event.turn == turn:
            break
    for child in children:
        try:
            its_log = await store.open(child.subagent)
        except UnknownSession:  # it was deleted with the session that this is a fork of
            continue
        async for each in _edits(store, its_log, its_log.inherited, child.child_turn):
            yield each


async def _plan(
    context: Context, workspace: Workspace, steps: Sequence[Step], verb: Literal["restored", "changed again"]
) -> Plan:
    if not steps:
        return Plan({})
    plan = await prepare(context.changes.tracker, steps, context.changes.tracker.contents, workspace)
    if plan.conflicts:
        reasons = [f"{path} cannot be {verb}: {why}." for path, why in plan.conflicts.items()]
        raise Failure("undo_conflict", f"{listed(reasons, ' ')} Nothing was changed.")
    return plan


async def _carry_out(context: Context, workspace: Workspace, plan: Plan, *outcome: events.Event) -> None:
    tracker = context.changes.tracker
    try:
        async with tracker.rewrite_lock:
            if plan.files:
                tracker.left_running = None  # or the next look would take these changes for the jobs'
            await carry_out(tracker, plan, workspace, *outcome)
    except (WorkspaceError, NoCheckpoint, OSError) as error:
        left = (
            "What was changed will be reverted before the next turn"
            if context.state.rewriting
            else "Nothing was changed"
        )
        raise Failure("undo_conflict", well_formed(f"{str(error).removesuffix('.')}. {left}.")) from None


async def _take_back_reports(context: Context, since: Sequence[events.Event], turns: Collection[str]) -> None:
    """Withdraw the reports of the undone turns' own children, and post again the news that they got of earlier work."""
    own = {report_id(event.child_turn) for event in since if isinstance(event, events.SubagentStarted)}
    for item in own:
        await context.inbox.withdraw(item)
    turn = None
    for event in since:
        if isinstance(event, events.TurnStarted):
            turn = event.turn
        elif isinstance(event, events.Noted) and event.item and event.item not in own and turn in turns:
            await context.inbox.post_note(event.item, event.text)


def _not_covered(changed: Collection[events.Changed], since: Sequence[events.Event], cwd: str) -> str:
    """Return what the turns did that an undo leaves as it is."""
    edited = {edit.path for event in since if isinstance(event, events.CallClosed) for edit in event.changes}
    phrases = gaps_in((change for event in changed for change in event.changes if change.path not in edited), cwd)
    if any({event.span: event.left_running for event in changed}.values()):
        phrases.append("whatever background jobs go on to do")
    return "; ".join(phrases)


def _names(plan: Plan) -> tuple[str, ...]:
    return tuple(file.path for file in changed_files(plan.changes))


def _restored(plan: Plan) -> str:
    lines = [file.path + (" (deleted)" if file.kind == "deleted" else "") for file in changed_files(plan.changes)]
    return "These files are restored:\n- " + listed(lines, "\n- ") if lines else "No file was restored."
