"""One session's log, folded into spans. It does no I/O, and accepts a log that stops anywhere."""

import re
from typing import Literal, assert_never

from msgspec import Struct, field

from acp_protocol.values.messages import Reasoning, Usage, text_of
from acp_runtime.log import events
from acp_runtime.log.progress import verdict_in_words
from acp_runtime.ports.options import SessionOptions

Kind = Literal["session", "turn", "step", "tool", "agent", "note"]

UNFINISHED = "unfinished"
_TITLE_CHARS = 160
_NO_USAGE = Usage()
# The log has a job's start and end only as what the model was told.
_JOB_STARTED = re.compile(r"Started (job_\w+)\.")
_JOB_FAILED = re.compile(r"The background job (job_\w+) \(.*\) ended with exit code (?!0\.)")


class Span(Struct):
    """A stretch of work, with times in microseconds since 1970.

    After `add_up`, its end, usage and cost include its children's.
    """

    kind: Kind
    label: str  # what it is: a tool's name, a step's number
    title: str  # what it was about
    start: int
    end: int
    sources: list[events.Event]  # the events that it was made from
    status: str = ""  # empty if all went well
    busy: tuple[int, int] | None = None  # when the model was answering or the tool was running
    usage: Usage = _NO_USAGE
    cost_usd: float | None = None
    cost_estimated: bool = False
    children: list[Span] = field(default_factory=list)

    def charge(self, event: events.Replied | events.Charged | events.Compacted) -> None:
        self.usage, self.cost_usd, self.cost_estimated = event.usage or _NO_USAGE, event.cost_usd, event.cost_estimated

    def add_up(self) -> None:
        usage = _NO_USAGE
        for child in self.children:
            child.add_up()
            if child.usage is not _NO_USAGE:
                usage += child.usage
            if child.cost_usd is not None:
                self.cost_usd = (self.cost_usd or 0) + child.cost_usd
                self.cost_estimated |= child.cost_estimated
            self.end = max(self.end, child.end)
        # A turn's own usage is already a total. Keep it only if the steps below it reported none.
        if usage.total:
            self.usage = self.usage + usage if self.kind == "step" else usage


class Delegation(Struct, frozen=True):
    span: Span
    started: events.SubagentStarted


