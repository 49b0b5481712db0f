"""Writing a session's log: its lease, its commits, and the state that is folded from it."""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol, cast

import anyio
import anyio.lowlevel
import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import decoder_of
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.log import events, repair
from acp_runtime.log.events import CallRunning, Configured, Event, Forked, SubagentStarted, TurnStarted, Undone
from acp_runtime.log.state import State
from acp_runtime.ports.options import SessionOptions
from acp_runtime.ports.store import NewSession, Row, Store, StoredSession


async def read_log(stored: StoredSession, after: int = 0) -> AsyncIterator[tuple[Row, Event]]:
    first = after
    while rows := await stored.read(after):
        if after != first:  # an embedded store never waits, and a long log must not hold up other sessions
            await anyio.lowlevel.cancel_shielded_checkpoint()
        decoder = decoder_of(cast(type[Event], Event))
        for row in rows:
            try:
                event = decoder.decode(row.body)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                what = f"event {row.seq} of session {stored.id} is damaged in {stored.store_name}: {error}"
                remedy = f"Restore the store from a backup, or run `acp-server sessions delete {stored.id}`"
                raise Failure("store_failed", f"{what}. {remedy}") from None
            yield row, event
        after = rows[-1].seq


type Numbered = tuple[int | None, Event]  # with its `seq`, if it is stored


class Listener(Protocol):
    """Receives a journal's events at the moment that they are applied to its state."""

    def logged(self, session_id: str, state: State, shown: Sequence[Numbered], *, retitled: bool) -> None: ...

    def caught_up(self, session_id: str, state: State, event: Event) -> None:
        """Take an event that did not happen live here: another process's, or the repair of what one left open."""

    def reconfigured(self, session_id: str, before: SessionOptions, now: SessionOptions) -> None: ...


