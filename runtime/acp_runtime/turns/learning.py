"""Telling the host how a turn went."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from acp_protocol.values.capabilities import RecordExperience, TurnComplete
from acp_protocol.values.messages import StopReason, text_of
from acp_protocol.values.progress import Fault
from acp_runtime.concurrency import together
from acp_runtime.context import Context
from acp_runtime.failure import Failure
from acp_runtime.log.repair import INTERRUPTED
from acp_runtime.turns.metering import SETTLE_SECONDS
from acp_runtime.turns.turn import Turn


async def learn_from(session: Context, turn: Turn, stop_reason: StopReason, fault: Fault | None) -> None:
    host, progress = session.host, session.state.turn
    if not (host.experience or host.learning):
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
            session.notice(f"{what} was not recorded: {failure.message}")

    jobs = []
    if host.experience and not stopped:
        outcome = fault.message if fault else progress.text or stop_reason
        experience = RecordExperience(*session.about, task, outcome, stop_reason == "completed")
        jobs.append(partial(tell, "The experience", partial(host.experience.record, experience)))
    if host.learning:
        lesson = TurnComplete(
            *session.about, task, progress.text, tuple(progress.tools), turn.ledger.usage, stop_reason
        )
        jobs.append(partial(tell, "The turn's lesson", partial(host.learning.turn_complete, lesson)))
    # The outcome is settled. A cancel now only ends the wait, and a cancelled turn hardly waits.
    with anyio.move_on_after(SETTLE_SECONDS if stopped else None) as turn.scope:
        await together(jobs)
