"""Requests to Chat Completions.

Many chat templates refuse two user messages in a row, and joining them would spoil the cached prefix, so a short reply
is put between them.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Reasoning,
    Text,
    ToolMessage,
    ToolUse,
    text_of,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.api import Api, data_url, encode, encode_each
from acp_runtime.models.chat.reply import ChatReply
from acp_runtime.ports.model import Listener, ModelRequest

_USER, _TOOL = b'{"role":"user"', b'{"role":"tool"'  # how encoded messages start
# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Api):
    def endpoint(self, base_url: str) -> str:
        return f"{base_url}/chat/completions"

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        return {"type": "function", "function": function}

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, AssistantMessage):
            return encode(self._assistant(message))
        if isinstance(message, ToolMessage):
            return self._answers(message)
        return _said(message.content)

    def body(self, request: ModelRequest, tools: bytes, history: Sequence[bytes]) -> bytes:
        fields = {
            "stream_options": {"include_usage": True} if self._provider.stream_usage else None,
            "max_tokens": self._provider.max_output_tokens,
            "reasoning_effort": request.effort,
        }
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
        """Whether the user may not speak next."""
        if wire.startswith(_TOOL):  # it ends in a list only if the user has just shown the tools' images
            return self._provider.needs_reply_after_tools or wire.endswith(b"]}")
        return wire.startswith(_USER)

    @cached_property
    def _short_reply(self) -> bytes:
        return self.encode_message(AssistantMessage((Text("Noted."),)))

    def _answers(self, message: ToolMessage) -> bytes:
        """A tool's message holds only text, so its images follow as the user's."""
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
        return b",".join([wire, *[self._short_reply] * self._needs_reply(wire), _said(shown)])

    def _assistant(self, message: AssistantMessage) -> JsonObject:
        wire: JsonObject = {"role": "assistant", "content": text_of(message.content) or None}
        if self._provider.needs_reasoning_content:
            wire["reasoning_content"] = ""
        for part in message.content:
            if isinstance(part, Reasoning):  # it goes back in the field that it came in
                is_text = isinstance(part.opaque, str)
                wire |= {part.opaque: part.text} if is_text else {"reasoning_details": _with_ids(part.opaque, message)}
        if calls := [_call(call) for call in message.calls]:
            if self._provider.needs_thought_signature:
                calls[0].setdefault("extra_content", _UNSIGNED)
            wire["tool_calls"] = calls
        return wire


def _with_ids(blocks: list[JsonObject], message: AssistantMessage) -> list[JsonObject]:
    """A block that signs a call gets that call's id. If the call was cut off, the block goes too."""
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


def _said(content: Sequence[Content]) -> bytes:
    plain = all(isinstance(part, Text) for part in content)  # text-only servers want a plain string
    return encode({"role": "user", "content": text_of(content) if plain else [_part(part) for part in content]})


def _part(part: Content) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}
