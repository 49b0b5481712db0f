"""Settings and a client, mapped onto the runtime's ports."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from copy import copy
from functools import lru_cache, partial
from typing import Any, Protocol, cast
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from acp_protocol.values.capabilities import BudgetGate
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Quota
from acp_runtime.core.services import Host, Services
from acp_runtime.core.subagents.provider import BUILTIN_PROVIDERS, SubagentProvider
from acp_runtime.customize.commands import Commands
from acp_runtime.customize.guides import Guides
from acp_runtime.customize.skills import SKILLS, SkillTools
from acp_runtime.defaults import (
    BothBudgets,
    BuiltinDefinitions,
    ConfiguredModel,
    ErrorFlagClassifier,
    LimitedBudget,
    ProjectContext,
    StoredExperience,
    StoredMemory,
    StricterOf,
)
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.pricing import PriceList
from acp_runtime.models.providers import Provider
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.gate import BuiltinGate
from acp_runtime.permissions.grants import Grants
from acp_runtime.permissions.rules import Rules
from acp_runtime.ports.checkpoints import Checkpoints
from acp_runtime.ports.mcp import McpServers
from acp_runtime.ports.model import Model, Models
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.store import Archive, Store
from acp_runtime.ports.tool import SessionEnvironment
from acp_runtime.ports.workspace import Workspace
from acp_runtime.tools.builtin import BUILTIN_TOOLS, builtin_names
from acp_runtime.tools.web import web_fetch
from acp_server.app.client import ClientSetup
from acp_server.app.credentials import Credentials
from acp_server.hooks.config import open_hooks
from acp_server.settings.owner import DirectorySettings, SettingsOwner
from acp_server.settings.project import Project
from acp_server.settings.schema import AcpAgentSettings
from acp_server.settings.settings import Settings
from acp_server.startup import preload_tools
lazy from acp_runtime.mcp.server import ServerContext
lazy from acp_runtime.mcp.servers import SessionServers
lazy from acp_runtime.workspace.checkpoints.copies import environment_for
lazy from acp_runtime.workspace.checkpoints.local import LocalCheckpoints
lazy from acp_runtime.workspace.checkpoints.storage import Storage
lazy from acp_runtime.workspace.local import LocalWorkspace
lazy from acp_server.app.plugins import Plugin, load_plugins
lazy from acp_server.subagents.acp.provider import acp_provider
lazy from acp_server.subagents.temporal.connection import NAME
lazy from acp_server.subagents.temporal.provider import TemporalWorkers

_NEVER_REPLACING = "security", "budget", "credentials"  # these join ours
_ASKED_AT_PLANNING = {"definitions", "model", "context", "memory", "experience"}


class _Stores(Store, Archive, Protocol): ...


class _WithHostModels:
    """Our own models, and those of the providers that the client and plugins serve."""

    def __init__(self, ours: Models, client: ClientSetup, plugins: Sequence[Plugin]) -> None:
        self._ours = ours
        self._theirs = {name: each for plugin in plugins for name, each in plugin.models.items()}
        if client.open_model:
            self._theirs["host"] = client.open_model

    def open(self, name: str) -> Model:
        provider, _, model = name.partition("/")
        if model and provider in self._theirs:
            return self._theirs[provider](name)
        if name.startswith("host/"):
            raise Failure(
                "unknown_model", f"{name} is the client's to serve, and it has not named the model capability"
            )
        return self._ours.open(name)


class Provisioner:
    """Builds one client's `Services` for each version of the settings."""

    def __init__(self, owner: SettingsOwner, client: ClientSetup, store: _Stores, owned: AsyncExitStack) -> None:
        self._owner, self._client, self._store = owner, client, store
        settings = owner.user
        assert client.tenant
        credentials = self._credentials = Credentials(
            settings.folders, client.tenant, client.answers.get("credentials")
        )
        self._tokens = credentials.tokens
        self._catalog = ModelCatalog(
            settings.providers, settings.keys, settings.network, client.on_terminal, credentials.of
        )
        owned.push_async_callback(self._catalog.aclose)
        self._tenants_catalogs: dict[str, ModelCatalog] = {}
        self._grants = Grants(settings.folders.grants)
        self._quota = None if settings.inherited_total is None else Quota(settings.inherited_total)
        self._built: dict[Settings, tuple[Services, Bounds]] = {}
        self._bounds: WeakKeyDictionary[Settings, Bounds] = WeakKeyDictionary()

    def for_client(self, client: ClientSetup, store: _Stores) -> Provisioner:
        """Return a provisioner for another client. The two share their connections, grants and quota."""
        other = copy(self)
        other._client, other._store, other._built = client, store, {}
        assert client.tenant
        host = client.answers.get("credentials")
        catalog = self._catalog.with_credentials(self._credentials.for_client(client.tenant, host).of)
        other._catalog = catalog if host else self._tenants_catalogs.setdefault(client.tenant, catalog)
        return other

    def services_for(self, cwd: str) -> Callable[[], Services]:
        """Return what gives a session in a directory its services, which follow a reload of the settings."""
        directory = self._owner.at(cwd)

        @lru_cache(maxsize=1)
        def services_of(settings: Settings) -> Services:
            shared, _ = self._build(directory)
            return replace(
                shared,
                notices=(*shared.notices, *directory.project.notices),
                open_workspace=partial(self._workspace, settings, lambda: self._build(directory)[1]),
                open_checkpoints=partial(self._checkpoints, settings, lambda: self._build(directory)[1]),
            )

        services_of(directory.settings)  # so that a fault in the hooks is reported now
        return lambda: services_of(directory.settings)

    def services_ruled_by(self, cwd: str, combine: Callable[[Rules], Rules]) -> Services:
        """Return the services for another user's session, to which nothing that was "always allowed" here applies."""
        directory = self._owner.at(cwd)
        services, settings = self._build(directory)[0], copy(directory.settings)
        settings.rules = combine(settings.rules)
        bounds = _bounds(settings)
        host, guides = services.host, Guides(settings.folders.settings, bounds)
        plugins = _plugins(settings)
        if "context" not in self._answers(plugins):
            host = replace(host, context=ProjectContext(settings.folders.settings, guides))
        host = replace(host, security=BuiltinGate(Grants(os.devnull), bounds, settings.secrets, self._tokens.known))
        for gate in self._all_answers("security", plugins):
            host = replace(host, security=StricterOf(host.security, gate))
        return replace(
            services,
            host=host,
            guides=guides,
            forbids_tool=settings.rules.denies_whole,
            notices=(*services.notices, *directory.project.notices),
            open_workspace=partial(self._workspace, settings, lambda: bounds),
            open_checkpoints=partial(self._checkpoints, settings, lambda: bounds),
        )

    def _build(self, directory: DirectorySettings) -> tuple[Services, Bounds]:
        settings = directory.settings
        if settings not in self._built:
            self._built = {each: built for each, built in self._built.items() if self._owner.is_current(each)}
            bounds = self._bounds[settings] = self._bounds.get(settings) or _bounds(settings)
            self._built[settings] = self._services(settings, directory.project, bounds), bounds
        return self._built[settings]

    def _services(self, settings: Settings, project: Project, bounds: Bounds) -> Services:
        providers = settings.providers
        if cap := self._client.max_output_tokens:
            providers = {name: replace(each, max_output_tokens=cap) for name, each in providers.items()}
        catalog = self._catalog.revised(providers, settings.keys)
        plugins = _plugins(settings)
        answers = self._answers(plugins)
        if "credentials" in answers and "credentials" not in self._client.answers:
            assert self._client.tenant
            catalog = catalog.with_credentials(
                self._credentials.for_client(self._client.tenant, answers["credentials"]).of
            )
        models = _WithHostModels(catalog, self._client, plugins)
        added_tools = [tool for plugin in plugins for tool in plugin.tools]
        subagents = dict(_configured_providers(settings, self._client.tenant, answers))
        subagents |= {name: each for plugin in plugins for name, each in plugin.subagents.items()}

        def warm_up(chosen: str | None) -> None:
            if (model := chosen or settings.model) and "model" not in answers:
                catalog.warm(model)

        return Services(
            host=self._host(settings, models, bounds, plugins),
            store=self._store,
            models=models,
            default_model=settings.model,
            usable_models=settings.usable_models,
            warm_up=warm_up,
            preload_tools=preload_tools,
            prefers_patches=catalog.prefers_patches,
            forbids_tool=settings.rules.denies_whole,
            prices=_price_list(settings),
            tools=(*BUILTIN_TOOLS, web_fetch(catalog.http), *added_tools),
            open_tool_sources=lambda site: [SkillTools(site.cwd, settings.folders.settings)],
            open_mcp_servers=partial(self._mcp_servers, settings),
            open_workspace=partial(self._workspace, settings, lambda: bounds),
            open_checkpoints=partial(self._checkpoints, settings, lambda: bounds),
            wrap_workspace=partial(self._wrapped_workspace, settings),
            guides=Guides(settings.folders.settings, bounds),
            commands=Commands(settings.folders.settings),
            providers=BUILTIN_PROVIDERS | subagents,
            grants=self._grants,
            hooks=open_hooks(settings, project),
            limits=settings.limits,
            quota=self._quota,
            mode=settings.mode,
            notices=tuple(settings.rules.misnamed_tools((*builtin_names(), *(tool.spec.name for tool in added_tools)))),
        )

    def _host(self, settings: Settings, models: Models, bounds: Bounds, plugins: Sequence[Plugin]) -> Host:
        folders, limits = settings.folders, settings.config.limits
        host = Host(
            definitions=BuiltinDefinitions(folders.settings),
            model=ConfiguredModel(models, settings.model, settings.how_to_set_a_model),
            context=ProjectContext(folders.settings, Guides(folders.settings, bounds)),
            security=BuiltinGate(self._grants, bounds, settings.secrets, self._tokens.known),
            budget=partial(LimitedBudget, limits.max_tokens, limits.max_cost_usd),
            outcome=ErrorFlagClassifier(),
        )
        if settings.config.memory.enabled:
            host = replace(host, memory=StoredMemory(self._store), experience=StoredExperience(self._store))
        for gate in self._all_answers("security", plugins):
            host = replace(host, security=StricterOf(host.security, gate), has_own_gate=True)
        for budget in self._all_answers("budget", plugins):
            host = replace(host, budget=partial(_both_budgets, host.budget, budget))
        answers = {name: each for name, each in self._answers(plugins).items() if name not in _NEVER_REPLACING}
        return replace(host, is_remote=bool(answers.keys() & _ASKED_AT_PLANNING), **answers)

    def _answers(self, plugins: Sequence[Plugin]) -> dict[str, Any]:
        """Return who answers each capability: the client if it does, or else a plugin."""
        return {name: each for plugin in plugins for name, each in plugin.answers.items()} | {**self._client.answers}

    def _all_answers(self, capability: str, plugins: Sequence[Plugin]) -> list[Any]:
        """Return everyone who answers a capability, the client last."""
        everyone = *(plugin.answers for plugin in plugins), self._client.answers
        return [answers[capability] for answers in everyone if capability in answers]

    def _mcp_servers(
        self,
        settings: Settings,
        site: SessionEnvironment,
        clients_servers: Sequence[McpConfig],
        on_commands_changed: Callable[[], None],
    ) -> McpServers | None:
        if not (configs := [*settings.mcp_servers, *clients_servers]):
            return None
        assert self._client.tenant
        env = {**settings.command_environment, **site.environment}
        return SessionServers(
            configs,
            ServerContext(site.cwd, env, self._tokens, self._client.tenant),
            site.tasks,
            notify=site.notify,
            on_commands_changed=on_commands_changed,
            patient=self._client.is_one_shot,
        )

    def _checkpoints(self, settings: Settings, bounds: Callable[[], Bounds], session_id: str) -> Checkpoints:
        storage = Storage(settings.folders.checkpoints, self._client.tenant or "")
        return LocalCheckpoints(storage, session_id, bounds, settings.folders.store)

    def _workspace(self, settings: Settings, bounds: Callable[[], Bounds], site: SessionEnvironment) -> Workspace:
        env, private = settings.command_environment, [settings.folders.store]
        if site.originals:
            env = environment_for(site.cwd, site.originals[0], env)
        return LocalWorkspace(site.cwd, env, private, site.tasks, bounds, site.originals)

    def _wrapped_workspace(self, settings: Settings, local: Workspace, site: SessionEnvironment) -> Workspace:
        if self._client.wrap_workspace is None or site.originals:  # no editor knows an isolated copy
            return local
        return self._client.wrap_workspace(cast(LocalWorkspace, local), site, settings)


