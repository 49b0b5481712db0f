"""Replies from Chat Completions."""

from itertools import groupby
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_protocol.values.messages import Part, Reasoning, Text, ToolUse
from acp_runtime.models.chat.calls import CallPiece, Calls
from acp_runtime.models.errors import Fault, reported
from acp_runtime.models.reply import Billed, CachedTokens, Reply, Shape, Stop, whole
from acp_runtime.ports.model import Listener

_STOPS: dict[str, Stop] = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource", "function_call_filter")


class _Delta(Shape):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None  # DeepSeek, llama.cpp
    reasoning: str | None = None  # OpenRouter, Ollama, vLLM
    reasoning_details: list[JsonObject] | None = None  # OpenRouter
    tool_calls: list[CallPiece] | None = None


class _Choice(Shape):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Usage(Billed):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CachedTokens | None = None


class _Chunk(Shape):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatReply(Reply):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._thought_field: str | None = None
        self._details: list[JsonObject] = []
        self._calls = Calls()
        self._refused = False

    def _take(self, event: str) -> None:
        chunk = decode(_CHUNK, event)
        if chunk.error:
            raise reported(event)
        if usage := chunk.usage:
            sent = usage.prompt_tokens or 0
            # Gemini counts its thinking in the total alone.
            written = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - sent)
            self.usage = (usage.prompt_tokens_details or CachedTokens()).within(sent, written)
            self.cost_usd = usage.cost_usd()
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.delta:
                self._take_delta(choice.delta, len(event))
            if choice.finish_reason:
                self._finish(choice.finish_reason)

    def _take_delta(self, delta: _Delta, size: int) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._thought_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._thoughts.append(thought)
            self._tell(thought, thought=True)
        self._details += delta.reasoning_details or ()
        if delta.refusal:
            self._refused = True
        if text := delta.content or delta.refusal:
            self._text.append(text)
            self._tell(text)
        for piece in delta.tool_calls or ():
            self._calls.add(piece)
            if piece.function and piece.function.arguments:
                self._written += len(str(piece.function.arguments))
        if delta.reasoning_details or delta.tool_calls:
            self.size += size

    def _finish(self, reason: str) -> None:
        kind = reason.partition(":")[0]  # Gemini adds its own word, as in `content_filter: RECITATION`
        if kind in _BROKEN_OFF:
            raise Fault(f"the server broke off the reply: {reason}")
        self.stop = "refusal" if self._refused else _STOPS.get(kind, "completed")

    def _done(self) -> None:
        super()._done()
        # Some servers give no finish reason, but gateways also say [DONE] when their upstream dies.
        if self.stop is None and all(map(whole, self._calls.uses())):
            self._finish("stop")

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        uses = self._calls.uses()
        if self._thoughts or self._details:
            blocks = _with_places(_merge(self._details), uses)
            parts.append(Reasoning("".join(self._thoughts), blocks or self._thought_field))
        if self._text:
            parts.append(Text("".join(self._text)))
        return [*parts, *uses]


def _merge(pieces: list[JsonObject]) -> list[JsonObject]:
    """OpenRouter's reasoning blocks, which it streams in pieces and wants back whole."""
    blocks = []
    for (kind, _), group in groupby(pieces, lambda piece: (piece.get("type"), piece.get("index"))):
        run = list(group)
        if kind in ("reasoning.text", "reasoning.summary"):
            field = kind.removeprefix("reasoning.")
            block = {name: value for piece in run for name, value in piece.items() if value not in (None, "")}
            blocks.append({**block, field: "".join(str(piece.get(field) or "") for piece in run)})
        else:
            blocks += run
    return blocks


def _with_places(blocks: list[JsonObject], uses: list[ToolUse]) -> list[JsonObject]:
    """Gemini's signature names its call, which is about to get another id. So it names the call's place instead."""
    places = {use.id: at for at, use in reversed(list(enumerate(uses))) if use.id}
    return [
        {**block, "id": {"call": places[name]}}
        if isinstance(name := block.get("id"), str) and name in places
        else block
        for block in blocks
    ]
