"""Everything that the runtime is given from outside."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from anyio.abc import TaskGroup
from msgspec import Struct

from acp_protocol.values import capabilities
from acp_protocol.values.tools import Mode
from acp_runtime.core.budget import Quota
from acp_runtime.models.pricing import PriceList
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.ports.hooks import Hooks
from acp_runtime.ports.model import Models
from acp_runtime.ports.options import Limits, McpConfig
from acp_runtime.ports.store import Store
from acp_runtime.ports.tool import Tool, ToolSource
from acp_runtime.ports.workspace import Workspace

if TYPE_CHECKING:
    from acp_runtime.core.subagents.provider import SubagentProvider


class Host(Struct, frozen=True, kw_only=True):
    """Who answers each capability. One that cannot answer raises `Failure`."""

    definitions: capabilities.DefinitionRegistry
    model: capabilities.ModelResolver
    context: capabilities.ContextComposer
    security: capabilities.SecurityGate
    budget: Callable[[], capabilities.BudgetGate]  # opened once for a turn and all that it delegates
    outcome: capabilities.ToolOutcomeClassifier
    progress: capabilities.ProgressSink
    memory: capabilities.AgentMemory | None = None
    experience: capabilities.ExperienceStore | None = None
    learning: capabilities.LearningSink | None = None
    approval: capabilities.Approver | None = None
    questions: capabilities.Questioner | None = None
    is_remote: bool = False  # the client answers some of the questions of planning, so those are worth overlapping
    has_own_gate: bool = False  # `security` holds the client's gate as well as ours


class GrantKeeper(Protocol):
    def add(self, workspace: str, rules: Iterable[str]) -> None: ...


class SessionEnvironment(Struct, frozen=True):
    """Where a session works, for those who open things on its behalf."""

    session_id: str
    root_id: str  # the session that the client opened: this one, or its topmost ancestor
    cwd: str
    roots: Callable[[], tuple[str, ...]]  # its directories as the client spells them, which can change
    environment: Mapping[str, str]  # to add to that of every process
    tasks: TaskGroup
    notify: Callable[[str], None]


class Services(Struct, frozen=True, kw_only=True):
    host: Host
    store: Store
    models: Models
    warm_up: Callable[[str | None], None]  # begins to connect to a session's model, or to the default one
    prices: PriceList
    tools: tuple[Tool, ...]
    open_tool_sources: Callable[[SessionEnvironment, Sequence[McpConfig]], Sequence[ToolSource]]
    open_workspace: Callable[[SessionEnvironment], Workspace]
    guides_near: Callable[[str, str], Iterable[tuple[str, str]]]
    denied_by_command: Callable[[str, str], Iterable[str]]  # from a directory and a prompt
    providers: Mapping[str, "SubagentProvider"]
    grants: GrantKeeper
    bounds: Bounds
    hooks: Hooks | None
    limits: Limits
    quota: Quota | None  # shared by all trees, if the process that started this one has set one
    mode: Mode  # of a new session
    notices: tuple[str, ...]  # shown once in each session
