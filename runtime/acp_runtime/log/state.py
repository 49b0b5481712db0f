"""A session's state, as a pure fold over its log."""

from collections import deque
from copy import copy
from typing import assert_never

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content, StopReason, Text, ToolAnswer, Usage, text_of
from acp_protocol.values.progress import ChangedFile, GoalResult, TurnResult, combined_changes
from acp_protocol.values.tools import Mode
from acp_runtime.base.paths import moved
from acp_runtime.log import events
from acp_runtime.log.events import Child
from acp_runtime.log.history import History, Kept, Mark, image_remover, is_empty, without_origin
from acp_runtime.ports.checkpoints import Change, Version
from acp_runtime.ports.options import NO_OVERRIDES, Goal, SessionOptions, TurnConfig, TurnOverrides

MAX_UNDO = 50
_TITLE_LENGTH = 80
_NOT_APPROVED = "The call {}: the user went on without answering a request for approval."


class UndoPoint(Struct, frozen=True):
    """The state before a turn, as far as undo needs it."""

    turn: str
    seq: int
    history: Mark
    notes: dict[str, str]
    seen: dict[str, str]
    goal: Goal | None
    turns: list[str]  # it, those that went on from its deferred approvals, and other ids of changes that go with it


class OpenTurn(Struct):
    id: str
    before: UndoPoint
    output_schema: JsonObject | None = None
    task: tuple[Content, ...] = ()  # its prompt
    overrides: TurnOverrides = NO_OVERRIDES
    mode_after: Mode | None = None  # the session's own, while the turn has another
    cost_before: float = 0  # of the turns that it goes on from, and at last of itself too
    changes: tuple[ChangedFile, ...] = ()  # likewise
    goal: Goal | None = None
    verdict: GoalResult | None = None  # of the latest check
    steps: int = 0
    reply: str = ""  # the id of the latest reply of which pieces were logged
    logged: tuple[int, int] = (0, 0)
    empty_replies: int = 0  # in a row
    stop_reason: StopReason = "completed"  # of the last reply
    text: str = ""
    usage: Usage = Usage()
    tools: list[str] = []

    def logged_lengths(self, reply: str) -> tuple[int, int]:
        """Return how many characters of a reply's thoughts, and of its text, were logged while it streamed."""
        return self.logged if reply == self.reply else (0, 0)


class OpenCall(Struct, frozen=True):
    turn: str | None
    running: bool = False
    script: str | None = None  # the call of the script that made it


class RedoPoint(Struct, frozen=True):
    """The state before an undo, as far as redo needs it."""

    undo_points: list[UndoPoint]  # of the turns that it took back
    history: Mark
    notes: dict[str, str]
    seen: dict[str, str]
    goal: Goal | None
    changes: tuple[Change, ...]  # that it made in the files


