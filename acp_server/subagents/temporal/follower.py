"""The parent's side of a remote run: it sends each turn to Temporal, and follows the child's log to its end."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import assert_never

import anyio
from msgspec.structs import astuple, replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import AcquireBudget, RecordUsage, ResolveModel
from acp_protocol.values.messages import Content, StopReason, Usage
from acp_protocol.values.progress import Fault, TurnResult
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.provider import ChildSession
from acp_runtime.core.turn import admit
from acp_runtime.log import events
from acp_runtime.log.inbox import Item
from acp_runtime.log.journal import Journal
from acp_runtime.log.progress import to_replayed_progress
from acp_runtime.log.state import State
from acp_runtime.permissions.grants import Grants
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import SessionHead
from acp_server.subagents.temporal import relay
from acp_server.subagents.temporal.answering import Answerer
from acp_server.subagents.temporal.assignment import Assignment, Budget, Permissions
from acp_server.subagents.temporal.connection import TemporalConnection
from acp_server.subagents.temporal.ending import end_turn
from acp_server.subagents.temporal.log_tail import LogTail, spending
from acp_server.subagents.temporal.poller import Poller, retry_during_outage

CANCEL_SECONDS = 5  # how long a cancel waits for a worker that has the lease and does not react
_RETRY_SECONDS = 2


class Follower:
    def __init__(
        self,
        temporal: TemporalConnection,
        poller: Poller,
        parent: Context,
        child: ChildSession,
        turn: str,
        ledger: Ledger,
    ) -> None:
        self._temporal, self._parent, self._child, self._slot = temporal, parent, child.context, child.slot
        self._poller, self._turn, self._ledger = poller, turn, ledger
        self._tail = LogTail(parent.services.store, child.journal.stored, self._on_event, first=turn)
        self._missed: list[tuple[LogTail, events.Event]] | None = []  # while catching up with an earlier process
        self._output_schema: JsonObject | None = None
        self._following = anyio.CancelScope()
        self._draining = anyio.CancelScope()
        self._pause = anyio.CancelScope()  # cancel it to poll again at once
        self._give_up_at = math.inf  # finite once it is cancelled
        self._fault: Fault | None = None  # why no worker will finish the turn
        self._sent: set[relay.Message] = set()
        self._steerable = True

    async def begin(self, content: tuple[Content, ...], output_schema: JsonObject | None) -> None:
        self._missed, self._output_schema = None, output_schema
        await self._child.inbox.post(await admit(self._child, Item(self._turn, "prompt", content, output_schema)))

    async def result(self) -> TurnResult | None:
        with self._following:
            while True:
                if (result := await self._follow_turn()) is None:
                    return TurnResult("cancelled", "", self._ledger.usage)
                if result.stop_reason != "completed" or not await self._has_next_turn():
                    return replace(result, usage=self._ledger.usage)
        return None

    async def steer(self, content: tuple[Content, ...]) -> bool:
        async with self._child.inbox.arrival_lock:
            if self._steerable:
                item = Item(new_id("turn"), "steer", content, self._output_schema)
                await self._child.inbox.post(await admit(self._child, item))
            return self._steerable

    async def rebind(self) -> None:
        options = self._parent.options
        await relay.send(self._child.inbox, relay.Bind(options.mode, options.directories, options.tool_filter))

    def cancel(self) -> None:
        if self._following.cancel_called:
            return
        self._draining.cancel()
        self._steerable = False
        self._give_up_at = min(self._give_up_at, anyio.current_time() + CANCEL_SECONDS)
        self._pause.cancel()

    def leave(self) -> None:
        if not self._cancelled:  # a cancel that was asked for is still passed on
            self._following.cancel()

    @property
    def _cancelled(self) -> bool:
        return self._give_up_at < math.inf

    async def _follow_turn(self) -> TurnResult | None:
        """Follow the turn to its end, and return its result. Return None if its worker did not see a cancel in time."""
        config, grants = self._temporal.config, Grants(self._temporal.settings.folders.grants)
        self._fault = None
        async with background() as tasks:
            answerer = Answerer(self._child, self._ledger.tree.quota, grants, config.parent_timeout_s, tasks)
            dispatched = False
            seen: Mapping[str, SessionHead] = {}
            while anyio.current_time() < self._give_up_at:
                self._pause = anyio.CancelScope()
                try:
                    await self._read(seen, answerer)
                    if self._tail.has_ended(self._turn):
                        break
                    await self._forward_limits()
                    if not dispatched:
                        await self.rebind()
                        dispatched = True
                        tasks.start_soon(self._dispatch)
                except Failure as failure:  # the worker may still be running, so the turn is not over
                    self._parent.feed.notice_once(
                        f"Subagents on workers cannot be followed just now: {failure.message}"
                    )
                seen = {}
                with self._pause:
                    seen = await self._poller.next_heads(self._tail.positions())
        result = self._tail.state.results.get(self._turn)
        if result is None and relay.Cancel(self._turn) not in self._sent:
            self._parent.tasks.start_soon(self._cancel_during_outage)
        self._steerable &= result is not None and result.stop_reason == "completed"
        return result

    async def _read(self, seen: Mapping[str, SessionHead], answerer: Answerer) -> None:
        """Read the inbox and each log that may have grown, which includes any that is missing from `seen`."""
        own, started = seen.get(self._child.id), self._tail.state.run == self._turn
        # Read the inbox first, so that a call is always announced before the user is asked about it.
        waiting = (
            relay.messages(await self._child.inbox.items()) if started and (not own or own.has_inbox_items) else {}
        )
        if waiting or any(k not in seen or seen[k].last_seq > seq for k, seq in self._tail.positions().items()):
            await self._tail.read()
        missed, self._missed = self._missed, None
        for tail, event in missed or ():
            if _is_open(tail.state, event):
                self._emit(tail, event)
        self._turn = self._tail.turn if self._turn in self._tail.state.results and self._tail.turn else self._turn
        answerer.update(waiting)

    async def _forward_limits(self) -> None:
        if (
            refusal := self._temporal.refusal
        ):  # the session was reopened by a client whose capabilities a worker cannot ask
            self._parent.feed.notice_once(f"Subagents on workers are stopped: {refusal.message}")
            self.cancel()
        if self._cancelled:
            await self._send_once(relay.Cancel(self._turn))
            await self._end("cancelled")
        elif self._fault:
            await self._end("error", self._fault)
        elif not (
            allowance := await self._ledger.tree.budget.acquire(AcquireBudget(*self._child.about, "", 0))
        ).granted:
            await self._send_once(relay.Exhausted(self._turn, allowance.reason))

    async def _cancel_during_outage(self) -> None:
        """Keep trying to deliver the cancel, or the worker would go on with the turn when the store is back."""
        with suppress(Failure):
            await (await self._temporal.service()).withdraw(self._temporal.tenant, self._child.id)
        with suppress(Failure):
            await retry_during_outage(self._forward_limits, self._poller.poll_s)

    async def _send_once(self, message: relay.Cancel | relay.Exhausted) -> None:
        if message not in self._sent:
            await relay.send(self._child.inbox, message, f"{type(message).__name__} {self._turn}")
            self._sent.add(message)

    async def _end(self, stop_reason: StopReason, fault: Fault | None = None) -> None:
        """End the turn in the child's log, unless a worker holds the lease. A later worker then has nothing to do."""
        journal = Journal(await self._parent.services.store.open(self._child.id), as_worker=True)
        try:
            await end_turn(journal, self._turn, stop_reason, self._ledger.usage, fault)
            self._pause.cancel()
        except Failure as failure:
            if failure.reason != "session_busy":
                raise

    async def _dispatch(self) -> None:
        async with self._slot.taken():
            while not self._cancelled and not self._fault:
                try:
                    assignment = await _assignment(self._temporal, self._child, self._turn, self._ledger)
                    service = await self._temporal.service()
                    self._fault = await service.run(assignment, self._parent.feed.notice_once)
                except Failure as failure:
                    if failure.reason not in ("temporal_unreachable", "missing_extra"):
                        self._fault = Fault(failure.reason, failure.message)
                    else:
                        self._parent.feed.notice_once(f"Subagents on workers may be held up: {failure.message}")
                        await anyio.sleep(_RETRY_SECONDS)
            self._pause.cancel()

    async def _has_next_turn(self) -> bool:
        """Move on to the next turn, if any: a message that was accepted as the turn ended gets a turn of its own."""
        async with self._child.inbox.arrival_lock:
            late = [item.id for item in await self._child.inbox.items() if item.kind == "steer"]
            await self._tail.read()  # an earlier process may have handed that turn out
            following = self._tail.turn if self._tail.turn != self._turn else next(iter(late), None)
            if following and self._steerable:
                self._turn = following
                return True
            self._steerable = False
            return False

    async def _on_event(self, tail: LogTail, event: events.Event) -> None:
        self._child.subscribers.mark_published(tail.id, tail.state.seq)
        if self._missed is None:
            self._emit(tail, event)
        else:
            self._missed.append((tail, event))
        if spent := spending(event):
            await self._charge(tail, spent)
        elif isinstance(event, events.TurnFinished) and tail is self._tail:
            # Where a provider reports no usage, only the turn's total holds the worker's estimate.
            pairs = zip(astuple(event.usage), astuple(self._ledger.usage), strict=True)
            if (rest := Usage(*(max(0, total - counted) for total, counted in pairs))).total:
                await self._charge(tail, Charge(rest))
        if not self._cancelled:
            with anyio.CancelScope() as self._draining:
                await self._child.feed.drain()

    def _emit(self, tail: LogTail, event: events.Event) -> None:
        for progress in to_replayed_progress(event):
            self._child.subscribers.emit(tail.id, progress)

    async def _charge(self, tail: LogTail, charge: Charge) -> None:
        self._ledger.add(charge)
        model = tail.state.config.model if tail.state.config else ""
        with suppress(Failure):
            about = tail.id, tail.state.options.agent
            record = RecordUsage(*about, None, model, charge.usage, charge.cost_usd, charge.estimated)
            await self._ledger.tree.budget.record(record)


