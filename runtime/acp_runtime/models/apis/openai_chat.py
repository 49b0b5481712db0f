"""OpenAI's Chat Completions API, and the servers that imitate it.

Many chat templates refuse two user messages in a row. Joining them would change the cached prefix, so a short
assistant reply is put between them.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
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
    ToolMessage,
    ToolUse,
    text_of,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.api import Api, data_url, encode, encode_each, named_schema, object_schema, present
from acp_runtime.models.call_deltas import CallAssembler, CallDelta
from acp_runtime.models.errors import Fault, MalformedCall, reported
from acp_runtime.models.options import Options
from acp_runtime.models.reply import Billed, CachedTokens, Partial, Reply, Stop, is_complete
from acp_runtime.models.think_tags import ThinkTags
from acp_runtime.ports.model import Listener, ModelRequest
lazy from acp_runtime.models import schemas

_USER, _TOOL = b'{"role":"user"', b'{"role":"tool"'  # how encoded messages start
# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Api):
    def endpoint(self, base_url: str) -> str:
        return f"{base_url}/chat/completions"

    def options(self, request: ModelRequest, *, has_paused: bool) -> Options:
        # Gemini refuses a request with both its own thinking field and `reasoning_effort`.
        thoughts = self._provider.gemini_dialect and "reasoning_effort" not in self._provider.extra_body
        # Many servers apply the format to the whole reply, and the model could then call no tool.
        schema = object_schema(request) if request.wants_answer or not request.tools else None
        return Options(request.effort, thoughts, output_schema=schema)

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        schema = schemas.for_gemini(tool.input_schema) if self._provider.gemini_dialect else tool.input_schema
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, AssistantMessage):
            return encode(self._assistant(message))
        if isinstance(message, ToolMessage):
            return self._tool_results(message)
        return _user_message(message.content)

    def body(self, request: ModelRequest, options: Options, tools: bytes, history: Sequence[bytes]) -> bytes:
        schema = options.output_schema
        fields: JsonObject = {
            "stream_options": {"include_usage": True} if self._provider.stream_usage else None,
            "max_tokens": self._provider.max_output_tokens,
            "response_format": schema and {"type": "json_schema", "json_schema": named_schema(schema)},
        }
        if options.thoughts:
            thinking = present(include_thoughts=True, thinking_level=options.effort)
            fields["extra_body"] = {"google": {"thinking_config": thinking}}
        else:
            fields["reasoning_effort"] = options.effort
        return self._envelope(fields, tools, b"messages", self._messages(request.system_prompt, history))

    def reply(self, listener: Listener) -> ChatReply:
        return ChatReply(listener)

    def _messages(self, system_prompt: str, history: Sequence[bytes]) -> Iterator[bytes]:
        if system_prompt.strip():
            yield encode({"role": "system", "content": system_prompt})
        previous = b""
        for wire in history:
            if wire.startswith(_USER) and self._needs_reply(previous):
                yield self._short_reply
            yield (previous := wire)

    def _needs_reply(self, wire: bytes) -> bool:
        """Return whether an assistant message must come between `wire` and a user message."""
        if wire.startswith(_TOOL):  # it ends in a list only if the user has just shown the tools' images
            return self._provider.needs_reply_after_tools or wire.endswith(b"]}")
        return wire.startswith(_USER)

    @cached_property
    def _short_reply(self) -> bytes:
        return self.encode_message(AssistantMessage((Text("Noted."),)))

    def _tool_results(self, message: ToolMessage) -> bytes:
        """Encode tool results. A tool message holds only text, so images follow in a user message."""
        answers = []
        shown: list[Content] = []
        for answer in message.results:
            text = text_of(answer.content) or "(the image follows)"
            answers.append({"role": "tool", "tool_call_id": answer.call, "content": text})
            if images := [part for part in answer.content if isinstance(part, Image)]:
                shown += (Text(f"From tool call {answer.call}:"), *images)
        wire = encode_each(answers)
        if not shown:
            return wire
        return b",".join([wire, *[self._short_reply] * self._needs_reply(wire), _user_message(shown)])

    def _assistant(self, message: AssistantMessage) -> JsonObject:
        wire: JsonObject = {"role": "assistant", "content": text_of(message.content) or None}
        if self._provider.needs_reasoning_content:
            wire["reasoning_content"] = ""
        for part in message.content:
            if isinstance(part, Reasoning):
                wire |= _reasoning_fields(part, message)
        if calls := [_call(call) for call in message.calls]:
            if self._provider.needs_thought_signature:
                calls[0].setdefault("extra_content", _UNSIGNED)
            wire["tool_calls"] = calls
        return wire


def _reasoning_fields(reasoning: Reasoning, message: AssistantMessage) -> JsonObject:
    """Return the fields that send reasoning back in the form that it came in, which `opaque` records."""
    text = text_of(message.content)
    match reasoning.opaque:
        case "<think>":
            return {"content": f"<think>{reasoning.text}</think>\n\n{text}"}
        case "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning.text}]}
            return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
        case str(field):
            return {field: reasoning.text}
        case blocks:
            return {"reasoning_details": _with_ids(blocks, message)}


def _with_ids(blocks: list[JsonObject], message: AssistantMessage) -> list[JsonObject]:
    """Give each block that signs a call that call's id. If the call was cut off, the block is dropped."""
    named = []
    for block in blocks:
        match block:
            case {"id": {"call": int(place)}}:
                named += [{**block, "id": call.id} for call in message.calls[place : place + 1]]
            case _:
                named.append(block)
    return named


