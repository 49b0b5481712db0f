"""Lists a server's tools and prompts, and skips malformed tools."""

from typing import Any

from mcp import Client, ClientSession
from mcp.client import MCPMessage, SendNext
from mcp.types import Prompt, Tool
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from acp_protocol.values.base import JsonObject

MAX_PAGES = 100
MAX_TOOLS = 1000
MAX_PROMPTS = 200


class Lister:
    def __init__(self) -> None:
        self.skipped: list[str] = []  # what the last listing left out, and why

    async def list(self, client: Client) -> list[Tool]:
        self.skipped = []
        if client.server_capabilities.tools is None:
            return []
        tools: dict[str, Tool] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor) or len(tools) > MAX_TOOLS:
                break
        kept = [*tools.values()][:MAX_TOOLS]
        if cursor or len(kept) < len(tools):
            self.skipped.append(f"all after the first {len(kept)} (the list is too long)")
        return sorted(kept, key=lambda tool: tool.name)

    async def drop_malformed(self, message: MCPMessage[ClientSession], call_next: SendNext) -> JsonObject:
        """Remove malformed tools from a page. Without this middleware, the package refuses the whole page."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        version = message.context.protocol_version
        assert version
        validate_server_result(message.method, version, page | {"tools": []})
        valid = []
        for tool in map(_normalized, page["tools"]):
            try:
                validate_server_result(message.method, version, page | {"tools": [tool]})
                valid.append(tool)
            except ValidationError as error:
                name = tool.get("name") if isinstance(tool, dict) else None
                self.skipped.append(f"{name or 'one without a name'} ({first_problem(error, skip=2)})")
        return page | {"tools": valid}


async def list_prompts(client: Client) -> tuple[list[Prompt], bool]:
    """Return a server's prompts, and whether that is all of them."""
    prompts: list[Prompt] = []
    cursor = None
    for _ in range(MAX_PAGES if client.server_capabilities.prompts else 0):
        page = await client.list_prompts(cursor=cursor)
        prompts += page.prompts
        if not (cursor := page.next_cursor) or len(prompts) > MAX_PROMPTS:
            break
    return prompts[:MAX_PROMPTS], not cursor and len(prompts) <= MAX_PROMPTS


def _normalized(tool: Any) -> Any:
    """Return the tool with `{}` read as "no arguments", and without its output schema, which we do not use."""
    if not isinstance(tool, dict) or not isinstance(schema := tool.get("inputSchema"), dict):
        return tool
    return tool | {"inputSchema": {"type": "object"} | schema, "outputSchema": None}


def first_problem(error: ValidationError, skip: int = 0) -> str:
    """Describe the first error without its input: pydantic may quote part of a secret, which redaction would miss."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc'][skip:]))}: {problem['msg']}"
