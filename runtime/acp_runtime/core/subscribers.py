"""The clients that follow a session and its subagents.

Each subscriber gets the stored events from a cursor and then the live ones, each once.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol

import anyio

from acp_protocol.values import progress
from acp_protocol.values.capabilities import ProgressSink
from acp_protocol.values.progress import ProgressEvent
from acp_runtime.core.clients import Clients
from acp_runtime.core.services import Client, Services
from acp_runtime.core.turn_remarks import RemarkCollector
from acp_runtime.log import events
from acp_runtime.log.journal import Numbered
from acp_runtime.log.progress import numbered, to_progress, to_replayed_progress
from acp_runtime.log.replay import Addressed, replay
from acp_runtime.log.state import State
from acp_runtime.ports.options import SessionOptions
from acp_runtime.ports.store import Store, StoredSession

MAX_BUFFERED = 1000  # live events that wait for a replay to end; beyond this, the work waits
MAX_UNAWAITED = 100_000  # the same for a client that is never waited for; beyond this, it is disconnected


class StreamingReply(Protocol):
    def unlogged_progress(self) -> Iterable[ProgressEvent]: ...

    def take_piece(self) -> events.Replying | None: ...


class _ReplayBuffer:
    """Keeps a subscriber's live events back while it is told the past."""

    def __init__(self, ends: dict[str, int]) -> None:
        self.ends = ends  # by session, the last event that the replay covers
        self.events: list[Addressed] = []
        self.released = anyio.Event()


class Subscribers:
    """Sends the events of one root session and of all its subagents to each subscriber."""

    def __init__(self, observer: ProgressSink | None = None) -> None:
        self.clients = Clients()
        self.deferring = anyio.Lock(fast_acquire=True)  # held while a deferred approval is being stored
        self._sinks: dict[ProgressSink, _ReplayBuffer | None] = {observer: None} if observer else {}
        self._openers: set[Client] = set()  # those that do more than follow
        self._owners: dict[ProgressSink, Client] = {}
        self._published: dict[str, int] = {}  # by session, the last stored event that is no longer news
        self._replies: dict[str, StreamingReply] = {}  # by session, the reply that is not yet in the log
        # By session, those who get other processes' events too, and whether only until the open turn ends.
        self._followers: dict[str, dict[ProgressSink, bool]] = {}
        self.remarks = RemarkCollector()

    def services(self) -> Services:
        """Return the current services of the client that answers."""
        return self.clients.services()

    def attach(self, client: Client, cwd: str, *, answers: bool = True) -> None:
        """Subscribe a client to the live events and, with `answers`, make it the one that answers."""
        self.clients.attach(client, cwd, answers=answers)
        self._openers.add(client)
        self.set_owner(client.progress, client)
        self.subscribe(client.progress)

    def detach(self, client: Client) -> None:
        """Unsubscribe all of a client's sinks, and stop asking it."""
        for sink in [each for each, owner in self._owners.items() if owner is client]:
            self.unsubscribe(sink)
        self._openers.discard(client)
        self.clients.detach(client)

    def forget_clients(self) -> None:
        """Detach every client."""
        for client in set(self._owners.values()):
            self.detach(client)
        self.clients = Clients()

    def set_owner(self, sink: ProgressSink, client: Client) -> None:
        """Note whose a sink is, so that it is unsubscribed when that client is detached."""
        self._owners[sink] = client

    def subscribe(self, sink: ProgressSink) -> None:
        self._sinks = {sink: None} | self._sinks  # a new dict, since another task may be going through the old one

    def unsubscribe(self, sink: ProgressSink) -> None:
        self._sinks = {each: buffer for each, buffer in self._sinks.items() if each is not sink}
        self._owners.pop(sink, None)
        for followers in self._followers.values():
            followers.pop(sink, None)

    def is_followed(self, session_id: str) -> bool:
        return bool(self._followers.get(session_id))

    def unfollow(self, session_id: str, client: Client, own_sink: ProgressSink | None) -> None:
        """Stop sending other processes' events. A client that has opened the session still gets this one's."""
        if own_sink:
            self.unsubscribe(own_sink)
            return
        self._followers.get(session_id, {}).pop(client.progress, None)
        if client not in self._openers and not any(client.progress in each for each in self._followers.values()):
            self.unsubscribe(client.progress)

    @contextmanager
    def subscribed(self, sink: ProgressSink) -> Iterator[None]:
        self.subscribe(sink)
        try:
            yield
        finally:
            self.unsubscribe(sink)

    @asynccontextmanager
    async def replaying(
        self,
        sink: ProgressSink,
        store: Store,
        stored: StoredSession,
        state: State,
        after: int,
        *,
        children: bool,
        until_idle: bool,
    ) -> AsyncIterator[AsyncIterator[Addressed]]:
        """Subscribe, and yield what happened after the event `after`. Live events follow when the block ends.

        Other processes' events follow too: for good or, with `until_idle`, to the end of the turn that is open.
        """
        while busy := self._sinks.get(sink):
            await busy.released.wait()
        buffer = _ReplayBuffer(self._published | {stored.id: state.seq})
        unlogged = [(each, event) for each, reply in self._replies.items() for event in reply.unlogged_progress()]
        if state.run or not until_idle:
            followers = self._followers.setdefault(stored.id, {})
            followers[sink] = until_idle and followers.get(sink, True)
        self._sinks = self._sinks | {sink: buffer}

        async def past() -> AsyncIterator[Addressed]:
            async for each in replay(store, stored, state, after, buffer.ends, children=children):
                yield each
            for session_id, event in unlogged:
                if children or session_id == stored.id:
                    yield session_id, event

        try:
            yield past()
        finally:
            buffer.released.set()
            if sink in self._sinks:
                self._sinks[sink] = None
                for session_id, event in buffer.events:
                    sink.emit(session_id, event)

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        """Send an event to every subscriber, without waiting."""
        self.remarks.note(session_id, event)
        for sink, buffer in self._sinks.items():
            if buffer:
                buffer.events.append((session_id, event))
            else:
                sink.emit(session_id, event)

    async def drain(self) -> None:
        """Wait until every subscriber has room for more, except those that are disconnected instead."""
        for sink, buffer in self._sinks.items():
            if (owner := self._owners.get(sink)) and owner.disconnect:
                if buffer and len(buffer.events) > MAX_UNAWAITED:
                    owner.disconnect()
                continue
            if buffer and len(buffer.events) > MAX_BUFFERED:
                await buffer.released.wait()
            await sink.drain()

    def start_reply(self, session_id: str, reply: StreamingReply) -> None:
        """Note a reply that is being written, so that a subscriber who joins meanwhile gets its beginning."""
        self._replies[session_id] = reply

    def streaming_reply(self, session_id: str) -> StreamingReply | None:
        return self._replies.get(session_id)

    def mark_published(self, session_id: str, seq: int) -> None:
        """Note that a session's events after this one are sent live, so that no replay sends them too."""
        self._published[session_id] = seq
        for buffer in self._sinks.values():
            if buffer:
                buffer.ends.setdefault(session_id, seq)

    def logged(self, session_id: str, state: State, shown: Sequence[Numbered], *, retitled: bool) -> None:
        """Publish events that the journal has just applied."""
        if session_id in self._published:
            self._published[session_id] = state.seq
        for seq, event in shown:
            if isinstance(event, events.Replied | events.TurnFinished):
                self._replies.pop(session_id, None)
                self._end_short_follows(session_id, event)
            elif isinstance(event, events.SubagentFinished):
                self._published.pop(event.subagent, None)
            # A client that resumed from here would get the unlogged text, which it has already had, a second time.
            is_cursor = (reply := self._replies.get(session_id)) is None or not any(reply.unlogged_progress())
            for each in numbered(to_progress(event, state.run), seq if is_cursor else None):
                self.emit(session_id, each)
        if retitled and state.title:
            self.emit(session_id, progress.Titled(state.title))

    def caught_up(self, session_id: str, state: State, event: events.Event) -> None:
        """Send an event that did not happen live here to the session's followers."""
        if not (followers := self._followers.get(session_id)):
            return
        for each in numbered(to_replayed_progress(event), state.seq):
            for sink in followers:
                if buffer := self._sinks[sink]:
                    buffer.events.append((session_id, each))
                else:
                    sink.emit(session_id, each)
        self._end_short_follows(session_id, event)

    def _end_short_follows(self, session_id: str, event: events.Event) -> None:
        if isinstance(event, events.TurnFinished) and (followers := self._followers.get(session_id)):
            self._followers[session_id] = {sink: False for sink, until_idle in followers.items() if not until_idle}

    def reconfigured(self, session_id: str, before: SessionOptions, now: SessionOptions) -> None:
        """Publish a change of the options that a user picks."""
        if (now.mode, now.model, now.effort) != (before.mode, before.model, before.effort):
            self.emit(session_id, progress.Configured(now.mode, now.model, now.effort))


