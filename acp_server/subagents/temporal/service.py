"""The connection to Temporal, and what a parent asks of it."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import anyio
import msgspec
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from acp_protocol.values.progress import Fault
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_server.settings.schema import TemporalSettings
from acp_server.subagents.temporal.assignment import Assignment
from acp_server.subagents.temporal.workflow import SIGNAL, WORKFLOW, Faults

_ANSWER_SECONDS = 5


class Service:
    def __init__(self, client: Client, config: TemporalSettings) -> None:
        self.client, self._config = client, config
        self._checked_at = 0.0  # when one child last checked for workers, on behalf of all

    @classmethod
    async def connect(cls, config: TemporalSettings) -> Self:
        key = os.environ.get(config.api_key_env or "", "").strip() or None
        if config.api_key_env and not key:
            raise Failure("invalid_settings", "the variable that `subagents.temporal.api_key_env` names is not set")
        try:
            with anyio.fail_after(_ANSWER_SECONDS):
                client = await Client.connect(config.address, namespace=config.namespace, tls=config.tls, api_key=key)
                await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=config.namespace))
        except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
            raise _unreachable(config, error) from None
        return cls(client, config)

    async def run(self, assignment: Assignment, notify: Callable[[str], None]) -> Fault:
        """Dispatch a turn, and wait until no worker will run it any more. Calling this again is safe.

        Return the fault to report if the turn's log has no end by then.
        """
        config = self._config
        try:
            with anyio.fail_after(_ANSWER_SECONDS):
                handle = await self.client.start_workflow(
                    WORKFLOW,
                    config.heartbeat_timeout_s,
                    id=_workflow_id(assignment.tenant, assignment.session),
                    task_queue=config.task_queue,
                    task_timeout=timedelta(seconds=min(config.heartbeat_timeout_s, 10)),
                    start_signal=SIGNAL,
                    start_signal_args=[msgspec.to_builtins(assignment)],
                )
        except (RPCError, TimeoutError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.INVALID_ARGUMENT:
                return Fault("temporal_refused", f"Temporal refused the subagent: {error}")
            raise _unreachable(config, error) from None
        async with background() as tasks:
            tasks.start_soon(self._warn_if_no_worker, handle, notify)
            try:
                faults: Faults = await handle.result()
            except WorkflowFailureError as error:
                return Fault("workflow_ended", f"its workflow was ended in Temporal: {error.cause}")
            except RPCError as error:
                raise _unreachable(config, error) from None
        return Fault(*faults.get(assignment.turn, ("interrupted", "its workflow ended before its turn did")))

    async def withdraw(self, tenant: str, session: str) -> None:
        """Terminate a child's workflow without using the store. Does nothing if Temporal cannot be reached."""
        with suppress(RPCError), anyio.move_on_after(_ANSWER_SECONDS):
            await self.client.get_workflow_handle(_workflow_id(tenant, session)).terminate(reason="cancelled")

    async def _warn_if_no_worker(self, handle: WorkflowHandle[Any, Any], notify: Callable[[str], None]) -> None:
        """Notify the user while the turn has no worker.

        Even a busy worker schedules the activity, so an unscheduled one means that there is none, or a short burst.
        """
        config = self._config
        pause = config.heartbeat_timeout_s / 2
        while True:
            await anyio.sleep(pause)
            if anyio.current_time() < self._checked_at + pause:
                continue
            self._checked_at = anyio.current_time()
            with suppress(RPCError):
                seen = (await handle.describe()).raw_description
                scheduled = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
                orphaned = any(each.attempt > 1 and each.state == scheduled for each in seen.pending_activities)
                untouched = seen.HasField("pending_workflow_task") and not seen.pending_workflow_task.HasField(
                    "started_time"
                )
                if orphaned or (untouched and not seen.pending_activities):
                    notify(
                        f"Subagents are waiting for a worker on the queue {config.task_queue!r} at {config.address}. "
                        "If none is running, start one with `acp-server worker`."
                    )


def _workflow_id(tenant: str, session: str) -> str:
    return f"{tenant}/{session}"  # two tenants may have the same session id


def _unreachable(config: TemporalSettings, error: Exception) -> Failure:
    cause = str(error).rstrip(".") or f"it gave no answer in {_ANSWER_SECONDS} s"
    remedy = "Start it (`temporal server start-dev`), or correct [subagents.temporal]"
    return Failure("temporal_unreachable", f"Temporal at {config.address} cannot be used: {cause}. {remedy}")