def _call(call: ToolUse) -> JsonObject:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return {**wire, "extra_content": call.opaque} if call.opaque else wire


def _user_message(content: Sequence[Content]) -> bytes:
    plain = all(isinstance(part, Text) for part in content)  # text-only servers want a plain string
    return encode({"role": "user", "content": text_of(content) if plain else [_part(part) for part in content]})


def _part(part: Content) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("length", "model_length", "max_tokens"), "max_tokens"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "spii"), "refusal"),
}
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")
_MALFORMED = "function_call_filter", "malformed_function_call", "unexpected_tool_call"  # Gemini


class _Delta(Partial):
    content: str | list[JsonObject] | None = None  # Mistral's is a list of parts
    refusal: str | None = None
    reasoning_content: str | None = None  # DeepSeek, llama.cpp
    reasoning: str | None = None  # OpenRouter, Ollama, vLLM
    reasoning_details: list[JsonObject] | None = None  # OpenRouter
    tool_calls: list[CallDelta] | None = None


class _Choice(Partial):
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None  # OpenRouter passes on its upstream's


class _Usage(Billed):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CachedTokens | None = None


class _Chunk(Partial):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class ChatReply(Reply):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._thought_form: str | None = None  # as `_reasoning_fields` takes it
        self._details: list[JsonObject] = []
        self._calls = CallAssembler()
        self._tags = ThinkTags()
        self._refused = False

    def _read_event(self, event: str) -> None:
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
                self._read_delta(choice.delta, len(event))
            if choice.finish_reason:
                native = choice.native_finish_reason or ""
                self._finish(native if native.lower() in _MALFORMED else choice.finish_reason)

    def _read_delta(self, delta: _Delta, size: int) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            self._add_thought(thought, "reasoning_content" if delta.reasoning_content else "reasoning")
        self._details += delta.reasoning_details or ()
        if delta.refusal:
            self._refused = True
        if isinstance(content := delta.content or delta.refusal, str):
            self._read_text(content)
        elif content:
            self._read_parts(content)
        for piece in delta.tool_calls or ():
            self._calls.add(piece)
            self._calls_begun = self._calls.count
            if piece.function and piece.function.arguments:
                self._written += len(str(piece.function.arguments))
        if delta.reasoning_details or delta.tool_calls:
            self.size += size

    def _read_parts(self, parts: list[JsonObject]) -> None:
        for part in parts:
            match part:
                case {"type": "text", "text": str(text)}:
                    self._read_text(text)
                case {"type": "thinking", "thinking": str(thought)}:
                    self._add_thought(thought, "content")
                case {"type": "thinking", "thinking": list(pieces)}:
                    texts = (each.get("text") for each in pieces if isinstance(each, dict))
                    self._add_thought("".join(text for text in texts if isinstance(text, str)), "content")

    def _read_text(self, text: str) -> None:
        if self._tags.is_past_thoughts:
            self._emit(text, self._text)
        else:
            self._add_runs(self._tags.feed(text))

    def _add_runs(self, runs: Iterable[tuple[str, bool]]) -> None:
        for text, is_thought in runs:
            if is_thought:  # Gemini's tags hold only a summary, which it does not want back
                self._add_thought(text, "<think>" if self._tags.tag == "<think>" else None)
            else:
                self._emit(text, self._text)

    def _add_thought(self, thought: str, form: str | None) -> None:
        if thought:
            self._thought_form = form
            self._emit(thought, self._thoughts, thought=True)

    def _finish(self, reason: str) -> None:
        kind = reason.partition(":")[0].lower()  # Gemini adds its own word, as in `content_filter: RECITATION`
        if kind in _MALFORMED:
            raise MalformedCall(f"the server could not read the model's call: {reason}")
        if kind in _BROKEN_OFF:
            raise Fault(f"the server broke off the reply: {reason}")
        self._add_runs(self._tags.finish())
        if self.stop is None and _STOPS.get(kind) == "refusal":
            self._explain_refusal(f"its filter stopped the reply ({reason}).")
        self.stop = "refusal" if self._refused else _STOPS.get(kind, "completed")

    def _done(self) -> None:
        super()._done()
        # Some servers give no finish reason, but gateways also say [DONE] when their upstream dies.
        if self.stop is None and all(map(is_complete, self._calls.uses())):
            self._finish("stop")

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        uses = self._calls.uses()
        if self._thoughts or self._details:
            blocks = _with_call_positions(_merge_reasoning(self._details), uses)
            parts.append(Reasoning("".join(self._thoughts), blocks or self._thought_form))
        if self._text:
            parts.append(Text("".join(self._text)))
        return [*parts, *uses]


def _merge_reasoning(pieces: list[JsonObject]) -> list[JsonObject]:
    """Join OpenRouter's reasoning blocks, which it streams in pieces and wants back whole."""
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


def _with_call_positions(blocks: list[JsonObject], uses: list[ToolUse]) -> list[JsonObject]:
    """Replace the call id in each of Gemini's signatures with the call's position, since the id may change."""
    places = {use.id: at for at, use in reversed(list(enumerate(uses))) if use.id}
    return [
        {**block, "id": {"call": places[name]}}
        if isinstance(name := block.get("id"), str) and name in places
        else block
        for block in blocks
    ]
