"""What an agent reports through `session/update` in the same shape in both versions of ACP."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from acp_protocol.acp.common import Extensible, Offered, Select
from acp_protocol.acp.content import ContentBlock
from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.tools import Location


class Update(Value, frozen=True, tag_field="sessionUpdate"):
    pass


class Chunk(Update, frozen=True):
    content: ContentBlock
    message_id: str | None = None


class AgentMessageChunk(Chunk, frozen=True, tag="agent_message_chunk"):
    pass


class AgentThoughtChunk(Chunk, frozen=True, tag="agent_thought_chunk"):
    pass


class ToolContent(Value, frozen=True, tag="content"):
    content: ContentBlock


class ToolTerminal(Value, frozen=True, tag="terminal"):
    terminal_id: str


class ToolSession(Value, frozen=True, tag="session"):
    session_id: str


class ToolCallFields(Value, frozen=True):
    tool_call_id: str
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: Literal["pending", "in_progress", "completed", "failed", "cancelled"] | None = None  # the last in v2 only
    content: tuple[Any, ...] | None = None  # of the three kinds above, and the version's own diff
    locations: tuple[Location, ...] | None = None
    raw_input: Any = None
    raw_output: Any = None
    meta: Any = field(default=None, name="_meta")


class ToolCallUpdate(ToolCallFields, frozen=True, tag_field="sessionUpdate", tag="tool_call_update"):
    pass


class PlanEntry(Value, frozen=True):
    content: str
    priority: str
    status: str


class PlanItems(Value, frozen=True, tag="items"):
    plan_id: str
    entries: tuple[PlanEntry, ...]


class PlanUpdate(Update, frozen=True, tag="plan_update"):
    plan: PlanItems


class ConfigOptionUpdate(Update, frozen=True, tag="config_option_update"):
    config_options: tuple[Select, ...]


class SessionInfoUpdate(Update, frozen=True, tag="session_info_update"):
    title: str | None = None


class Cost(Extensible, frozen=True):
    amount: Annotated[float, Meta(ge=0, le=1e9)]  # of the whole session
    currency: str


TokenCount = Annotated[int, Meta(ge=0, le=2**53)]


class TokensUsed(Value, frozen=True):
    total_tokens: TokenCount
    input_tokens: TokenCount
    output_tokens: TokenCount
    cached_read_tokens: TokenCount
    cached_write_tokens: TokenCount


class TokenUsage(Update, frozen=True, tag="token_usage"):
    """What one call to a model has used."""

    usage: TokensUsed
    model: str | None = None


class UsageUpdate(Update, frozen=True, tag="usage_update"):
    used: int
    size: int
    cost: Cost | None = None
    cumulative_usage: TokensUsed | None = None


class Notice(Update, frozen=True, tag="notice"):
    severity: str
    title: str


class CompactionUpdate(Update, frozen=True, tag="compaction_update"):
    compaction_id: str
    status: str
    summary: tuple[ContentBlock, ...] | None = None


class CursorUpdate(Update, frozen=True, tag="cursor_update"):
    cursor_id: str
    anchor: JsonObject
    capabilities: JsonObject


class State(Value, frozen=True):
    state: Literal["running", "requires_action", "idle", "unknown"]
    stop_reason: str | None = None
    error: JsonObject | None = None
    background: tuple[JsonObject, ...] | None = None  # in v2 only


class SubagentUpdate(Update, frozen=True, tag="subagent_update"):
    session_id: str
    title: str | None = None
    capabilities: Offered = None
    state: State | None = None


class SessionMessage(Update, frozen=True, tag="session_message"):
    message_id: str
    sender_session_id: str
    recipient_session_id: str
    content: tuple[ContentBlock, ...]
