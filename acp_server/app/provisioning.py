"""Settings and a client, mapped onto the runtime's ports."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from copy import copy
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Quota
from acp_runtime.core.services import Host, Services, SessionEnvironment
from acp_runtime.core.subagents.provider import BUILTIN_PROVIDERS, SubagentProvider
from acp_runtime.customize.commands import Commands
from acp_runtime.customize.guides import guides_near
from acp_runtime.customize.skills import SKILLS, SkillTools
from acp_runtime.defaults import BuiltinDefinitions, ConfiguredModel, ErrorFlagClassifier, LimitedBudget, ProjectContext
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.pricing import PriceList
from acp_runtime.models.providers import Provider
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.gate import BuiltinGate
from acp_runtime.permissions.grants import Grants
from acp_runtime.permissions.rules import Rules
from acp_runtime.ports.model import Model, Models
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.store import Archive, Store
from acp_runtime.ports.tool import ToolSource
from acp_runtime.ports.workspace import Workspace
from acp_runtime.tools.builtin import BUILTIN_TOOLS
from acp_runtime.tools.web import web_fetch
from acp_server.app.client import Client
from acp_server.hooks.config import open_hooks
from acp_server.settings.project import Project, load_project
from acp_server.settings.schema import AcpAgentSettings
from acp_server.settings.settings import Settings

_ASKED_AT_PLANNING = {"definitions", "model", "context", "memory", "experience"}


class _Stores(Store, Archive, Protocol): ...


class _WithHostModels:
    def __init__(self, ours: Models, client: Client) -> None:
        self._ours, self._open_theirs = ours, client.open_model

    def open(self, name: str) -> Model:
        if not name.startswith("host/"):
            return self._ours.open(name)
        if self._open_theirs is None:
            raise Failure(
                "unknown_model", f"{name} is the client's to serve, and it has not named the model capability"
            )
        return self._open_theirs(name)


class Provisioner:
    def __init__(self, settings: Settings, client: Client, store: _Stores, owned: AsyncExitStack) -> None:
        self._client, self._store = client, store
        self._catalog = ModelCatalog(settings.providers, settings.keys, settings.network, client.on_terminal)
        owned.push_async_callback(self._catalog.aclose)
        self._grants = Grants(settings.folders.grants)
        self._quota = None if settings.inherited_total is None else Quota(settings.inherited_total)
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        self._settings = settings
        self._by_fingerprint: dict[str, Services] = {}

    def services_for(self, cwd: str) -> Services:
        project = load_project(cwd, self._settings.folders)
        if project.fingerprint not in self._by_fingerprint:
            self._by_fingerprint[project.fingerprint] = self._services(self._settings.in_project(project), project)
        services = self._by_fingerprint[project.fingerprint]
        return replace(services, notices=(*services.notices, *project.notices))

    def services_ruled_by(self, cwd: str, combine: Callable[[Rules], Rules]) -> Services:
        """For another user's session, to which nothing that was "always allowed" here applies."""
        services, settings = self.services_for(cwd), copy(self._settings.at(cwd))
        settings.rules = combine(settings.rules)
        bounds = _bounds(settings)
        host = replace(services.host, security=BuiltinGate(Grants(os.devnull), bounds, settings.secrets))
        return replace(services, host=host, bounds=bounds)

    def _services(self, settings: Settings, project: Project) -> Services:
        providers = settings.providers
        if cap := self._client.max_output_tokens:
            providers = {name: replace(each, max_output_tokens=cap) for name, each in providers.items()}
        catalog = self._catalog.revised(providers, settings.keys)
        models = _WithHostModels(catalog, self._client)

        def warm_up(chosen: str | None) -> None:
            if (model := chosen or settings.model) and "model" not in self._client.answers:
                catalog.warm(model)

        bounds = _bounds(settings)
        return Services(
            host=self._host(settings, models, bounds),
            bounds=bounds,
            store=self._store,
            models=models,
            warm_up=warm_up,
            prices=_price_list(settings),
            tools=(*BUILTIN_TOOLS, web_fetch(catalog.http)),
            open_tool_sources=lambda site, servers: list(_tool_sources(settings, site, servers)),
            open_workspace=partial(self._workspace, settings),
            guides_near=guides_near,
            denied_by_command=Commands(settings.folders.settings).denied_tools,
            providers=BUILTIN_PROVIDERS | dict(_configured_providers(settings, self._client)),
            grants=self._grants,
            hooks=open_hooks(settings, project),
            limits=settings.limits,
            quota=self._quota,
            mode=settings.mode,
            notices=tuple(settings.rules.misnamed_tools()),
        )

    def _host(self, settings: Settings, models: Models, bounds: Bounds) -> Host:
        folders, limits = settings.folders, settings.config.limits
        host = Host(
            definitions=BuiltinDefinitions(folders.settings),
            model=ConfiguredModel(models, settings.model, settings.how_to_set_a_model),
            context=ProjectContext(folders.settings),
            security=BuiltinGate(self._grants, bounds, settings.secrets),
            budget=partial(LimitedBudget, limits.max_tokens, limits.max_cost_usd),
            outcome=ErrorFlagClassifier(),
            progress=self._client.progress,
        )
        if settings.config.memory.enabled:
            from acp_runtime.defaults import StoredExperience, StoredMemory

            host = replace(host, memory=StoredMemory(self._store), experience=StoredExperience(self._store))
        answers = dict(self._client.answers)
        if gate := answers.pop("security", None):
            from acp_runtime.defaults import StricterOf

            host = replace(host, security=StricterOf(host.security, gate), has_own_gate=True)
        if budget := answers.pop("budget", None):
            from acp_runtime.defaults import BothBudgets

            configured = host.budget
            host = replace(host, budget=lambda: BothBudgets(configured(), budget))
        return replace(host, is_remote=bool(self._client.answers.keys() & _ASKED_AT_PLANNING), **answers)

    def _workspace(self, settings: Settings, site: SessionEnvironment) -> Workspace:
        from acp_runtime.workspace.local import LocalWorkspace

        local = LocalWorkspace(site.cwd, settings.command_environment, [settings.folders.store], site.tasks)
        return self._client.wrap_workspace(local, site, settings) if self._client.wrap_workspace else local