class _Batch:
    """Events that are committed as one. Those who join it share its outcome."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.consumed: list[str] = []  # inbox items
        self.shown: list[tuple[int, Event]] = []  # to the listener, each with its place in `events`
        self.endings: list[Event] = []  # shown even if the store fails
        self._ended: anyio.Event | None = None
        self._error: BaseException | None = None

    async def wait(self) -> None:
        self._ended = self._ended or anyio.Event()
        await self._ended.wait()
        if self._error:
            raise self._error

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._error = error
        if self._ended:
            self._ended.set()


class Journal:
    """Holds a session's lease, commits its events and keeps its state in step with the stored log.

    `on_idle` is called each time that the lease is let go. A journal `as_worker` may write a remote child's log.
    """

    def __init__(
        self,
        stored: StoredSession,
        listener: Listener | None = None,
        state: State | None = None,
        *,
        on_idle: Callable[[Journal], None] | None = None,
        as_worker: bool = False,
    ) -> None:
        self.id = stored.id
        self.stored = stored
        self.state = state or State()
        self._listener, self._on_idle, self._as_worker = listener, on_idle, as_worker
        self._lock = anyio.Lock(fast_acquire=True)
        self._holds = 0
        self._leased = False
        self._batch: _Batch | None = None
        self._asleep = self._turns_elsewhere = False
        self._turn_scope: anyio.CancelScope | None = None

    @property
    def is_held(self) -> bool:
        """Whether this process holds the lease."""
        return self._holds > 0

    @property
    def is_elsewhere(self) -> bool:
        """Whether only a worker may write it, even while its lease is free."""
        return self.state.is_remote and not self._as_worker

    @classmethod
    async def create(
        cls,
        store: Store,
        session_id: str,
        options: SessionOptions,
        source: tuple[str, State] | None,
        listener: Listener,
        on_idle: Callable[[Journal], None] | None = None,
    ) -> Journal:
        """Store a new session, or a fork of `source`, whose log is neither read nor copied."""
        state = source[1].copy_for_fork() if source else State()
        base = (source[0], state.seq) if source else None
        first: list[Event] = [Forked(source[0]), Configured(options)] if source else [Configured(options)]
        for event in first:
            state.apply(event)
        parent = options.lineage.parent if options.lineage else None
        new = NewSession(session_id, os.path.normpath(options.cwd), state.title, parent, base)
        return cls(await store.create(new, [encode(event) for event in first]), listener, state, on_idle=on_idle)

    async def refresh(self) -> None:
        """Read what other processes logged and, unless one is still at work, repair what they left open."""
        if self._holds:
            return
        async with self._lock:
            await self._catch_up()
        if self.state.has_open_work:
            try:
                async with self.held():
                    pass
            except Failure as failure:
                if failure.reason != "session_busy":
                    raise

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        await self.hold()
        try:
            yield
        finally:
            await self.release()

    async def hold(self) -> None:
        """Become the session's one writer until the matching `release`, or raise `session_busy`."""
        if self._holds:
            self._holds += 1
            return
        if self.is_elsewhere:
            raise Failure("session_busy", f"subagent {self.id} runs on a worker: send it a message through its parent")
        async with self._lock:
            if not self._leased:
                with anyio.CancelScope(shield=True):
                    await self._take_over()
                self._leased = True
            self._holds += 1

    async def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    if self._leased and not self._holds:  # another holder may have come meanwhile
                        self._leased = False
                        with suppress(Failure):  # a store that cannot be reached lets the lease lapse
                            await self.stored.release()
            if self._on_idle:
                self._on_idle(self)

    @contextmanager
    def for_turn(self, scope: anyio.CancelScope) -> Iterator[None]:
        """Let the block's commits stop waiting for a locked store once `scope` is cancelled."""
        self._turn_scope = scope
        try:
            yield
        finally:
            self._turn_scope = None

    def sleep(self) -> None:
        """Unload most of the state, unless it is in use. `wake`, `refresh` and `hold` read it back."""
        if not (self._holds or self._lock.locked()):
            self._asleep = True
            self.state.unload()

    async def wake(self) -> None:
        if self._asleep:
            await self.refresh()

    async def record(self, *events: Event, consumed: Sequence[str] = ()) -> None:
        """Commit events and publish them. Only a holder may, and cancellation does not interrupt it."""
        await self._commit(events, consumed, shown=events)

    async def commit(self, *events: Event, consumed: Sequence[str] = ()) -> None:
        """Commit events without publishing them."""
        await self._commit(events, consumed)

    async def close(self, event: Event, shown: Event | None = None) -> None:
        """Record the end of something whose start was published. It is published even if the store fails."""
        await self._commit([event], (), shown=[shown or event], is_ending=True)

    def continued_elsewhere(self) -> bool:
        """Return whether another process has logged a turn or an undo since this was last called."""
        found, self._turns_elsewhere = self._turns_elsewhere, False
        return found

    async def _commit(
        self, events: Sequence[Event], consumed: Sequence[str], shown: Sequence[Event] = (), *, is_ending: bool = False
    ) -> None:
        """Commit events. Commits that wait for the lock at the same time go to the store as one batch."""
        is_first = self._batch is None
        batch = self._batch = self._batch or _Batch()
        batch.shown += enumerate(shown, len(batch.events) + 1)
        batch.events += events
        batch.consumed += consumed
        batch.endings += shown if is_ending else ()
        with anyio.CancelScope(shield=True):
            if not is_first:
                await batch.wait()
                return
            if len(self.state.calls) > 1:  # calls that run together tend to end together
                await anyio.lowlevel.cancel_shielded_checkpoint()
            async with self._lock:
                self._batch = None
                with batch:
                    await self._append(batch.events, batch.consumed, batch.shown, batch.endings)

    async def _take_over(self) -> None:
        await self.stored.acquire()
        try:
            await self._catch_up()
            if repairs := list(repair.after_crash(self.state)):
                await self._append(repairs, (), is_repair=True)
        except BaseException:
            await self.stored.release()
            raise

    async def _catch_up(self) -> None:
        known, options = self.state.seq, self.state.options
        state = State() if self._asleep else self.state
        async for row, event in read_log(self.stored, state.seq):
            state.apply(event)
            if self._listener and row.seq > known:
                self._listener.caught_up(self.id, state, event)
            self._turns_elsewhere |= 0 < known < row.seq and isinstance(event, TurnStarted | Undone | events.Redone)
        if self._asleep:
            self.state.restore(state)
            self._asleep = False
        if self._listener and options.cwd and not options.lineage:
            self._listener.reconfigured(self.id, options, self.state.options)

    async def _append(
        self,
        events: Sequence[Event],
        consumed: Sequence[str],
        shown: Sequence[tuple[int, Event]] = (),
        endings: Sequence[Event] = (),
        *,
        is_repair: bool = False,
    ) -> None:
        def may_defer() -> bool:
            """A cancelled turn does not wait for a locked store, except to start work or to confirm a change."""
            if self._as_worker or not (self._turn_scope and self._turn_scope.cancel_called):
                return False
            return not any(isinstance(event, CallRunning | SubagentStarted | Configured) for event in events)

        try:
            await self.stored.append(self.state.seq, [encode(event) for event in events], consumed, may_defer)
        except Exception:
            if self._listener:
                self._listener.logged(self.id, self.state, [(None, event) for event in endings], retitled=False)
            raise
        title, cwd = self.state.title, self.state.options.cwd
        numbered = [(self.state.seq + place, event) for place, event in shown]
        for event in events:
            self.state.apply(event)
            if is_repair and self._listener:
                self._listener.caught_up(self.id, self.state, event)
        if self._listener:  # with no pause since they were applied, so that a replay ends exactly where these begin
            self._listener.logged(self.id, self.state, numbered, retitled=bool(shown) and self.state.title != title)
        if self.state.title != title:
            await self.stored.set_title(self.state.title)
        if self.state.options.cwd != cwd:
            await self.stored.set_cwd(os.path.normpath(self.state.options.cwd))


async def relocate(journal: Journal, cwd: str) -> None:
    """Log the session's new directory, and tell the model. The session must not be open in this process.

    Additional directories inside the old one move with it, and those that are gone are dropped.
    """
    async with journal.held():
        options = journal.state.options
        old = os.path.normpath(options.cwd)
        directories = [
            os.path.normpath(os.path.join(cwd, os.path.relpath(each, old))) if is_within(each, old) else each
            for each in options.directories
        ]
        moved = replace(options, cwd=cwd, directories=tuple(filter(os.path.isdir, directories)))
        note = f"The working directory has moved from {old} to {cwd}. Use the new path from now on."
        await journal.commit(events.Configured(moved), events.Noted(note))
