"""OpenAI's Responses API. Nothing is stored on the server, so reasoning travels with the history, encrypted.

Deltas go only to the listener. The message is built from the finished items, so it does not matter that some servers
send no `output_index` or item ids.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Message,
    Part,
    Reasoning,
    Text,
    ToolAnswer,
    ToolMessage,
    ToolUse,
    text_of,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.api import Api, data_url, encode, encode_each, named_schema, present
from acp_runtime.models.errors import Fault, reported
from acp_runtime.models.options import THOUGHTS, Options, known_refusals
from acp_runtime.models.reply import Billed, CachedTokens, Partial, Reply, Typed, parse_arguments
from acp_runtime.ports.model import Listener, ModelRequest

_FOLLOWING_IDS = "following_ids"  # our own field in a stored reasoning item: the ids of the items after it, by type
_CALL_ITEMS = "function_call", "custom_tool_call"
_KNOWN_ITEMS = "message", "reasoning", *_CALL_ITEMS
# Tools that GPT models are trained to call with plain text, each with the argument that the text stands for.
_FREEFORM = {"apply_patch": "patch"}
_WITHOUT_FREEFORM = r"\bgpt-([34]|oss)|\bo\d\b"  # these models take only functions


class Responses(Api):
    @cached_property
    def _freeform(self) -> Mapping[str, str]:
        return {} if re.search(_WITHOUT_FREEFORM, self._model) else _FREEFORM

    def endpoint(self, base_url: str) -> str:
        return f"{base_url}/responses"

    def encode_tool(self, tool: ToolSpec) -> JsonObject:
        if tool.name in self._freeform:
            return {"type": "custom", "name": tool.name, "description": tool.description}
        function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        return {"type": "function", **function, "strict": False}  # strict would make every argument required

    def encode_message(self, message: Message) -> bytes:
        if isinstance(message, AssistantMessage):
            return encode_each(_items(message, self._freeform))
        if isinstance(message, ToolMessage):
            return encode_each(_output("function_call", answer) for answer in message.results)
        return encode({"type": "message", "role": "user", "content": _content(message.content)})

    def encode_answers(self, message: ToolMessage, reply: AssistantMessage) -> bytes:
        kinds = ("custom_tool_call" if call.name in self._freeform else "function_call" for call in reply.calls)
        return encode_each(map(_output, kinds, message.results, strict=True))

    def body(self, request: ModelRequest, options: Options, tools: bytes, history: Sequence[bytes]) -> bytes:
        output_format = options.output_schema and {"type": "json_schema", **named_schema(options.output_schema)}
        fields = {
            "store": False,
            "include": None if THOUGHTS in known_refusals(self._model) else ["reasoning.encrypted_content"],
            "max_output_tokens": self._provider.max_output_tokens,
            "reasoning": present(effort=options.effort, summary="auto" if options.thoughts else None),
            "text": present(format=output_format),
            "prompt_cache_key": request.session_id[:64] if self._provider.prompt_cache_key else None,
            "instructions": request.system_prompt if request.system_prompt.strip() else None,
        }
        return self._envelope(fields, tools, b"input", history)

    def reply(self, listener: Listener) -> ResponsesReply:
        return ResponsesReply(listener, self._provider.max_output_tokens)


def _output(call_type: str, answer: ToolAnswer) -> JsonObject:
    return {"type": f"{call_type}_output", "call_id": answer.call, "output": _content(answer.content)}


def _items(message: AssistantMessage, freeform: Mapping[str, str]) -> Iterator[JsonObject]:
    """Yield a reply's items as they came. An item's id is sent only along with the reasoning that led to it."""
    label: JsonObject = {}
    ids: dict[str, Iterator[str]] = {}  # by type of item
    for part in message.content:
        if isinstance(part, Text):
            yield _with_id({"type": "message", "role": "assistant", "content": part.text, **label}, ids)
            label = {}
        elif isinstance(part, ToolUse) and part.name in freeform:
            text = str((parse_arguments(part.arguments) or {}).get(freeform[part.name], part.arguments))
            yield _with_id({"type": "custom_tool_call", "call_id": part.id, "name": part.name, "input": text}, ids)
        elif isinstance(part, ToolUse):
            call = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
            yield _with_id(call, ids)
        elif isinstance(part.opaque, str):
            label = {"phase": part.opaque}
        elif "phase" in part.opaque:  # as release 0.1.0 stored it
            label = part.opaque
        else:
            item = dict(part.opaque)
            ids = {kind: iter(each) for kind, each in item.pop(_FOLLOWING_IDS, {}).items()}
            yield item


def _with_id(item: JsonObject, ids: dict[str, Iterator[str]]) -> JsonObject:
    if not (item_id := next(ids.get(item["type"], iter(())), None)):
        return item
    if item["type"] != "message":
        return {**item, "id": item_id}
    content = [{"type": "output_text", "text": item["content"], "annotations": []}]
    return {**item, "id": item_id, "status": "completed", "content": content}


def _content(content: Sequence[Content]) -> str | list[JsonObject]:
    if all(isinstance(part, Text) for part in content):
        return text_of(content)
    return [
        {"type": "input_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in content
    ]


class _Piece(Partial, omit_defaults=True):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(Partial, omit_defaults=True):
    type: str = ""
    id: str | None = None
    status: str | None = None
    content: list[_Piece] | None = None
    phase: str | None = None
    summary: list[_Piece] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None  # of a freeform call


class _Usage(Billed):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CachedTokens | None = None


class _Response(Partial):
    status: str | None = None
    output: list[msgspec.Raw] | None = None
    usage: _Usage | None = None
    incomplete_details: JsonObject | None = None


class _Event(Partial):
    type: str = ""
    delta: Any = None
    item: msgspec.Raw = msgspec.Raw(b"null")
    response: _Response | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)
_TYPED = msgspec.json.Decoder[Typed | None](Typed | None)
_ITEM = msgspec.json.Decoder(_Item)


def _decode_item(raw: msgspec.Raw) -> _Item:
    """Decode an item. One of an unknown type, whose fields may clash with ours, is read as empty."""
    data = cast(bytes, raw)
    typed = decode(_TYPED, data)
    return decode(_ITEM, data) if typed and typed.type in _KNOWN_ITEMS else _Item()


class ResponsesReply(Reply):
    def __init__(self, listener: Listener, token_limit: int | None) -> None:
        super().__init__(listener)
        self._token_limit = token_limit
        self._text: list[str] = []
        self._thinking = False
        self._items: list[_Item] = []

    def _read_event(self, event: str) -> None:
        parsed = decode(_EVENT, event)
        kind = parsed.type
        if isinstance(parsed.delta, str):
            self._read_delta(kind, parsed.delta)
        elif parsed.error or kind.endswith("error") or kind == "response.failed":
            raise reported(event)
        elif kind == "response.reasoning_summary_part.added" and self._thinking:
            self._emit("\n\n", thought=True)
        elif kind == "response.output_item.added":
            self._calls_begun += _decode_item(parsed.item).type in _CALL_ITEMS
        elif kind == "response.output_item.done":
            self._items.append(_decode_item(parsed.item))
            self.size += len(event)
        elif kind in ("response.completed", "response.incomplete") and parsed.response:
            if parsed.response.status == "failed":
                raise reported(event)
            self._finish(
                parsed.response, cut_off=kind == "response.incomplete" or parsed.response.status == "incomplete"
            )

    def _read_delta(self, kind: str, delta: str) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._emit(delta, self._text)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._thinking = True
            self._emit(delta, thought=True)
        else:
            self.size += len(delta)
            self._written += len(delta)

    def _finish(self, response: _Response, *, cut_off: bool) -> None:
        if len(output := response.output or []) > len(self._items):  # servers leave out the one or the other
            self._items = [_decode_item(item) for item in output]
        if usage := response.usage:
            details = usage.input_tokens_details or CachedTokens()
            self.usage = details.within(usage.input_tokens or 0, usage.output_tokens or 0)
            self.cost_usd = usage.cost_usd()
            if self._token_limit and self.usage.output_tokens >= self._token_limit:
                cut_off = True  # llama.cpp calls even this completed
        if not cut_off and self._calls_begun > sum(item.type in _CALL_ITEMS for item in self._items):
            raise Fault("a tool call was begun and never finished")
        filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
        refused = any(piece.refusal for item in self._items for piece in item.content or ())
        self._explain_refusal(filtered and "its content filter stopped the reply.")
        self.stop = "refusal" if filtered or refused else "max_tokens" if cut_off else "completed"
        self.ended = True
        self._flush()
        if not self._text:
            self._emit(text_of(self._parts()))

    def _parts(self) -> list[Part]:
        parts: list[Part] = []
        ids: dict[str, list[str]] = {}  # of the items since the last reasoning
        for item in self._items:
            found = list(_parts_of(item))
            if item.type == "reasoning":
                ids = {}
                if isinstance(reasoning := found[0], Reasoning) and reasoning.opaque:
                    reasoning.opaque[_FOLLOWING_IDS] = ids
            elif found and item.id and (item.type != "message" or text_of(found).strip()):
                ids.setdefault(item.type, []).append(item.id)
            parts += found
        if not text_of(parts) and (text := "".join(self._text)):  # the message's item was never finished
            parts.insert(sum(isinstance(part, Reasoning) for part in parts), Text(text))
        return parts


def _parts_of(item: _Item) -> Iterator[Part]:
    if item.type == "function_call" and item.status != "incomplete":
        yield ToolUse(item.call_id or "", item.name or "", item.arguments or "")
    elif item.type == "custom_tool_call" and item.status != "incomplete":
        arguments = {_FREEFORM.get(item.name or "", "input"): item.input or ""}
        yield ToolUse(item.call_id or "", item.name or "", encode(arguments).decode())
    elif item.type == "reasoning":
        text = "\n\n".join(piece.text or "" for piece in item.summary or item.content or ())
        # With neither ciphertext nor text, the item is a mere reference to something that was not stored.
        replay = msgspec.structs.replace(item, status=None, summary=item.summary or [], content=item.content or None)
        yield Reasoning(text, msgspec.to_builtins(replay) if item.encrypted_content or item.content else None)
    elif item.type == "message" and (text := "".join(each.text or each.refusal or "" for each in item.content or ())):
        if item.phase:  # the model wants this label back, and text has no place for opaque data
            yield Reasoning("", item.phase)
        yield Text(text)
