"""What a caller may pass for a prompt, and the options of sessions, turns and subagents."""

import os
from base64 import b64encode
from collections.abc import Sequence
from typing import Literal, TypedDict

import anyio

from acp_protocol.acp.content import ContentBlock, EmbeddedResource, ResourceContents
from acp_protocol.framing import MAX_LINE_BYTES
from acp_protocol.sdk.methods import Input
from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Effort, Text
from acp_protocol.values.tools import Mode, ToolFilter

Prompt = str | os.PathLike[str] | Sequence[str | os.PathLike[str] | ContentBlock]

_MAX_FILE_BYTES = MAX_LINE_BYTES // 4 * 3  # what fits in a message as base64


class SessionOptions(TypedDict, total=False):
    model: str | None
    mode: Mode | None
    effort: Effort | None
    agent: str | None
    system_prompt: str | None
    tool_filter: ToolFilter | None
    max_steps: int | None
    max_depth: int | None


class SessionChanges(SessionOptions, total=False):
    title: str | None


class TurnOptions(TypedDict, total=False):
    idempotency_key: str | None  # a second start with the same key gives the first turn, also after a restart
    if_busy: Literal["queue", "interrupt"]
    until: str | None  # a shell command that must succeed before the turn is done
    attempts: int  # how many isolated subagents race to pass it
    max_cost_usd: float | None  # subagents included
    meta: JsonObject | None  # may hold a W3C `traceparent`


class ApprovalOptions(TypedDict, total=False):
    reason: str | None  # the model is told it
    arguments: JsonObject | None  # to run the call with, in place of the model's
    remember: bool
    mode: Mode | None  # in which an approved plan is carried out


class SubagentOptions(TypedDict, total=False):
    provider: str  # by default "spawn"
    description: str | None
    agent: str | None
    model: str | None
    max_depth: int | None
    tool_filter: ToolFilter | None
    isolated: bool
    mode: Mode | None
    until: str | None


async def as_input(prompt: Prompt) -> Input:
    """Return a prompt as the protocol takes it. A path becomes an attachment, with the file's content."""
    if isinstance(prompt, str):
        return prompt
    return tuple([await _as_block(part) for part in ([prompt] if isinstance(prompt, os.PathLike) else prompt)])


async def _as_block(part: str | os.PathLike[str] | ContentBlock) -> ContentBlock:
    if not isinstance(part, os.PathLike):
        return Text(part) if isinstance(part, str) else part
    path = anyio.Path(os.path.abspath(part))
    async with await path.open("rb") as file:
        data = await file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"{path} cannot be attached: it is larger than {_MAX_FILE_BYTES >> 20} MiB")
    return EmbeddedResource(ResourceContents(path.as_uri(), blob=b64encode(data).decode()))
