"""A session's tools: its own, and those of its host and MCP servers, which it shares with subagents."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.capabilities import AgentMemory, Question, Questioner, Remember
from acp_protocol.values.tools import Access, ToolFilter, ToolSpec, ToolView
from acp_runtime.base.claude_code import denied_by
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.core.deferred_tools import FIND_TOOLS, USE_TOOL, find_tools, may_use
from acp_runtime.core.services import Client, Host
from acp_runtime.ports.mcp import MCP_PREFIX, McpServers
from acp_runtime.ports.options import TurnConfig
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolResult, ToolSource
from acp_runtime.toolkit.typed import TypedTool

MAX_REGISTERED = 128
MAX_OFFERED_FROM_MCP = 40

RUN_CODE = "run_code"
OCCASIONAL_TOOLS = RUN_CODE, "ask_user", "remember", "skill", FIND_TOOLS, USE_TOOL.name


def is_external(spec: ToolSpec) -> bool:
    return spec.name.startswith(MCP_PREFIX)


def _names(specs: Iterable[ToolSpec]) -> list[str]:
    return [spec.name for spec in specs]


def with_our_names(tool_filter: ToolFilter) -> ToolFilter:
    """Return the filter, denying also our tools that it denies by Claude Code's names, in part or in another case."""
    return tool_filter & ToolFilter(deny=tuple(ours for name in tool_filter.deny for ours in denied_by(name)))


