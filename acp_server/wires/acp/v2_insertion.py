"""Getting a prompt into a conversation that may be under way, and knowing for certain whether it got there."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from acp_protocol.acp.v2 import Prompt
from acp_protocol.values import progress
from acp_protocol.values.base import traceparent_of
from acp_protocol.values.messages import Content
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.session import Session
from acp_runtime.core.turn import Turn


class Inserter:
    def __init__(self) -> None:
        self._expected: dict[str, anyio.Event] = {}

    def hear(self, said: progress.Input) -> None:
        if inserted := self._expected.get(said.message):
            inserted.set()

    async def insert(
        self, session: Session, prompt: Prompt, read: Callable[[], Awaitable[tuple[Content, ...]]], queue: anyio.Lock
    ) -> str:
        """The message's id. It joins the running turn at its next step or, failing that, starts one.

        It raises, also on cancellation, only if the message is not in the conversation and never will be.
        """
        message, key, content, inbox = new_id("input"), prompt.idempotency_key, None, session.context.inbox
        with self._expecting(message) as inserted:
            while not inserted.is_set():
                try:
                    async with queue:
                        content = content or await read()
                        turn = await session.turns.steer(content, or_start=False, item_id=message, key=key)
                        if turn is None:
                            return await self._start(session, content, key, traceparent_of(prompt.meta))
                    await _until(inserted, turn)
                except anyio.get_cancelled_exc_class():
                    with suppress(Failure):
                        await inbox.withdraw(message)
                    if not inserted.is_set():
                        raise
                if not inserted.is_set():
                    await inbox.withdraw(message)
        return message

    async def _start(self, session: Session, content: tuple[Content, ...], key: str | None, trace: str | None) -> str:
        await session.turns.settled()  # a queued turn is stored even if it is cancelled, so wait out here
        for item in await session.context.inbox.items():
            # One that missed its turn is its sender's to take back or send again, as is a try that a crash left behind.
            if item.id in self._expected or (key is not None and item.kind == "steer" and item.key == key):
                await session.context.inbox.withdraw(item.id)
        turn = await session.turns.submit(content, key=key, traceparent=trace)
        with anyio.CancelScope(shield=True), self._expecting(turn.id) as inserted:
            if not (session.state.turn and session.state.turn.id == turn.id):
                await _until(inserted, turn)
                if not inserted.is_set():
                    await turn.result()  # raises if it never started
        return turn.id

    @contextmanager
    def _expecting(self, message: str) -> Iterator[anyio.Event]:
        inserted = self._expected[message] = anyio.Event()
        try:
            yield inserted
        finally:
            del self._expected[message]


async def _until(inserted: anyio.Event, turn: Turn) -> None:
    """Until the message is inserted, or the turn has ended."""

    async def watch_turn() -> None:
        await turn.settled()
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        race.start_soon(watch_turn)
        await inserted.wait()
        race.cancel_scope.cancel()
