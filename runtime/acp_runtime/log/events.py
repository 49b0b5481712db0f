"""The events of a session's log. Their JSON is the stored format: see `store.schema` before you change it."""

from typing import Any, Literal

from msgspec import Struct, field

from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.capabilities import Approval, RequestApproval, Verdict
from acp_protocol.values.messages import AssistantMessage, Content, StopReason, Usage
from acp_protocol.values.progress import CallOutcome, ChangedFile, Fault, GoalResult
from acp_protocol.values.tools import Access, Diff, PlanStep, ToolView
from acp_runtime.ports.checkpoints import Change
from acp_runtime.ports.options import NO_OVERRIDES, SessionOptions, TurnConfig, TurnOverrides
from acp_runtime.ports.workspace import FileChange


class Logged(Value, frozen=True, tag=True):
    pass


class Configured(Logged, frozen=True):
    """The session's options. It is the first event, and is logged again at every change."""

    options: SessionOptions


class Forked(Logged, frozen=True):
    """The earlier events belong to the session `source`. Its history, up to its last complete step, carries over."""

    source: str


class Imported(Logged, frozen=True):
    """The earlier events were imported. They cannot be undone here, and link to no other agent's session."""

    unsent: tuple[tuple[Content, ...], ...] = ()  # the prompts and steers that were waiting, which never run


class Attached(Logged, frozen=True):
    """Another agent does this session's turns, and knows the conversation by this id."""

    remote: str


class TurnStarted(Logged, frozen=True):
    turn: str
    agent: str
    output_schema: JsonObject | None = None
    traceparent: str | None = None
    resumes: bool = False  # it goes on from the deferred calls of the turn before
    overrides: TurnOverrides = NO_OVERRIDES


class Planned(Logged, frozen=True):
    """A turn's configuration. It holds until the next one, so a turn that changes nothing logs none."""

    plan: TurnConfig


class Said(Logged, frozen=True):
    """The user's words, after screening. A prompt has its turn's id."""

    turn: str
    id: str
    content: tuple[Content, ...]
    via: Literal["prompt", "steer", "inject"] = "prompt"
    key: str | None = None  # for idempotency
    admitted_as: str | None = None  # the `turn` of the changes that its hooks made before it had one


class Noted(Logged, frozen=True):
    """Something that the model is told and the user is not shown. A note on a topic replaces the one before."""

    text: str
    topic: str | None = None
    item: str | None = None  # its id, if it came through the inbox
    call: str | None = None  # a call of the step that has just ended, to whose result it is added


class Replying(Logged, frozen=True):
    """A piece of a reply that is still streaming. `Replied` follows with the whole.

    It is logged when a call begins early, and for followers in other processes.
    """

    turn: str
    id: str
    thought: str = ""  # what has streamed since the last piece
    text: str = ""
    message: AssistantMessage | None = None  # the parts since the last call, up to one that begins now
    replaces: str | None = None  # the id of a reply whose pieces a retry has made void


class Replied(Logged, frozen=True):
    """A whole reply or, with the stop reason `cancelled` or `error`, the part that arrived."""

    turn: str
    id: str
    message: AssistantMessage
    stop_reason: StopReason
    usage: Usage | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False
    already_logged: tuple[int, int] = (0, 0)  # the characters of its thoughts and its text that `Replying` events hold
    replaces: str | None = None
    reasoning_refused: bool = False  # the provider refused the reasoning before this reply, which is not sent again


class Charged(Logged, frozen=True):
    """What was spent on replies that were cancelled, broke off or were of no use, which no other event counts."""

    usage: Usage
    cost_usd: float | None = None
    cost_estimated: bool = False


class Refused(Logged, frozen=True):
    """The model or its provider refused the turn, and all of the turn so far has left the history."""

    turn: str


class Shortened(Logged, frozen=True):
    """Longer messages were cut to about this many tokens: the user's unanswered words, or else all the others."""

    tokens: int
    latest_words: bool = False


