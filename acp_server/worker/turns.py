"""Taking turns from Temporal's queue, for any tenant of the worker's store."""

import logging
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from acp_runtime.base.errors import Failure
from acp_runtime.store.sql import SqlStore
from acp_server.app.client import ClientSetup
from acp_server.app.provisioning import Provisioner
from acp_server.settings.owner import SettingsOwner
from acp_server.settings.schema import TemporalSettings
from acp_server.subagents.temporal.assignment import Assignment
from acp_server.subagents.temporal.poller import Poller, retry_during_outage
from acp_server.subagents.temporal.service import Service
from acp_server.subagents.temporal.workflow import ACTIVITY, SubagentWorkflow
from acp_server.worker.attempt import Attempt, NoticeLogger

log = logging.getLogger(__name__)

_RETRYABLE = "store_failed", "store_too_new", "session_busy", "handed_over"
_OUTAGE_SECONDS = 30
_HEARTBEAT_SECONDS = 3  # at most; Temporal's answer to one is how a worker learns that a turn is no longer its own


class TurnWorker:
    def __init__(
        self, config: TemporalSettings, owner: SettingsOwner, store: SqlStore, tasks: TaskGroup, owned: AsyncExitStack
    ) -> None:
        self._config, self._owner, self._engine = config, owner, store.engine
        self._tasks, self._owned = tasks, owned
        self._tenants: dict[str, tuple[Provisioner, Poller]] = {}
        self.stopped = anyio.Event()
        self.obsolete: Failure | None = None  # a later release has migrated the store

    def polling(self, service: Service, max_active: int) -> Worker:
        """Return a context manager that polls the queue. On exit, running turns go to other workers."""
        return Worker(
            service.client,
            task_queue=self._config.task_queue,
            workflows=[SubagentWorkflow],
            activities=[self._turn],
            max_concurrent_activities=max_active,
            max_cached_workflows=0,  # a cached workflow would wait for this worker after its death
            max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_SECONDS),
        )

    @activity.defn(name=ACTIVITY)
    async def _turn(self, given: dict[str, Any]) -> None:
        # The SDK uses asyncio's cancellation, which ignores anyio's shields, so the work has its own task.
        scope, outcome = anyio.CancelScope(), anyio.Future[Failure | None]()
        self._tasks.start_soon(self._attempt, given, scope, outcome)
        pause = min(_HEARTBEAT_SECONDS, (activity.info().heartbeat_timeout or timedelta.max).total_seconds() / 3)
        while outcome.status is anyio.Future.Status.PENDING:
            activity.heartbeat()
            try:
                with anyio.move_on_after(pause):
                    await outcome.wait()
            except anyio.get_cancelled_exc_class():
                scope.cancel()
        if failure := await outcome:
            log.warning("%s: %s", given.get("session"), failure.message)
            final = failure.reason not in _RETRYABLE
            raise ApplicationError(failure.message, type=failure.reason, non_retryable=final)

    async def _attempt(
        self, given: dict[str, Any], scope: anyio.CancelScope, outcome: anyio.Future[Failure | None]
    ) -> None:
        failure: Failure | None = Failure("handed_over", "this worker has given its turn up")
        try:
            with scope:
                await self._await_store()
                await self._prepare(given).run(self._tasks)
                failure = None
        except Failure as error:
            failure = error
            if error.reason == "store_too_new":
                self.obsolete = error
                self.stopped.set()
        except Exception as error:
            log.exception("the turn of %s failed", given.get("session"))
            failure = Failure("internal", f"internal error on a worker: {error!r}")
        finally:
            outcome.return_value = failure

    async def _await_store(self) -> None:
        """Wait out a store outage, so that it does not use up the turn's attempts.

        The wait is limited, since another worker may reach the store.
        """
        with anyio.move_on_after(_OUTAGE_SECONDS):
            await retry_during_outage(lambda: self._engine.query("SELECT 1"), self._config.poll_s)

    def _prepare(self, given: dict[str, Any]) -> Attempt:
        try:
            assignment = msgspec.convert(given, Assignment)
        except msgspec.ValidationError as error:
            remedy = "run the same release on workers and parents"
            raise Failure("worker_mismatch", f"a worker cannot read its assignment ({error}): {remedy}") from None
        settings, tenant = self._owner.user, assignment.tenant
        if settings.flags.tenant not in (None, tenant):
            raise Failure("tenant_fixed", "the worker was started with another --tenant: give each its own task_queue")
        if tenant not in self._tenants:
            store = SqlStore(self._engine, tenant)
            provisioner = Provisioner(self._owner, ClientSetup(NoticeLogger(), {}, tenant), store, self._owned)
            self._tenants[tenant] = provisioner, Poller(store, self._config.poll_s, self._tasks)
        return Attempt(assignment, settings, *self._tenants[tenant])
