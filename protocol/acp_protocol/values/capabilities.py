"""The capabilities that a host can provide to the runtime, each declared once.

A capability is a `Protocol` whose methods take one request and return one answer. The built-in defaults implement these
protocols, and the reverse requests, the client's dispatch and the published schema derive from them.
"""

from typing import Annotated, Literal, Protocol

from msgspec import Meta, field

from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.messages import AssistantMessage, Effort, Message, StopReason, Usage
from acp_protocol.values.progress import ProgressEvent
from acp_protocol.values.tools import Access, Diff, Mode, ToolSpec, ToolView


class HostRequest(Value, frozen=True):
    session_id: str
    agent: str


class Done(Value, frozen=True):
    """An empty result."""


class Definition(Value, frozen=True):
    """An agent: its prompt, model and tools."""

    id: str
    description: str
    system_prompt: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    subagents: tuple[str, ...] | None = None
    denied_tools: tuple[str, ...] = ()
    isolated: bool = False  # as a subagent, it works in a copy of the files


class InWorkspace(HostRequest, frozen=True):
    cwd: str


class AboutDefinition(InWorkspace, frozen=True):
    id: str


class ResolvedDefinition(Value, frozen=True):
    definition: Definition | None


class Definitions(Value, frozen=True):
    definitions: tuple[Definition, ...]
    notices: tuple[str, ...] = ()


class Delegates(Value, frozen=True):
    ids: tuple[str, ...]


class DefinitionRegistry(Protocol):
    """Which agents exist. Asked at planning; a failure fails the turn."""

    async def resolve(self, request: AboutDefinition) -> ResolvedDefinition:
        """The agent with this id, or null."""

    async def list(self, request: InWorkspace) -> Definitions:
        """Every agent."""

    async def delegates_for(self, request: AboutDefinition) -> Delegates:
        """The agents to which this one may delegate."""


class ResolveModel(HostRequest, frozen=True):
    role: Literal["main", "subagent"]
    model_pin: str | None = None  # what the agent's definition asks for
    session_model: str | None = None  # what was chosen for this session


class ResolvedModel(Value, frozen=True):
    model: Annotated[str, Meta(min_length=1)]
    context_window: Annotated[int, Meta(gt=0)] | None = None
    notice: str | None = None


class ModelResolver(Protocol):
    """Which model runs a turn. Asked at planning; a failure fails the turn."""

    async def resolve(self, request: ResolveModel) -> ResolvedModel:
        """The model for this role, as `provider/model`. The pin is advice. The host itself serves `host/...`."""


class Complete(HostRequest, frozen=True):
    request: str
    model: str
    system_prompt: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    effort: Effort | None = None


class Completion(Value, frozen=True):
    message: AssistantMessage
    usage: Usage | None = None
    stop_reason: Literal["completed", "max_tokens", "refusal"] = "completed"
    cost_usd: Annotated[float, Meta(ge=0)] | None = None  # what the provider says that the reply cost
    hour_cache_tokens: Annotated[int, Meta(ge=0)] = 0  # how many of the cache writes were to Anthropic's one-hour cache


class Compose(InWorkspace, frozen=True):
    input: str
    instructions: str | None = None  # the session's own prompt, which goes before the composed one
    directories: tuple[str, ...] = ()  # the session's other directories


class Composition(Value, frozen=True):
    system_prompt: str
    preamble: str | None = None
    notices: tuple[str, ...] = ()  # for the user, who is shown each once in a session
    sections: dict[str, str] = field(default_factory=dict)  # by name; a later change to one joins as a note


class ContextComposer(Protocol):
    """What the model is told before the user speaks. Asked at planning; a failure fails the turn."""

    async def compose(self, request: Compose) -> Composition:
        """The system prompt, which should seldom change, and a preamble, which joins the history when it does."""


class AboutCall(HostRequest, frozen=True):
    call: str
    tool: str
    arguments: JsonObject


class AuthorizeTool(AboutCall, frozen=True):
    access: Access
    mode: Mode
    cwd: str
    roots: tuple[str, ...] = ()  # the session's directories besides `cwd`
    copy: str | None = None  # the call is an isolated subagent's, and really acts on this copy of `cwd`


class Authorization(Value, frozen=True):
    decision: Literal["allow", "deny", "ask"]
    reason: str | None = None
    rules: tuple[str, ...] = ()  # with `ask`: what "always allow" would remember
    needs_user: bool = False  # with `ask`: a hook's `allow` does not answer it


Origin = Literal["user", "tool", "diff", "context", "memory", "experience", "hook"]


class ScreenInput(HostRequest, frozen=True):
    text: str
    origin: Origin


class Screening(Value, frozen=True):
    outcome: Literal["pass", "redact", "block"]
    text: str | None = None
    reason: str | None = None


class SecurityGate(Protocol):
    """What may run, and what the model may read. A failure denies the call or blocks the text."""

    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        """Asked before each tool call."""

    async def screen_input(self, request: ScreenInput) -> Screening:
        """Asked about each text on its way to the model or the log. `redact` comes with the text to use."""


class AcquireBudget(HostRequest, frozen=True):
    model: str
    estimated_input_tokens: int


class Allowance(Value, frozen=True):
    granted: bool
    permit: str | None = None
    compact: bool = False
    reason: str | None = None


class RecordUsage(HostRequest, frozen=True):
    permit: str | None
    model: str
    usage: Usage
    cost_usd: float | None = None  # a free model has none
    cost_estimated: bool = False


