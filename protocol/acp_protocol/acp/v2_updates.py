"""What only ACP version 2 reports through `session/update`. A field that is unset stays as it was, and null clears."""

from msgspec import UNSET, UnsetType

from acp_protocol.acp import updates
from acp_protocol.acp.common import Offered
from acp_protocol.acp.content import ContentBlock
from acp_protocol.acp.updates import State, ToolContent, Update
from acp_protocol.acp.v2 import Command
from acp_protocol.values.base import JsonObject, Value


class Message(Update, frozen=True):
    message_id: str
    content: tuple[ContentBlock, ...]


class UserMessage(Message, frozen=True, tag="user_message"):
    pass


class AgentMessage(Message, frozen=True, tag="agent_message"):
    pass


class AgentThought(Message, frozen=True, tag="agent_thought"):
    pass


class StateUpdate(State, frozen=True, tag_field="sessionUpdate", tag="state_update"):
    pass


class ToolDiff(Value, frozen=True, tag="diff"):
    changes: tuple[JsonObject, ...]
    patch: JsonObject | None = None


class ToolCallUpdate(updates.ToolCallUpdate, frozen=True):
    capabilities: Offered | UnsetType = UNSET


class ToolCallContentChunk(Update, frozen=True, tag="tool_call_content_chunk"):
    tool_call_id: str
    content: ToolContent


class TerminalOutput(Value, frozen=True):
    data: bytes  # base64 in JSON


class TerminalExit(Value, frozen=True):
    exit_code: int | None = None


class TerminalUpdate(Update, frozen=True, tag="terminal_update"):
    terminal_id: str
    command: str | None = None
    cwd: str | None = None
    output: TerminalOutput | None = None
    exit_status: TerminalExit | None = None
    capabilities: Offered | UnsetType = UNSET


class TerminalOutputChunk(Update, frozen=True, tag="terminal_output_chunk"):
    terminal_id: str
    data: bytes


class ReplayComplete(Update, frozen=True, tag="replay_complete"):
    pass


class AvailableCommandsUpdate(Update, frozen=True, tag="available_commands_update"):
    available_commands: tuple[Command, ...]