async def _assignment(temporal: TemporalConnection, child: Context, turn: str, ledger: Ledger) -> Assignment:
    """Return what a worker needs to know to run the child's turn."""
    definition, config, tree = await child.definition(), temporal.settings.config, ledger.root
    model = await child.host.model.resolve(
        ResolveModel(*child.about, "subagent", definition.model, child.options.model)
    )
    child.feed.notice_once(*filter(None, [model.notice]))
    return Assignment(
        tenant=temporal.tenant,
        session=child.id,
        turn=turn,
        definition=definition,
        model=model.model,
        limits=child.services.limits,
        budget=Budget(config.limits.max_tokens, config.limits.max_cost_usd, tree.usage, tree.spent.cost_usd),
        permissions=Permissions.of(temporal.settings.rules),
        needs_hooks=child.services.hooks is not None,
        parent_timeout_s=temporal.config.parent_timeout_s,
    )


def _is_open(state: State, event: events.Event) -> bool:
    """Return whether the event began something that has not ended, which a client must therefore be told of."""
    match event:
        case events.TurnStarted():
            return event.turn == state.run
        case events.CallOpened() | events.CallRunning():
            return event.call in state.calls
        case events.SubagentStarted():
            child = state.children[event.subagent]
            return child.started is event and child.stop_reason is None
        case (
            events.Configured()
            | events.Forked()
            | events.Imported()
            | events.Attached()
            | events.Planned()
            | events.Said()
            | events.Noted()
            | events.Replied()
            | events.Replying()
            | events.Charged()
            | events.Refused()
            | events.Shortened()
            | events.ImagesDropped()
            | events.Pruned()
            | events.Compacted()
            | events.ApprovalDeferred()
            | events.ApprovalAnswered()
            | events.Granted()
            | events.ScriptStarted()
            | events.GoalChecked()
            | events.CallClosed()
            | events.SubagentFinished()
            | events.TurnFinished()
            | events.Undone()
            | events.Redone()
            | events.FileEvent()
        ):
            return False
        case _:
            assert_never(event)