class Feed:
    """Sends one session's live events and notices to its subscribers."""

    def __init__(self, subscribers: Subscribers, session_id: str, state: State) -> None:
        self._subscribers, self._id, self._state = subscribers, session_id, state
        self._noticed: set[str] = set()
        self.drain = subscribers.drain

    def emit(self, event: ProgressEvent) -> None:
        self._subscribers.emit(self._id, event)

    def emit_all(self, all_events: Iterable[ProgressEvent]) -> None:
        for event in all_events:
            self._subscribers.emit(self._id, event)

    def emit_unlogged(self, event: events.Event) -> None:
        """Send the progress of an event that is not being stored."""
        self._subscribers.logged(self._id, self._state, [(None, event)], retitled=False)

    def start_reply(self, reply: StreamingReply) -> None:
        self._subscribers.start_reply(self._id, reply)

    def logged_lengths(self, reply: str) -> tuple[int, int]:
        return self._state.turn.logged_lengths(reply) if self._state.turn else (0, 0)

    def take_unlogged(self) -> events.Replying | None:
        """Return the new part of the reply that is streaming, for the caller to log at once."""
        reply = self._subscribers.streaming_reply(self._id)
        return reply.take_piece() if reply else None

    def notice(self, message: str) -> None:
        """Tell the user something that is no part of the conversation."""
        self.emit(progress.Notice(message, run=self._state.run))

    def notice_once(self, *messages: str) -> None:
        """Give the notices that this session has not given yet."""
        for message in messages:
            if message not in self._noticed:
                self._noticed.add(message)
                self.notice(message)
