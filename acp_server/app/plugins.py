"""Importing a plugin, and adapting what it gives. The Python client's own code calls it, so both behave alike."""

import logging
import re
import sys
import traceback
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, TextIO, cast

import anyio.lowlevel
import msgspec

from acp_client.callbacks import describe, invoke
from acp_client.capabilities import routes_of
from acp_client.host_model import HostModel
from acp_client.tools import Tool as FunctionTool
from acp_protocol.methods import Notification, Request, read
from acp_protocol.sdk.host import MODEL_COMPLETE, TOOL_CALL, ModelDelta, requests_of
from acp_protocol.values.capabilities import CAPABILITIES
from acp_protocol.values.tools import Access
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.base.text import well_formed
from acp_runtime.core.subagents.provider import BUILTIN_PROVIDERS, SubagentProvider
from acp_runtime.core.toolbox import MAX_REGISTERED, OCCASIONAL_TOOLS
from acp_runtime.ports.mcp import MCP_PREFIX
from acp_runtime.ports.model import Model
from acp_runtime.ports.tool import Tool
from acp_runtime.toolkit.foreign import host_tool
from acp_runtime.tools.builtin import builtin_names
from acp_server.app.host_model import HostModels
from acp_server.app.hosting import call_host_tool, within_time
from acp_server.settings.settings import Settings
from acp_server.subagents.function import Task, function_provider

log = logging.getLogger(__name__)

_COMBINED = "security", "budget"  # every plugin that has one is asked
_SESSION_TOOLS = "web_fetch", "propose_plan", "read_artifact", "subagent", "subagent_control"
_OUR_TOOLS = {*builtin_names(), *OCCASIONAL_TOOLS, *_SESSION_TOOLS}
_in_plugin = ContextVar("in_plugin", default=False)


def load_plugins(settings: Settings) -> list[Plugin]:
    """Import the plugins that the settings name. Raises `invalid_settings` if one is broken or two clash."""
    if not isinstance(sys.stdout, _Stdout):
        sys.stdout = cast(TextIO, _Stdout(sys.stdout))
    plugins: list[Plugin] = []
    owners: dict[str, str] = {}
    for name in dict.fromkeys(settings.config.plugins):
        try:
            with _running_plugin():
                plugins.append(Plugin(import_module(name), settings))
        except (Exception, SystemExit) as error:
            problem = Secrets.of_keys(settings.secrets).redact(_explain(error, name))
            raise settings.layers.error(("plugins",), f"{name} cannot be loaded: {problem}") from None
        for thing in plugins[-1].exclusive():
            if thing in owners:
                raise settings.layers.error(("plugins",), f"{thing} comes from both {owners[thing]} and {name}")
            owners[thing] = name
    known = {*settings.providers, "host", *(name for plugin in plugins for name in plugin.models)}
    if settings.model and (provider := settings.model.partition("/")[0]) not in known:
        raise settings.layers.error(("model",), f"neither the settings nor a plugin has the provider {provider!r}")
    return plugins


