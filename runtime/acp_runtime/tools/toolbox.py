"""The tools of one session: its own, and those that it shares with its subagents."""

from collections.abc import Collection, Iterable, Sequence

from acp_protocol.values.tools import ToolFilter, ToolSpec
from acp_runtime.failure import Failure
from acp_runtime.tools.deferred import FIND_TOOLS, USE_TOOL, find_tools
from acp_runtime.tools.port import Tool, ToolSource

MAX_REGISTERED = 128
MAX_OFFERED_FROM_SOURCES = 40


def is_external(spec: ToolSpec) -> bool:
    return spec.name.startswith("mcp__")


class Toolbox:
    """A subagent's has no sources, and sees what its `parent` was given."""

    def __init__(self, sources: Sequence[ToolSource], parent: "Toolbox | None") -> None:
        self.sources, self._parent = sources, parent
        self._own: dict[str, Tool] = {}
        self._registered: dict[str, Tool] = {}
        self._inherited: set[str] = set()
        self._sourced: dict[str, Tool] = {}
        self._deferred: tuple[ToolSpec, ...] = ()

    def stock(self, tools: Iterable[Tool]) -> None:
        self._own = {tool.spec.name: tool for tool in tools}

    def inherit(self, source: "Toolbox") -> None:
        """Take a forked session's registered tools, so that the request's prefix holds. Each may be registered anew."""
        self._registered, self._inherited = dict(source._registered), set(source._registered)

    def get(self, name: str) -> Tool | None:
        if name == FIND_TOOLS and self._deferred:
            return find_tools(lambda: self._deferred)
        return self._own.get(name) or self._given(name)

    async def refresh(self) -> None:
        if self._parent:
            await self._parent.refresh()
        self._sourced = {tool.spec.name: tool for source in self.sources for tool in await source.tools()}

    def specs(self, tool_filter: ToolFilter) -> tuple[ToolSpec, ...]:
        tools = self._own | {name: tool for name, tool in self._all_given().items() if name not in self._own}
        return tuple(tool.spec for name, tool in tools.items() if tool_filter.admits(name))

    def offer(self, tool_filter: ToolFilter) -> tuple[ToolSpec, ...]:
        """What goes into the model's request."""
        specs = self.specs(tool_filter)
        external = tuple(filter(is_external, specs))
        self._deferred = external if len(external) > MAX_OFFERED_FROM_SOURCES else ()
        if not self._deferred:
            return specs
        return *(spec for spec in specs if not is_external(spec)), find_tools(tuple).spec, USE_TOOL

    async def require_known(self, names: Collection[str]) -> None:
        if not all(map(self.get, names)):
            await self.refresh()
        if unknown := [name for name in names if not self.get(name)]:
            known = ", ".join(spec.name for spec in self.specs(ToolFilter())[:MAX_REGISTERED])
            raise Failure("unknown_tool", f"there is no tool called {unknown[0]!r}; there are: {known}")

    def register(self, tools: Sequence[Tool]) -> None:
        """All of them, or none."""
        added: dict[str, Tool] = {}
        for tool in tools:
            name = tool.spec.name
            if (self.get(name) and name not in self._inherited) or name in added or name in (FIND_TOOLS, USE_TOOL.name):
                raise Failure("tool_name_clash", f"there is already a tool called {name!r}")
            added[name] = tool
        if len(self._registered | added) > MAX_REGISTERED:
            raise Failure("invalid_input", f"a session may have at most {MAX_REGISTERED} registered tools")
        self._registered |= added
        self._inherited -= added.keys()

    def unregister(self, names: Collection[str]) -> None:
        if unknown := [name for name in names if name not in self._registered]:
            raise Failure("unknown_tool", f"no tool called {unknown[0]!r} was registered")
        self._registered = {name: tool for name, tool in self._registered.items() if name not in names}

    def _given(self, name: str) -> Tool | None:
        inherited = self._parent._given(name) if self._parent else None
        return self._registered.get(name) or self._sourced.get(name) or inherited

    def _all_given(self) -> dict[str, Tool]:
        return (self._parent._all_given() if self._parent else {}) | self._sourced | self._registered
