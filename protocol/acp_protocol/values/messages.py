"""A conversation as the model sees it, the same for every provider."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from acp_protocol.values.base import Value


class Text(Value, frozen=True, tag="text"):
    """Plain text."""

    text: str


class Image(Value, frozen=True, tag="image"):
    """An image."""

    data: str  # base64
    mime_type: str


Content = Text | Image


class Reasoning(Value, frozen=True, tag="reasoning"):
    """What the model thought before it answered."""

    text: str
    opaque: Any = None  # a signature or ciphertext, for the message's origin only


class ToolUse(Value, frozen=True, tag="toolUse"):
    """The model's call of a tool."""

    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so perhaps broken
    opaque: Any = None
    origin_id: str | None = None  # the id that the message's origin gave it, if that can be sent back


Part = Text | Reasoning | ToolUse


class UserMessage(Value, frozen=True, tag_field="role", tag="user"):
    """What the user said."""

    content: tuple[Content, ...]


class AssistantMessage(Value, frozen=True, tag_field="role", tag="assistant"):
    """A reply of the model's."""

    content: tuple[Part, ...]
    origin: str = ""  # the model that wrote it, as `provider/model`

    @property
    def calls(self) -> list[ToolUse]:
        return [part for part in self.content if isinstance(part, ToolUse)]


class ToolAnswer(Value, frozen=True):
    """The result of one call."""

    call: str
    success: bool
    content: tuple[Content, ...]


class ToolMessage(Value, frozen=True, tag_field="role", tag="tool"):
    """The answers to all the calls of the message before it, in the order of those calls."""

    results: tuple[ToolAnswer, ...]


Message = UserMessage | AssistantMessage | ToolMessage

Effort = Literal["low", "medium", "high", "xhigh", "max"]  # of reasoning
StopReason = Literal[
    "completed", "cancelled", "error", "max_tokens", "max_steps", "budget", "refusal", "goal_unmet", "awaiting_approval"
]


class Usage(Value, frozen=True, omit_defaults=False):
    """Tokens that were used."""

    input_tokens: int = 0  # all of the input, cached or not
    output_tokens: int = 0  # reasoning included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )


def text_of(content: Iterable[Content | Part], separator: str = "\n\n") -> str:
    return separator.join(part.text for part in content if isinstance(part, Text))


def unfenced(text: str) -> str:
    """Return a text without the code fence that a model may put around a whole answer."""
    fenced = re.fullmatch(r"(?s)```[A-Za-z]*\s(.*)```", text.strip())
    return fenced[1] if fenced else text
