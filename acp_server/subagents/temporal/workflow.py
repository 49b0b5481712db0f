"""A child's workflow: its turns in order, each an activity that moves to another worker if heartbeats stop."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

WORKFLOW, SIGNAL, ACTIVITY = "acp-server.subagent", "assign", "acp-server.turn"
MAX_ATTEMPTS = 20  # so that a turn that crashes its worker is not retried for ever

_RETRIES = RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=2), maximum_attempts=MAX_ATTEMPTS)
_LONGEST_TURN = timedelta(days=30)  # Temporal requires a limit; heartbeats detect a dead worker

Faults = dict[str, list[str]]  # a reason and a message, by the turn that failed


# The sandbox costs time on each task, and nothing here reads the clock or does I/O.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class SubagentWorkflow:
    """Runs a child's turns. It ends when none is left, and the child's next turn starts it again."""

    def __init__(self) -> None:
        self._assignments: dict[str, dict[str, Any]] = {}

    @workflow.signal(name=SIGNAL)
    def assign(self, assignment: dict[str, Any]) -> None:
        self._assignments.setdefault(assignment["turn"], assignment)  # a parent that comes back sends it again

    @workflow.run
    async def run(self, heartbeat_timeout_s: float) -> Faults:
        faults: Faults = {}
        while self._assignments:
            turn, assignment = next(iter(self._assignments.items()))
            try:
                await workflow.execute_activity(
                    ACTIVITY,
                    assignment,
                    start_to_close_timeout=_LONGEST_TURN,
                    heartbeat_timeout=timedelta(seconds=heartbeat_timeout_s),
                    retry_policy=_RETRIES,
                )
            except ActivityError as error:
                faults[turn] = _fault(error.cause)
            del self._assignments[turn]
        return faults


def _fault(cause: BaseException | None) -> list[str]:
    if isinstance(cause, ApplicationError) and cause.non_retryable and cause.type:
        return [cause.type, cause.message]
    return ["worker_failed", f"{MAX_ATTEMPTS} attempts at its turn failed, the last with: {cause}"]