class BudgetGate(Protocol):
    """What may be spent. A failure fails the turn."""

    async def acquire(self, request: AcquireBudget) -> Allowance:
        """Asked before each model call. It may wait, and may ask for the history to be compacted."""

    async def record(self, request: RecordUsage) -> Done:
        """Records the usage of a granted call, including one that failed or was cancelled."""


class Recall(HostRequest, frozen=True):
    query: str


class Memory(Value, frozen=True):
    """A remembered fact."""

    id: str
    text: str


class Memories(Value, frozen=True):
    items: tuple[Memory, ...]


class Remember(HostRequest, frozen=True):
    text: str


class Remembered(Value, frozen=True):
    id: str


class ThreadSummary(Value, frozen=True):
    summary: str | None


class AgentMemory(Protocol):
    """Facts that outlast a session. A failure is a notice, and the turn goes on."""

    async def recall(self, request: Recall) -> Memories:
        """Asked at the start of a turn. The best come first: what does not fit is cut from the end."""

    async def remember(self, request: Remember) -> Remembered:
        """Asked when the model calls its `remember` tool."""

    async def thread_summary(self, request: HostRequest) -> ThreadSummary:
        """Asked at the start of a turn: what happened in this thread before, or null."""


class RecallExperience(HostRequest, frozen=True):
    task: str


class Experience(Value, frozen=True):
    """How an earlier task went."""

    task: str
    outcome: str
    success: bool


class Experiences(Value, frozen=True):
    items: tuple[Experience, ...]


class RecordExperience(HostRequest, frozen=True):
    task: str
    outcome: str
    success: bool


class ExperienceStore(Protocol):
    """How earlier tasks went, kept separately for each agent. A failure is a notice, and the turn goes on."""

    async def recall(self, request: RecallExperience) -> Experiences:
        """Asked at the start of a turn. The best come first: what does not fit is cut from the end."""

    async def record(self, request: RecordExperience) -> Done:
        """Told at the end of a turn that was not cancelled."""


class TurnComplete(HostRequest, frozen=True):
    input: str
    output: str
    tools: tuple[str, ...]  # the name of each call, in order
    usage: Usage
    stop_reason: StopReason


class LearningSink(Protocol):
    """Receives the outcome of each turn. A failure is a notice."""

    async def turn_complete(self, request: TurnComplete) -> Done:
        """Told after each turn."""


class Classify(HostRequest, frozen=True):
    tool: str
    success: bool
    output: str


Verdict = Literal["success", "retryable", "permanent"]


class Classification(Value, frozen=True):
    outcome: Verdict


class ToolOutcomeClassifier(Protocol):
    """Whether a call is worth another try. On a failure the default answers."""

    async def classify(self, request: Classify) -> Classification:
        """Asked after each tool call that ran."""


class ProgressSink(Protocol):
    """Where progress goes. It never fails a turn."""

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        """Take the event at once, so that no cancellation can lose it."""

    async def drain(self) -> None:
        """Wait until the reader has caught up enough for more."""


class RequestApproval(AboutCall, frozen=True):
    view: ToolView
    diffs: tuple[Diff, ...] = ()
    reason: str | None = None
    rules: tuple[str, ...] = ()
    approval_id: str = field(default_factory=str)  # for `approval/answer`, if the answer is deferred
    root_session_id: str = field(default_factory=str)  # differs from `session_id` in a subagent
    turn_id: str | None = None
    modes: tuple[Mode, ...] = ()  # only for a plan, which is in `reason`: those in which the turn may go on

    @property
    def resumed_session_id(self) -> str:
        """The session whose turn goes on after a deferred answer: the root, unless a subagent has to wait for it."""
        return self.approval_id.partition("@")[2]


class Approval(Value, frozen=True):
    approved: bool = False
    remember: bool = False
    reason: str | None = None  # the model is told it
    arguments: JsonObject | None = None  # to run the call with, in place of the model's
    defer: bool = False  # the answer will come later, from any process
    mode: Mode | None = None  # one of a plan's `modes`; by default the first, which is the strictest


class Approver(Protocol):
    """The user, asked for permission. There is no deadline; a failure is a denial."""

    async def request(self, request: RequestApproval) -> Approval:
        """Whether this call may run, and whether to remember its `rules` for the workspace."""


class Question(HostRequest, frozen=True):
    question: str
    options: tuple[str, ...] | None = None
    call: str | None = None


class Answer(Value, frozen=True):
    answer: str | None


class Questioner(Protocol):
    """The user, asked by the model. There is no deadline."""

    async def ask(self, request: Question) -> Answer:
        """What the user says, or null if they decline."""


class ResolveKey(HostRequest, frozen=True):
    """`session_id` is that of the root session, whose subagents use its key."""

    provider: str
    refused: bool = False  # the provider has refused the last answer


class ResolvedKey(Value, frozen=True):
    api_key: str | None


class KeySource(Protocol):
    """Whose key a session spends. Asked at its first request to a provider; a failure fails the turn."""

    async def resolve(self, request: ResolveKey) -> ResolvedKey:
        """The key for this session and provider, or null for the server's own."""


# What a client may offer to answer, by the name that it gives in `initialize`.
CAPABILITIES: dict[str, type] = {
    "approval": Approver,
    "questions": Questioner,
    "credentials": KeySource,
    "security": SecurityGate,
    "context": ContextComposer,
    "definitions": DefinitionRegistry,
    "model": ModelResolver,
    "budget": BudgetGate,
    "memory": AgentMemory,
    "experience": ExperienceStore,
    "outcome": ToolOutcomeClassifier,
    "learning": LearningSink,
}
