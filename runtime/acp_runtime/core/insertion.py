"""Getting a message into a conversation that may be under way, and knowing for certain whether it got there."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from acp_protocol.values import progress
from acp_protocol.values.messages import Content
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.context import Context
from acp_runtime.core.queue import TurnQueue
from acp_runtime.core.turn import Turn


class _InputWatch:
    """A subscriber that waits for one message to be logged."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.inserted = anyio.Event()

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.Input) and event.message == self.message:
            self.inserted.set()

    async def drain(self) -> None:
        """Nothing is queued."""


class Inserter:
    """Sends a message as a steer or as a new turn, and waits until it is in the log."""

    def __init__(self, context: Context, turns: TurnQueue) -> None:
        self._context, self._turns = context, turns
        self._expected: set[str] = set()

    async def insert(
        self,
        read: Callable[[], Awaitable[tuple[Content, ...]]],
        key: str | None,
        traceparent: str | None,
        in_order: anyio.Lock,
    ) -> str:
        """Add a message to the running turn at its next step or, failing that, start one. Returns the message's id.

        It raises, also on cancellation, only if the message is not in the conversation and never will be.
        """
        message, content, inbox = new_id("input"), None, self._context.inbox
        with self._expecting(message) as inserted:
            while not inserted.is_set():
                try:
                    async with in_order:
                        content = content or await read()
                        turn = await self._turns.steer(content, or_start=False, item_id=message, key=key)
                        if turn is None:
                            return await self._start(content, key, traceparent)
                    await _until(inserted, turn)
                except anyio.get_cancelled_exc_class():
                    with suppress(Failure):
                        await inbox.withdraw(message)
                    if not inserted.is_set():
                        raise
                if not inserted.is_set():
                    await inbox.withdraw(message)
        return message

    async def _start(self, content: tuple[Content, ...], key: str | None, traceparent: str | None) -> str:
        inbox = self._context.inbox
        await self._turns.settled()  # a queued turn is stored even if it is cancelled, so wait out here
        for item in await inbox.items():
            # One that missed its turn is its sender's to take back or send again, as is a try that a crash left behind.
            if item.id in self._expected or (key is not None and item.kind == "steer" and item.key == key):
                await inbox.withdraw(item.id)
        turn = await self._turns.submit(content, key=key, traceparent=traceparent)
        with anyio.CancelScope(shield=True), self._expecting(turn.id) as inserted:
            if self._context.state.run != turn.id:
                await _until(inserted, turn)
                if not inserted.is_set():
                    await turn.result()  # raises if it never started
        return turn.id

    @contextmanager
    def _expecting(self, message: str) -> Iterator[anyio.Event]:
        watch = _InputWatch(message)
        self._expected.add(message)
        try:
            with self._context.subscribers.subscribed(watch):
                yield watch.inserted
        finally:
            self._expected.discard(message)


async def _until(inserted: anyio.Event, turn: Turn) -> None:
    """Wait until the message is inserted, or the turn has ended."""

    async def watch_turn() -> None:
        await turn.settled()
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        race.start_soon(watch_turn)
        await inserted.wait()
        race.cancel_scope.cancel()
