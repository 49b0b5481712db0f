"""A session's tools: its own, those that it shares with subagents, and those that the model looks up on demand."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import AgentMemory, Question, Questioner, Remember
from acp_protocol.values.tools import Access, ToolFilter, ToolSpec, ToolView
from acp_runtime.base.claude_code import denied_by
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import head, one_line
from acp_runtime.core.services import Host
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult, ToolSource
from acp_runtime.toolkit.typed import TypedTool

FIND_TOOLS = "find_tools"

_FOUND = 8
_NAME_LIST_BYTES = 16 * 1024

MAX_REGISTERED = 128
MAX_OFFERED_FROM_SOURCES = 40

USE_TOOL = ToolSpec(
    "use_tool",
    f"Call a tool that {FIND_TOOLS} has described.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name"],
    },
)


class Find(Struct):
    query: Annotated[str, Meta(max_length=500, description="A name or keywords; empty lists every name")] = ""


def unwrap(arguments: JsonObject) -> tuple[str, JsonObject]:
    """Return the name and arguments inside a `use_tool` call, so that filters, gates and the user see the real call."""
    name, inner = arguments.get("name"), arguments.get("arguments") or {}
    if not isinstance(name, str) or not isinstance(inner, dict):
        raise ToolError("`name` must be a tool's name, and `arguments` an object.")
    return name, inner


def find_tools(available: Callable[[], Sequence[ToolSpec]]) -> Tool:
    def prepare(asked: Find, _: ToolContext) -> Action:
        async def run() -> ToolResult:
            specs, words = available(), set(re.findall(r"[^\W_]+", asked.query.lower()))

            def fit(spec: ToolSpec) -> int:
                name, description = spec.name.lower(), spec.description.lower()
                whole = len(words) * name.endswith(asked.query.strip().lower())
                return 3 * whole + sum(2 * (word in name) + (word in description) for word in words)

            if best := sorted(filter(fit, specs), key=fit, reverse=True)[:_FOUND]:
                return ToolResult("\n".join(msgspec.json.encode(spec).decode() for spec in best))
            return ToolResult(f"The tools are: {head(', '.join(spec.name for spec in specs), _NAME_LIST_BYTES)}")

        return Action(ToolView(f"Find tools: {one_line(asked.query)}", "search"), Access("none"), run)

    description = "Search the many further tools of the connected MCP servers, and get their schemas."
    return TypedTool(FIND_TOOLS, description, Find, prepare, parallel=True)


_SOMETIMES_OFFERED = "ask_user", "remember", "skill", FIND_TOOLS, USE_TOOL.name


def is_external(spec: ToolSpec) -> bool:
    return spec.name.startswith("mcp__")


def with_our_names(tool_filter: ToolFilter) -> ToolFilter:
    """Return the filter, denying also our tools that it denies by Claude Code's names, in part or in another case."""
    return tool_filter & ToolFilter(deny=tuple(ours for name in tool_filter.deny for ours in denied_by(name)))