class State:
    def __init__(self, skipped: int = 0) -> None:
        """Start an empty state. `skipped` counts a fork's inherited events, where its history is not needed."""
        self.seq = skipped
        self.options = SessionOptions(cwd="")
        self.config: TurnConfig | None = None
        self.options_at_turn_start = self.options  # as they were when the latest turn began
        self.history = History()
        self.notes: dict[str, str] = {}  # the last thing said on each topic; replaced, never changed in place
        self.seen: dict[str, str] = {}  # by path, the fingerprint of the last version that the model read or wrote
        self.undone: frozenset[str] = frozenset()
        self.sources: tuple[str, ...] = ()  # the sessions that it is a fork of, directly or not
        self._first_words: str | None = None
        self._reset_own()

    def _reset_own(self) -> None:
        """Reset everything that a fork does not inherit."""
        self.start = self.seq  # the events after this one are the session's own
        self.remote: str | None = None
        self.turn: OpenTurn | None = None
        self.paused: OpenTurn | None = None  # the last turn, if it stopped for approvals
        self.approvals: dict[str, events.ApprovalDeferred] = {}  # those that wait for an answer, by call
        self.half_done: set[str] = set()  # the calls that had begun when one within them was put off
        self.calls: dict[str, OpenCall] = {}
        self._read_in_step: dict[str, str] = {}  # what joins `seen` once the model has the results of this step
        self.children: dict[str, Child] = {}
        self.results: dict[str, TurnResult] = {}
        self.keys: dict[str, str] = {}  # idempotency keys, with the ids of their messages
        self._forget_files()
        self.usage = Usage()
        self.cost_usd: float | None = None
        self.cost_estimated = False
        self._unmet: str | None = None  # the command of the latest turn's goal, until that is met
        self.goal_since = self.seq  # the events after this one are the work on that goal

    def _forget_files(self) -> None:
        """Start again with nothing to undo, redo or recover."""
        self.undo_points: deque[UndoPoint] = deque(maxlen=MAX_UNDO)
        self.redo_points: list[RedoPoint] = []
        self.watching: dict[str, events.Watching] = {}  # the spans that are open
        self.logged: dict[str, Version] = {}  # by name, the latest version of what has changed since none was open
        self.rewriting: tuple[Change, ...] = ()

    @property
    def title(self) -> str | None:
        return self.options.title or self._first_words

    @property
    def run(self) -> str | None:
        return self.turn.id if self.turn else None

    @property
    def is_remote(self) -> bool:
        return self.options.lineage is not None and self.options.lineage.remote

    @property
    def has_open_work(self) -> bool:
        return bool(self.turn or self.calls) or any(child.stop_reason is None for child in self.children.values())

    def is_in_script(self, call: str | None) -> bool:
        """Return whether a call is open, and was made by a script."""
        return call in self.calls and self.calls[call].script is not None

    @property
    def lasting_options(self) -> SessionOptions:
        """The options, without a mode that holds only for the open turn."""
        return replace(self.options, mode=self.turn.mode_after) if self.turn and self.turn.mode_after else self.options

    @property
    def is_refused(self) -> bool:
        """Whether our own model has refused the open turn, which is still in the history."""
        return self.turn is not None and self.turn.stop_reason == "refusal" and self.remote is None

    @property
    def interrupted_goal(self) -> Goal | None:
        """The goal of an interrupted turn, which the next turn takes up."""
        goal = self.options.goal
        return goal if goal and not goal.lasts and not self.options.lineage else None

    def can_resume_at(self, call: str) -> bool:
        """Return whether a call, or one within it, waits for an approval from which a later turn can go on."""
        chains = (each.calls for each in self.approvals.values() if each.accesses)
        is_put_off = any(call in chain and self.history.awaits(chain[0]) for chain in chains)
        return is_put_off and not (self.options.lineage or self.is_refused)

    def open_turns(self) -> list[str]:
        """Return the id of the open turn, and those of the children that are at work."""
        children = (child.started.child_turn for child in self.children.values() if child.stop_reason is None)
        return [*filter(None, [self.run]), *children]

    def copy_for_fork(self) -> State:
        """Return a shallow copy, which becomes independent when `Forked` is applied to it."""
        return copy(self)

    def unload(self) -> None:
        """Drop what grows with the log. No event may be applied until `restore` has brought it back."""
        self.history, self.results, self.undo_points = History(), {}, deque()
        self.seen, self.redo_points = {}, []

    def restore(self, other: State) -> None:
        vars(self).update(vars(other))

    def apply(self, event: events.Event) -> None:
        self.seq += 1
        match event:
            case events.Configured():
                if event.options.cwd != self.options.cwd:
                    self._forget_files()  # the edits of earlier turns name files at the old place
                if self.turn and event.options.mode != self.options.mode:
                    # A mode that is chosen during a turn lasts.
                    self.turn.mode_after, self.turn.overrides = None, replace(self.turn.overrides, mode=None)
                self.options = event.options
            case events.Forked():
                self._fork(event)
            case events.Imported():
                self._abandon_approvals()
                self._forget_files()  # an undo would write to whatever files the export names
                self.remote, self.sources = None, ()
            case events.Attached():
                self.remote = event.remote
            case events.TurnStarted():
                self._start_turn(event)
                self._override(event.overrides)
                self._start_goal()
            case events.GoalChecked():
                assert self.turn
                self.turn.verdict = event.verdict
            case events.Planned():
                self._configure(event.plan)
            case events.Refused():
                self._withdraw_turn()
            case events.Said():
                self.history.say(event.content)
                if self.turn and event.via == "prompt":
                    self.turn.task = event.content
                if self.turn and event.admitted_as and event.admitted_as not in self.turn.before.turns:
                    self.turn.before.turns.append(event.admitted_as)
                self._first_words = self._first_words or _title(event)
                if event.key is not None:
                    self.keys[event.key] = event.id
            case events.Noted(call=str(call)):
                self.history.add_to_answer(call, event.text)
            case events.Noted():
                self.history.note(event.text)
                if event.topic:
                    self.notes = self.notes | {event.topic: event.text}
            case events.Replying():
                self._extend_reply(event)
            case events.Replied():
                self._reply(event)
            case events.Charged():
                self._pay(event)
                if self.turn:
                    self.turn.usage += event.usage
            case events.Shortened():
                shorten = self.history.shorten_latest_words if event.latest_words else self.history.shorten
                shorten(event.tokens)
            case events.CallOpened() | events.CallRunning() | events.CallClosed():
                self._call(event)
            case events.SubagentStarted():
                self._start_child(event)
            case events.SubagentFinished():
                child = self.children[event.subagent]
                through = max(child.merged_through, event.merged.through if event.merged else 0)
                self.children[event.subagent] = Child(child.started, event.stop_reason, event.merged, through)
                self._pay(event)
            case events.TurnFinished():
                self._finish(event)
            case events.ImagesDropped() | events.Pruned() | events.Compacted():
                self._rewrite(event)
            case events.Undone():
                self._undo(event)
            case events.Redone():
                self._redo()
            case events.FileEvent():
                self._track_files(event)
            case events.ApprovalDeferred():
                self.approvals[event.request.call] = event
            case events.ApprovalAnswered():
                self.approvals.pop(event.call, None)
                if event.key is not None:
                    self.keys[event.key] = event.call
            case events.Granted():
                pass  # the rules are kept with the user's settings, and logged only for the record
            case events.ScriptStarted():
                pass  # it is read from the log if the script is resumed
            case _:
                assert_never(event)

    def _fork(self, event: events.Forked) -> None:
        self.history, self.seen = self.history.fork(), dict(self.seen)
        inherited = [replace(point, turns=point.turns[:]) for point in self.undo_points]
        self._reset_own()
        self.undo_points += inherited
        self.sources += (event.source,)

    def _start_turn(self, event: events.TurnStarted) -> None:
        self.options_at_turn_start, self.redo_points = self.options, []
        if event.resumes and (paused := self.paused):  # for undo, the two are one turn
            self.turn, self.paused = OpenTurn(event.turn, paused.before, event.output_schema, paused.task), None
            paused.before.turns.append(event.turn)
            self.turn.cost_before, self.turn.changes = paused.cost_before, paused.changes
            self.turn.goal, self.turn.verdict = paused.goal, paused.verdict
            return
        self._abandon_approvals()
        self.turn = OpenTurn(event.turn, self._add_undo_point(event.turn), event.output_schema)

    def _start_child(self, event: events.SubagentStarted) -> None:
        earlier = self.children.get(event.subagent)
        self.children[event.subagent] = Child(event, merged_through=earlier.merged_through if earlier else 0)
        if event.undone_with == event.child_turn:  # a host's isolated child, whose merge is undone as a turn's is
            if turn := self.turn or self.paused:
                turn.before.turns.append(event.child_turn)
            else:
                self._add_undo_point(event.child_turn)

    def _add_undo_point(self, turn: str) -> UndoPoint:
        point = UndoPoint(
            turn=turn,
            seq=self.seq - 1,
            history=self.history.mark(),
            notes=self.notes,
            seen=dict(self.seen),
            goal=self.interrupted_goal,
            turns=[turn],
        )
        self.undo_points.append(point)
        self.redo_points = []
        return point

    def _override(self, overrides: TurnOverrides) -> None:
        assert self.turn
        self.turn.overrides = overrides
        if overrides.mode:
            self.turn.mode_after = self.options.mode
            self.options = self.options_at_turn_start = replace(self.options, mode=overrides.mode)

    def _start_goal(self) -> None:
        assert self.turn
        goal = self.turn.goal = self.turn.goal or self.turn.overrides.goal or self.options.goal
        if self.interrupted_goal:
            self.options = replace(self.options, goal=None)
        if (command := goal.command if goal else None) != self._unmet:
            self._unmet, self.goal_since = command, self.seq

    def _end_goal(self, goal: Goal, event: events.TurnFinished) -> None:
        """Pass an interrupted turn's goal on to the next, and drop one that is over. A subagent keeps its own."""
        assert self.turn
        is_met = event.stop_reason == "completed" and self.turn.verdict and self.turn.verdict.passed
        if self.options.lineage or event.stop_reason == "awaiting_approval":
            return
        if is_met:
            self._unmet = None
        if event.error and event.error.reason == "interrupted" and not goal.lasts:
            self.options = replace(self.options, goal=replace(goal, attempts=1))
        elif self.options.goal == goal and is_met:
            self.options = replace(self.options, goal=None)

    def _configure(self, config: TurnConfig) -> None:
        if self.config and (self.config.system_prompt, self.config.tools) != (config.system_prompt, config.tools):
            self.history.change_prefix()
        self.config = config
        self.history.set_prefix(len(msgspec.json.encode(config)))

    def _withdraw_turn(self) -> None:
        """Take the open turn out of the history. What its tools did stays done."""
        assert self.turn
        before = self.turn.before
        self.history.restore(before.history)
        self.approvals, self.turn.stop_reason = {}, "completed"
        self.notes, self.seen = before.notes, dict(before.seen)
        if self.turn.tools:
            self.history.note("A request was removed here. Tools had run for it, so files may have changed.")

    def _abandon_approvals(self) -> None:
        """Answer the calls of a paused turn that will not go on."""
        if self.paused:
            for use in self.history.unanswered:
                text = Text(_NOT_APPROVED.format("ran only in part" if use.id in self.half_done else "did not run"))
                self.history.answer(ToolAnswer(use.id, False, (text,)))
        self.paused, self.approvals, self.half_done = None, {}, set()

    def _extend_reply(self, event: events.Replying) -> None:
        assert self.turn
        thought, text = self.turn.logged_lengths(event.id)
        self.turn.reply, self.turn.logged = event.id, (thought + len(event.thought), text + len(event.text))
        if event.message:
            self.history.extend_reply(event.message)

    def _reply(self, event: events.Replied) -> None:
        assert self.turn
        if event.reasoning_refused:
            self.history.revise(slice(None), without_origin)
        self.history.reply(event.message, event.usage.total if event.usage else None)
        self._see_reads()
        self.turn.steps += 1
        self.turn.empty_replies = self.turn.empty_replies + 1 if is_empty(event.message) else 0
        self.turn.stop_reason = event.stop_reason
        self.turn.text = text_of(event.message.content, "") or self.turn.text
        self.turn.usage += event.usage or Usage()
        self._pay(event)

    def _call(self, event: events.CallOpened | events.CallRunning | events.CallClosed) -> None:
        if isinstance(event, events.CallClosed):
            opened = self.calls.pop(event.call)
            if event.outcome == "deferred":
                if opened.running:
                    self.half_done.add(event.call)
                return  # it is opened again when the work goes on
            self.approvals.pop(event.call, None)
            self.history.answer(ToolAnswer(event.call, event.outcome == "success", event.content))
            if event.turn and not opened.script:  # a host's own call and a script's show the model nothing
                self._see(event)
                self._keep(event)
            return
        if isinstance(event, events.CallRunning):
            self.calls[event.call] = replace(self.calls[event.call], running=True)
            return
        self.calls[event.call] = OpenCall(event.turn, script=event.parent)
        if event.turn and self.turn:
            self.turn.tools.append(event.tool)

    def _keep(self, event: events.CallClosed) -> None:
        """Have the history keep a lasting result, or the open plan, through compactions."""
        if event.lasting:
            text = text_of(event.content)
            self.history.keep(text, Kept(event.call, f"Instructions that you loaded earlier:\n{text}"))
        if event.plan is not None:
            steps = "".join(f"\n- [{step.status}] {step.content}" for step in event.plan)
            is_open = any(step.status != "completed" for step in event.plan)
            self.history.keep("plan", Kept(event.call, f"Your plan:{steps}") if is_open else None)

    def _see(self, event: events.CallClosed) -> None:
        """Count a write as seen at once, and a read only after its step, whose other calls were made without it."""
        self._read_in_step |= event.seen
        if event.changes:
            self.seen |= event.seen
        self._see_reads()

    def _see_reads(self) -> None:
        if not self.history.is_in_step:
            self.seen |= self._read_in_step
            self._read_in_step = {}

    def _finish(self, event: events.TurnFinished) -> None:
        assert self.turn
        if earlier := self.turn.changes:
            self.turn.changes = tuple(sorted(combined_changes(earlier, event.changes), key=lambda each: each.path))
        else:
            self.turn.changes = event.changes
        result = TurnResult(
            stop_reason=event.stop_reason,
            text=self.turn.text,
            usage=event.usage,
            structured=event.structured,
            error=event.error,
            changes=self.turn.changes,
            cost_usd=event.cost_usd,
            cost_estimated=event.cost_estimated,
            denied=event.denied,
            notices=event.notices,
            goal=self.turn.verdict,
        )
        if self.turn.goal:
            self._end_goal(self.turn.goal, event)
        self.turn.cost_before += event.cost_usd or 0
        self.options = self.lasting_options
        self.paused = self.turn if event.stop_reason == "awaiting_approval" else None
        if not self.paused:
            self.approvals = {}
        self.results[event.turn], self.turn = result, None
        self.history.end_turn()
        if event.stop_reason == "cancelled" and self.history.entries:
            self.history.note("The user cancelled that request.")
        elif event.error and event.error.reason in ("context_overflow", "request_too_large"):
            self.history.seal()  # so that the next turn can summarise a message that was too long

    def _rewrite(self, event: events.ImagesDropped | events.Pruned | events.Compacted) -> None:
        match event:
            case events.ImagesDropped():
                self.history.revise(slice(event.start, event.end), image_remover(event.only))
            case events.Pruned():
                self.history.revise(slice(event.end), self.history.pruned)
            case events.Compacted():
                self.history.summarise(event.end, event.summary)
                self.notes = {}
                self._pay(event)
            case _:
                assert_never(event)

    def _undo(self, event: events.Undone) -> None:
        self._abandon_approvals()
        points = [self.undo_points.pop()]
        while points[0].turn != event.turn:
            points.insert(0, self.undo_points.pop())
        now = RedoPoint(points, self.history.mark(), self.notes, self.seen, self.interrupted_goal, event.changes)
        self.redo_points.append(now)
        if event.calls:  # release 0.1.0 kept nothing with which to redo them
            self.redo_points = []
        self._go_back_to(points[0])
        self.undone |= {turn for point in points for turn in point.turns}

    def _redo(self) -> None:
        point = self.redo_points.pop()
        self.undo_points += point.undo_points
        self._go_back_to(point)
        self.undone -= {turn for each in point.undo_points for turn in each.turns}

    def _go_back_to(self, point: UndoPoint | RedoPoint) -> None:
        self.history.restore(point.history)
        self.notes, self.seen = point.notes, dict(point.seen)
        if self.options.goal == self.interrupted_goal:  # a goal that the user has set for later turns stays
            self.options = replace(self.options, goal=point.goal)

    def _track_files(self, event: events.FileEvent) -> None:
        match event:
            case events.Watching():
                self.watching[event.span] = event
            case events.Changed():
                self.logged |= {change.name: change.after for change in event.changes}
                if event.is_last:
                    self.watching.pop(event.span, None)
                if not self.watching:
                    self.logged = {}
            case events.Copied():
                self.watching, self.logged, self.rewriting = {}, {}, ()
                if event.original:  # a fork has seen its parent's files, and so their copies
                    self.seen = {moved(path, event.original, event.folder): each for path, each in self.seen.items()}
            case events.Rewriting():
                self.rewriting = event.changes
            case events.RewriteEnded():
                self.rewriting = ()
                if event.subagent in self.children:
                    self.children[event.subagent] = replace(self.children[event.subagent], merged=event.merged)

    def _pay(self, event: events.Replied | events.Charged | events.Compacted | events.SubagentFinished) -> None:
        self.usage += event.usage or Usage()
        if event.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + event.cost_usd
            self.cost_estimated |= event.cost_estimated


def _title(event: events.Said) -> str | None:
    return title_from(next((part.text for part in event.content if isinstance(part, Text)), ""))


def title_from(text: str) -> str | None:
    return " ".join(text.lstrip()[: 4 * _TITLE_LENGTH].partition("\n")[0].split())[:_TITLE_LENGTH] or None
