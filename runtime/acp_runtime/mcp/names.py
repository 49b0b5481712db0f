"""The names under which the model sees MCP tools, and the user their prompts."""

import hashlib
import re

_MAX_CHARS = 64
_MAX_SERVER_CHARS = 40

EXITED = "it exited"


def tool_name(server: str, tool: str) -> str:
    """Return `mcp__server__tool`, with a digest at its end if it had to be altered.

    It depends on no other tool, so a permission that was given to a name never passes to another tool.
    """
    name = f"mcp__{server}__{tool}"
    ambiguous = "__" in f"{server}_"
    if len(name) <= _MAX_CHARS and name == _safe(name) and not ambiguous:
        return name
    digest = hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]
    return _safe(f"mcp__{server[:_MAX_SERVER_CHARS]}__{tool}")[: _MAX_CHARS - len(digest) - 1] + f"_{digest}"


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)
