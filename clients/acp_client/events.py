"""Routing progress events to those who read them.

An event's topics are its session and turn, and those of each ancestor that started that session. A subagent's start and
end also have its own id as a topic, and a follower's copy has only the follower's. A subscriber lives only while
somebody holds it, and keeps a bounded backlog for a reader who lags or never comes.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self
from weakref import WeakSet, WeakValueDictionary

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

    def to_json(self) -> str:
        """Return the event on one line, as the params of the protocol's `progress`."""
        return msgspec.json.encode(ProgressReport(self.session_id, self.data)).decode()


class _Entry(NamedTuple):
    event: Event
    topics: tuple[str, ...]
    size: int


class _Backlog:
    """The latest events of one topic."""

    def __init__(self) -> None:
        self.entries: deque[_Entry] = deque()
        self.size = self.dropped = 0
        self.ended = False
        self.error: AcpError | None = None
        self.subscribers: WeakSet[_Backlog] = WeakSet()  # those of its topic; the hub forgets a topic with the last

    def put(self, entry: _Entry) -> None:
        self.entries.append(entry)
        self.size += entry.size
        while self.size > BACKLOG_BYTES and len(self.entries) > 1:
            self.size -= self.entries.popleft().size
            self.dropped += 1

    def clear(self) -> None:
        self.entries.clear()
        self.size = self.dropped = 0

    def end(self, error: AcpError | None) -> None:
        if not self.ended:
            self.ended, self.error = True, error


class EventStream(_Backlog):
    """An iterator of events, each read once. A loop that is left early can be continued."""

    def __init__(self) -> None:
        super().__init__()
        self.ready: deque[Event] = deque()  # the reader's own, so that one in another thread can empty it
        self.exhausted = False
        self.on_end: Callable[[], object] = lambda: None
        self._changed = anyio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not await self.fill():
            raise StopAsyncIteration
        return self.ready.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Take no more events. Those that have come can still be read."""
        self.end(None)

    async def fill(self) -> bool:
        """Wait until an event is in `ready`. Return False if there will be no more."""
        while not (self.ready or self.entries or self.ended):
            if self._changed.is_set():
                self._changed = anyio.Event()
            await self._changed.wait()
        if self.entries and not self.ready:
            if self.dropped:
                notice = Notice(f"{self.dropped} events were dropped here, because they were not read in time")
                self.ready.append(Event(self.entries[0].event.session_id, notice))
            self.ready.extend(entry.event for entry in self.entries)
            self.clear()
        self.exhausted = not self.ready
        if self.error and self.exhausted:
            raise self.error
        return not self.exhausted

    def put(self, entry: _Entry) -> None:
        super().put(entry)
        self._changed.set()

    def end(self, error: AcpError | None) -> None:
        super().end(error)
        self.subscribers.discard(self)
        self._changed.set()
        self.on_end()


class Recording(_Backlog):
    """The events of a turn or a subagent. Each loop over it gets them all, or takes up one that was left early."""

    def __init__(self) -> None:
        super().__init__()
        self.topic = ""
        self._readers: WeakSet[EventStream] = WeakSet()
        self._left: EventStream | None = None

    def __aiter__(self) -> _Loop:
        return _Loop(self)

    def take_reader(self) -> EventStream:
        left, self._left = self._left, None
        if left:
            return left
        reader = EventStream()
        reader.entries, reader.size, reader.dropped = self.entries.copy(), self.size, self.dropped
        if self.ended:
            reader.end(self.error)
        else:
            self._readers.add(reader)
        return reader

    def return_reader(self, reader: EventStream) -> None:
        if not reader.exhausted:
            self._left = reader

    def put(self, entry: _Entry) -> None:
        data = entry.event.data
        if self.ended and isinstance(data, SubagentStarted) and data.subagent == self.topic:
            self.clear()
            self.ended, self._left = False, None
        if not self.ended:
            super().put(entry)
            for reader in self._readers:
                reader.put(entry)
        if isinstance(data, SubagentFinished) and data.subagent == self.topic:
            self.end(None)

    def end(self, error: AcpError | None) -> None:
        super().end(error)
        while self._readers:
            self._readers.pop().end(error)


class _Loop:
    """One `async for` over a recording. Its reader is given back when the loop drops it."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._reader = recording, recording.take_reader()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Event]:
        return self._reader.__anext__()  # not awaited here, so that no traceback keeps this object alive

    def __del__(self) -> None:
        self._recording.return_reader(self._reader)


class EventHub:
    def __init__(self) -> None:
        self._topics: WeakValueDictionary[str, WeakSet[_Backlog]] = WeakValueDictionary()
        self._inherited: dict[str, tuple[str, ...]] = {}  # the topics of each child that is at work

    def publish(self, report: ProgressReport) -> None:
        topics = (report.follow_id,) if report.follow_id else self._topics_of(report.session_id, report.event)
        if subscribers := [each for topic in topics for each in self._topics.get(topic, ())]:
            entry = _Entry(Event(report.session_id, report.event), topics, len(msgspec.json.encode(report.event)))
            for subscriber in subscribers:
                subscriber.put(entry)

    def subscribe[B: _Backlog](self, topic: str, subscriber: B) -> B:
        subscriber.subscribers = self._topics.setdefault(topic, subscriber.subscribers)
        subscriber.subscribers.add(subscriber)
        return subscriber

    def record(self, topic: str) -> Recording:
        recording = self.subscribe(topic, Recording())
        recording.topic = topic
        return recording

    @contextmanager
    def starting(self, session_id: str) -> Iterator[Callable[[str], Recording]]:
        """Yield a function that records the work that the block starts, whose first events may come before its id."""
        early = self.subscribe(session_id, _Backlog())

        def record(topic: str) -> Recording:
            recording = self.record(topic)
            recording.dropped = early.dropped
            for entry in early.entries:
                if topic in entry.topics:
                    recording.put(entry)
            return recording

        try:
            yield record
        finally:
            early.subscribers.discard(early)

    def end(self, error: AcpError | None, prefix: str = "") -> None:
        """End the subscribers of all topics, or of those that start with `prefix`."""
        for topic, subscribers in list(self._topics.items()):
            for subscriber in list(subscribers) if topic.startswith(prefix) else ():
                subscriber.end(error)

    def _topics_of(self, session_id: str, data: ProgressEvent) -> tuple[str, ...]:
        topics = (*self._inherited.get(session_id, (EVERYTHING,)), session_id, *([data.run] if data.run else ()))
        if isinstance(data, SubagentStarted):
            self._inherited[data.subagent] = topics
        elif isinstance(data, SubagentFinished):
            self._inherited.pop(data.subagent, None)
        else:
            return topics
        return *topics, data.subagent
