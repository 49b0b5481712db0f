"""The checks of `acp-server doctor`. Each tries one part for real, and says how to fix it if it fails."""

import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

from acp_runtime.base.errors import Failure, MissingExtra, WorkspaceError
from acp_runtime.base.ids import new_id
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.customize.agents import AGENTS
from acp_runtime.customize.catalog import Kind, catalog_of
from acp_runtime.customize.commands import COMMANDS, WORKFLOWS
from acp_runtime.customize.skills import SKILLS
from acp_runtime.mcp import servers
from acp_runtime.mcp.server import ServerContext
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.store import NewSession
from acp_runtime.ports.workspace import Search
from acp_runtime.tools.builtin import builtin_names
from acp_runtime.workspace.sandbox.probe import obstacle
from acp_runtime.workspace.search import Ripgrep
from acp_server.app.assembly import DEFAULT_TENANT, assemble
from acp_server.app.login import check_model
from acp_server.hooks.config import open_hooks
from acp_server.settings.credentials import stored_keys
from acp_server.settings.project.loading import load_project
from acp_server.settings.schema import TemporalSettings
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags
from acp_server.subagents.temporal.connection import connect
lazy from acp_server.app.plugins import load_plugins
lazy from acp_server.trace.otel import open_provider

TENANT = "acp-server doctor"  # so that the test session never shows in a user's list
_MARKDOWN: tuple[Kind[Any], ...] = AGENTS, SKILLS, COMMANDS, WORKFLOWS
_MODEL_REMEDIES = {
    "model_rejected": "Check the model's name, and the provider's `api` and `extra_body`.",
    "model_unavailable": "Check that the provider is up, and its `base_url`, or run `acp-server login`.",
}
_SANDBOX_REMEDY = "Install bubblewrap, and allow unprivileged user namespaces. Until then, `auto` asks before commands."


class Finding(Struct, frozen=True):
    part: str
    text: str
    verdict: Literal["ok", "warn", "FAIL"]


class _CheckFailed(Exception):
    def __init__(self, problem: object, remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}".strip())


async def diagnose(flags: Flags, on_notice: Callable[[str], None]) -> AsyncIterator[Finding]:
    """Run the checks in the current directory, and yield each result as soon as it is known."""
    try:
        settings = Settings(flags)
        project = load_project(os.getcwd(), settings.folders)
        settings = settings.in_project(project)
        hooks = open_hooks(settings, project)
    except Failure as failure:
        yield Finding("settings", f"{failure.message}\nFix that first: the other checks depend on it.", "FAIL")
        return
    file = settings.folders.config_file
    yield Finding("settings", file if os.path.exists(file) else f"the defaults, as there is no {file}", "ok")
    for notice in project.notices:
        yield Finding("project", notice, "warn")
    try:
        plugins = load_plugins(settings) if settings.config.plugins else []
    except Failure as failure:
        yield Finding("plugins", f"{failure.message}\nFix that first: no session opens until then.", "FAIL")
        return
    for plugin in plugins:
        yield Finding("plugins", plugin.name, "ok")
    added_tools = [tool.spec.name for plugin in plugins for tool in plugin.tools]
    for notice in settings.rules.misnamed_tools((*builtin_names(), *added_tools)):
        yield Finding("rules", notice, "warn")
    for notice in hooks.left_out if hooks else ():
        yield Finding("hooks", notice, "warn")
    for finding in _markdown_findings(settings):
        yield finding
    yield await _check("model", _model(settings, on_notice))
    yield await _check("store", _store(settings))
    yield await _check("ripgrep", _ripgrep(settings))
    yield await _check("sandbox", _sandbox())
    if settings.config.telemetry.otel:
        yield await _check("otel", _telemetry())
    for name, agent in settings.acp_agents.items():
        yield await _check("subagent", _acp_agent(settings, name, agent.command[0]))
    if temporal := settings.config.subagents.temporal:
        yield await _check("temporal", _temporal(temporal))
    for server in settings.mcp_servers:
        yield await _check("mcp", _mcp_server(settings, server))


async def _check(part: str, check: Awaitable[str]) -> Finding:
    try:
        return Finding(part, await check, "ok")
    except _CheckFailed as error:
        return Finding(part, str(error), "FAIL")


