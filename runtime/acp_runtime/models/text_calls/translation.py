"""Converts between messages with calls and messages that are only text.

The log holds ordinary calls, so a session can change its model or dialect. A call that cannot be read is logged with
its markup in place of arguments: that is never a JSON object, so it never runs.
"""

import re
from collections.abc import Iterator
from itertools import groupby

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
    text_of,
)
from acp_runtime.models.api import encode
from acp_runtime.models.reply import Stop, parse_arguments
from acp_runtime.models.text_calls.dialects import Malformed, Xml
from acp_runtime.models.text_calls.markup import CLOSE, OPEN, CallText, Scanner, escape_tags, result


def as_text(dialect: Xml, previous: Message | None, message: Message) -> Message:
    """Return `message` with its calls or results written as text."""
    if isinstance(message, UserMessage):  # it may quote a file, a job or a subagent
        return UserMessage(tuple(Text(escape_tags(p.text)) if isinstance(p, Text) else p for p in message.content))
    if isinstance(message, ToolMessage):
        calls = {call.id: call for call in previous.calls} if isinstance(previous, AssistantMessage) else {}
        answers = (_answer(dialect, calls[answer.call], answer) for answer in message.results)
        return UserMessage(tuple(part for answer in answers for part in answer))
    reasoning = (part for part in message.content if isinstance(part, Reasoning))
    said = (
        escape_tags(part.text).strip() if isinstance(part, Text) else _markup(dialect, part)
        for part in message.content
        if not isinstance(part, Reasoning)
    )
    return AssistantMessage((*reasoning, Text("\n".join(said))), message.origin)


def with_calls(dialect: Xml, message: AssistantMessage, stop: Stop) -> AssistantMessage:
    """Return `message` with the markup in its text turned into calls."""
    scanner = Scanner()
    found: list[str | CallText | Part] = []
    for part in message.content:
        found += scanner.feed(part.text) if isinstance(part, Text) else [part]
    found += scanner.finish()
    parts: list[Part] = []
    for is_prose, run in groupby(found, lambda each: isinstance(each, str)):
        if is_prose:
            parts.append(Text("".join(map(str, run))))
            continue
        for each in run:
            if isinstance(each, Reasoning | ToolUse):  # some servers know the markup, and make a native call of it
                parts.append(each)
            elif isinstance(each, CallText) and (stop == "completed" or (each.closed and stop == "max_tokens")):
                parts.append(_call(dialect, each))
    return AssistantMessage(tuple(parts), message.origin)


def _call(dialect: Xml, written: CallText) -> ToolUse:
    try:
        name, arguments = _read(dialect, written)
    except Malformed:
        named = re.match(r'\s*(?:\{\s*"name"\s*:\s*"([\w.-]{1,64})"|([\w.-]{1,64})\[)', written.body)
        markup = OPEN + written.body + (CLOSE if written.closed else "")
        return ToolUse("", named[1] or named[2] if named else "malformed_call", markup)
    return ToolUse("", name, encode(arguments).decode())


def _read(dialect: Xml, written: CallText) -> tuple[str, dict[str, object]]:
    if not written.closed:
        raise Malformed("it is not closed: a quote, a bracket or the closing tag is missing")
    return dialect.read(written.body)


def _markup(dialect: Xml, call: ToolUse) -> str:
    if call.arguments.startswith(OPEN):
        return call.arguments
    return OPEN + dialect.write(call.name, parse_arguments(call.arguments) or {}) + CLOSE


def _answer(dialect: Xml, call: ToolUse, answer: ToolAnswer) -> Iterator[Content]:
    if problem := _problem(dialect, call):
        yield Text(result(call.name, False, f"The call is malformed and did not run: {problem}."))
        yield Text(f"To call a tool, write:\n{dialect.form}")
    else:
        yield Text(result(call.name, answer.success, text_of(answer.content)))
        yield from (part for part in answer.content if isinstance(part, Image))


def _problem(dialect: Xml, call: ToolUse) -> str | None:
    if call.arguments.startswith(OPEN):
        scanner = Scanner()
        try:
            for each in (*scanner.feed(call.arguments), *scanner.finish()):
                if isinstance(each, CallText):
                    _read(dialect, each)
        except Malformed as problem:
            return str(problem)
    return None