class ImagesDropped(Logged, frozen=True):
    """Images that the provider refused were removed from the messages between `start` and `end`."""

    start: int
    end: int | None = None
    only: tuple[int, ...] | None = None  # their positions among the images of those messages, unless it was all of them


class Pruned(Logged, frozen=True):
    """Long tool output was removed from the messages before `end`."""

    id: str
    end: int


class Compacted(Logged, frozen=True):
    """A summary replaced the messages before `end`."""

    id: str
    end: int
    summary: str
    usage: Usage | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False


class CallOpened(Logged, frozen=True):
    turn: str | None
    call: str
    tool: str
    arguments: JsonObject
    view: ToolView
    parent: str | None = None  # the call whose script made this one. The model sees nothing of it
    key: str | None = None  # with a `parent`: the same in each run of that script


class ScriptStarted(Logged, frozen=True):
    """A call has begun to run a script, or to run an interrupted one again."""

    call: str
    script: str  # the call that first ran it
    code: str
    clock: str  # the time that the script sees, in ISO format


class ApprovalDeferred(Logged, frozen=True):
    """A host will answer this request later.

    With `accesses` the root session's turn stops, and this is in that session's log. Without, the call waits.
    """

    request: RequestApproval
    accesses: tuple[Access, ...]
    within: tuple[str, ...] = ()  # the calls of scripts and subagents that stop with it, outermost first

    @property
    def calls(self) -> tuple[str, ...]:
        return *self.within, self.request.call


class ApprovalAnswered(Logged, frozen=True):
    call: str
    approval: Approval
    accesses: tuple[Access, ...] = ()  # what a deferred request was about; it does not cover a call that now needs more
    key: str | None = None  # tells its sender that this answer, and no rival, was taken
    within: tuple[str, ...] = ()  # as in the request


class Granted(Logged, frozen=True):
    call: str
    rules: tuple[str, ...]


class CallRunning(Logged, frozen=True):
    turn: str | None
    call: str


class CallClosed(Logged, frozen=True):
    turn: str | None
    call: str
    outcome: CallOutcome
    content: tuple[Content, ...]
    verdict: Verdict | None = None
    exit_code: int | None = None
    diffs: tuple[Diff, ...] = ()
    changes: tuple[FileChange, ...] = ()
    plan: tuple[PlanStep, ...] | None = None
    seen: dict[str, str] = field(default_factory=dict)  # by path, the fingerprint of each file read or written
    lasting: bool = False  # compaction keeps its text
    returned: str | None = None  # the artifact with the JSON that a script gets, if that is not the text of `content`


class GoalChecked(Logged, frozen=True):
    """The verdict of the call that ran a goal's command, and the checkpoint of the files that it ran on."""

    turn: str
    call: str
    verdict: GoalResult
    checkpoint: str | None = None


class SubagentStarted(Logged, frozen=True):
    turn: str | None
    subagent: str
    child_turn: str
    provider: str
    depth: int
    title: str
    call: str | None = None
    background: bool = False
    remote: bool = False  # a worker does the child's turn
    isolated: bool = False  # the child works in a copy of the files
    is_attempt: bool = False  # it races with others, and only the first to finish is merged

    @property
    def awaiting_call(self) -> str | None:
        """The call that waits for this run in the same process, if one does."""
        return None if self.background or self.remote else self.call

    @property
    def merge_call(self) -> str:
        """The id of the call that merges this run's work. It stays the same if the merge is put off."""
        return f"call_{self.child_turn.removeprefix('turn_')}"

    @property
    def undone_with(self) -> str | None:
        """The turn whose undo takes its merge back. For a host's isolated child, that is the child's own."""
        return self.child_turn if self.isolated and self.turn is None else self.turn


