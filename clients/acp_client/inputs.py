"""What a caller may pass for a prompt, and the options of sessions, turns and subagents."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from acp_protocol.acp.content import ContentBlock
from acp_protocol.sdk.methods import Input
from acp_protocol.values.messages import Effort, Text
from acp_protocol.values.tools import Mode, ToolFilter

Prompt = str | Sequence[str | ContentBlock]


class SessionOptions(TypedDict, total=False):
    model: str | None
    mode: Mode
    effort: Effort | None
    agent: str
    system_prompt: str | None
    tool_filter: ToolFilter
    max_steps: int | None
    max_depth: int | None


class SessionChanges(SessionOptions, total=False):
    title: str


class TurnOptions(TypedDict, total=False):
    idempotency_key: str | None  # a second start with the same key gives the first turn, also after a restart
    if_busy: Literal["queue", "interrupt"]


class SubagentOptions(TypedDict, total=False):
    description: str | None
    agent: str | None
    model: str | None
    max_depth: int | None
    tool_filter: ToolFilter | None
    isolated: bool


def as_input(prompt: Prompt) -> Input:
    if isinstance(prompt, str):
        return prompt
    return tuple(Text(block) if isinstance(block, str) else block for block in prompt)