def _plugins(settings: Settings) -> list[Plugin]:
    return load_plugins(settings) if settings.config.plugins else []


def _both_budgets(open_ours: Callable[[], BudgetGate], theirs: BudgetGate) -> BudgetGate:
    return BothBudgets(open_ours(), theirs)


def _bounds(settings: Settings) -> Bounds:
    skills = os.path.join(settings.folders.settings, SKILLS.folder)
    writable = [os.path.realpath(os.path.expanduser(folder)) for folder in settings.config.sandbox.writable]
    return Bounds(settings.folders, settings.rules, [skills], settings.command_environment, writable)


def _price_list(settings: Settings) -> PriceList:
    agents = {f"acp:{name}": agent for name, agent in settings.acp_agents.items()}
    sellers: dict[str, Provider | AcpAgentSettings] = {**settings.providers, **agents}
    free = [name for name, each in sellers.items() if each.free]
    prices = {name: each.price for name, each in sellers.items() if each.price}
    return PriceList(settings.folders.prices, free, prices)


def _configured_providers(
    settings: Settings, tenant: str | None, answers: Mapping[str, Any]
) -> Iterator[tuple[str, SubagentProvider]]:
    for name, agent in settings.acp_agents.items():
        yield f"acp:{name}", acp_provider(name, agent, settings, tenant)
    if temporal := settings.config.subagents.temporal:
        assert tenant
        yield NAME, SubagentProvider(workers=TemporalWorkers(temporal, settings, tenant, answers))
