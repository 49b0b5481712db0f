"""Requests to the Responses API. Nothing is stored there, so reasoning travels with the history, encrypted."""

from collections.abc import Iterator, Sequence

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolMessage,
    ToolUse,
    text_of,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.api import Api, data_url, encode, encode_each
from acp_runtime.models.responses.reply import ResponsesReply
from acp_runtime.ports.model import Listener, ModelRequest


class Responses(Api):
    def endpoint(self, base_url: str) -> str:
        return f"{base_url}/responses"

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        return {"type": "function", **function, "strict": False}  # strict would make every argument required

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, AssistantMessage):
            return encode_each(_items(message))
        if isinstance(message, ToolMessage):
            return encode_each(
                {"type": "function_call_output", "call_id": answer.call, "output": _content(answer.content)}
                for answer in message.results
            )
        return encode({"type": "message", "role": "user", "content": _content(message.content)})

    def body(self, request: ModelRequest, tools: bytes, history: Sequence[bytes]) -> bytes:
        fields = {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "max_output_tokens": self._provider.max_output_tokens,
            "reasoning": request.effort and {"effort": request.effort},
            "prompt_cache_key": request.session_id[:64] if self._provider.prompt_cache_key else None,
            "instructions": request.system_prompt if request.system_prompt.strip() else None,
        }
        return self._envelope(fields, tools, b"input", history)

    def reply(self, listener: Listener) -> ResponsesReply:
        return ResponsesReply(listener, self._provider.max_output_tokens)


def _items(message: AssistantMessage) -> Iterator[JsonObject]:
    label: JsonObject = {}
    for part in message.content:
        if isinstance(part, Text):
            yield {"type": "message", "role": "assistant", "content": part.text, **label}
            label = {}
        elif isinstance(part, ToolUse):
            yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
        elif "phase" in part.opaque:
            label = part.opaque
        else:
            yield part.opaque


def _content(content: Sequence[Content]) -> str | list[JsonObject]:
    if all(isinstance(part, Text) for part in content):
        return text_of(content)
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in content
    ]