def _bounds(settings: Settings) -> Bounds:
    skills = os.path.join(settings.folders.settings, SKILLS.folder)
    return Bounds(settings.folders, settings.rules, [skills], settings.command_environment)


def _price_list(settings: Settings) -> PriceList:
    agents = {f"acp:{name}": agent for name, agent in settings.acp_agents.items()}
    sellers: dict[str, Provider | AcpAgentSettings] = {**settings.providers, **agents}
    free = [name for name, each in sellers.items() if each.free]
    prices = {name: each.price for name, each in sellers.items() if each.price}
    return PriceList(settings.folders.prices, free, prices)


def _tool_sources(
    settings: Settings, site: SessionEnvironment, clients_servers: Sequence[McpConfig]
) -> Iterator[ToolSource]:
    yield SkillTools(site.cwd, settings.folders.settings)
    if servers := [*settings.mcp_servers, *clients_servers]:
        from acp_runtime.mcp.servers import McpServers

        yield McpServers(
            servers, site.cwd, {**settings.command_environment, **site.environment}, site.tasks, site.notify
        )


def _configured_providers(settings: Settings, client: Client) -> Iterator[tuple[str, SubagentProvider]]:
    for name, agent in settings.acp_agents.items():
        from acp_server.subagents.acp.provider import acp_provider

        yield f"acp:{name}", acp_provider(name, agent, settings, client.tenant)
    if temporal := settings.config.subagents.temporal:
        from acp_server.subagents.temporal.provider import NAME, TemporalWorkers

        assert client.tenant
        yield NAME, SubagentProvider(workers=TemporalWorkers(temporal, settings, client.tenant, client.answers))
