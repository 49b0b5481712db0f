"""What an agent's ACP v1 messages mean to us. Agents bend the schema, so all of them are read leniently."""

from typing import get_args

from acp_protocol.acp import v1
from acp_protocol.acp.content import ContentBlock, EmbeddedResource, ResourceLink
from acp_protocol.acp.updates import (
    AgentMessageChunk,
    AgentThoughtChunk,
    TokensUsed,
    TokenUsage,
    ToolCallUpdate,
    UsageUpdate,
)
from acp_protocol.acp.v1_updates import CurrentModeUpdate, Plan, ToolCall
from acp_protocol.lenient import read_leniently
from acp_protocol.values.messages import Text, Usage

LoggedUpdate = AgentMessageChunk | AgentThoughtChunk | ToolCall | ToolCallUpdate | Plan
KnownUpdate = LoggedUpdate | CurrentModeUpdate | UsageUpdate | TokenUsage

_UPDATES: dict[str, type[KnownUpdate]] = {kind.__struct_config__.tag: kind for kind in get_args(KnownUpdate)}


def read_update(given: object) -> KnownUpdate | None:
    """Return a session update, or None if it is of a kind that we do not use."""
    tag = given.get("sessionUpdate") if isinstance(given, dict) else None
    return read_leniently(_UPDATES[tag], given) if isinstance(tag, str) and tag in _UPDATES else None


def supports(agent: v1.Initialized, *path: str) -> bool:
    """Return whether the agent advertises the capability at this path, as `true` or as an object."""
    found: object = agent.agent_capabilities
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return found is True or isinstance(found, dict)


def to_usage(used: TokensUsed | None) -> Usage:
    if used is None:
        return Usage()
    # Some agents leave cached tokens out of the input, but the total always has them.
    input_tokens = max(used.input_tokens, used.total_tokens - used.output_tokens)
    return Usage(input_tokens, used.output_tokens, used.cached_read_tokens, used.cached_write_tokens)


def to_text(block: ContentBlock) -> str:
    """Return the text of a content block, or the URI that it links to."""
    if isinstance(block, EmbeddedResource):
        return block.resource.text or block.resource.uri
    if isinstance(block, ResourceLink):
        return block.uri
    return block.text if isinstance(block, Text) else ""
