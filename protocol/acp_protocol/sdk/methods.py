"""What a client may ask of the server."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field

from acp_protocol.acp.content import ContentBlock, McpServer
from acp_protocol.methods import Notification, Request
from acp_protocol.values.base import JsonObject, Restricting, Value
from acp_protocol.values.capabilities import Done, RequestApproval
from acp_protocol.values.messages import Effort, Image, StopReason, Usage
from acp_protocol.values.progress import ChangedFile, Fault, GoalResult, ProgressEvent, TurnResult
from acp_protocol.values.sessions import ListSessions, SessionList
from acp_protocol.values.subagents import ProviderCapabilities
from acp_protocol.values.tools import HostTool, Mode, ToolFilter, ToolSpec

SDK_VERSION = 1

Input = str | tuple[ContentBlock, ...]
Count = Annotated[int, Meta(gt=0, le=2**31)]
Until = Annotated[str, Meta(description="A shell command that must succeed before the work is done")]
Depth = Annotated[int, Meta(ge=0, le=2**31)]
Name = Annotated[str, Meta(min_length=1, max_length=255)]


class Info(Value, frozen=True):
    """A program's name and version."""

    name: str
    version: str = ""


class Initialize(Value, frozen=True):
    sdk_version: Count
    client_info: Info | None = None
    tenant: Name | None = None
    capabilities: tuple[str, ...] = ()


class Initialized(Value, frozen=True):
    sdk_version: int
    server_info: Info


class CreateSession(Restricting, frozen=True):
    cwd: str
    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    agent: str | None = None
    system_prompt: str | None = None
    tool_filter: ToolFilter | None = None
    max_steps: Count | None = None
    max_depth: Depth | None = None
    mcp_servers: tuple[McpServer, ...] = ()


class AboutSession(Value, frozen=True):
    session_id: str


class ResumeSession(AboutSession, Restricting, frozen=True):
    mcp_servers: tuple[McpServer, ...] = ()
    cwd: str | None = None  # the new place of a directory that has moved


class SessionState(AboutSession, frozen=True):
    cwd: str
    mode: Mode
    agent: str
    model: str | None
    queued_turns: tuple[str, ...]  # stored and not yet run: they run once one is awaited or another is started


class ConfigureSession(AboutSession, Restricting, frozen=True):
    """Changes to a session. An absent field is unchanged, and null restores the default."""

    model: str | UnsetType | None = UNSET
    mode: Mode | UnsetType | None = UNSET
    effort: Effort | UnsetType | None = UNSET
    agent: str | UnsetType | None = UNSET
    system_prompt: str | UnsetType | None = UNSET
    tool_filter: ToolFilter | UnsetType | None = UNSET
    max_steps: Count | UnsetType | None = UNSET
    max_depth: Depth | UnsetType | None = UNSET
    title: Name | UnsetType | None = UNSET
    cwd: str | None = None  # the new place of a directory that has moved


class ForkSession(AboutSession, Restricting, frozen=True):
    after_turn: str | None = None


class Compacted(Value, frozen=True):
    tokens_before: int
    tokens_after: int


class AboutChanges(AboutSession, frozen=True):
    turn_id: str | None = None


class SessionDiff(Value, frozen=True):
    patch: str
    changes: tuple[ChangedFile, ...]


class Undone(Value, frozen=True):
    turn_id: str
    files: tuple[str, ...]
    message: str


class ListEvents(AboutSession, frozen=True):
    after_seq: Annotated[int, Meta(ge=0, le=2**53)] = 0
    limit: Count = 1000


class AboutFollow(AboutSession, frozen=True):
    follow_id: Name | None = None  # the client's name for a follower that gets its own copy of each event


class FollowSession(AboutFollow, frozen=True):
    after_seq: Annotated[int, Meta(ge=0, le=2**53)] = 0


class EventList(Value, frozen=True):
    events: tuple[JsonObject, ...]  # each with `seq`, `at` (microseconds since 1970) and `type`