class Toolbox:
    """Finds a session's tools by name. A subagent's toolbox shares its parent's MCP and host tools."""

    def __init__(
        self,
        sources: Sequence[ToolSource],
        mcp: McpServers | None,
        parent: Toolbox | None,
        is_forbidden: Callable[[str], bool],
    ) -> None:
        self._is_forbidden = is_forbidden
        self.sources, self.mcp, self._parent = sources, mcp, parent
        self._own: dict[str, Tool] = {}
        self._registered: dict[str, Tool] = {}
        self._owners: dict[str, Client] = {}  # of the registered tools
        self._inherited: set[str] = set()
        self._withdrawn: set[str] = set()
        self.withheld = ToolFilter()  # by the skills and commands of the running turn
        self._sourced: dict[str, Tool] = {}
        self._offered_under = ToolFilter()
        self.prefers_patches = False  # whether the model of the running turn does

    def set_builtin(self, tools: Iterable[Tool]) -> None:
        self._own = {tool.spec.name: tool for tool in tools}

    def inherit(self, source: Toolbox, owner: Client) -> None:
        """Take a client's tools from a forked session, so that the prefix holds. It may register them anew."""
        self._registered = {name: tool for name, tool in source._registered.items() if source._owners[name] is owner}
        self._inherited, self._owners = set(self._registered), dict.fromkeys(self._registered, owner)

    def withhold(self, names: Iterable[str]) -> None:
        """Deny tools until the turn ends. They stay in the request, so that its prefix does not change."""
        self.withheld &= with_our_names(ToolFilter(deny=tuple(names)))

    def get(self, name: str) -> Tool | None:
        if name == FIND_TOOLS and self.mcp:
            return find_tools(self._mcp_specs)
        return self._own.get(name) or self._given(name)

    async def find(self, name: str) -> Tool | None:
        """Return a tool, waiting for it if it may belong to an MCP server that is starting."""
        if self.mcp and name.startswith(MCP_PREFIX) and not self.get(name):
            await self.mcp.wait_for(name)
        return self.get(name)

    async def refresh(self) -> None:
        if self._parent:
            await self._parent.refresh()
        elif self.mcp:
            await self.mcp.before_turn()
        self._sourced = {tool.spec.name: tool for source in self.sources for tool in await source.tools()}

    def specs(self, tool_filter: ToolFilter) -> tuple[ToolSpec, ...]:
        tools = self._own | {name: tool for name, tool in self._all_given().items() if name not in self._own}
        return tuple(
            tool.spec for name, tool in tools.items() if tool_filter.admits(name) and not self._is_forbidden(name)
        )

    def offer(self, tool_filter: ToolFilter, before: TurnConfig | None) -> tuple[ToolSpec, ...]:
        """Return the tools for the model's request. The MCP tools stay those of `before` unless the others change."""
        self._offered_under = tool_filter
        specs = self.specs(tool_filter & ToolFilter(deny=tuple(self._passed_over(tool_filter))))
        if not self.mcp:
            return specs
        ours = tuple(spec for spec in specs if not is_external(spec))
        if before and before.tool_filter == tool_filter and _names(before.tools[: len(ours)]) == _names(ours):
            kept = before.tools[len(ours) :]
            if kept and kept[0].name == FIND_TOOLS:
                return *ours, *kept
        if not any(may_use(server, tool_filter) for server in self.mcp.states()):
            return ours
        external = tuple(filter(is_external, specs))
        shown = external if len(external) <= MAX_OFFERED_FROM_MCP else ()
        return *ours, find_tools(self._mcp_specs).spec, USE_TOOL, *shown

    def _passed_over(self, tool_filter: ToolFilter) -> Iterator[str]:
        """Of each two tools that do the same, yield the one that the model is not offered."""
        tool_filter &= ToolFilter(deny=tuple(filter(self._is_forbidden, self._own)))
        for name, tool in self._own.items():
            if isinstance(tool, TypedTool) and tool.replaces and tool_filter.admits(name):
                if tool_filter.admits(tool.replaces):
                    yield tool.replaces if self.prefers_patches else name
                elif not ToolFilter(deny=tool_filter.deny).admits(tool.replaces):
                    yield name  # its calls would be refused

    async def _mcp_specs(self) -> Sequence[ToolSpec]:
        assert self.mcp
        await self.mcp.wait_for()
        return tuple(filter(is_external, self.specs(self._offered_under)))

    async def require_known(self, names: Collection[str]) -> None:
        if not all(map(self.get, names)):
            await self.refresh()
        if unknown := [name for name in names if not await self.find(name)]:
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
        known = {*self._own, *self._all_given(), *self._withdrawn, *OCCASIONAL_TOOLS}

        def stands_for_a_tool(name: str) -> bool:
            if name.startswith("mcp__") and name.count("__") > 1:
                server = name[: name.index("__", len("mcp__")) + 2]
                if not any(each.startswith(server) for each in known):
                    return True  # a server that is down or still starting has no tool to leave free
            return name == "mcp__*" or any(map(ToolFilter((name,)).admits, known))

        denied = (name for name in tool_filter.deny if not denied_by(name) or tool_filter.admits(denied_by(name)[0]))
        return [name for name in (*(tool_filter.allow or ()), *denied) if not stands_for_a_tool(name)]

    def register(self, tools: Sequence[Tool], owner: Client, *, replacing: bool = False) -> None:
        """Add a host's tools: all of them, or none. They replace those of another client, which may be gone."""
        replaceable = self._inherited | {
            name for name in self._registered if replacing or self._owners[name] is not owner
        }
        added: dict[str, Tool] = {}
        for tool in tools:
            name = tool.spec.name
            if (self.get(name) and name not in replaceable) or name in added or name in (FIND_TOOLS, USE_TOOL.name):
                raise Failure("tool_name_clash", f"there is already a tool called {name!r}")
            added[name] = tool
        if len(self._registered | added) > MAX_REGISTERED:
            raise Failure("invalid_input", f"a session may have at most {MAX_REGISTERED} registered tools")
        self._registered |= added
        self._owners |= dict.fromkeys(added, owner)
        self._inherited -= added.keys()

    def unregister(self, names: Collection[str]) -> None:
        if unknown := [name for name in names if name not in self._registered]:
            raise Failure("unknown_tool", f"no tool called {unknown[0]!r} was registered")
        self._registered = {name: tool for name, tool in self._registered.items() if name not in names}
        self._owners = {name: self._owners[name] for name in self._registered}
        self._withdrawn.update(names)

    def unregister_all(self, owner: Client) -> None:
        self.unregister([name for name, each in self._owners.items() if each is owner])

    def _given(self, name: str) -> Tool | None:
        inherited = self._parent._given(name) if self._parent else self.mcp.tools.get(name) if self.mcp else None
        return self._registered.get(name) or self._sourced.get(name) or inherited

    def _all_given(self) -> dict[str, Tool]:
        inherited = self._parent._all_given() if self._parent else self.mcp.tools if self.mcp else {}
        return {**inherited, **self._sourced, **self._registered}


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
