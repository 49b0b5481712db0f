"""What the page shows of a span when it is chosen."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Reasoning, Usage, text_of
from acp_protocol.values.tools import Diff
from acp_runtime.base.hunks import hunks
from acp_runtime.base.paths import shortened
from acp_runtime.log import events
from acp_runtime.log.history import legible
from acp_server.trace.fold import Span

Section = tuple[Literal["fact", "prose", "code", "diff"], str, str]  # how to show it, a heading, the text

_NOTE = "Note to the model"


def sections(span: Span, cwd: str) -> list[Section]:
    found = [section for event in span.evidence for section in _sections(event, span, cwd) if section[2]]
    return sorted(found, key=lambda section: (section[0] != "diff", section[1] == _NOTE))


def _sections(event: events.Event, span: Span, cwd: str) -> Iterator[Section]:
    match event:
        case events.Replied():
            parts = event.message.content
            yield "fact", "Model", event.message.origin
            yield "fact", "Request", _spelled_out(event.usage)
            yield "prose", "Thought", "".join(part.text for part in parts if isinstance(part, Reasoning))
            yield "prose", "Reply", text_of(parts, "")
        case events.CallOpened():
            yield "code", "Arguments", _arguments(event.arguments) if span.kind == "tool" or not span.children else ""
        case events.CallClosed():
            yield "fact", "Exit code", "" if event.exit_code is None else str(event.exit_code)
            yield "code", "Result", legible(event.content, "\n\n")
            yield from (("diff", shortened(diff.path, cwd), _unified(diff)) for diff in event.diffs)
        case events.TurnStarted():
            yield "fact", "Agent", event.agent
        case events.Said():
            yield "prose", "Prompt", legible(event.content, "\n\n")
        case events.Noted():
            yield "prose", _NOTE, event.text
        case events.Compacted():
            yield "prose", "Summary", event.summary
        case events.SubagentFinished():
            yield "fact", "Session", event.subagent
            yield "prose", "Report", event.text
        case events.TurnFinished():
            yield "fact", "Used", _spelled_out(span.usage)
            yield "code", "Error", event.error.message if event.error else ""


def _spelled_out(usage: Usage | None) -> str:
    if usage is None or not usage.total:
        return ""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"


def _arguments(arguments: JsonObject) -> str:
    """Texts as they are, so that they can be read and searched."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        lines.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)


def _unified(diff: Diff) -> str:
    """Hunks parted by `@` lines."""
    return "\n@\n".join("\n".join(line.rstrip("\r\n") for line in hunk.lines) for hunk in hunks(diff))
