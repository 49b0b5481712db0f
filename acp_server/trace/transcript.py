"""A stored log as a transcript. Messages are indented, so that none can be mistaken for a heading."""

from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

from acp_runtime.log import events
from acp_runtime.log.history import legible
from acp_runtime.log.inbox import waiting_in
from acp_runtime.log.journal import read_log
from acp_runtime.ports.store import StoredSession
from acp_server.trace.describe import describe

_RESULT_LINES = 10
_RESULT_WIDTH = 200


async def transcript(stored: StoredSession) -> AsyncIterator[str]:
    titles: dict[str, str] = {}  # of the open calls
    async for row, event in read_log(stored):
        if isinstance(event, events.CallOpened):
            titles[event.call] = event.view.title
        description = describe(event, titles, "\n")
        if description.heading:
            heading, text = " ".join(description.heading.split()), description.body.text
            yield f"{datetime.fromtimestamp(row.at / 1e6, UTC):%Y-%m-%dT%H:%M:%SZ}  {heading}"
            for line in _abridged(text) if description.abridge else text.splitlines():
                yield f"    {line}"
        if isinstance(event, events.CallClosed):
            titles.pop(event.call, None)
    for title in titles.values():
        yield f"Unfinished: {' '.join(title.split())}"
    for item in await waiting_in(stored):
        if item.content:
            yield f"Waiting ({item.kind})"
            for line in legible(item.content, "\n").splitlines():
                yield f"    {line}"


def _abridged(text: str) -> Iterator[str]:
    lines = text.splitlines()
    for line in lines[:_RESULT_LINES]:
        yield line if len(line) <= _RESULT_WIDTH else f"{line[:_RESULT_WIDTH]}..."
    if len(lines) > _RESULT_LINES:
        yield f"[{len(lines) - _RESULT_LINES} more lines]"
