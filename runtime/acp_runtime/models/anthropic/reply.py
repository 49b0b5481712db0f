"""Replies from the Messages API."""

from collections.abc import Iterator
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_protocol.values.messages import Part, Reasoning, Text, ToolUse, Usage
from acp_runtime.models.errors import Fault, reported
from acp_runtime.models.reply import Billed, Reply, Shape, Stop
from acp_runtime.ports.model import Listener

_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class _Content(Shape):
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


class _Usage(Billed):
    input_tokens: int | None = None  # without the cached ones
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Message(Shape):
    usage: _Usage | None = None


class _Event(Shape):
    type: str = ""
    index: int = 0
    content_block: _Content | None = None
    delta: _Content | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class _Block(msgspec.Struct):
    """Proxies put deltas in blocks of another type, so each kind of delta is kept apart."""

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

    def _take(self, event: str) -> None:
        taken = decode(_EVENT, event)
        kind = taken.type
        if kind == "content_block_delta" and taken.delta:
            self._extend(taken.index, taken.delta)
        elif kind == "content_block_start" and taken.content_block:
            self._by_index[taken.index] = block = _Block(taken.content_block)
            self._blocks.append(block)
            self._extend(taken.index, taken.content_block)
            if len(self._blocks) > 1 or block.start.type == "tool_use":  # else it may open before there is output
                self.size += len(event)
        elif kind == "message_start" and isinstance(taken.message, _Message):
            self._count(taken.message.usage)
        elif kind == "message_delta":
            self._count(taken.usage)
            if taken.delta and taken.delta.stop_reason:
                self.stop = _STOPS.get(taken.delta.stop_reason, "completed")
        elif kind == "message_stop":
            self.ended = True
        elif taken.error or kind.endswith("error"):
            raise reported(event)

    def _extend(self, index: int, content: _Content) -> None:
        block = self._by_index.get(index)
        if block is None:
            raise Fault(f"block {index} has a delta and no start", retries=1)
        if content.text:
            block.text.append(content.text)
            self._tell(content.text)
        elif content.thinking:
            block.thinking.append(content.thinking)
            self._tell(content.thinking, thought=True)
        elif content.partial_json:
            block.arguments.append(content.partial_json)
            self.size += len(content.partial_json)
            self._written += len(content.partial_json)
        if content.signature:
            block.signature.append(content.signature)
            self.size += len(content.signature)

    def _count(self, usage: _Usage | None) -> None:
        """Counts are running totals, and each event may hold only some of them."""
        if usage is None:
            return
        given = {name: count for name, count in msgspec.structs.asdict(usage).items() if count}
        counts = self._counts = msgspec.structs.replace(self._counts, **given)
        read, written = counts.cache_read_input_tokens or 0, counts.cache_creation_input_tokens or 0
        self.usage = Usage((counts.input_tokens or 0) + read + written, counts.output_tokens or 0, read, written)
        self.cost_usd = usage.cost_usd()

    def _parts(self) -> list[Part]:
        return [part for block in self._blocks for part in block.parts()]