def _markdown_findings(settings: Settings) -> Iterator[Finding]:
    for kind in _MARKDOWN:
        for notice in catalog_of(kind, os.getcwd(), settings.folders.settings).notices:
            yield Finding(kind.folder, notice, "FAIL")
    for agent in catalog_of(AGENTS, os.getcwd(), settings.folders.settings).items.values():
        for notice in agent.notices:
            yield Finding(AGENTS.folder, notice, "warn")


async def _model(settings: Settings, on_notice: Callable[[str], None]) -> str:
    if settings.model is None:
        raise _CheckFailed("no model is configured", f"To get one, {settings.how_to_set_a_model}.")
    name = settings.model.partition("/")[0]
    if name not in settings.providers:
        return f"{settings.model} is {"the client's" if name == 'host' else "a plugin's"} to serve, so it was not tried"
    provider, key = settings.providers[name], settings.keys.get(name, "")
    if settings.lacks_key(name) and name in stored_keys(settings.folders):
        problem = f"the key for {name} was stored for another base_url, and is not sent to this one"
        raise _CheckFailed(problem, f"Restore the base_url, or run `acp-server login {name}`.")
    try:
        await check_model(settings, settings.model, key, on_notice)
    except Failure as failure:
        raise _CheckFailed(
            failure.message, _MODEL_REMEDIES.get(failure.reason, "") if provider.base_url else ""
        ) from None
    return f"{settings.model} answers"


async def _store(settings: Settings) -> str:
    url, folder = settings.config.store.url, settings.folders.store
    try:
        async with assemble(settings.flags) as assembly:
            trial = await assembly.open_store(TENANT).create(NewSession(new_id("trial"), os.getcwd()), [b"{}"])
            await trial.delete()
    except Failure as failure:
        on_disk = f"Make {folder} writable, with room on its disk. If it is damaged, move it away."
        remedy = "Check that PostgreSQL is running, and `url` under [store]." if url else on_disk
        raise _CheckFailed(failure.message, "" if isinstance(failure, MissingExtra) else remedy) from None
    return f"{'PostgreSQL' if url else folder} takes a session"


async def _ripgrep(settings: Settings) -> str:
    folder = os.path.dirname(__file__)
    search = Search(__file__, glob=None, regex="^async def _ripgrep", max_bytes=1000, roots=(folder,))
    try:
        await Ripgrep(search, folder, settings.command_environment, private=(), hidden=lambda _: False).run()
    except (WorkspaceError, OSError) as error:
        raise _CheckFailed(error, "Install acp-server again: `grep` and `glob` need it.") from None
    return "it searches"


async def _sandbox() -> str:
    if problem := obstacle():
        raise _CheckFailed(problem, _SANDBOX_REMEDY)
    return "`auto` mode confines commands"


async def _telemetry() -> str:
    try:
        open_provider().shutdown()
    except Failure as failure:
        raise _CheckFailed(failure.message) from None
    return "spans can be made; none was sent"


async def _acp_agent(settings: Settings, name: str, program: str) -> str:
    if (found := shutil.which(os.path.expanduser(program))) is None:
        source = settings.layers.source(("subagents", "acp", name))
        raise _CheckFailed(f"there is no program {program}", f"Fix or remove [subagents.acp.{name}] in {source}.")
    return f"acp:{name} would run {found}"


async def _temporal(config: TemporalSettings) -> str:
    try:
        await connect(config)
    except Failure as failure:
        raise _CheckFailed(failure.message) from None
    return f"{config.address} answers"


async def _mcp_server(settings: Settings, server: McpConfig) -> str:
    try:
        tokens, user = TokenStore(settings.folders.store), settings.flags.tenant or DEFAULT_TENANT
        count = await servers.check(server, ServerContext(os.getcwd(), settings.command_environment, tokens, user))
    except Failure as failure:
        source = settings.layers.source(("mcp", server.name))
        raise _CheckFailed(failure.message, f"Fix or remove [mcp.{server.name}] in {source}.") from None
    return f"{server.name} has {count} tool{'' if count == 1 else 's'}"
