"""The events that close what was left open, by a crash or by a turn that ended early. Nothing is run again."""

from collections.abc import Iterator
from typing import Literal

from acp_protocol.values.messages import StopReason, Text
from acp_protocol.values.progress import Fault
from acp_protocol.values.tools import ToolView
from acp_runtime.log import events
from acp_runtime.log.state import State

Cause = Literal["cancelled", "interrupted"]

INTERRUPTED = Fault("interrupted", "the agent's process ended during this turn")
_CAUSES = {"cancelled": "The call was cancelled", "interrupted": "The agent's process ended"}
_NOT_INTERRUPTED = "Subagent {} was not interrupted. Waiting for it gives its report."


def abandon(turn: str | None, call: str, cause: Cause, *, running: bool) -> events.CallClosed:
    """Return the event that closes a call which has no result."""
    when = "after the tool had started. It may have had some of its effect" if running else "before the tool started"
    return events.CallClosed(turn, call, cause, (Text(f"{_CAUSES[cause]} {when}."),))


def deferred(turn: str | None, call: str) -> events.CallClosed:
    return events.CallClosed(turn, call, "deferred", (Text("The call waits for approval."),))


def close_calls(state: State, turn: str | None, cause: Cause, *, pausing: bool = False) -> Iterator[events.Event]:
    """Yield the events that close each unanswered call of a turn, or of no turn. `pausing` spares those not begun.

    A reply that was still streaming is closed first, as far as the calls that had begun. A refusal that was waiting
    for them takes effect last.
    """
    if turn and state.turn and (started := state.history.started_reply):
        why: StopReason = "cancelled" if cause == "cancelled" else "error"
        yield events.Replied(turn, state.turn.reply, started, why, already_logged=state.turn.logged)
    for call, opened in state.calls.items():
        if opened.turn == turn:
            is_deferred = pausing and state.can_resume_at(call)
            yield deferred(turn, call) if is_deferred else abandon(turn, call, cause, running=opened.running)
    for use in state.history.unanswered if turn and not pausing else ():
        if use.id not in state.calls:
            yield events.CallOpened(turn, use.id, use.name, {}, ToolView(use.name, "other"))
            yield abandon(turn, use.id, cause, running=use.id in state.half_done)
    if turn and state.is_refused:
        yield events.Refused(turn)


def interruption_note(subagent: str) -> str:
    """Return the note that tells the model that a child's process ended."""
    return f"Subagent {subagent} was interrupted. A message to it lets it go on."


def after_crash(state: State) -> Iterator[events.Event]:
    """Yield the events that close what a dead process left open.

    Work on workers stays open: a remote child for its parent to follow, and its turn for the next worker.
    """
    yield from close_calls(state, None, "interrupted")
    pausing = any(map(state.can_resume_at, state.approvals))
    if state.turn:
        yield from close_calls(state, state.turn.id, "interrupted", pausing=pausing)
    for subagent, child in state.children.items():
        is_the_models = child.started.call is not None and not state.is_in_script(child.started.call)
        if child.started.remote:
            if is_the_models and child.started.call in state.calls:
                yield events.Noted(_NOT_INTERRUPTED.format(subagent))
        elif child.stop_reason is None:
            yield events.SubagentFinished(
                None, subagent, "completed" if child.merged else "error", "", merged=child.merged
            )
            if is_the_models:
                yield events.Noted(_NOT_INTERRUPTED.format(subagent) if child.merged else interruption_note(subagent))
    if state.turn and pausing:
        yield events.TurnFinished(state.turn.id, "awaiting_approval", state.turn.usage)
    elif state.turn and not state.is_remote:
        yield events.TurnFinished(state.turn.id, "error", state.turn.usage, INTERRUPTED)
