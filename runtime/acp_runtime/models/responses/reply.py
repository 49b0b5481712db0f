"""Replies from the Responses API.

Deltas are only for the listener. The message is made of the finished items, so it does not matter that some servers
send no `output_index` or item ids.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, decode
from acp_protocol.values.messages import Part, Reasoning, Text, ToolUse, text_of
from acp_runtime.models.errors import Fault, reported
from acp_runtime.models.reply import Billed, CachedTokens, Reply, Shape
from acp_runtime.ports.model import Listener


class _Piece(Shape, omit_defaults=True):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(Shape, omit_defaults=True):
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


class _Usage(Billed):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: CachedTokens | None = None


class _Response(Shape):
    status: str | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: JsonObject | None = None


class _Event(Shape):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


_EVENT = msgspec.json.Decoder(_Event)


class ResponsesReply(Reply):
    def __init__(self, listener: Listener, token_limit: int | None) -> None:
        super().__init__(listener)
        self._token_limit = token_limit
        self._text: list[str] = []
        self._thinking = False
        self._items: list[_Item] = []
        self._calls_begun = 0

    def _take(self, event: str) -> None:
        taken = decode(_EVENT, event)
        kind = taken.type
        if isinstance(taken.delta, str):
            self._take_delta(kind, taken.delta)
        elif taken.error or kind.endswith("error") or kind == "response.failed":
            raise reported(event)
        elif kind == "response.reasoning_summary_part.added" and self._thinking:
            self._tell("\n\n", thought=True)
        elif kind == "response.output_item.added" and taken.item:
            self._calls_begun += taken.item.type == "function_call"
        elif kind == "response.output_item.done" and taken.item:
            self._items.append(taken.item)
            self.size += len(event)
        elif kind in ("response.completed", "response.incomplete") and taken.response:
            if taken.response.status == "failed":
                raise reported(event)
            self._finish(taken.response, cut_off=kind == "response.incomplete" or taken.response.status == "incomplete")

    def _take_delta(self, kind: str, delta: str) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._text.append(delta)
            self._tell(delta)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self._thinking = True
            self._tell(delta, thought=True)
        else:
            self.size += len(delta)
            self._written += len(delta)

    def _finish(self, response: _Response, *, cut_off: bool) -> None:
        self._items = max(self._items, response.output or [], key=len)  # servers leave out the one or the other
        if usage := response.usage:
            details = usage.input_tokens_details or CachedTokens()
            self.usage = details.within(usage.input_tokens or 0, usage.output_tokens or 0)
            self.cost_usd = usage.cost_usd()
            if self._token_limit and self.usage.output_tokens >= self._token_limit:
                cut_off = True  # llama.cpp calls even this completed
        if not cut_off and self._calls_begun > sum(item.type == "function_call" for item in self._items):
            raise Fault("a tool call was begun and never finished")
        filtered = (response.incomplete_details or {}).get("reason") == "content_filter"
        refused = any(piece.refusal for item in self._items for piece in item.content or ())
        self.stop = "refusal" if filtered or refused else "max_tokens" if cut_off else "completed"
        self.ended = True
        if not self._text:
            self._tell(text_of(self._parts()))

    def _parts(self) -> list[Part]:
        parts = [part for item in self._items for part in _parts_of(item)]
        if not text_of(parts) and (text := "".join(self._text)):  # the message's item was never finished
            parts.insert(sum(isinstance(part, Reasoning) for part in parts), Text(text))
        return parts


def _parts_of(item: _Item) -> Iterator[Part]:
    if item.type == "function_call" and item.status != "incomplete":
        yield ToolUse(item.call_id or "", item.name or "", item.arguments or "")
    elif item.type == "reasoning":
        text = "\n\n".join(piece.text or "" for piece in item.summary or item.content or ())
        # With neither ciphertext nor text, the item is a mere reference to something that was not stored.
        replay = msgspec.structs.replace(item, status=None, summary=item.summary or [], content=item.content or None)
        yield Reasoning(text, msgspec.to_builtins(replay) if item.encrypted_content or item.content else None)
    elif item.type == "message" and (text := "".join(each.text or each.refusal or "" for each in item.content or ())):
        if item.phase:  # the model wants this label back, and text has no place for opaque data
            yield Reasoning("", {"phase": item.phase})
        yield Text(text)