class AddInput(AboutSession, Restricting, frozen=True):
    input: Input


class StartTurn(AddInput, frozen=True):
    output_schema: JsonObject | None = None
    idempotency_key: Name | None = None
    if_busy: Literal["queue", "interrupt"] = "queue"
    max_cost_usd: Annotated[float, Meta(ge=0)] | None = None  # subagents included; the settings' limit holds too
    until: Until | None = None
    attempts: Annotated[int, Meta(ge=1, description="How many isolated subagents race to pass `until`")] = 1
    meta: Any = field(default=None, name="_meta")  # may hold a W3C `traceparent`


class TurnStarted(Value, frozen=True):
    turn_id: str


class Steered(Value, frozen=True):
    turn_id: str | None = None  # the turn that it joins or starts, unless another process runs that


class AboutTurn(AboutSession, frozen=True):
    turn_id: str


class CancelTurns(AboutSession, frozen=True):
    turn_id: str | None = None


class ListApprovals(Value, frozen=True):
    session_id: str | None = None  # only those of this session and its subagents


class ApprovalList(Value, frozen=True):
    approvals: tuple[RequestApproval, ...]


class AnswerApproval(Restricting, frozen=True):
    approval_id: str
    approved: bool
    reason: str | None = None
    arguments: JsonObject | None = None
    remember: bool = False
    mode: Mode | None = None


class ToolList(Value, frozen=True):
    tools: tuple[ToolSpec, ...]


class RegisterTools(AboutSession, frozen=True):
    tools: tuple[HostTool, ...]
    replace: bool = False  # they take the place of registered tools of the same names, which is otherwise an error


class UnregisterTools(AboutSession, frozen=True):
    names: tuple[str, ...]


class CallTool(AboutSession, Restricting, frozen=True):
    name: str
    arguments: JsonObject = {}


class ToolOutcome(Value, frozen=True):
    success: bool
    output: str
    images: tuple[Image, ...] = ()


class ProviderInfo(Value, frozen=True):
    """A provider of subagents."""

    name: str
    capabilities: ProviderCapabilities


class ProviderList(Value, frozen=True):
    providers: tuple[ProviderInfo, ...]


class StartSubagent(AboutSession, Restricting, frozen=True):
    provider: str
    prompt: Input
    description: str | None = None
    agent: str | None = None
    model: str | None = None
    max_depth: Depth | None = None
    tool_filter: ToolFilter | None = None
    output_schema: JsonObject | None = None
    isolated: Annotated[bool, Meta(description="Work in a copy of the files, and merge back at the end")] = False
    until: Until | None = None
    mode: Annotated[Mode | None, Meta(description="The highest mode that it may have; never above its parent's")] = None


class AboutSubagent(Value, frozen=True):
    subagent_id: str


class SendToSubagent(AboutSubagent, Restricting, frozen=True):
    input: Input
    output_schema: JsonObject | None = None  # for the turn that this starts; a busy child keeps its own


class SubagentResult(Value, frozen=True):
    stop_reason: StopReason
    last_assistant_message: str
    usage: Usage
    changes: tuple[ChangedFile, ...]
    denied: tuple[str, ...]
    notices: tuple[str, ...]
    structured: Any = None
    error: Fault | None = None
    unmerged: tuple[ChangedFile, ...] = ()
    cost_usd: float | None = None
    cost_estimated: bool = False
    goal: GoalResult | None = None


class SubagentInfo(AboutSubagent, frozen=True):
    provider: str
    title: str
    depth: int
    running: bool
    stop_reason: StopReason | None = None


class SubagentList(Value, frozen=True):
    subagents: tuple[SubagentInfo, ...]


class ProgressReport(AboutSession, frozen=True):
    event: ProgressEvent
    follow_id: str | None = None  # the follower that this copy is for


INITIALIZE = Request("initialize", Initialize, Initialized, "Agree on a version, and name what the client answers.")
SHUTDOWN = Request("shutdown", Done, Done, "End all work. The server exits after it has answered.")

