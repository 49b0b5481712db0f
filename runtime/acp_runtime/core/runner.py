"""Starting and finishing a turn around its driver, and telling the host how it went."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import anyio
import anyio.lowlevel
from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.capabilities import RecordExperience, TurnComplete
from acp_protocol.values.messages import StopReason, text_of
from acp_protocol.values.progress import Fault, TurnResult
from acp_runtime.base.concurrency import together
from acp_runtime.base.errors import Failure
from acp_runtime.core.context import Context
from acp_runtime.core.metering import SETTLE_SECONDS, OverBudget
from acp_runtime.core.screening import WITHHELD
from acp_runtime.core.slots import Slot
from acp_runtime.core.stop_conditions import GoalUnmet
from acp_runtime.core.turn import Turn
from acp_runtime.log import events, repair
from acp_runtime.log.inbox import cancel_mark
from acp_runtime.log.repair import INTERRUPTED

log = logging.getLogger(__name__)
_STOP_REASONS: dict[type[Failure], StopReason] = {OverBudget: "budget", GoalUnmet: "goal_unmet"}
_OUT_OF_STEPS = Fault("goal_unmet", "the goal's check failed, and the turn has taken all the steps that it may")


class Driver(Protocol):
    """Does the work of a turn: our own loop, another agent over ACP, or a worker."""

    @property
    def stays_open(self) -> bool:
        """Whether it holds something between turns that the log could not bring back."""

    async def drive(self, turn: Turn) -> StopReason:
        """Take the open turn from its logged input to its end, or raise `Failure`. It may be cancelled."""

    async def reconfigured(self) -> None:
        """Apply changed options. Raises `Failure` if the work under way cannot be made to obey them."""

    async def aclose(self) -> None: ...


class Runner(Struct, frozen=True):
    """Logs a turn's start, lets the driver work, and logs its end, whatever happens."""

    context: Context
    driver: Driver
    slot: Slot
    before_turn: Callable[[], Awaitable[None]]

    async def run(self, turn: Turn) -> TurnResult:
        """Run a turn to its end. Raises `Failure` only if its start cannot be stored."""
        await self.before_turn()
        with self.context.charging(turn.ledger):
            return await self._run(turn)

    async def _run(self, turn: Turn) -> TurnResult:
        context = self.context
        if context.state.run != turn.id:  # or else a worker goes on with what another began
            paused = context.state.paused if turn.item.answer else None
            started = events.TurnStarted(
                turn=turn.id,
                agent=context.options.agent,
                output_schema=turn.item.output_schema,
                traceparent=turn.item.traceparent,
                resumes=turn.item.answer is not None,
                overrides=(paused or turn.item).overrides,
            )
            async with context.inbox.delivery_lock:
                waiting = await context.inbox.items() if turn.behind else []
                items = [*(item for item in waiting if item.id in turn.behind), turn.item]
                consumed = [*items, cancel_mark(turn.id)] if turn.scope.cancel_called else items
                logged = (event for item in items for event in item.logged(turn.id))
                await context.journal.record(started, *logged, consumed=[item.id for item in consumed])
        if (logged_turn := context.state.turn) and (max_cost := logged_turn.overrides.max_cost_usd) is not None:
            turn.ledger.limit_cost(max_cost, logged_turn.cost_before)
        context.hooks.halt = None
        stop_reason, fault = await self._drive(turn)
        verdict = context.state.turn.verdict if context.state.turn else None
        if verdict and not verdict.passed and stop_reason in ("max_steps", "budget"):
            stop_reason, fault = "goal_unmet", fault or _OUT_OF_STEPS
        turn.steerable = False
        changes = await context.changes.end_turn()
        await learn_from(context, turn, stop_reason, fault)
        structured = turn.structured if stop_reason == "completed" else None
        finished = events.TurnFinished(turn.id, stop_reason, turn.ledger.usage, fault, structured, changes)
        return await self._finish(turn, finished)

    async def _drive(self, turn: Turn) -> tuple[StopReason, Fault | None]:
        outcome: tuple[StopReason, Fault | None] = "cancelled", None
        try:
            with turn.scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                if (depth := self.context.depth) > (limit := self.context.max_depth):
                    raise Failure("depth_limit", f"this agent is at depth {depth}, and the depth limit is {limit}")
                async with self.slot.taken():
                    outcome = await self.driver.drive(turn), None
        except Failure as failure:
            outcome = _STOP_REASONS.get(type(failure), "error"), Fault(failure.reason, failure.message)
        except Exception as error:
            log.exception("turn %s failed", turn.id)
            outcome = "error", Fault("internal", f"internal error: {error!r}")
        if not turn.scope.cancel_called:
            return outcome
        return ("error", repair.INTERRUPTED) if self.context.interrupted else ("cancelled", None)

    async def _finish(self, turn: Turn, finished: events.TurnFinished) -> TurnResult:
        context, state = self.context, self.context.state
        left = [child.started.title for child in state.children.values() if child.stop_reason is None]
        if left and finished.stop_reason != "cancelled" and not context.interrupted and not context.options.lineage:
            context.feed.notice(f"Subagents still working in the background: {'; '.join(left)}")
        spent, remarks = turn.ledger.spent, context.subscribers.remarks.take(context.id)
        notices = await _storable(context, remarks.notices) if remarks.notices else ()
        cause: repair.Cause = "interrupted" if context.interrupted else "cancelled"
        unanswered = repair.close_calls(
            state, finished.turn, cause, pausing=finished.stop_reason == "awaiting_approval"
        )
        finished = replace(
            finished,
            cost_usd=spent.cost_usd,
            cost_estimated=spent.estimated,
            denied=tuple(remarks.denied),
            notices=notices,
            so_far=events.CostSoFar(state.seq, state.cost_usd, state.cost_estimated),
        )
        try:
            await context.journal.record(*turn.cut_short, *unanswered, finished)
        except Failure as failure:  # the client is told all the same; the log is repaired when the store is back
            fault = Fault(failure.reason, failure.message)
            context.feed.emit_unlogged(events.TurnFinished(finished.turn, "error", finished.usage, fault))
            return TurnResult("error", state.turn.text if state.turn else "", finished.usage, error=fault)
        return state.results[finished.turn]


