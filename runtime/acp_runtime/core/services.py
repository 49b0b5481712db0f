"""Everything that the runtime is given from outside."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from acp_protocol.values import capabilities
from acp_protocol.values.subagents import ProviderCapabilities
from acp_protocol.values.tools import Mode
from acp_runtime.core.budget import Quota
from acp_runtime.core.ceiling import NO_CEILING, Ceiling
from acp_runtime.ports.checkpoints import Checkpoints
from acp_runtime.ports.commands import CommandCatalog
from acp_runtime.ports.guides import GuideFinder
from acp_runtime.ports.hooks import Hooks
from acp_runtime.ports.mcp import McpServers
from acp_runtime.ports.model import Models
from acp_runtime.ports.options import Limits, McpConfig
from acp_runtime.ports.prices import Prices
from acp_runtime.ports.store import Store
from acp_runtime.ports.tool import SessionEnvironment, Tool, ToolSource
from acp_runtime.ports.workspace import Workspace


class Host(Struct, frozen=True, kw_only=True):
    """The implementation of each capability. One that cannot answer raises `Failure`."""

    definitions: capabilities.DefinitionRegistry
    model: capabilities.ModelResolver
    context: capabilities.ContextComposer
    security: capabilities.SecurityGate
    budget: Callable[[], capabilities.BudgetGate]  # opened once for a turn and all that it delegates
    outcome: capabilities.ToolOutcomeClassifier
    memory: capabilities.AgentMemory | None = None
    experience: capabilities.ExperienceStore | None = None
    learning: capabilities.LearningSink | None = None
    approval: capabilities.Approver | None = None
    questions: capabilities.Questioner | None = None
    is_remote: bool = False  # the client answers some of the questions of planning, so those are worth overlapping
    has_own_gate: bool = False  # `security` holds the client's gate as well as ours


class GrantKeeper(Protocol):
    def add(self, workspace: str, rules: Iterable[str]) -> None: ...


class ProviderTraits(Struct, frozen=True, kw_only=True):
    """What a subagent provider can do. `subagents.provider.SubagentProvider` adds how it does it."""

    capabilities: ProviderCapabilities = ProviderCapabilities(
        depth_limit=True, output_schema=True, tool_filter=True, send_message=True, resume=True
    )
    forks: bool = False  # the child starts from its parent's history
    confined: bool = True  # our modes, gates, models and agent definitions apply to the child


class Services(Struct, frozen=True, kw_only=True):
    """The adapters and limits that a session runs with, for one version of the settings and one client."""

    host: Host
    store: Store
    models: Models
    default_model: str | None
    usable_models: tuple[str, ...]  # those that a user can pick
    warm_up: Callable[[str | None], None]  # begins to connect to a session's model, or to the default one
    preload_tools: Callable[[], None]  # begins to load the code that a first call would wait for
    prefers_patches: Callable[[str], bool] = lambda _: False  # whether a model gets `apply_patch` for `edit_file`
    forbids_tool: Callable[[str], bool] = lambda _: False  # whether a rule denies every call of it
    prices: Prices
    tools: tuple[Tool, ...]
    open_tool_sources: Callable[[SessionEnvironment], Sequence[ToolSource]]
    # Takes the client's own servers, and what to call when the servers' prompts change. None if there is no server.
    open_mcp_servers: Callable[[SessionEnvironment, Sequence[McpConfig], Callable[[], None]], McpServers | None]
    open_workspace: Callable[[SessionEnvironment], Workspace]
    # Puts the client's own files and terminals, such as an editor's, in front of a workspace.
    wrap_workspace: Callable[[Workspace, SessionEnvironment], Workspace] = lambda local, _: local
    open_checkpoints: Callable[[str], Checkpoints]  # for a root session's id
    guides: GuideFinder
    commands: CommandCatalog
    providers: Mapping[str, ProviderTraits]
    grants: GrantKeeper
    hooks: Hooks | None
    limits: Limits
    quota: Quota | None  # shared by all trees, if the process that started this one has set one
    mode: Mode  # of a new session
    notices: tuple[str, ...]  # shown once in each session


class Client(Struct, frozen=True, eq=False, weakref=True):
    """A program that opens sessions, receives their progress and answers their requests.

    `services_for` takes a session's directory, and returns what gives that session its current services.
    """

    progress: capabilities.ProgressSink
    services_for: Callable[[str], Callable[[], Services]]
    ceiling: Ceiling = NO_CEILING
    supervises: bool = False  # it hosts a gate, a budget, the model or its keys, so work must not go on without it
    is_one_shot: bool = False  # it leaves after one turn, so no later one could take up what that leaves running
    stand_in: Client | None = None  # answers in its place, once it has left and until another comes
    disconnect: Callable[[], None] | None = None  # if given, no work waits for it: this is called if it lags too far