class Fold:
    """Builds the spans of one session. With `own_only`, what a fork has inherited is left out."""

    def __init__(self, session_id: str, *, own_only: bool) -> None:
        self._id, self._own_only = session_id, own_only
        self.options = SessionOptions(cwd="")
        self._now = self._before = self._ready = 0
        self._reset_own()

    def _reset_own(self) -> None:
        self.root = Span("session", self._id, "", self._now, self._now, [])
        self.delegations: list[Delegation] = []
        self._undone: list[list[tuple[Span, str]]] = []  # for each undo, its turns with their earlier status
        self._turns: dict[str, Span] = {}
        self._turn = self._step = self.root
        self._steps = 0
        self._reply_id: str | None = None  # of the reply that is still streaming
        self._calls: dict[str, Span] = {}
        self._agents: dict[str, Span] = {}
        self._jobs: dict[str, Span] = {}  # the call that started each

    def apply(self, at: int, event: events.Event) -> None:
        if at != self._now:
            self._before, self._now = self._now, at
            self.root.start = self.root.start or at
        match event:
            case events.Replying():
                self._begin_step(event.id)
            case events.Replied():
                self._reply(event)
            case events.Charged():
                self._add(self._turn, "note", "unused", "A reply that was cut short or not used", event).charge(event)
                return  # the partial reply that may follow began before this
            case events.CallOpened():
                parent = self._calls.get(event.parent or "") or (self._step if event.turn else self.root)
                span = self._add(parent, "tool", event.tool, event.view.title, event)
                span.status, self._calls[event.call] = UNFINISHED, span
            case events.CallRunning() | events.CallClosed():
                self._advance_call(event)
            case events.SubagentStarted():
                self._delegate(event)
                return  # a background child does not affect when the next step begins
            case events.SubagentFinished():
                if agent := self._agents.pop(event.subagent, None):
                    self._close(agent, event, event.stop_reason)
                return
            case events.Configured():
                self.options = event.options
                return
            case events.TurnStarted():
                turn = self._add(self.root, "turn", f"turn {len(self._turns) + 1}", "", event)
                turn.status, self._steps = UNFINISHED, 0
                self._turn = self._step = self._turns[event.turn] = turn
            case events.Said(via="prompt"):
                self._turn.title = _title(text_of(event.content))
                self._turn.sources.append(event)
            case events.Said():
                self._add(self._turn, "note", event.via, text_of(event.content), event)
            case events.Noted():
                if not self.mark_failed_job(event) and self._turn is not self.root:
                    self._turn.sources.append(event)
            case events.Compacted():
                span = self._add(self._turn, "step", "compaction", event.summary, event)
                span.start = self._ready if self._turn is not self.root else self._now
                span.busy = span.start, self._now
                span.charge(event)
            case events.GoalChecked():
                span = self._add(self._turn, "note", "goal", verdict_in_words(event.verdict), event)
                span.status = "" if event.verdict.passed else "failure"
            case events.Shortened():
                self._add(self._turn, "note", "compaction", "A message that was too long was cut", event)
            case events.Pruned():
                self._add(self._turn, "note", "compaction", "Long tool output left the history", event)
            case events.TurnFinished() if self._turn is not self.root:
                interrupted = event.error is not None and event.error.reason == "interrupted"
                self._close(self._turn, event, "interrupted" if interrupted else event.stop_reason)
                self._turn.usage = event.usage
                self._turn = self._step = self.root
            case events.Undone() if event.turn in self._turns:
                later = [*self._turns.values()][[*self._turns].index(event.turn) :]
                self._undone.append([(turn, turn.status) for turn in later])
                for turn in later:
                    turn.status = "undone"
            case events.Redone() if self._undone:
                for turn, status in self._undone.pop():
                    turn.status = status
            case events.Forked() if self._own_only:
                self._reset_own()
            case events.Forked():
                self._turn = self._step = self.root
                self.delegations.clear()  # they stay with the source, and may have gone on since
                self._add(self.root, "note", "fork", f"All above is from session {event.source}", event)
            case (
                events.Imported()
                | events.Attached()
                | events.Planned()
                | events.ImagesDropped()
                | events.ApprovalDeferred()
                | events.ApprovalAnswered()
                | events.Granted()
                | events.ScriptStarted()
                | events.TurnFinished()
                | events.Refused()
                | events.Undone()
                | events.Redone()
                | events.FileEvent()
            ):
                pass
            case _:
                assert_never(event)
        self._ready = at

    def _begin_step(self, reply_id: str) -> Span:
        """Return a reply's span, which exists already if its calls began while it streamed."""
        if reply_id != self._reply_id:
            self._steps += 1
            self._step = Span("step", f"step {self._steps}", "", self._ready, self._now, [], UNFINISHED)
            self._turn.children.append(self._step)
            self._reply_id = reply_id
        return self._step

    def mark_failed_job(self, note: events.Noted) -> bool:
        """Mark the call that started a background job, if the note says that it failed, and return whether it did."""
        if not (failed := _JOB_FAILED.match(note.text)) or not (span := self._jobs.pop(failed[1], None)):
            return False
        span.status = "job failed"
        span.sources.append(note)
        return True

    def _reply(self, event: events.Replied) -> None:
        parts = event.message.content
        words = text_of(parts, "") or next((part.text for part in parts if isinstance(part, Reasoning)), "")
        step = self._begin_step(event.id)
        self._reply_id = None
        step.title, step.busy = _title(words), (step.start, self._now)
        step.sources.append(event)
        step.charge(event)
        self._close(step, None, event.stop_reason)

    def _advance_call(self, event: events.CallRunning | events.CallClosed) -> None:
        if event.call not in self._calls:
            return
        if isinstance(event, events.CallRunning):
            self._calls[event.call].busy = self._now, self._now
            return
        span = self._calls.pop(event.call)
        self._close(span, event, event.outcome)
        span.busy = span.busy and (span.busy[0], span.end)
        if span.label == "shell" and (started := _JOB_STARTED.search(text_of(event.content))):
            self._jobs[started[1]] = span

    def _delegate(self, event: events.SubagentStarted) -> None:
        """Turn the span of the call that started a subagent into the subagent's span."""
        span = self._calls.pop(event.call or "", None) or self._add(self.root, "agent", "", "", event)
        span.kind, span.title = "agent", _title(event.title)
        span.label = "subagent" if event.provider == "spawn" else event.provider
        span.status, span.busy = UNFINISHED, None
        self._agents[event.subagent] = span
        self.delegations.append(Delegation(span, event))

    def _add(self, parent: Span, kind: Kind, label: str, words: str, event: events.Event) -> Span:
        span = Span(kind, label, _title(words), self._now, self._now, [event])
        parent.children.append(span)
        return span

    def _close(self, span: Span, event: events.Event | None, outcome: str) -> None:
        span.status = "" if outcome in ("completed", "success") else outcome
        span.end = self._before if outcome == "interrupted" else self._now  # repair may come days after the crash
        if event:
            span.sources.append(event)


def _title(words: str) -> str:
    return " ".join(words[: 2 * _TITLE_CHARS].split())[:_TITLE_CHARS]
