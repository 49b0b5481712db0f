"""What the core needs from a session's MCP servers."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from acp_protocol.values.messages import Content
from acp_runtime.ports.commands import CommandInfo
from acp_runtime.ports.tool import Tool

MCP_PREFIX = "mcp__"  # of the names of servers' tools and prompts


class McpServerState(Struct, frozen=True):
    name: str
    status: Literal["starting", "running", "unavailable"]
    instructions: str = ""  # the server's own, for the model
    tools: tuple[Tool, ...] = ()


class McpServers(Protocol):
    """Servers that start in the background. A server's fault is a notice to the user, unless a method says more."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools that there are now, by name, in a stable order."""

    def states(self) -> Sequence[McpServerState]:
        """Return each server's state, and give the user any new notices."""

    async def before_turn(self) -> None:
        """Start again the servers that can be, and wait briefly for those that are starting."""

    async def wait_for(self, tool: str | None = None) -> None:
        """Wait until a tool is there, or until no server is starting. The wait is bounded."""

    def commands(self) -> Sequence[CommandInfo]:
        """Return the servers' prompts, as slash commands."""

    async def expand(self, text: str) -> tuple[Content, ...] | None:
        """Return the prompt that `/name arguments` stands for, or None if there is none. Raises `Failure`."""

    async def aclose(self) -> None: ...
