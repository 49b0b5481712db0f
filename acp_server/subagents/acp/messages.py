"""What we read of an agent's ACP v1 messages. Agents bend the schema, so a field that does not fit counts as absent."""

from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from acp_protocol.values.base import Value
from acp_protocol.values.messages import Usage

Tokens = Annotated[int, Meta(ge=0, le=2**53)]

_fields = cache(msgspec.structs.fields)


def salvage[V: Value](kind: type[V], given: object) -> V:
    """As much of `given` as fits. Every field of `kind` has a default."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(given, kind)
    found, kept = given if isinstance(given, dict) else {}, {}
    for field in _fields(kind):
        with suppress(msgspec.ValidationError, KeyError):
            kept[field.name] = msgspec.convert(found[field.encode_name], field.type)
    return kind(**kept)


class Named(Value, frozen=True):
    id: str = ""
    name: str = ""


class Greeting(Value, frozen=True):
    protocol_version: int | None = None
    agent_info: Any = None
    agent_capabilities: Any = None
    auth_methods: tuple[Any, ...] = ()

    def offers(self, *path: str) -> bool:
        """A capability is `true` or an object."""
        found = self.agent_capabilities
        for name in path:
            found = found.get(name) if isinstance(found, dict) else None
        return found is True or isinstance(found, dict)


class Opened(Value, frozen=True):
    session_id: str = ""
    modes: Any = None


class Modes(Value, frozen=True):
    current_mode_id: str = ""
    available_modes: tuple[Any, ...] = ()


class Answer(Value, frozen=True):
    stop_reason: str = ""
    usage: Any = None


class TokensUsed(Value, frozen=True):
    total_tokens: Tokens = 0
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_read_tokens: Tokens = 0
    cached_write_tokens: Tokens = 0

    def as_usage(self) -> Usage:
        """Some agents count cached input apart from the rest; the total has it either way."""
        taken_in = max(self.input_tokens, self.total_tokens - self.output_tokens)
        return Usage(taken_in, self.output_tokens, self.cached_read_tokens, self.cached_write_tokens)


class Cost(Value, frozen=True):
    amount: Annotated[float, Meta(ge=0, le=1e9)] = 0  # of the whole session
    currency: str = ""
    meta: dict[str, Any] = msgspec.field(default_factory=dict, name="_meta")


class Block(Value, frozen=True):
    """A block of a message or of a tool call's content."""

    type: str = ""
    text: str = ""
    uri: str = ""
    content: Any = None
    resource: Any = None
    path: str = ""
    old_text: str | None = None
    new_text: str = ""


def words_of(given: object) -> str:
    """The text of a content block, or the address of what it links to."""
    block = salvage(Block, given)
    if block.type == "resource":
        block = salvage(Block, block.resource)
    return block.text or block.uri


class Place(Value, frozen=True):
    path: str = ""
    line: Annotated[int, Meta(ge=0, lt=2**32)] | None = None


class Step(Value, frozen=True):
    content: str = ""
    status: Literal["pending", "in_progress", "completed"] = "pending"


class CallReport(Value, frozen=True):
    """What is `None` has not changed."""

    tool_call_id: str = ""
    title: str | None = None
    name: str | None = None
    kind: str | None = None
    status: Literal["pending", "in_progress", "completed", "failed"] | None = None
    content: tuple[Any, ...] | None = None
    locations: tuple[Any, ...] | None = None
    raw_input: Any = None
    raw_output: Any = None


class Update(Value, frozen=True):
    """The fields of all the kinds of update, but for those about calls."""

    session_update: str = ""
    content: Any = None
    message_id: str | None = None
    entries: tuple[Any, ...] = ()
    current_mode_id: str = ""
    cost: Any = None


class Option(Value, frozen=True):
    option_id: str | None = None
    kind: str = ""


class FromAgent(Value, frozen=True):
    """The params of an update or of a permission request."""

    session_id: str = ""
    update: Any = None
    tool_call: Any = None
    options: tuple[Any, ...] = ()