class Toolbox:
    """Finds a session's tools by name. A subagent's toolbox shares its parent's MCP and host tools."""

    def __init__(self, sources: Sequence[ToolSource], parent: Toolbox | None) -> None:
        self.sources, self._parent = sources, parent
        self._own: dict[str, Tool] = {}
        self._registered: dict[str, Tool] = {}
        self._inherited: set[str] = set()
        self._withdrawn: set[str] = set()
        self.withheld = ToolFilter()  # by the skills and commands of the running turn
        self._sourced: dict[str, Tool] = {}
        self._deferred: tuple[ToolSpec, ...] = ()

    def set_builtin(self, tools: Iterable[Tool]) -> None:
        self._own = {tool.spec.name: tool for tool in tools}

    def inherit(self, source: Toolbox) -> None:
        """Take a forked session's registered tools, so that the request's prefix holds. Each may be registered anew."""
        self._registered, self._inherited = dict(source._registered), set(source._registered)

    def withhold(self, names: Iterable[str]) -> None:
        """Deny tools until the turn ends. They stay in the request, so that its prefix does not change."""
        self.withheld &= with_our_names(ToolFilter(deny=tuple(names)))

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
        """Return the tools for the model's request. Too many MCP tools are replaced by `find_tools` and `use_tool`."""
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

    async def require_valid_filter(self, tool_filter: ToolFilter) -> None:
        """Refuse a filter with a name that stands for no tool, since the tool that was meant would be left free."""
        if self._unknown_in(tool_filter):
            await self.refresh()
        if unknown := self._unknown_in(tool_filter):
            known = ", ".join(spec.name for spec in self.specs(ToolFilter())[:MAX_REGISTERED])
            advice = f"Register it, or change the filter. There are: {known}"
            raise Failure("unknown_tool", f"the tool filter names {unknown[0]!r}, and there is no such tool. {advice}")

    def is_foreign(self, spec: ToolSpec) -> bool:
        """Return whether another program wrote the tool's description."""
        return (
            is_external(spec) or spec.name in self._registered or bool(self._parent and self._parent.is_foreign(spec))
        )

    def _unknown_in(self, tool_filter: ToolFilter) -> list[str]:
        if tool_filter == ToolFilter():
            return []
        known = {*self._own, *self._all_given(), *self._withdrawn, *_SOMETIMES_OFFERED}

        def stands_for_a_tool(name: str) -> bool:
            if name.startswith("mcp__") and name.count("__") > 1:
                server = name[: name.index("__", len("mcp__")) + 2]
                if not any(each.startswith(server) for each in known):
                    return True  # a server that is down or still starting has no tool to leave free
            return name == "mcp__*" or any(map(ToolFilter((name,)).admits, known))

        denied = (name for name in tool_filter.deny if not denied_by(name) or tool_filter.admits(denied_by(name)[0]))
        return [name for name in (*(tool_filter.allow or ()), *denied) if not stands_for_a_tool(name)]

    def register(self, tools: Sequence[Tool]) -> None:
        """Add a host's tools: all of them, or none."""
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
        self._withdrawn.update(names)

    def _given(self, name: str) -> Tool | None:
        inherited = self._parent._given(name) if self._parent else None
        return self._registered.get(name) or self._sourced.get(name) or inherited

    def _all_given(self) -> dict[str, Tool]:
        return (self._parent._all_given() if self._parent else {}) | self._sourced | self._registered


class AskUser(Struct):
    question: Annotated[str, Meta(min_length=1)]
    options: Annotated[tuple[str, ...], Meta(max_length=20)] = ()


class Fact(Struct):
    text: Annotated[str, Meta(min_length=1, max_length=4000)]


def asking_tools(host: Host) -> Iterator[Tool]:
    if host.questions:
        yield _ask_user(host.questions)
    if host.memory:
        yield _remember(host.memory)


def _ask_user(user: Questioner) -> Tool:
    def prepare(asked: AskUser, context: ToolContext) -> Action:
        async def run() -> ToolResult:
            options = tuple(dict.fromkeys(asked.options)) or None
            reply = await user.ask(Question(context.session_id, context.agent, asked.question, options, context.call))
            return ToolResult("The user declined to answer." if reply.answer is None else reply.answer)

        return Action(ToolView(one_line(asked.question), "other"), Access("none"), run)

    return TypedTool("ask_user", "Ask the user for a decision that is theirs to make.", AskUser, prepare)


def _remember(memory: AgentMemory) -> Tool:
    def prepare(fact: Fact, context: ToolContext) -> Action:
        async def run() -> ToolResult:
            remembered = await memory.remember(Remember(context.session_id, context.agent, fact.text))
            return ToolResult(f"Remembered as {remembered.id}.")

        return Action(ToolView(f"Remember: {one_line(fact.text)}", "think"), Access("none"), run)

    return TypedTool("remember", "Keep a lasting fact or preference for later sessions.", Fact, prepare)
