"""Ending a remote child's turn that no worker is going to finish."""

from msgspec.structs import replace

from acp_protocol.values.messages import StopReason, Usage
from acp_protocol.values.progress import Fault
from acp_runtime.log import events
from acp_runtime.log.inbox import Inbox, Item
from acp_runtime.log.journal import Journal

LOST = Fault("interrupted", "its worker ended during this turn")


async def stored_prompt(journal: Journal, turn: str) -> Item | None:
    """Return the turn's prompt from the inbox. It may be a steer that came too late for the turn before."""
    return next((replace(item, kind="prompt") for item in await Inbox(journal).items() if item.id == turn), None)


async def end_other_turn(journal: Journal, turn: str) -> None:
    """Close a different turn that a dead worker left open."""
    if (open_turn := journal.state.turn) and open_turn.id != turn:
        await journal.commit(events.TurnFinished(open_turn.id, "error", open_turn.usage, LOST))


async def end_turn(journal: Journal, turn: str, stop_reason: StopReason, usage: Usage, fault: Fault | None) -> None:
    """Log the turn's end, so that no worker can resume it. Raises `session_busy` while a worker holds the lease."""
    async with journal.held():
        state, opening = journal.state, list[events.Event]()
        if turn in state.results:
            return
        await end_other_turn(journal, turn)
        if state.turn is None:
            prompt = await stored_prompt(journal, turn)
            opening = [events.TurnStarted(turn, state.options.agent), *(prompt.logged(turn) if prompt else ())]
        await journal.commit(*opening, events.TurnFinished(turn, stop_reason, usage, fault), consumed=[turn])
