"""The interface of a model API, and the rules that make any history acceptable to the strictest of them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
lazy import json

import msgspec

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
    ToolUse,
    UserMessage,
)
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.options import Options
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import Reply, parse_arguments
from acp_runtime.ports.model import Entry, Listener, ModelRequest
lazy from acp_runtime.models import schemas

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Api(ABC):
    """One model's wire format. It does no I/O, and gives the same bytes for the same input."""

    def __init__(self, provider: Provider, model: str) -> None:
        self._provider = provider
        self._model = model

    @abstractmethod
    def endpoint(self, base_url: str) -> str: ...

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def options(self, request: ModelRequest, *, has_paused: bool) -> Options:
        """Return the optional settings that this API would like to send. `has_paused` is as in `PauseTracker`."""
        return Options(request.effort, thoughts=True, output_schema=object_schema(request))

    @abstractmethod
    def encode_tool(self, tool: ToolSpec) -> JsonObject: ...

    @abstractmethod
    def encode_message(self, message: Message) -> bytes:
        """Return the wire form of a message from `sendable`. Only `body` reads it."""

    def encode_answers(self, message: ToolMessage, reply: AssistantMessage) -> bytes:
        """Return the wire form of the answers to a reply's calls, for an API in which that depends on the calls."""
        return self.encode_message(message)

    @abstractmethod
    def body(self, request: ModelRequest, options: Options, tools: bytes, history: Sequence[bytes]) -> bytes:
        """Return the request, given its encoded tools (joined by commas) and messages (none of them empty)."""

    @abstractmethod
    def reply(self, listener: Listener) -> Reply: ...

    def _envelope(self, fields: JsonObject, tools: bytes, name: bytes, items: Iterable[bytes]) -> bytes:
        """Return a JSON object that ends with the array `name`, so that a longer history changes only its end."""
        known = {
            field: value
            for field, value in ({"model": self._model, "stream": True} | fields).items()
            if value is not None
        }
        head = encode(_with_extras(known, self._provider.extra_body))[:-1]
        offer = b',"tools":[%b]' % tools if tools else b""
        pieces = [piece for item in items for piece in (b",", item)]  # joined once, since they may be many megabytes
        return b"".join((head, offer, b',"%b":[' % name, *pieces[1:], b"]}"))


def _with_extras(fields: JsonObject, extras: JsonObject) -> JsonObject:
    """Return the fields with `extra_body` applied. It replaces ours, except for an effort that the session chose.

    The tables that hold several of our settings are merged instead of replaced.
    """
    merged = fields | extras
    for name in ("reasoning", "output_config", "text"):
        if isinstance(ours := fields.get(name), dict) and isinstance(theirs := extras.get(name), dict):
            merged[name] = ours | theirs | ({"effort": ours["effort"]} if "effort" in ours else {})
    return merged | ({"reasoning_effort": fields["reasoning_effort"]} if "reasoning_effort" in fields else {})


def present(**fields: object) -> JsonObject | None:
    """Return a table of the fields that have a value, or None if none has."""
    return {name: value for name, value in fields.items() if value is not None} or None


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a lone surrogate, as from a file name that is not UTF-8
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def encode_each(values: Iterable[JsonObject]) -> bytes:
    """Return the items of a JSON array, without its brackets."""
    return b",".join(map(encode, values))


def object_schema(request: ModelRequest) -> JsonObject | None:
    """Return the request's output schema as structured output takes it, if it is an object that can be put so."""
    schema = schemas.closed(request.output_schema) if request.output_schema else None
    return schema if schema and schema.get("type") == "object" else None


def named_schema(schema: JsonObject) -> JsonObject:
    """Return a closed schema as both of OpenAI's APIs take one for structured output."""
    return {"name": "result", "schema": schema, "strict": schemas.requires_everything(schema)}


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def sendable(entry: Entry, previous: Message | None, origin: str | None) -> Message | None:
    """Return an entry's message without what an API might refuse, or None if nothing is left.

    If the model `origin` wrote the message, its reasoning, call ids and arguments are kept as they came.
    """
    message = entry.message
    if isinstance(message, UserMessage):
        return UserMessage(_content(message.content))
    if isinstance(message, ToolMessage):
        calls = previous.calls if isinstance(previous, AssistantMessage) and previous.origin == origin else []
        ids = {call.id: call.origin_id for call in calls}
        answers = (ToolAnswer(ids.get(r.call) or r.call, r.success, _content(r.content)) for r in message.results)
        return ToolMessage(tuple(answers))
    valid = (part for part in message.content if not (entry.prefix_changed and _is_bound_to_prefix(part)))
    parts = [kept for part in valid if (kept := _part(part, own=message.origin == origin))]
    while parts and isinstance(parts[-1], Reasoning):  # reasoning must lead to something
        parts.pop()
    return AssistantMessage(tuple(parts)) if parts else None


def _is_bound_to_prefix(part: Part) -> bool:
    """Return whether a part is signed reasoning that holds only after the messages that led to it.

    Gemini's signatures, which OpenRouter passes on in a list, are not bound, and Gemini requires them.
    """
    if not isinstance(part, Reasoning):
        return False
    if isinstance(part.opaque, list):
        return not any("gemini" in str(block.get("format")) for block in part.opaque if isinstance(block, dict))
    return isinstance(part.opaque, dict) and "phase" not in part.opaque


def _content(content: Iterable[Content]) -> tuple[Content, ...]:
    kept: list[Content] = []
    for part in content:
        if isinstance(part, Image) and not (part.data and part.mime_type in _IMAGE_TYPES):
            kept.append(Text(f"(an image that cannot be shown: {part.mime_type})"))
        elif isinstance(part, Image) or part.text.strip():
            kept.append(part)
    return tuple(kept) or (Text("(empty)"),)


def _part(part: Part, *, own: bool) -> Part | None:
    if isinstance(part, Text):
        return part if part.text.strip() else None
    if isinstance(part, Reasoning):
        return part if own and part.opaque else None
    name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name[:64]) or "_"
    parsed = parse_arguments(part.arguments)
    as_written = own and parsed is not None and _is_strict_json(part.arguments)
    arguments = part.arguments if as_written else encode(parsed or {}).decode()
    return (
        ToolUse(part.origin_id or part.id, name, arguments, part.opaque) if own else ToolUse(part.id, name, arguments)
    )


def _is_strict_json(text: str) -> bool:
    """Return whether any parser would take the text. Ours also takes lone surrogates."""
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError, UnicodeError:
        return False
    return True