class Plugin:
    """What one module gives, as the runtime's ports. The constructor raises if any of it is malformed."""

    def __init__(self, module: ModuleType, settings: Settings) -> None:
        self.name, self._settings = module.__name__, settings
        self.tools = self._tools(getattr(module, "tools", ()))
        given = {name: each for name in CAPABILITIES if (each := getattr(module, name, None)) is not None}
        self.answers = {name: self._capability(name, each) for name, each in given.items()}
        completers = _functions(module, "models", taken={*settings.providers, "host"})
        if complete := getattr(given.get("model"), "complete", None):
            completers["host"] = complete
        self.models = {name: self._model_provider(each) for name, each in completers.items()}
        workers = _functions(module, "subagents", taken={*BUILTIN_PROVIDERS, "temporal"})
        self.subagents = {name: self._subagent_provider(name, each) for name, each in workers.items()}
        if not (self.tools or self.answers or self.models or self.subagents):
            raise _malformed(f"it has none of: tools, models, subagents, {', '.join(CAPABILITIES)}")

    def exclusive(self) -> Iterator[str]:
        """Yield, in words, each thing that it gives and that no other plugin may give too."""
        yield from (f"the tool {tool.spec.name}" for tool in self.tools)
        yield from (f"the capability {name}" for name in self.answers if name not in _COMBINED)
        yield from (f"the model provider {name}" for name in self.models)
        yield from (f"the subagent provider {name}" for name in self.subagents)

    def _tools(self, functions: object) -> list[Tool]:
        if not isinstance(functions, list | tuple) or len(functions) > MAX_REGISTERED:
            raise _malformed(f"`tools` must be a list of at most {MAX_REGISTERED} functions")
        tools: list[Tool] = []
        for each in functions:
            tool = each if isinstance(each, FunctionTool) else FunctionTool(each)
            if tool.name in _OUR_TOOLS or tool.name.startswith(MCP_PREFIX):
                raise _malformed(f"the name of its tool {tool.name} belongs to a built-in or MCP tool")
            ask = partial(self._ask, TOOL_CALL, tool.run)
            run = partial(call_host_tool, ask, None, tool.spec)
            tools.append(host_tool(tool.spec, run, Access("external", tool.name)))  # it asks, as an MCP tool does
        return tools

    def _capability(self, name: str, provider: object) -> object:
        handlers = {route.method.name: route.handler for route in routes_of(name, provider)}
        methods = requests_of(name).items()
        return SimpleNamespace(**{key: partial(self._ask, each, handlers[each.name]) for key, each in methods})

    def _model_provider(self, complete: Callable[..., object]) -> Callable[[str], Model]:
        deltas = _Deltas()
        deltas.models = HostModels(partial(self._ask, MODEL_COMPLETE, HostModel(complete, deltas).complete))
        return deltas.models.open

    def _subagent_provider(self, name: str, function: Callable[..., object]) -> SubagentProvider:
        async def work(task: Task) -> str:
            with self._calling(f"the subagent provider {name}"):
                report = await invoke(function, task)
                return well_formed(report) if isinstance(report, str) else msgspec.json.encode(report).decode()

        return function_provider(work)

    async def _ask[P, R](self, method: Request[P, R], handler: Callable[[P], Awaitable[R]], params: P) -> R:
        limits = self._settings.config.limits
        with within_time(method.name, limits, f"the plugin {self.name}"), self._calling(method.name):
            answer = await handler(params)
            # A client's answer is checked as it is decoded. Unchecked, a wrong type could reach the log.
            return read(method.result, msgspec.Raw(msgspec.json.encode(answer)))

    @contextmanager
    def _calling(self, what: str) -> Iterator[None]:
        """Run a block of the plugin's code, and raise `host_failed` for whatever goes wrong in it."""
        try:
            with _running_plugin():
                yield
        except Exception as error:
            log.info("the plugin %s failed", self.name, exc_info=True)
            said = Secrets.of_keys(self._settings.secrets).redact(well_formed(describe(error)))
            raise Failure("host_failed", f"{what} failed in the plugin {self.name}: {said[:2000]}") from None


class _Deltas:
    """Passes the pieces of a reply straight to the model's listener, where a client would send them."""

    models: HostModels

    def notify(self, method: Notification[ModelDelta], params: ModelDelta) -> None:
        self.models.on_delta(params)

    async def drain(self) -> None:
        await anyio.lowlevel.checkpoint()


class _Stdout:
    """Standard output, except that what a plugin prints goes to standard error, and so never into a result."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if _in_plugin.get() else self._real, name)


@contextmanager
def _running_plugin() -> Iterator[None]:
    token = _in_plugin.set(True)
    try:
        yield
    finally:
        _in_plugin.reset(token)


def _functions(module: ModuleType, attribute: str, taken: Collection[str]) -> dict[str, Callable[..., object]]:
    """Return one of a module's tables of providers, checked."""
    table = getattr(module, attribute, {})
    if not isinstance(table, Mapping) or not all(map(callable, table.values())):
        raise _malformed(f"`{attribute}` must be a dict of functions, by the provider's name")
    for name in table:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,64}", name):
            raise _malformed(f"{name!r} cannot name a provider: a name has up to 64 letters, digits and _ . -")
        if name in taken:
            raise _malformed(f"`{attribute}` has {name}, and there is already a provider of that name")
    return dict(table)


def _malformed(problem: str) -> Failure:
    return Failure("invalid_settings", problem)


def _explain(error: BaseException, name: str) -> str:
    """Return why a plugin could not be loaded, with the last line of its own package that ran."""
    if isinstance(error, Failure):
        return error.message
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        return f"there is no such module. Install it for {sys.executable}, or put its folder on PYTHONPATH"
    package = name.partition(".")[0]
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == package
    ]
    return well_formed(describe(error) + "".join(places[-1:]))
