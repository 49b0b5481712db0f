"""A child as Temporal sees it: its turns in order, each an activity that passes on when its worker falls silent."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

WORKFLOW, SIGNAL, ACTIVITY = "acp-server.subagent", "assign", "acp-server.turn"
MAX_ATTEMPTS = 20  # so that a turn that kills its worker does not go round for ever

_RETRIES = RetryPolicy(timedelta(seconds=0.25), maximum_interval=timedelta(seconds=2), maximum_attempts=MAX_ATTEMPTS)
_LONGEST_TURN = timedelta(days=30)  # Temporal wants a limit; heartbeats are what tells that a worker lives

Faults = dict[str, list[str]]  # a reason and a message, by the turn that failed


# Nothing here reads a clock or the world, which is what the sandbox would guard against at a cost for each task.
@workflow.defn(name=WORKFLOW, sandboxed=False)
class SubagentWorkflow:
    """It ends when it has no turn left, and the child's next turn starts it anew."""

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