SESSION_CREATE = Request("session/create", CreateSession, AboutSession, "Create a session, and open it.")
SESSION_RESUME = Request("session/resume", ResumeSession, SessionState, "Open a stored session.")
SESSION_CONFIGURE = Request("session/configure", ConfigureSession, SessionState, "Change a session's options.")
SESSION_CLOSE = Request("session/close", AboutSession, Done, "Cancel a session's work and free what it holds.")
SESSION_DELETE = Request("session/delete", AboutSession, Done, "Erase a session and its subagents.")
SESSION_FORK = Request("session/fork", ForkSession, AboutSession, "Open a new session with this one's history.")
APPROVAL_LIST = Request("approval/list", ListApprovals, ApprovalList, "List the approvals that were deferred.")
APPROVAL_ANSWER = Request(
    "approval/answer", AnswerApproval, TurnStarted, "Answer a deferred approval, and go on with the work from its call."
)
SESSION_FOLLOW = Request(
    "session/follow", FollowSession, Done, "Get a session's progress from a cursor, and then live from any process."
)
SESSION_UNFOLLOW = Request("session/unfollow", AboutFollow, Done, "Stop following a session.")
SESSION_COMPACT = Request("session/compact", AboutSession, Compacted, "Replace older history with a summary.")
SESSION_UNDO = Request("session/undo", AboutChanges, Undone, "Go back to before a turn, by default the last.")
SESSION_REDO = Request("session/redo", AboutSession, Undone, "Take back the last undo.")
SESSION_DIFF = Request("session/diff", AboutChanges, SessionDiff, "What a turn changed, or by default the session.")
SESSION_LIST = Request("session/list", ListSessions, SessionList, "A page of sessions, the latest first.")
SESSION_EVENTS = Request("session/events", ListEvents, EventList, "A page of a session's log.")

TURN_START = Request("turn/start", StartTurn, TurnStarted, "Queue a turn. It is stored when this answers.")
TURN_WAIT = Request("turn/wait", AboutTurn, TurnResult, "The result of a turn, once it has one.")
TURN_STEER = Request("turn/steer", AddInput, Steered, "Add input at the next step, keeping or setting a turn going.")
TURN_INJECT = Request("turn/inject", AddInput, Done, "Add input at the next step, whenever that comes.")
TURN_CANCEL = Request("turn/cancel", CancelTurns, Done, "Cancel one turn, or all that run or wait.")

TOOL_LIST = Request("tool/list", AboutSession, ToolList, "The tools that a session may use.")
TOOL_REGISTER = Request("tool/register", RegisterTools, Done, "Offer tools that the client runs, until it leaves.")
TOOL_UNREGISTER = Request("tool/unregister", UnregisterTools, Done, "Withdraw such tools.")
TOOL_CALL = Request("tool/call", CallTool, ToolOutcome, "Call a tool as the model would, outside any turn.")

SUBAGENT_PROVIDERS = Request("subagent/providers", Done, ProviderList, "Who can run subagents, and what each can do.")
SUBAGENT_START = Request("subagent/start", StartSubagent, AboutSubagent, "Start a child of a session.")
SUBAGENT_WAIT = Request("subagent/wait", AboutSubagent, SubagentResult, "A child's latest result, once it is idle.")
SUBAGENT_SEND = Request("subagent/send", SendToSubagent, Done, "Steer a busy child, or start a turn in an idle one.")
SUBAGENT_RESUME = Request("subagent/resume", AboutSubagent, SubagentInfo, "Open a stored child and its ancestors.")
SUBAGENT_CANCEL = Request("subagent/cancel", AboutSubagent, Done, "Cancel a child and all its descendants.")
SUBAGENT_LIST = Request("subagent/list", AboutSession, SubagentList, "A session's children.")

PROGRESS = Notification("progress", ProgressReport, "What a session is doing.")
