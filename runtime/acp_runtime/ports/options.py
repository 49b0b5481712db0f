"""The options of a session and of a turn, and the runtime's limits. The composition root maps settings onto these."""

from typing import Annotated

from msgspec import Meta, Struct, field

from acp_protocol.values.base import Value
from acp_protocol.values.messages import Effort
from acp_protocol.values.subagents import DEFAULT_AGENT
from acp_protocol.values.tools import Mode, ToolFilter, ToolSpec

DEPTH_VARIABLE = "ACP_SERVER_DEPTH"
MAX_DEPTH_VARIABLE = "ACP_SERVER_MAX_DEPTH"
MAX_TOTAL_VARIABLE = "ACP_SERVER_MAX_TOTAL"

MAX_ATTEMPTS = 16


class GoalOptions(Struct, frozen=True, forbid_unknown_fields=True):
    max_rounds: Annotated[int, Meta(gt=0)] = 10
    timeout_s: Annotated[float, Meta(gt=0, le=1800)] = 600  # of one check
    attempt_provider: str = "fork"


class Goal(Value, frozen=True):
    """A shell command that must succeed before a turn is done."""

    command: str
    attempts: int = 1  # with more, isolated subagents race to pass it
    is_gated: bool = False  # a model supplied it, so it needs permission like any of its commands
    lasts: bool = False  # it holds from turn to turn, until it is met


class Limits(Value, frozen=True):
    max_steps: int
    max_depth: int  # a session may ask for another, up to the ceiling
    max_active: int
    max_total: int
    depth: int = 0  # of this process's root sessions
    depth_ceiling: int | None = None  # set by the process that started this one
    compact_at_tokens: int | None = None
    goals: GoalOptions = GoalOptions()


class Lineage(Value, frozen=True):
    """A subagent's link to its parent."""

    parent: str
    provider: str
    keeps_plan: bool = False  # a fork repeats its parent's prefix
    remote: bool = False  # a worker does its turns, and outlives the parent's process
    isolated: bool = False  # it works in a copy of its parent's files
    highest_mode: Mode = "full"  # its mode is the lower of this and its parent's


class SessionOptions(Value, frozen=True):
    """The options chosen for one session. They are stored; those left unset follow the current settings."""

    cwd: str
    mode: Mode = "ask"
    directories: tuple[str, ...] = ()  # more roots of the workspace
    title: str | None = None
    model: str | None = None
    effort: Effort | None = None
    agent: str = DEFAULT_AGENT
    system_prompt: str | None = None  # in place of the built-in instructions
    extra_prompt: str | None = None  # after them
    tool_filter: ToolFilter = ToolFilter()
    max_steps: int | None = None
    max_depth: int | None = None
    depth: int = 0
    lineage: Lineage | None = None
    goal: Goal | None = None  # of each turn that has none of its own


class TurnOverrides(Value, frozen=True):
    """What holds for one turn only, and for the work that goes on when its approvals are answered."""

    mode: Mode | None = None
    max_cost_usd: float | None = None
    goal: Goal | None = None


NO_OVERRIDES = TurnOverrides()


class PromptParts(Value, frozen=True):
    """Fingerprints of what a system prompt was made from."""

    fixed: str
    sections: dict[str, str] = field(default_factory=dict)  # by name


class TurnConfig(Value, frozen=True):
    """Everything that is resolved once for a turn. It names a model and never holds a key."""

    agent: str
    revision: str  # a hash of the agent's definition
    model: str
    effort: Effort | None
    context_window: int | None  # only if the resolver has named one
    system_prompt: str
    tools: tuple[ToolSpec, ...]  # what the model is offered
    tool_filter: ToolFilter  # what it may call
    max_steps: int
    prompt_parts: PromptParts | None = None


class OAuthOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """How to sign in to an MCP server, where the defaults will not do."""

    client_id: str | None = None  # of an app that the user has registered
    client_secret: str | None = None
    callback_port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # in that app's redirect URI
    scopes: tuple[Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+\Z")], ...] | None = None


class McpConfig(Struct, frozen=True):
    """Either a `command` to speak to over stdio, or the `url` of an HTTP endpoint."""

    name: str
    command: tuple[str, ...] | None = None
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    sse: bool = False  # the endpoint is known to use the older HTTP+SSE transport
    oauth: OAuthOptions = OAuthOptions()
    is_in_settings: bool = False  # and not passed by a client
    problem: str | None = None  # why it cannot be started

    def __repr__(self) -> str:
        return f"McpConfig({self.name!r})"  # any other field may hold a key


def process_environment(depth: int, max_depth: int, max_total: int) -> dict[str, str]:
    return {DEPTH_VARIABLE: str(depth), MAX_DEPTH_VARIABLE: str(max_depth), MAX_TOTAL_VARIABLE: str(max_total)}