class Merged(Value, frozen=True):
    """What became of an isolated subagent's work when its run ended."""

    through: int = 0  # the last event of the subagent's log whose changes were merged, or 0 if none were
    changes: tuple[ChangedFile, ...] = ()
    unmerged: tuple[ChangedFile, ...] = ()
    fault: Fault | None = None  # why finished work was not merged


class SubagentFinished(Logged, frozen=True):
    turn: str | None
    subagent: str
    stop_reason: StopReason
    text: str
    cost_usd: float | None = None
    cost_estimated: bool = False
    merged: Merged | None = None
    usage: Usage | None = None


class CostSoFar(Value, frozen=True):
    """What a session had cost by one of its events, so that a list of sessions need not read whole logs."""

    seq: int
    cost_usd: float | None = None
    cost_estimated: bool = False


class TurnFinished(Logged, frozen=True):
    turn: str
    stop_reason: StopReason
    usage: Usage
    error: Fault | None = None
    structured: Any = None
    changes: tuple[ChangedFile, ...] = ()
    cost_usd: float | None = None  # the sum of what other events have charged
    cost_estimated: bool = False
    denied: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    so_far: CostSoFar | None = None


class Undone(Logged, frozen=True):
    """A turn and all after it have left the history, and the files were changed back like this."""

    turn: str
    calls: tuple[str, ...] = ()  # only release 0.1.0 wrote these: the calls whose edits it reverted
    changes: tuple[Change, ...] = ()


class Redone(Logged, frozen=True):
    """The latest undo, which went back to before this turn, was taken back."""

    turn: str


class FileEvent(Logged, frozen=True):
    """The base of the events that keep track of the workspace's files. Neither the model nor the client sees them."""


class Watching(FileEvent, frozen=True):
    """Something that may write is about to run. The checkpoint and the files' `before` say how things stand."""

    span: str
    turn: str | None  # whose undo takes its changes back
    started_ns: int
    checkpoint: str | None = None
    files: tuple[Change, ...] = ()


class Changed(FileEvent, frozen=True):
    """What has changed during a span. The contents are artifacts."""

    span: str
    turn: str | None
    changes: tuple[Change, ...] = ()
    is_last: bool = True  # the span has ended
    left_running: bool = False  # jobs go on, and a later event of this span has what they change


class Copied(FileEvent, frozen=True):
    """An isolated subagent has a new copy of its parent's files. Its work is what changes there from now on."""

    folder: str
    source: str | None = None  # on a worker, the turn for which the files were sent
    original: str | None = None  # the parent's folder


class Rewriting(FileEvent, frozen=True):
    """An undo, a redo or a merge is about to make these changes. Unless it ends, they are to be reverted."""

    changes: tuple[Change, ...]


class RewriteEnded(FileEvent, frozen=True):
    """All of the changes were made, or none. A merge that was made is named here, so that no crash can forget it."""

    subagent: str | None = None
    merged: Merged | None = None


Event = (
    Configured
    | Forked
    | Imported
    | Attached
    | TurnStarted
    | Planned
    | Said
    | Noted
    | Replying
    | Replied
    | Charged
    | Refused
    | Shortened
    | ImagesDropped
    | Pruned
    | Compacted
    | CallOpened
    | ScriptStarted
    | ApprovalDeferred
    | ApprovalAnswered
    | Granted
    | CallRunning
    | CallClosed
    | GoalChecked
    | SubagentStarted
    | SubagentFinished
    | TurnFinished
    | Undone
    | Redone
    | Watching
    | Changed
    | Copied
    | Rewriting
    | RewriteEnded
)


class Child(Struct, frozen=True):
    """What a parent's log says of one subagent."""

    started: SubagentStarted
    stop_reason: StopReason | None = None  # None while it works
    merged: Merged | None = None  # of its latest run
    merged_through: int = 0

    @property
    def is_on_worker(self) -> bool:
        """Whether it is running on a worker, even if the process that started it has ended."""
        return self.stop_reason is None and self.started.remote
