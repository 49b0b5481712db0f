"""How to reach an MCP server."""

from msgspec import Struct, field

EXITED = "it exited"


class McpConfig(Struct, frozen=True):
    """Either a `command` to speak to over stdio, or the `url` of a streamable HTTP endpoint."""

    name: str
    command: tuple[str, ...] | None = None
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"McpConfig({self.name!r})"  # any other field may hold a key
