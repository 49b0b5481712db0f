"""A session's turns, admitted in the order they arrive and run one at a time."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
lazy from hashlib import sha256

import anyio
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content
from acp_protocol.values.progress import TurnResult
from acp_runtime.base.concurrency import CancelGroup, Pacer
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.budget import Ledger
from acp_runtime.core.runner import Runner
from acp_runtime.core.store_watch import POLL_S
from acp_runtime.core.turn import Turn, admit
from acp_runtime.log.inbox import MAX_ITEMS, Item, cancel_mark
from acp_runtime.ports.options import NO_OVERRIDES, TurnOverrides


class TurnQueue:
    """Admits prompts and steers, stores those that must survive a restart, and runs the turns in order."""

    def __init__(self, runner: Runner, pacer: Pacer, on_launch: Callable[[], None]) -> None:
        self._pacer, self._on_launch = pacer, on_launch
        self._runner, self._context = runner, runner.context
        self._journal, self._inbox = runner.context.journal, runner.context.inbox
        self.pending: dict[str, Turn] = {}  # being admitted, waiting or running
        self._admitted: set[str] = set()
        self._turn_lock = anyio.Lock(fast_acquire=True)
        self._exclusive_work = CancelGroup()
        self._leaving = False
        self.arrivals = CancelGroup()  # input that is being screened

    @property
    def is_being_cancelled(self) -> bool:
        """Whether the running turn has been cancelled and has yet to end."""
        turn = self.pending.get(self._context.state.run or "")
        return turn is not None and turn.scope.cancel_called

    async def submit(
        self,
        content: tuple[Content, ...],
        *,
        output_schema: JsonObject | None = None,
        key: str | None = None,
        traceparent: str | None = None,
        overrides: TurnOverrides = NO_OVERRIDES,
        ledger: Ledger | None = None,
        durable: bool = False,
        interrupt: bool = False,
    ) -> Turn:
        """Queue a turn, or return the one that has this key. `cancel` reaches it from the moment of this call.

        A durable turn is stored by the time this returns, so that it can be acknowledged. If another process is at
        work, it waits its turn in the inbox; any other turn is then refused with `session_busy`.
        """
        if len(self.pending) >= MAX_ITEMS:
            raise Failure("inbox_full", f"{MAX_ITEMS} turns are already waiting in this session")
        item = Item(new_id("turn"), "prompt", content, output_schema, key, traceparent, overrides)
        turn = Turn(item, ledger or self._context.new_ledger())
        self.pending[turn.id] = turn
        try:
            async with self.arrivals.run(), self._inbox.arrival_lock, AsyncExitStack() as lease:
                await self._pacer.wait()
                try:
                    await lease.enter_async_context(self._journal.held())
                except Failure as failure:
                    if not durable or failure.reason != "session_busy" or self._journal.is_elsewhere:
                        raise
                    return await self._submit_elsewhere(turn, interrupt=interrupt)
                turn.behind = await self._queue_stored()
                if earlier := self._with_key(turn):
                    self._drop(turn, Failure("duplicate", "a turn with this key exists"))
                    return earlier
                turn.item = await admit(self._context, turn.item)
                if interrupt:
                    await self.cancel_durably(self._ahead_of(turn))
                self._give_lasting_id(turn)
                await self._launch(turn, store=durable)
        except BaseException as error:
            if turn.id not in self._admitted:
                self._drop(
                    turn, error if isinstance(error, Failure) else Failure("cancelled", "the turn was withdrawn")
                )
            raise
        return turn

    async def adopt(self, turn: Turn) -> None:
        """Run a turn that another process admitted, or continue it if it has begun."""
        await self._launch(turn, store=False)

    async def steer(
        self, content: tuple[Content, ...], *, or_start: bool = True, item_id: str = "", key: str | None = None
    ) -> Turn | None:
        """Add a message to the running turn's next step, and return that turn. With none running, start one."""
        async with self.arrivals.run(), self._inbox.arrival_lock:
            if not or_start and not self._steerable():
                return None
            item = await admit(self._context, Item(item_id or new_id("input"), "steer", content, key=key))
            if (turn := self._steerable()) is None:
                if not or_start:
                    return None
                turn = Turn(replace(item, id=new_id("turn"), kind="prompt"), self._context.new_ledger())
                try:
                    await self._launch(turn, store=True)
                    return turn
                except Failure as failure:
                    if failure.reason != "session_busy":
                        raise
                    turn = None  # the process that is at work finds it in the inbox
            await self._inbox.post(item)
            return turn

    async def inject(self, content: tuple[Content, ...]) -> None:
        async with self._context.requests.run(), self._inbox.arrival_lock:
            await self._inbox.post(await admit(self._context, Item(new_id("input"), "inject", content)))

    async def find(self, turn_id: str) -> Turn:
        """Return a pending or finished turn. A stored one that never ran is queued now, behind earlier ones."""
        if turn_id not in self.pending and turn_id not in self._context.state.results:
            async with self._inbox.arrival_lock, self._journal.held():
                await self._queue_stored()
        if turn := self.pending.get(turn_id) or self._finished(turn_id):
            return turn
        raise _unknown(turn_id)

    def pick_up(self, turn_id: str) -> None:
        """Run a stored turn here as soon as the session is free, unless another process gets to it first."""
        self._context.tasks.start_soon(
            self._settle_later, Turn(Item(turn_id, "prompt", ()), self._context.new_ledger())
        )

    async def result_of(self, turn_id: str) -> TurnResult:
        """Wait for a turn, whichever process runs it. A stored one runs here, if the session becomes free first."""
        while (turn := await self._find_unless_elsewhere(turn_id)) is None:
            async with self._context.requests.run():
                await anyio.sleep(POLL_S)
        return await turn.result()

    async def cancel_turn(self, turn_id: str) -> None:
        """Cancel one turn durably, whichever process has it."""
        if turn := await self._find_unless_elsewhere(turn_id):
            await self.cancel_durably([turn])
        else:
            await self._inbox.post(cancel_mark(turn_id))

    async def stored_prompts(self) -> list[Item]:
        """Return the stored prompts that have yet to run."""
        items = {item.id: item for item in await self._inbox.items()}
        prompts = (item for item in items.values() if item.kind == "prompt" and not self._has_begun(item.id))
        return [item for item in prompts if cancel_mark(item.id).id not in items]

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """Hold the session between turns. Raises `session_busy` if one is pending, and `cancelled` after `cancel`."""
        if self.pending or self._turn_lock.locked():
            raise Failure("session_busy", "the session is at work: wait for its turn to end, or cancel it")
        async with self._turn_lock, self._journal.held(), self._exclusive_work.run():
            yield

    def cancel(self) -> None:
        self._exclusive_work.cancel()
        self.arrivals.cancel()
        for turn in self.pending.values():
            turn.cancel()

    async def cancel_durably(self, turns: Sequence[Turn] | None = None) -> None:
        """Cancel these turns, or all, and mark those that are stored or are running elsewhere, so that they stop."""
        ids = None if turns is None else {turn.id for turn in turns}
        for turn in turns or ():
            turn.cancel()
        for item in await self.stored_prompts():
            if ids is None or item.id in ids:
                await self._inbox.post(cancel_mark(item.id))
        if ids is None and not self._journal.is_held:
            await self._journal.refresh()  # after the inbox, since a turn moves from there to the log
            for turn_id in self._context.state.open_turns():
                await self._inbox.post(cancel_mark(turn_id))

    def leave_stored_turns(self) -> None:
        """From now on, a stored turn that has not started stays stored, for whoever opens the session next."""
        self._leaving = True

    async def settled(self) -> None:
        for turn in list(self.pending.values()):
            await turn.settled()
        async with self._turn_lock:
            pass

    async def _submit_elsewhere(self, turn: Turn, *, interrupt: bool) -> Turn:
        """Store a turn behind another process's work, and return a handle that waits for it."""
        waiting, key = await self._inbox.items(), turn.item.key
        await self._journal.refresh()
        keys = {item.key: item.id for item in waiting if item.kind == "prompt"} | self._context.state.keys
        if key is None or (turn_id := keys.get(key)) is None:
            turn.item = await admit(self._context, turn.item)
            if interrupt:
                await self.cancel_durably()
            self._give_lasting_id(turn)
            await self._inbox.post(turn.item)
            turn_id = turn.id
        del self.pending[turn.id]
        turn.item = replace(turn.item, id=turn_id)
        self._context.tasks.start_soon(self._settle_later, turn)
        return turn

    async def _settle_later(self, turn: Turn) -> None:
        try:
            turn.settle(await self.result_of(turn.id))
        except Failure as failure:
            turn.settle(failure)

    async def _find_unless_elsewhere(self, turn_id: str) -> Turn | None:
        """Return a turn as `find` does, or None if it is running in another process or waiting behind one."""
        try:
            return await self.find(turn_id)
        except Failure as failure:
            if failure.reason != "session_busy":
                raise
        is_stored = any(item.id == turn_id for item in await self._inbox.items())
        await self._journal.refresh()
        if not (is_stored or self._has_begun(turn_id)):
            raise _unknown(turn_id)
        return self._finished(turn_id)

    def _give_lasting_id(self, turn: Turn) -> None:
        """Name a turn after its idempotency key, so that two processes that race with one key store one turn."""
        if turn.item.key is not None:
            del self.pending[turn.id]
            digest = sha256(encode([self._context.id, turn.item.key])).hexdigest()
            turn.item = replace(turn.item, id=f"turn_{digest[:24]}")
            self.pending[turn.id] = turn

    def _has_begun(self, turn_id: str) -> bool:
        return turn_id == self._context.state.run or turn_id in self._context.state.results

    def _steerable(self) -> Turn | None:
        return next((turn for turn in self.pending.values() if turn.steerable and turn.id in self._admitted), None)

    def _ahead_of(self, turn: Turn) -> list[Turn]:
        return [other for other in self.pending.values() if other.id in self._admitted and other is not turn]

    def _with_key(self, turn: Turn) -> Turn | None:
        if (key := turn.item.key) is None:
            return None
        waiting = next((other for other in self._ahead_of(turn) if other.item.key == key), None)
        return waiting or self._finished(self._context.state.keys.get(key, ""))

    def _finished(self, turn_id: str) -> Turn | None:
        if (result := self._context.state.results.get(turn_id)) is None:
            return None
        turn = Turn(Item(turn_id, "prompt", ()), self._context.new_ledger())
        turn.settle(result)
        return turn

    async def _queue_stored(self) -> set[str]:
        """Queue the turns that an earlier process stored, and return the ids of the other waiting items."""
        items = {item.id: item for item in await self._inbox.items()}
        joining: set[str] = set()
        for item in items.values():
            if item.joins:
                joining.add(item.id)
            elif item.kind == "prompt" and item.id in self._context.state.results:
                await self._inbox.withdraw(item.id)  # a second process stored it again, just as the first began it
            elif item.kind == "prompt" and item.id not in self.pending:
                turn = Turn(item, self._context.new_ledger())
                turn.behind = set(joining)
                if cancel_mark(item.id).id in items:
                    turn.cancel()
                await self._launch(turn, store=False, is_stored=True)
        return joining

    async def _launch(self, turn: Turn, *, store: bool, is_stored: bool = False) -> None:
        with anyio.CancelScope(shield=True):
            async with self._journal.held():
                if store:
                    await self._inbox.post(turn.item)
                await self._journal.hold()
        self.pending[turn.id] = turn
        self._admitted.add(turn.id)
        self._on_launch()
        self._context.tasks.start_soon(self._run, turn, store or is_stored)

    async def _run(self, turn: Turn, is_stored: bool) -> None:
        outcome: TurnResult | Failure = Failure("shutdown", "the server is ending; the turn stays queued")
        with anyio.CancelScope(shield=True):  # a turn ends only through its own scope, so that it is always closed
            async with self._turn_lock:
                try:
                    if not (is_stored and self._leaving):
                        with self._pacer.running(), self._journal.for_turn(turn.scope):
                            outcome = await self._runner.run(turn)
                except Failure as failure:
                    outcome = failure
                await self._journal.release()
                self._drop(turn, outcome)

    def _drop(self, turn: Turn, outcome: TurnResult | Failure) -> None:
        self._admitted.discard(turn.id)
        if self.pending.pop(turn.id, None):
            turn.settle(outcome)


def _unknown(turn_id: str) -> Failure:
    return Failure("unknown_turn", f"this session has no turn {turn_id[:100]!r}")
