"""Anthropic's Messages API.

An encoded message is a letter for its role, followed by its blocks. That lets neighbouring messages with the same role
be joined into one turn, and a cache breakpoint be put on the last block, without encoding them again.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, decode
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
    ToolUse,
    Usage,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.api import Api, encode, encode_each, object_schema, present
from acp_runtime.models.errors import Fault, MalformedCall, reported
from acp_runtime.models.options import Options
from acp_runtime.models.reply import Billed, Partial, Reply, Stop, Typed
from acp_runtime.ports.model import Listener, ModelRequest

_USER, _ASSISTANT = b"u", b"a"
_MAX_TOKENS = 32_000  # the field is required, and every Claude since 3.7 allows this many


class Messages(Api):
    def endpoint(self, base_url: str) -> str:
        return f"{base_url.removesuffix('/v1')}/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        with_key = {"x-api-key": key} if key and not self._provider.bearer else super().headers(key)
        return {"anthropic-version": "2023-06-01"} | with_key

    def options(self, request: ModelRequest, *, has_paused: bool) -> Options:
        return Options(request.effort, thoughts=True, hour_cache=has_paused, output_schema=object_schema(request))

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, ToolMessage):
            return _USER + encode_each(map(_result, message.results))
        role = _ASSISTANT if isinstance(message, AssistantMessage) else _USER
        return role + encode_each(map(_block, message.content))

    def body(self, request: ModelRequest, options: Options, tools: bytes, history: Sequence[bytes]) -> bytes:
        cache = {"type": "ephemeral", "ttl": "1h"} if options.hour_cache else {"type": "ephemeral"}
        output_format = options.output_schema and {"type": "json_schema", "schema": options.output_schema}
        fields: JsonObject = {
            "max_tokens": self._max_tokens(),
            # Unless it is asked for a summary, Claude shows neither its thinking nor its words between calls.
            "thinking": {"type": "adaptive", "display": "summarized"} if options.thoughts else None,
            "output_config": present(effort=options.effort, format=output_format),
        }
        if request.system_prompt.strip():  # the cache's order is tools, system, messages
            fields["system"] = [{"type": "text", "text": request.system_prompt, "cache_control": cache}]
        elif tools:
            tools = _cached(tools, cache)
        return self._envelope(fields, tools, b"messages", _turns(history, cache))

    def reply(self, listener: Listener) -> MessagesReply:
        return MessagesReply(listener)

    def _max_tokens(self) -> int:
        # Some servers count it against the window, where it must leave room for the input.
        window = self._provider.context_window
        return self._provider.max_output_tokens or (min(_MAX_TOKENS, window // 4 or 1) if window else _MAX_TOKENS)


def _turns(history: Sequence[bytes], cache: JsonObject) -> list[bytes]:
    runs = [(role, b",".join(wire[1:] for wire in run)) for role, run in groupby(history, lambda wire: wire[:1])]
    turns = []
    for at, (role, blocks) in enumerate(runs):
        if role == _ASSISTANT:
            turns.append(b'{"role":"assistant","content":[%b]}' % blocks)
        else:
            # Mark this request's end, and the previous one's: unaided, the cache looks back only 20 blocks.
            content = _cached(blocks, cache) if at >= len(runs) - 3 else blocks
            turns.append(b'{"role":"user","content":[%b]}' % content)
    return turns


def _cached(objects: bytes, cache: JsonObject) -> bytes:
    """Return encoded objects with a cache breakpoint on the last."""
    return objects[:-1] + b',"cache_control":%b}' % encode(cache)


def _block(part: Content | Part) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}
    if isinstance(part, Reasoning):
        return {**part.opaque, "thinking": part.text} if part.opaque["type"] == "thinking" else dict(part.opaque)
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": msgspec.Raw(part.arguments)}


def _result(answer: ToolAnswer) -> JsonObject:
    result = {"type": "tool_result", "tool_use_id": answer.call, "content": [_block(part) for part in answer.content]}
    flagged = not answer.success and all(isinstance(part, Text) for part in answer.content)  # an error holds only text
    return {**result, "is_error": True} if flagged else result


_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class _Content(Partial):
    """A block as it starts, or a delta: the two share their fields' names."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: JsonObject | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: JsonObject | None = None


class _CacheWrites(Partial):
    ephemeral_1h_input_tokens: int | None = None


class _Usage(Billed):
    input_tokens: int | None = None  # without the cached ones
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _CacheWrites | None = None


class _Message(Partial):
    usage: _Usage | None = None


class _Event(Partial):
    type: str = ""
    index: int = 0
    content_block: _Content | None = None
    delta: _Content | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Outline(Partial):
    """Only the types in an event, which can be read whatever its other fields hold."""

    type: str = ""
    index: Any = None
    content_block: Typed | None = None
    delta: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_OUTLINE = msgspec.json.Decoder(_Outline)
