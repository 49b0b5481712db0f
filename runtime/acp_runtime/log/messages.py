"""Measuring messages, and making them smaller."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from acp_protocol.values.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Part,
    Text,
    ToolMessage,
    ToolUse,
    UserMessage,
)

BYTES_PER_TOKEN = 4  # of UTF-8, since other scripts take more tokens for a character
_TOKENS_PER_IMAGE = 1500
_SHORT_OUTPUT_TOKENS = 100
_DROPPED = Text("[An image was here. The model's provider refused it.]")
_PRUNED = Text("[This output was removed to save room. Call the tool again if you need it.]")

Blocks = tuple[Content, ...]


def note(text: str) -> Text:
    """Notes quote files and other agents, which must not be able to end one."""
    return Text(f"<system-note>\n{text.replace('</system-note', '<∕system-note')}\n</system-note>")  # noqa: RUF001


def legible(content: Iterable[Content], separator: str) -> str:
    """For a person, with each image as its type."""
    return separator.join(part.text if isinstance(part, Text) else f"[{part.mime_type}]" for part in content)


def is_empty(message: AssistantMessage) -> bool:
    return not any(
        isinstance(part, ToolUse) or (isinstance(part, Text) and part.text and not part.text.isspace())
        for part in message.content
    )


def tokens_in(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode(errors="replace"))) // BYTES_PER_TOKEN + 1


def estimate_tokens(content: Iterable[Content | Part]) -> int:
    return sum(
        _TOKENS_PER_IMAGE
        if isinstance(part, Image)
        else tokens_in(part.arguments if isinstance(part, ToolUse) else part.text)
        for part in content
    )


def size_of(message: Message) -> int:
    if isinstance(message, ToolMessage):
        return sum(estimate_tokens(answer.content) for answer in message.results)
    return estimate_tokens(message.content)


def image_bytes(messages: Iterable[Message]) -> int:
    contents = (each.content for m in messages for each in (m.results if isinstance(m, ToolMessage) else (m,)))
    return sum(len(part.data) for content in contents for part in content if isinstance(part, Image))


def without_images(message: Message) -> Message:
    def strip(content: Blocks) -> Blocks:
        return tuple(_DROPPED if isinstance(part, Image) else part for part in content)

    return UserMessage(strip(message.content)) if isinstance(message, UserMessage) else _each_answer(message, strip)


def without_long_output(message: Message) -> Message:
    return _each_answer(message, lambda c: c if estimate_tokens(c) <= _SHORT_OUTPUT_TOKENS else (_PRUNED,))


def _each_answer(message: Message, change: Callable[[Blocks], Blocks]) -> Message:
    if not isinstance(message, ToolMessage):
        return message
    return ToolMessage(tuple(replace(answer, content=change(answer.content)) for answer in message.results))
