"""What a session tells its client as it works. Every wire is a rendering of this one stream."""

from typing import Any, Literal

from msgspec import field

from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.messages import Content, Effort, StopReason, Usage
from acp_protocol.values.tools import Diff, Mode, PlanStep, ToolView

CallOutcome = Literal["success", "failure", "denied", "timeout", "cancelled", "interrupted", "deferred"]


class Fault(Value, frozen=True):
    """Why some work failed."""

    reason: str  # a stable word
    message: str


class ChangedFile(Value, frozen=True):
    """A file that some work has changed."""

    path: str
    kind: Literal["added", "modified", "deleted"]


def combined_changes(earlier: tuple[ChangedFile, ...], later: tuple[ChangedFile, ...]) -> tuple[ChangedFile, ...]:
    """Return what two lists of changed files come to, one after the other."""
    existed = {each.path: each.kind != "added" for each in (*later, *earlier)}
    exists = {each.path: each.kind != "deleted" for each in (*earlier, *later)}
    return tuple(
        ChangedFile(path, "added" if not existed[path] else "modified" if is_there else "deleted")
        for path, is_there in exists.items()
        if is_there or existed[path]
    )


class GoalResult(Value, frozen=True):
    """What the latest check of a goal found."""

    command: str
    passed: bool
    rounds: int  # how often it was checked in this turn
    changed_checks: tuple[ChangedFile, ...]  # the tests, and the check's own scripts, that the work changed or deleted


class TurnResult(Value, frozen=True):
    stop_reason: StopReason
    text: str  # of the last reply that had any
    usage: Usage  # its own and that of all that it delegated
    structured: Any = None  # with an output schema, the text as JSON
    error: Fault | None = None
    changes: tuple[ChangedFile, ...] = field(default_factory=lambda: ())  # with a factory, JSON has it when empty
    unmerged: tuple[ChangedFile, ...] = ()  # what an isolated subagent has changed only in its copy
    cost_usd: float | None = None  # like `usage`; free models have none
    cost_estimated: bool = False
    denied: tuple[str, ...] = field(default_factory=lambda: ())  # the titles of such calls, its subagents' too
    notices: tuple[str, ...] = field(default_factory=lambda: ())  # since the turn before it ended
    goal: GoalResult | None = None


class Progress(Value, frozen=True, kw_only=True, tag=True):
    run: str | None = None  # the turn's id; work that is in no turn has none
    seq: int | None = None  # of the stored event that it completes; `session/follow` can resume after it


class Started(Progress, frozen=True):
    """A turn has begun."""

    agent: str
    traceparent: str | None = None  # from the `_meta` of the request that asked for the turn


class Input(Progress, frozen=True):
    """What the user said, as it was stored."""

    content: tuple[Content, ...]
    message: str


class Token(Progress, frozen=True):
    """The next piece of a reply's text."""

    text: str
    message: str  # the same for all the pieces of one reply


class Thought(Progress, frozen=True):
    """The next piece of the model's reasoning."""

    text: str
    message: str


class Voided(Progress, frozen=True):
    """A reply failed and is being retried, so its tokens and thoughts are no part of the conversation."""

    message: str


class ModelCalled(Progress, frozen=True):
    """A request to a model has ended, for a step or for a summary."""

    model: str
    seconds: float
    usage: Usage
    error: str | None = None  # a stable word
    usage_estimated: bool = False  # the provider did not count all of the tokens


class ToolCall(Progress, frozen=True):
    """A call that is not yet allowed. Exactly one `ToolCallFinished` follows."""

    call: str
    tool: str
    arguments: JsonObject
    view: ToolView
    parent: str | None = None  # the `run_code` call whose script made it


class ToolCallRunning(Progress, frozen=True):
    """A call was allowed, and has begun."""

    call: str


class ToolOutput(Progress, frozen=True):
    """The next piece of a running command's output."""

    call: str
    text: str


class ToolCallFinished(Progress, frozen=True):
    """The result of a call."""

    call: str
    success: bool
    output: str
    outcome: CallOutcome
    diffs: tuple[Diff, ...] = ()
    exit_code: int | None = None  # of a command


class JobStarted(Progress, frozen=True):
    """A command that goes on in the background after its call has finished."""

    job: str
    call: str
    command: str


class JobOutput(Progress, frozen=True):
    """The next piece of a background command's output."""

    job: str
    text: str


class JobFinished(Progress, frozen=True):
    """A background command has ended."""

    job: str
    exit_code: int | None  # None if it was stopped


class SubagentStarted(Progress, frozen=True):
    """A subagent starts working, for the first time or again. Its own events follow, under its id."""

    subagent: str
    provider: str
    depth: int
    title: str
    call: str | None = None  # the tool call that set it to work
    background: bool = False


class SubagentFinished(Progress, frozen=True):
    """A subagent is idle."""

    subagent: str
    stop_reason: StopReason
    last_assistant_message: str


class Compaction(Progress, frozen=True):
    """The older history is being replaced with a summary, or that has ended."""

    id: str
    status: Literal["in_progress", "completed", "failed", "cancelled"]
    summary: str | None = None


class PlanUpdated(Progress, frozen=True):
    """The model's whole to-do list, which has changed."""

    steps: tuple[PlanStep, ...]


class ContextUsed(Progress, frozen=True):
    """The size of the latest request and its reply, against the model's window, in tokens."""

    used: int
    size: int
    cost_usd: float | None = None  # of the whole session, unless its models are free
    cost_estimated: bool = False
    usage: Usage = Usage()  # of the whole session, subagents included


class Configured(Progress, frozen=True):
    """The session's options have changed, and these are the ones that a user picks."""

    mode: Mode
    model: str | None = None
    effort: Effort | None = None


class CommandsChanged(Progress, frozen=True):
    """The session's slash commands have changed, as when an MCP server has listed its prompts."""


class Titled(Progress, frozen=True):
    """The session has a new title."""

    title: str


class Notice(Progress, frozen=True):
    """Something for the user that is no part of the conversation."""

    message: str


class Error(Progress, frozen=True):
    """Something has failed."""

    message: str
    reason: str


class Finished(Progress, frozen=True):
    """The end of a turn. It is always the turn's last event."""

    stop_reason: StopReason
    usage: Usage


ProgressEvent = (
    Started
    | Input
    | Token
    | Thought
    | Voided
    | ModelCalled
    | ToolCall
    | ToolCallRunning
    | ToolOutput
    | ToolCallFinished
    | JobStarted
    | JobOutput
    | JobFinished
    | SubagentStarted
    | SubagentFinished
    | Compaction
    | PlanUpdated
    | ContextUsed
    | Configured
    | CommandsChanged
    | Titled
    | Notice
    | Error
    | Finished
)
