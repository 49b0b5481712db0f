"""A session's stored log, its fold and its live progress, kept in step."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import cast

import anyio
import anyio.lowlevel
import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values import progress
from acp_protocol.values.base import decoder_of
from acp_protocol.values.capabilities import ProgressSink
from acp_protocol.values.progress import ProgressEvent, Titled
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.log import events, repair
from acp_runtime.log.events import CallRunning, Configured, Event, Forked, SubagentStarted, TurnStarted, Undone
from acp_runtime.log.progress import to_progress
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


class _Batch:
    """Events that are committed as one. Those who join share the fate of the block that it guards."""

    def __init__(self, events: Sequence[Event], consumed: Sequence[str]) -> None:
        self.events, self.consumed = [*events], [*consumed]
        self._ended: anyio.Event | None = None
        self._error: BaseException | None = None

    async def join(self, events: Sequence[Event], consumed: Sequence[str]) -> None:
        self.events += events
        self.consumed += consumed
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
    def __init__(
        self, stored: StoredSession, sink: ProgressSink, state: State | None = None, *, as_worker: bool = False
    ) -> None:
        self.id = stored.id
        self.stored = stored
        self.state = state or State()
        self.sink = sink
        self._lock = anyio.Lock(fast_acquire=True)
        self._holds = 0
        self._leased = False
        self._batch: _Batch | None = None
        self._asleep = self._turns_elsewhere = False
        self._as_worker = as_worker
        self.turn_scope: anyio.CancelScope | None = None  # of the turn that is running
        self.on_idle: Callable[[], None] = lambda: None
        self.on_work_found: Callable[[], Awaitable[None]] | None = None  # with the lease, what repair has left open

    @property
    def is_elsewhere(self) -> bool:
        """Whether only a worker may write it, even while its lease is free."""
        return self.state.is_remote and not self._as_worker

    @classmethod
    async def create(
        cls,
        store: Store,
        sink: ProgressSink,
        session_id: str,
        options: SessionOptions,
        source: tuple[str, State] | None = None,
    ) -> "Journal":
        """A new session, or a fork of `source`, whose log is neither read nor copied."""
        state = source[1].copy_for_fork() if source else State()
        base = (source[0], state.seq) if source else None
        first: list[Event] = [Forked(source[0]), Configured(options)] if source else [Configured(options)]
        for event in first:
            state.apply(event)
        parent = options.lineage.parent if options.lineage else None
        new = NewSession(session_id, os.path.normpath(options.cwd), state.title, parent, base)
        return cls(await store.create(new, [encode(event) for event in first]), sink, state)

    async def refresh(self) -> None:
        """Catch up with what other processes wrote and, unless one is still at work, mend what it left open."""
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
            if taken := not self._leased:
                with anyio.CancelScope(shield=True):
                    await self._take_over()
                self._leased = True
            self._holds += 1
        if taken and self.on_work_found and self.state.has_open_work:
            with anyio.CancelScope(shield=True):
                await self.on_work_found()

    async def release(self) -> None:
        self._holds -= 1
        if not self._holds:
            with anyio.CancelScope(shield=True):
                async with self._lock:
                    if self._leased and not self._holds:  # another holder may have come meanwhile
                        self._leased = False
                        with suppress(Failure):  # a store that cannot be reached lets the lease lapse
                            await self.stored.release()
            self.on_idle()

    def sleep(self) -> None:
        """Forget the bulk of the state, unless it is in use. `wake`, `refresh` and `hold` read it back."""
        if not (self._holds or self._lock.locked()):
            self._asleep = True
            self.state.forget_bulk()

    async def wake(self) -> None:
        if self._asleep:
            await self.refresh()

    async def record(self, *events: Event, consumed: Sequence[str] = ()) -> None:
        """Commit, then tell. Only a holder may, and cancellation does not interrupt it."""
        title = self.state.title
        await self.commit(*events, consumed=consumed)
        self.tell(*events)
        if self.state.title and self.state.title != title:
            self.emit(Titled(self.state.title))

    async def close(self, event: Event, shown: Event | None = None) -> None:
        """Record the end of something whose start the client was told. It is told even if the store fails."""
        try:
            await self.commit(event)
        finally:
            self.tell(shown or event)

    async def commit(self, *events: Event, consumed: Sequence[str] = ()) -> None:
        """What is committed while another commit waits for its turn goes to the store with that one."""
        with anyio.CancelScope(shield=True):
            if batch := self._batch:
                await batch.join(events, consumed)
                return
            batch = self._batch = _Batch(events, consumed)
            if len(self.state.calls) > 1:  # calls that run together tend to end together
                await anyio.lowlevel.cancel_shielded_checkpoint()
            async with self._lock:
                self._batch = None
                with batch:
                    await self._append(batch.events, batch.consumed)

    def tell(self, *events: Event) -> None:
        for event in events:
            self.emit_all(to_progress(event, self.state.run))

    def tell_of_options(self, before: SessionOptions) -> None:
        now = self.state.options
        if (now.mode, now.model, now.effort) != (before.mode, before.model, before.effort):
            self.emit(progress.Configured(now.mode, now.model, now.effort))

    def went_on_elsewhere(self) -> bool:
        """Whether, since this was last asked, it has caught up with a turn or an undo that its client has not seen."""
        found, self._turns_elsewhere = self._turns_elsewhere, False
        return found

    def emit(self, event: ProgressEvent) -> None:
        self.sink.emit(self.id, event)

    def emit_all(self, events: Iterable[ProgressEvent]) -> None:
        for event in events:
            self.sink.emit(self.id, event)

    async def drain(self) -> None:
        await self.sink.drain()

    async def _take_over(self) -> None:
        await self.stored.acquire()
        try:
            await self._catch_up()
            if mended := list(repair.after_crash(self.state)):
                await self._append(mended, ())
        except BaseException:
            await self.stored.release()
            raise

    async def _catch_up(self) -> None:
        known, options = self.state.seq, self.state.options
        state = State() if self._asleep else self.state
        async for row, event in read_log(self.stored, state.seq):
            state.apply(event)
            self._turns_elsewhere |= 0 < known < row.seq and isinstance(event, TurnStarted | Undone)
        if self._asleep:
            self.state.become(state)
            self._asleep = False
        if options.cwd and not options.lineage:
            self.tell_of_options(options)

    async def _append(self, events: Sequence[Event], consumed: Sequence[str]) -> None:
        def may_defer() -> bool:
            """A cancelled turn does not wait for a locked store, except to start work or to confirm a change."""
            if self._as_worker or not (self.turn_scope and self.turn_scope.cancel_called):
                return False
            return not any(isinstance(event, CallRunning | SubagentStarted | Configured) for event in events)

        await self.stored.append(self.state.seq, [encode(event) for event in events], consumed, may_defer)
        title, cwd = self.state.title, self.state.options.cwd
        for event in events:
            self.state.apply(event)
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