_KNOWN_TYPES = {
    *("message_start", "message_delta", "content_block_start", "content_block_delta", "error"),
    *("text", "thinking", "redacted_thinking", "tool_use"),
    *("text_delta", "thinking_delta", "signature_delta", "input_json_delta"),
}


def _decode_event(event: str) -> _Event:
    """Decode an event. One of an unknown type, whose fields may clash with ours, is read as empty."""
    try:
        return decode(_EVENT, event)
    except msgspec.ValidationError:
        outline = decode(_OUTLINE, event)
        if outline.content_block and outline.content_block.type not in _KNOWN_TYPES and isinstance(outline.index, int):
            return _Event(outline.type, outline.index, _Content(outline.content_block.type))
        delta_type = outline.delta.get("type") if isinstance(outline.delta, dict) else None
        if outline.type not in _KNOWN_TYPES or (isinstance(delta_type, str) and delta_type not in _KNOWN_TYPES):
            return _Event()
        raise


class _Block(msgspec.Struct):
    """A content block. Proxies put deltas in blocks of another type, so each kind of delta is kept apart."""

    start: _Content
    text: list[str] = []
    thinking: list[str] = []
    arguments: list[str] = []
    signature: list[str] = []

    def parts(self) -> Iterator[Part]:
        start, thinking = self.start, "".join(self.thinking)
        if start.type == "thinking":
            yield Reasoning(thinking, {"type": "thinking", "signature": "".join(self.signature)})
        elif start.type == "redacted_thinking":
            yield Reasoning(thinking, {"type": "redacted_thinking", "data": start.data})
        elif thinking:
            yield Reasoning(thinking)
        if self.text:
            yield Text("".join(self.text))
        if start.type == "tool_use":
            arguments = "".join(self.arguments) or msgspec.json.encode(start.input or {}).decode()
            yield ToolUse(start.id or "", start.name or "", arguments)


class MessagesReply(Reply):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._counts = _Usage()

    def _read_event(self, event: str) -> None:
        parsed = _decode_event(event)
        kind = parsed.type
        if kind == "content_block_delta" and parsed.delta:
            self._extend(parsed.index, parsed.delta)
        elif kind == "content_block_start" and parsed.content_block:
            self._by_index[parsed.index] = block = _Block(parsed.content_block)
            self._blocks.append(block)
            self._calls_begun += block.start.type == "tool_use"
            self._extend(parsed.index, parsed.content_block)
            if len(self._blocks) > 1 or block.start.type == "tool_use":  # else it may open before there is output
                self.size += len(event)
        elif kind == "message_start" and isinstance(parsed.message, _Message):
            self._count(parsed.message.usage)
        elif kind == "message_delta":
            self._count(parsed.usage)
            if parsed.delta and parsed.delta.stop_reason:
                self._finish(parsed.delta.stop_reason, parsed.delta.stop_details or {})
        elif kind == "message_stop":
            self.ended = True
        elif parsed.error or kind.endswith("error"):
            raise reported(event)

    def _finish(self, reason: str, details: JsonObject) -> None:
        if reason == "schema_enforcement_failed":
            raise MalformedCall("the reply did not fit its schema")
        self.stop = _STOPS.get(reason, "completed")
        if reason == "refusal":
            self._explain_refusal(details.get("explanation") or details.get("category"))

    def _extend(self, index: int, content: _Content) -> None:
        block = self._by_index.get(index)
        if block is None:
            raise Fault(f"block {index} has a delta and no start", retries=1)
        if content.text:
            self._emit(content.text, block.text)
        elif content.thinking:
            self._emit(content.thinking, block.thinking, thought=True)
        elif content.partial_json:
            block.arguments.append(content.partial_json)
            self.size += len(content.partial_json)
            self._written += len(content.partial_json)
        if content.signature:
            block.signature.append(content.signature)
            self.size += len(content.signature)

    def _count(self, usage: _Usage | None) -> None:
        """Update the usage. Counts are running totals, and each event may hold only some of them."""
        if usage is None:
            return
        given = {name: count for name, count in msgspec.structs.asdict(usage).items() if count}
        counts = self._counts = msgspec.structs.replace(self._counts, **given)
        read, written = counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0
        self.usage = Usage((counts.input_tokens or 0) + read + written, counts.output_tokens or 0, read, written)
        self.cost_usd = usage.cost_usd()
        if counts.cache_creation:
            self.hour_cache_tokens = counts.cache_creation.ephemeral_1h_input_tokens or 0

    def _parts(self) -> list[Part]:
        return [part for block in self._blocks for part in block.parts()]
