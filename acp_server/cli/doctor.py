"""`acp-server doctor`: try each part for real, and say how to mend what fails."""

import os
import shutil
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

from rich.console import Console
from rich.text import Text

from acp_runtime import system
from acp_runtime.base.errors import Failure, MissingExtra, WorkspaceError
from acp_runtime.base.ids import new_id
from acp_runtime.base.text import escape_controls
from acp_runtime.customize.agents import AGENTS
from acp_runtime.customize.catalog import Kind, catalog_of
from acp_runtime.customize.commands import COMMANDS
from acp_runtime.customize.skills import SKILLS
from acp_runtime.mcp import servers
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.store import NewSession
from acp_runtime.ports.workspace import Search
from acp_runtime.workspace.sandbox.probe import obstacle
from acp_runtime.workspace.search import Ripgrep
from acp_server.app.assembly import assemble
from acp_server.cli.trial import try_model
from acp_server.hooks.config import open_hooks
from acp_server.settings.credentials import stored_keys
from acp_server.settings.project import load_project
from acp_server.settings.schema import TemporalSettings
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags
from acp_server.subagents.temporal.provider import connect

_TENANT = "acp-server doctor"  # nobody lists the session that is written as a trial
_MARKDOWN: tuple[Kind[Any], ...] = AGENTS, SKILLS, COMMANDS
_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}
_MODEL_REMEDIES = {
    "model_rejected": "Check the model's name, and the provider's `api` and `extra_body`.",
    "model_unavailable": "Check that the provider is up, and its `base_url`, or run `acp-server login`.",
}
_SANDBOX_REMEDY = "Install bubblewrap, and allow unprivileged user namespaces. Until then, `auto` asks before commands."


class _Fault(Exception):
    def __init__(self, problem: object, remedy: str = "") -> None:
        super().__init__(f"{problem}\n{remedy}".strip())


class _Report:
    def __init__(self) -> None:
        self.failed = False
        self._console = Console()

    async def check(self, part: str, examine: Callable[[], Awaitable[str]]) -> None:
        try:
            self.add(part, await examine(), "ok")
        except _Fault as fault:
            self.add(part, str(fault), "FAIL")

    def add(self, part: str, finding: str, verdict: Literal["ok", "warn", "FAIL"]) -> None:
        self.failed |= verdict == "FAIL"
        mark = Text(f"{verdict:4}", _STYLES[verdict])
        self._console.print(
            mark, Text(escape_controls(f" {part:9} {finding}").replace("\n", "\n" + " " * 16)), soft_wrap=True
        )


def doctor(arguments: Namespace, flags: Flags) -> int:
    report = _Report()
    system.run(_examine, flags, report)
    return int(report.failed)


async def _examine(flags: Flags, report: _Report) -> None:
    try:
        settings = Settings(flags)
        project = load_project(os.getcwd(), settings.folders)
        settings = settings.in_project(project)
        hooks = open_hooks(settings, project)
    except Failure as failure:
        report.add("settings", f"{failure.message}\nMend that first: the other checks depend on it.", "FAIL")
        return
    file = settings.folders.config_file
    report.add("settings", file if os.path.exists(file) else f"the defaults, as there is no {file}", "ok")
    for notice in project.notices:
        report.add("project", notice, "warn")
    for notice in settings.rules.misnamed_tools():
        report.add("rules", notice, "warn")
    for notice in hooks.left_out if hooks else ():
        report.add("hooks", notice, "warn")
    for kind in _MARKDOWN:
        for notice in catalog_of(kind, os.getcwd(), settings.folders.settings).notices:
            report.add(kind.folder, notice, "FAIL")
    for defined in catalog_of(AGENTS, os.getcwd(), settings.folders.settings).items.values():
        for notice in defined.notices:
            report.add(AGENTS.folder, notice, "warn")
    await report.check("model", partial(_model, settings))
    await report.check("store", partial(_store, settings))
    await report.check("ripgrep", partial(_ripgrep, settings))
    await report.check("sandbox", _sandbox)
    if settings.config.telemetry.otel:
        await report.check("otel", _telemetry)
    for name, agent in settings.acp_agents.items():
        await report.check("subagent", partial(_acp_agent, settings, name, agent.command[0]))
    if temporal := settings.config.subagents.temporal:
        await report.check("temporal", partial(_temporal, temporal))
    for server in settings.mcp_servers:
        await report.check("mcp", partial(_mcp_server, settings, server))


