"""Each logged event as text for a person. Both the transcript and the trace page are made from this."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, assert_never

import msgspec
from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Reasoning, Usage, text_of
from acp_protocol.values.tools import Diff
from acp_runtime.base.hunks import hunks
from acp_runtime.base.paths import shortened
from acp_runtime.log import events
from acp_runtime.log.history import legible
from acp_runtime.log.progress import verdict_in_words
from acp_server.trace.fold import Span

_NOTE = "Note to the model"


class Section(NamedTuple):
    style: Literal["fact", "prose", "code", "output", "diff"]
    label: str
    text: str


class Description(Struct, frozen=True):
    heading: str = ""  # in a transcript, which leaves out an event that has none
    body: Section = Section("prose", "", "")
    details: tuple[Section, ...] = ()  # only the page shows these, above the body
    diffs: tuple[Diff, ...] = ()
    abridge: bool = False  # a transcript shows only the start of the body


def describe(event: events.Event, call_titles: Mapping[str, str], separator: str) -> Description:
    """Return an event's heading and text. `separator` goes between the parts of a message."""
    match event:
        case events.Configured(options):
            prompts = "\n".join(filter(None, [options.system_prompt, options.extra_prompt]))
            body = Section("prose", "Options", prompts and f"System prompt:\n{prompts}")
            return Description(f"Working in {options.cwd}, in {options.mode} mode", body)
        case events.Imported():
            unsent = (f"Waiting, and not run:\n{legible(content, separator)}" for content in event.unsent)
            return Description("Imported", Section("prose", "Unsent", "\n".join(unsent)))
        case events.Forked():
            return Description(f"Forked from {event.source}")
        case events.TurnStarted():
            return Description(details=(Section("fact", "Agent", event.agent),))
        case events.Said():
            return Description("User", Section("prose", "Prompt", legible(event.content, separator)))
        case events.Noted():
            return Description(body=Section("prose", _NOTE, event.text))
        case events.Replied():
            return _describe_reply(event)
        case events.Compacted():
            return Description("The history was summarised", Section("prose", "Summary", event.summary))
        case events.CallOpened():
            return Description(body=Section("code", "Arguments", _arguments(event.arguments)))
        case events.ApprovalDeferred():
            return Description(f"Approval deferred: {event.request.view.title}")
        case events.ApprovalAnswered():
            verdict = "Approved" if event.approval.approved else "Rejected"
            reason = Section("prose", "Reason", event.approval.reason or "")
            return Description(f"{verdict}: {call_titles.get(event.call, event.call)}", reason)
        case events.CallClosed():
            return Description(
                heading=f"Tool: {call_titles.get(event.call, event.call)} ({event.outcome})",
                body=Section("output", "Result", legible(event.content, separator)),
                details=(Section("fact", "Exit code", "" if event.exit_code is None else str(event.exit_code)),),
                diffs=event.diffs,
                abridge=True,
            )
        case events.GoalChecked():
            found = Section("output", "Verdict", verdict_in_words(event.verdict))
            return Description("Goal", found, (Section("fact", "Checkpoint", event.checkpoint or ""),))
        case events.SubagentStarted():
            return Description(f"Subagent {event.subagent} started: {event.title}")
        case events.SubagentFinished():
            return Description(
                heading=f"Subagent {event.subagent} ended ({event.stop_reason})",
                body=Section("prose", "Report", event.text),
                details=(Section("fact", "Session", event.subagent),),
                abridge=True,
            )
        case events.TurnFinished():
            heading = "" if event.stop_reason == "completed" else f"The turn ended ({event.stop_reason})"
            return Description(heading, Section("output", "Error", event.error.message if event.error else ""))
        case events.Refused():
            return Description("The turn was refused, and left the model's history")
        case events.Undone():
            return Description(f"Undone, back to before {event.turn}")
        case events.Redone():
            return Description("The undo was taken back")
        case (
            events.Attached()
            | events.Planned()
            | events.Replying()
            | events.Charged()
            | events.Shortened()
            | events.ImagesDropped()
            | events.Pruned()
            | events.Granted()
            | events.ScriptStarted()
            | events.CallRunning()
            | events.FileEvent()
        ):
            return Description()
        case _:
            assert_never(event)


def sections(span: Span, cwd: str) -> list[Section]:
    """Return what the page shows when a span is selected: its diffs first, and notes to the model last."""
    found = [section for event in span.sources for section in _sections(event, span, cwd) if section.text]
    return sorted(found, key=lambda section: (section.style != "diff", section.label == _NOTE))


def _sections(event: events.Event, span: Span, cwd: str) -> Iterator[Section]:
    if isinstance(event, events.CallOpened) and span.kind != "tool" and span.children:
        return  # the subagent's own prompt says the same
    if isinstance(event, events.TurnFinished):
        yield Section("fact", "Used", _usage_text(span.usage))
    description = describe(event, {}, "\n\n")
    yield from description.details
    yield description.body
    for diff in description.diffs:
        is_new = diff.old_text is None
        yield Section("diff", shortened(diff.path, cwd) + (" (new file)" if is_new else ""), _unified(diff))


def _describe_reply(event: events.Replied) -> Description:
    parts = event.message.content
    text = text_of(parts, "")
    details = (
        Section("fact", "Model", event.message.origin),
        Section("fact", "Request", _usage_text(event.usage)),
        Section("prose", "Thought", "".join(part.text for part in parts if isinstance(part, Reasoning))),
    )
    return Description("Agent" if text else "", Section("prose", "Reply", text), details)


def _usage_text(usage: Usage | None) -> str:
    if usage is None or not usage.total:
        return ""
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"


def _arguments(arguments: JsonObject) -> str:
    """Return a call's arguments with strings unescaped, so that they can be read and searched."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        lines.append(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}")
    return "\n".join(lines)


def _unified(diff: Diff) -> str:
    """Return a diff's hunks, each after its header. That is a bare `@@` if it has no line numbers or no lines."""
    lines = []
    for hunk in hunks(diff):
        lines += ["@@" if diff.first_line is None else hunk.header, *(line.rstrip("\r\n") for line in hunk.lines)]
    return "\n".join(lines) or "@@"
