"""Routing progress events to their subscribers.

An event's topics are its session and turn, and those of each ancestor that started that session. A stream receives one
topic. It lives only while somebody holds it, and keeps a bounded backlog for a reader who lags or never comes.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self
from weakref import WeakSet

import anyio
import msgspec

from acp_client.errors import AcpError
from acp_protocol.sdk.methods import ProgressReport
from acp_protocol.values.progress import Notice, ProgressEvent, SubagentFinished, SubagentStarted

EVERYTHING = ""
BACKLOG_BYTES = 16 * 1024 * 1024  # of JSON: some 150,000 tokens


class Event(NamedTuple):
    session_id: str  # a subagent's id, if the event is a subagent's
    data: ProgressEvent


class _Entry(NamedTuple):
    event: Event
    topics: tuple[str, ...]
    size: int


class EventStream:
    """An iterator of events, each read once. A loop that is left early can be continued."""

    def __init__(self) -> None:
        self.ready: deque[Event] = deque()  # the reader's own, so that one in another thread can empty it
        self._backlog: deque[_Entry] = deque()
        self._size = self._dropped = 0
        self._changed = anyio.Event()
        self._ended = False
        self._error: AcpError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not await self.fill():
            raise StopAsyncIteration
        return self.ready.popleft()

    async def fill(self) -> bool:
        """Wait until an event is in `ready`. Return False if there will be no more."""
        while not (self.ready or self._backlog or self._ended):
            if self._changed.is_set():
                self._changed = anyio.Event()
            await self._changed.wait()
        if self._backlog and not self.ready:
            if self._dropped:
                notice = Notice(f"{self._dropped} events were dropped here, because they were not read in time")
                self.ready.append(Event(self._backlog[0].event.session_id, notice))
            self.ready.extend(entry.event for entry in self._backlog)
            self._backlog.clear()
            self._size = self._dropped = 0
        if self._error and not self.ready:
            raise self._error
        return bool(self.ready)

    def put(self, entry: _Entry) -> None:
        self._backlog.append(entry)
        self._size += entry.size
        while self._size > BACKLOG_BYTES and len(self._backlog) > 1:
            self._size -= self._backlog.popleft().size
            self._dropped += 1
        self._changed.set()

    def keep_only(self, topic: str) -> None:
        self._backlog = deque(entry for entry in self._backlog if topic in entry.topics)
        self._size = sum(entry.size for entry in self._backlog)

    def end(self, error: AcpError | None) -> None:
        self._ended, self._error = True, error
        self._changed.set()


class EventHub:
    def __init__(self) -> None:
        self._streams: dict[str, WeakSet[EventStream]] = {}
        self._inherited: dict[str, tuple[str, ...]] = {}  # the topics of each child that is at work

    def publish(self, report: ProgressReport) -> None:
        session_id, data = report.session_id, report.event
        topics = (*self._inherited.get(session_id, (EVERYTHING,)), session_id, *([data.run] if data.run else ()))
        if isinstance(data, SubagentStarted):
            self._inherited[data.subagent] = topics
        elif isinstance(data, SubagentFinished):
            self._inherited.pop(data.subagent, None)
        if streams := [stream for topic in topics for stream in self._streams.get(topic, ())]:
            entry = _Entry(Event(session_id, data), topics, len(msgspec.json.encode(data)))
            for stream in streams:
                stream.put(entry)

    def subscribe(self, topic: str, stream: EventStream) -> None:
        self._streams.setdefault(topic, WeakSet()).add(stream)

    def unsubscribe(self, topic: str, stream: EventStream) -> None:
        self._streams[topic].remove(stream)
        if not self._streams[topic]:
            del self._streams[topic]

    @contextmanager
    def recording(self, topic: str) -> Iterator[EventStream]:
        stream = EventStream()
        self.subscribe(topic, stream)
        try:
            yield stream
        finally:
            self.unsubscribe(topic, stream)

    def end(self, error: AcpError | None) -> None:
        for streams in self._streams.values():
            for stream in streams:
                stream.end(error)
