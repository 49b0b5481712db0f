"""A stored log as text to read. What was said is indented, so none of it can pass for a heading."""

from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

from acp_protocol.values.messages import text_of
from acp_runtime.log import events
from acp_runtime.log.history import legible
from acp_runtime.log.inbox import waiting_in
from acp_runtime.log.journal import read_log
from acp_runtime.ports.store import StoredSession

_RESULT_LINES = 10
_RESULT_WIDTH = 200


async def transcript(stored: StoredSession) -> AsyncIterator[str]:
    titles: dict[str, str] = {}  # of the open calls
    async for row, event in read_log(stored):
        if isinstance(event, events.CallOpened):
            titles[event.call] = event.view.title
        if entry := _entry(event, titles):
            heading, text = entry
            yield f"{datetime.fromtimestamp(row.at / 1e6, UTC):%Y-%m-%dT%H:%M:%SZ}  {' '.join(heading.split())}"
            for line in text.splitlines():
                yield f"    {line}"
    for title in titles.values():
        yield f"Unfinished: {' '.join(title.split())}"
    for item in await waiting_in(stored):
        if item.content:
            yield f"Waiting ({item.kind})"
            for line in legible(item.content, "\n").splitlines():
                yield f"    {line}"


def _entry(event: events.Event, titles: dict[str, str]) -> tuple[str, str] | None:
    """A heading, and the text under it."""
    match event:
        case events.Configured(options):
            prompts = "\n".join(filter(None, [options.system_prompt, options.extra_prompt]))
            return f"Working in {options.cwd}, in {options.mode} mode", prompts and f"System prompt:\n{prompts}"
        case events.Imported():
            unsent = (legible(content, "\n") for content in event.unsent)
            return "Imported", "\n".join(f"Waiting, and not run:\n{text}" for text in unsent)
        case events.Forked():
            return f"Forked from {event.source}", ""
        case events.Said():
            return "User", legible(event.content, "\n")
        case events.Replied() if text := text_of(event.message.content, ""):
            return "Agent", text
        case events.CallClosed():
            result = _abridged(legible(event.content, "\n"))
            return f"Tool: {titles.pop(event.call, event.call)} ({event.outcome})", "\n".join(result)
        case events.SubagentStarted():
            return f"Subagent {event.subagent} started: {event.title}", ""
        case events.SubagentFinished():
            return f"Subagent {event.subagent} ended ({event.stop_reason})", "\n".join(_abridged(event.text))
        case events.Compacted():
            return "The history was summarised", event.summary
        case events.Undone():
            return "The last turn was undone", ""
        case events.TurnFinished() if event.stop_reason != "completed":
            return f"The turn ended ({event.stop_reason})", event.error.message if event.error else ""
    return None


def _abridged(text: str) -> Iterator[str]:
    lines = text.splitlines()
    for line in lines[:_RESULT_LINES]:
        yield line if len(line) <= _RESULT_WIDTH else f"{line[:_RESULT_WIDTH]}..."
    if len(lines) > _RESULT_LINES:
        yield f"[{len(lines) - _RESULT_LINES} more lines]"
