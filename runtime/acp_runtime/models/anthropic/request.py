"""Requests to the Messages API.

A message is encoded as a letter for its role and then its blocks, so that the blocks of neighbours with one role can
be joined into one turn, and so that a cache breakpoint can be put on the last of them.
"""

from collections.abc import Sequence
from itertools import groupby

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    ToolAnswer,
    ToolMessage,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.anthropic.reply import MessagesReply
from acp_runtime.models.api import Api, encode_each
from acp_runtime.models.reply import parse_arguments
from acp_runtime.ports.model import Listener, ModelRequest

_USER, _ASSISTANT = b"u", b"a"
_MAX_TOKENS = 32_000  # the field is required, and every Claude since 3.7 allows this many


class Messages(Api):
    def endpoint(self, base_url: str) -> str:
        return f"{base_url.removesuffix('/v1')}/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, ToolMessage):
            return _USER + encode_each(map(_result, message.results))
        role = _ASSISTANT if isinstance(message, AssistantMessage) else _USER
        return role + encode_each(map(_block, message.content))

    def body(self, request: ModelRequest, tools: bytes, history: Sequence[bytes]) -> bytes:
        fields: JsonObject = {"max_tokens": self._max_tokens()}
        if request.effort:  # some models think only when they are asked to
            fields |= {"output_config": {"effort": request.effort}, "thinking": {"type": "adaptive"}}
        if request.system_prompt.strip():  # the cache's order is tools, system, messages
            fields["system"] = [{"type": "text", "text": request.system_prompt, "cache_control": {"type": "ephemeral"}}]
        elif tools:
            tools = _cached(tools)
        return self._envelope(fields, tools, b"messages", _turns(history))

    def reply(self, listener: Listener) -> MessagesReply:
        return MessagesReply(listener)

    def _max_tokens(self) -> int:
        # Some servers count it against the window, where it must leave room for the input.
        window = self._provider.context_window
        return self._provider.max_output_tokens or (min(_MAX_TOKENS, window // 4 or 1) if window else _MAX_TOKENS)


def _turns(history: Sequence[bytes]) -> list[bytes]:
    runs = [(role, b",".join(wire[1:] for wire in run)) for role, run in groupby(history, lambda wire: wire[:1])]
    turns = []
    for at, (role, blocks) in enumerate(runs):
        if role == _ASSISTANT:
            turns.append(b'{"role":"assistant","content":[%b]}' % blocks)
        else:
            # Mark this request's end, and the previous one's: unaided, the cache looks back only 20 blocks.
            turns.append(b'{"role":"user","content":[%b]}' % (_cached(blocks) if at >= len(runs) - 3 else blocks))
    return turns


def _cached(objects: bytes) -> bytes:
    """Encoded objects, with a cache breakpoint on the last."""
    return objects[:-1] + b',"cache_control":{"type":"ephemeral"}}'


def _block(part: Content | Part) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
    if isinstance(part, Reasoning):
        return {**part.opaque, "thinking": part.text} if part.opaque["type"] == "thinking" else dict(part.opaque)
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": parse_arguments(part.arguments)}


def _result(answer: ToolAnswer) -> JsonObject:
    result = {"type": "tool_result", "tool_use_id": answer.call, "content": [_block(part) for part in answer.content]}
    flagged = not answer.success and all(isinstance(part, Text) for part in answer.content)  # an error holds only text
    return {**result, "is_error": True} if flagged else result
