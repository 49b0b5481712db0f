"""MCP tools that are not in the model's request: there are too many, or they came after the first request.

Changing the request's tools would void the provider's cache and the model's earlier reasoning. So the model learns of
these tools from notes and from `find_tools`, and calls them through `use_tool`.
"""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Access, ToolFilter, ToolSpec, ToolView
from acp_runtime.base.output import head, one_line
from acp_runtime.core.context import Context
from acp_runtime.ports.mcp import MCP_PREFIX, McpServers, McpServerState
from acp_runtime.ports.options import TurnConfig
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.typed import TypedTool

FIND_TOOLS = "find_tools"
USE_TOOL = ToolSpec(
    "use_tool",
    "Call an MCP tool that is not in this list.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name"],
    },
)

_MAX_FOUND = 8
_MAX_LIST_BYTES = 8 * 1024


class Find(Struct):
    query: Annotated[str, Meta(max_length=500, description="A name or keywords; empty lists every name")] = ""


def unwrap(arguments: JsonObject) -> tuple[str, JsonObject]:
    """Return the name and arguments inside a `use_tool` call, so that filters, gates and the user see the real call."""
    name, inner = arguments.get("name"), arguments.get("arguments") or {}
    if not isinstance(name, str) or not isinstance(inner, dict):
        raise ToolError("`name` must be a tool's name, and `arguments` an object.")
    return name, inner


def find_tools(available: Callable[[], Awaitable[Sequence[ToolSpec]]]) -> Tool:
    def prepare(asked: Find, _: ToolContext) -> Action:
        async def run() -> ToolResult:
            specs, words = await available(), set(re.findall(r"[^\W_]+", asked.query.lower()))

            def fit(spec: ToolSpec) -> int:
                name, description = spec.name.lower(), spec.description.lower()
                whole = len(words) * name.endswith(asked.query.strip().lower())
                return 3 * whole + sum(2 * (word in name) + (word in description) for word in words)

            if best := sorted(filter(fit, specs), key=fit, reverse=True)[:_MAX_FOUND]:
                return ToolResult(_schemas(best))
            return ToolResult(f"The tools are: {_names(specs)}" if specs else "No MCP server has a tool to offer.")

        return Action(ToolView(f"Find tools: {one_line(asked.query)}", "search"), Access("none"), run)

    description = "Search the MCP servers' tools, and get their schemas."
    return TypedTool(FIND_TOOLS, description, Find, prepare, parallel=True)


def may_use(server: McpServerState, tool_filter: ToolFilter) -> bool:
    """Return whether a filter admits any of a server's tools or, while it has none, could admit one."""
    if server.tools:
        return any(tool_filter.admits(tool.spec.name) for tool in server.tools)
    prefix = f"{MCP_PREFIX}{server.name}__"
    return tool_filter.admits(f"{prefix}*") or any(name.startswith(prefix) for name in tool_filter.allow or ())


class McpNotes:
    """Tells the model of each server's instructions and deferred tools, whenever they are news to it."""

    def __init__(self, context: Context, servers: McpServers) -> None:
        self._context, self._servers = context, servers
        self._screened: dict[str, tuple[str, str]] = {}  # by topic: the latest note, before and after the gate

    async def before_step(self, config: TurnConfig) -> None:
        offered = {spec.name: spec for spec in config.tools}
        for server in self._servers.states():
            if not may_use(server, config.tool_filter):
                continue
            topic = f"mcp {server.name}"
            specs = (tool.spec for tool in server.tools if config.tool_filter.admits(tool.spec.name))
            details = list(_details(server, [spec for spec in specs if offered.get(spec.name) != spec]))
            if details or server.status != "running" or topic in self._context.state.notes:
                await self._note("\n".join([f"MCP server {server.name} is {server.status}.", *details]), topic)

    async def _note(self, text: str, topic: str) -> None:
        if topic not in self._screened or self._screened[topic][0] != text:
            self._screened[topic] = text, await self._context.screen.text_or_placeholder(text, "context")
        await self._context.note(self._screened[topic][1], topic)


def _details(server: McpServerState, deferred: Sequence[ToolSpec]) -> Iterator[str]:
    if server.status == "starting":
        yield f"If you need its tools, call {FIND_TOOLS}, which waits for them."
    if server.instructions:
        yield f"What it says about using its tools:\n{server.instructions}"
    if not deferred:
        return
    if len(deferred) <= _MAX_FOUND and len(schemas := _schemas(deferred)) <= _MAX_LIST_BYTES:
        yield f"Call these tools of its with {USE_TOOL.name}:\n{schemas}"
    else:
        yield f"Get these tools' schemas with {FIND_TOOLS}, and call them with {USE_TOOL.name}: {_names(deferred)}"


def _schemas(specs: Sequence[ToolSpec]) -> str:
    return "\n".join(msgspec.json.encode(spec).decode() for spec in specs)


def _names(specs: Sequence[ToolSpec]) -> str:
    names = ", ".join(spec.name for spec in specs)
    if len(names) <= _MAX_LIST_BYTES:
        return names
    return f"{head(names, _MAX_LIST_BYTES).rpartition(', ')[0]}, and more ({len(specs)} in all)"