async def _model(settings: Settings) -> str:
    if settings.model is None:
        raise _Fault("no model is configured", f"To get one, {settings.how_to_set_a_model}.")
    name = settings.model.partition("/")[0]
    if name == "host":
        return f"{settings.model} is the client's to serve, so it was not tried"
    provider, key = settings.providers[name], settings.keys.get(name, "")
    if provider.api_key_env and not key and name in stored_keys(settings.folders):
        problem = f"the key for {name} was stored for another base_url, and is not sent to this one"
        raise _Fault(problem, f"Restore the base_url, or run `acp-server login {name}`.")
    try:
        await try_model(settings.model, provider, key, settings.network)
    except Failure as failure:
        raise _Fault(failure.message, _MODEL_REMEDIES.get(failure.reason, "") if provider.base_url else "") from None
    return f"{settings.model} answers"


async def _store(settings: Settings) -> str:
    url, folder = settings.config.store.url, settings.folders.store
    try:
        async with assemble(settings.flags) as assembly:
            trial = await assembly.open_store(_TENANT).create(NewSession(new_id("trial"), os.getcwd()), [b"{}"])
            await trial.delete()
    except Failure as failure:
        on_disk = f"Make {folder} writable, with room on its disk. If it is damaged, move it away."
        remedy = "Check that PostgreSQL is running, and `url` under [store]." if url else on_disk
        raise _Fault(failure.message, "" if isinstance(failure, MissingExtra) else remedy) from None
    return f"{'PostgreSQL' if url else folder} takes a session"


async def _ripgrep(settings: Settings) -> str:
    folder = os.path.dirname(__file__)
    search = Search(__file__, glob=None, regex="^async def _ripgrep", max_bytes=1000, roots=(folder,))
    try:
        await Ripgrep(search, folder, settings.command_environment, private=(), hidden=lambda _: False).run()
    except (WorkspaceError, OSError) as error:
        raise _Fault(error, "Install acp-server again: `grep` and `glob` need it.") from None
    return "it searches"


async def _sandbox() -> str:
    if problem := obstacle():
        raise _Fault(problem, _SANDBOX_REMEDY)
    return "`auto` mode confines commands"


async def _telemetry() -> str:
    try:
        from acp_server.trace.otel import open_provider

        open_provider().shutdown()
    except Failure as failure:
        raise _Fault(failure.message) from None
    return "spans can be made; none was sent"


async def _acp_agent(settings: Settings, name: str, program: str) -> str:
    if (found := shutil.which(os.path.expanduser(program))) is None:
        source = settings.layers.source(("subagents", "acp", name))
        raise _Fault(f"there is no program {program}", f"Mend or remove [subagents.acp.{name}] in {source}.")
    return f"acp:{name} would run {found}"


async def _temporal(chosen: TemporalSettings) -> str:
    try:
        await connect(chosen)
    except Failure as failure:
        raise _Fault(failure.message) from None
    return f"{chosen.address} answers"


async def _mcp_server(settings: Settings, server: McpConfig) -> str:
    try:
        count = await servers.check(server, os.getcwd(), settings.command_environment)
    except Failure as failure:
        source = settings.layers.source(("mcp", server.name))
        raise _Fault(failure.message, f"Mend or remove [mcp.{server.name}] in {source}.") from None
    return f"{server.name} has {count} tool{'' if count == 1 else 's'}"
