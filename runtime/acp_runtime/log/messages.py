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
    text_of,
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


def both_ends(text: str, limit: int) -> str:
    """Return about `limit` characters of a text, from its start and its end."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 3], text[len(text) - 2 * limit // 3 :]
    return f"{start}\n[... {len(text) - len(start) - len(end):,} characters were cut to save room ...]\n{end}"


def shortened(content: Blocks, tokens: int) -> Blocks:
    """Cut each text to about that many tokens. If that leaves twice as much, cut all the blocks as one text."""
    each_cut = tuple(Text(_excerpt(part.text, tokens)) if isinstance(part, Text) else part for part in content)
    return each_cut if estimate_tokens(each_cut) <= 2 * tokens else (Text(_excerpt(legible(content, "\n"), tokens)),)


def shortened_reply(reply: AssistantMessage, answers: ToolMessage | None, tokens: int) -> list[Message]:
    """Cut a reply and its answers to about that many tokens.

    A cut call would not be JSON and cut reasoning would not fit its signature, so the calls become a note in place of
    their answers, and the reasoning goes.
    """
    words = AssistantMessage((Text(_excerpt(text_of(reply.content, ""), tokens // 2).strip() or "(tool calls)"),))
    if answers is None:
        return [words]
    pairs = zip(reply.calls, answers.results, strict=True)
    calls = "\n".join(f"{call.name} {call.arguments}\nResult: {text_of(answer.content)}" for call, answer in pairs)
    return [words, UserMessage((note(f"Your calls were too long to keep whole:\n{_excerpt(calls, tokens // 2)}"),))]


def _excerpt(text: str, tokens: int) -> str:
    size = tokens_in(text)
    return text if size <= tokens else both_ends(text, len(text) * tokens // size)


def _each_answer(message: Message, change: Callable[[Blocks], Blocks]) -> Message:
    if not isinstance(message, ToolMessage):
        return message
    return ToolMessage(tuple(replace(answer, content=change(answer.content)) for answer in message.results))