async def _storable(context: Context, notices: list[str]) -> tuple[str, ...]:
    """Return notices as the gate passes them. The turn's end does not wait long for a slow gate."""
    screened = [WITHHELD] * len(notices)

    async def screen(at: int) -> None:
        screened[at] = await context.screen.text_or_placeholder(notices[at], "context")

    with anyio.move_on_after(SETTLE_SECONDS):
        await together([partial(screen, at) for at in range(len(notices))])
    return tuple(screened)


async def learn_from(context: Context, turn: Turn, stop_reason: StopReason, fault: Fault | None) -> None:
    """Report a finished turn to the host's experience store and learning sink."""
    host, progress = context.host, context.state.turn
    if not (host.experience or host.learning) or stop_reason == "awaiting_approval":
        return
    assert progress
    stopped = stop_reason == "cancelled" or fault == INTERRUPTED  # which says nothing of how the task was going
    if stopped and not progress.steps:
        return  # nothing happened, and a queue of such turns must not wait for the host one by one
    task = text_of(turn.item.content)

    async def tell(what: str, send: Callable[[], Awaitable[object]]) -> None:
        try:
            await send()
        except Failure as failure:
            context.feed.notice(f"{what} was not recorded: {failure.message}")

    jobs = []
    if host.experience and not stopped:
        outcome = fault.message if fault else progress.text or stop_reason
        experience = RecordExperience(*context.about, task, outcome, stop_reason == "completed")
        jobs.append(partial(tell, "The experience", partial(host.experience.record, experience)))
    if host.learning:
        lesson = TurnComplete(
            *context.about, task, progress.text, tuple(progress.tools), turn.ledger.usage, stop_reason
        )
        jobs.append(partial(tell, "The turn's lesson", partial(host.learning.turn_complete, lesson)))
    # The outcome is settled. A cancel now only ends the wait, and a cancelled turn hardly waits.
    with anyio.move_on_after(SETTLE_SECONDS if stopped else None) as turn.scope:
        await together(jobs)
