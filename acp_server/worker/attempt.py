"""One worker's attempt at a turn: from its start, or from where the log says that another worker stopped."""

import logging
import os
import socket

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_protocol.values.capabilities import AboutDefinition, Definition, RecordUsage, ResolvedDefinition
from acp_protocol.values.progress import Notice, ProgressEvent
from acp_runtime import Client
from acp_runtime.base.concurrency import together
from acp_runtime.base.errors import Failure, Reason
from acp_runtime.core.budget import Ledger
from acp_runtime.core.open_session import OpenSession
from acp_runtime.core.subagents.provider import BUILTIN_PROVIDERS
from acp_runtime.core.subscribers import Subscribers
from acp_runtime.core.turn import Turn
from acp_runtime.defaults import BuiltinDefinitions, LimitedBudget
from acp_runtime.log import events
from acp_runtime.log.inbox import Item
from acp_runtime.log.journal import Journal
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import UnknownSession
from acp_server.app.provisioning import Provisioner
from acp_server.settings.settings import Settings
from acp_server.subagents.temporal.assignment import Assignment
from acp_server.subagents.temporal.ending import end_other_turn, stored_prompt
from acp_server.subagents.temporal.log_tail import LogTail, spending
from acp_server.subagents.temporal.poller import Poller
from acp_server.worker.remote_parent import RemoteParent

log = logging.getLogger(__name__)

_TAKEN_OVER = "Your process was replaced by another. What has a result above is done; go on from there."


class NoticeLogger:
    """The progress sink of a worker, whose children are followed through their logs."""

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        if isinstance(event, Notice):
            log.warning("%s: %r", session_id, event.message)

    async def drain(self) -> None:
        pass


class _WithAssignedAgent(BuiltinDefinitions):
    def __init__(self, user_folder: str, assigned: Definition) -> None:
        super().__init__(user_folder)
        self._assigned = assigned

    async def resolve(self, request: AboutDefinition) -> ResolvedDefinition:
        return ResolvedDefinition(self._assigned) if request.id == self._assigned.id else await super().resolve(request)


class Attempt:
    def __init__(self, assignment: Assignment, settings: Settings, provisioner: Provisioner, poller: Poller) -> None:
        self._assignment, self._settings, self._provisioner = assignment, settings, provisioner
        self._subscribers = Subscribers()
        self._store, self._poller = poller.store, poller

    async def run(self, tasks: TaskGroup) -> None:
        """Run the turn. If this is cancelled, the turn stays open for another worker."""
        try:
            journal = Journal(await self._store.open(self._assignment.session), self._subscribers, as_worker=True)
        except UnknownSession:
            remedy = "give the worker and its parent the same `[store] url`"
            raise _worker_failure("store_not_shared", f"does not find this subagent in its store: {remedy}") from None
        await self._await_lease(journal)
        try:
            if self._assignment.turn not in journal.state.results:
                await self._work(journal, tasks)
        finally:
            await journal.release()

    async def _await_lease(self, journal: Journal) -> None:
        """Wait for the session's lease. A worker whose machine has vanished holds it until the database notices."""
        while True:
            try:
                return await journal.hold()
            except Failure as failure:
                if failure.reason != "session_busy":
                    raise
            await anyio.sleep(self._poller.poll_s)

    async def _work(self, journal: Journal, tasks: TaskGroup) -> None:
        session, parent = await self._open(journal, tasks)
        try:
            await session.configure(model=self._assignment.model)
            await parent.read_inbox()
            turn = await self._turn(session)
            if parent.has_cancelled:
                turn.cancel()
            await session.turns.adopt(turn)
            await self._serve_until_done(turn, parent)
        finally:
            with anyio.CancelScope(shield=True):
                if self._assignment.turn not in journal.state.results:
                    await journal.stored.release()  # so that the cancellation which follows cannot be logged
                await session.close()
        if turn.id not in journal.state.results:
            raise Failure("store_failed", "the turn's end could not be stored")

    async def _open(self, journal: Journal, tasks: TaskGroup) -> tuple[OpenSession, RemoteParent]:
        assignment, options = self._assignment, journal.state.options
        shared = () if options.lineage and options.lineage.isolated else (options.cwd, *options.directories)
        if missing := [path for path in shared if not os.path.isdir(path)]:
            raise _worker_failure(
                "workspace_missing", f"has no folder {missing[0]}: mount it there at that path, or isolate the subagent"
            )
        services = self._provisioner.services_ruled_by(options.cwd, assignment.permissions.on_top_of)
        if assignment.needs_hooks and services.hooks is None:
            remedy = "copy them to its settings, or run `acp-server trust` there"
            raise _worker_failure("hooks_missing", f"has no hooks, though the session has: {remedy}")
        given = assignment.budget
        budget = LimitedBudget(given.max_tokens, given.max_cost_usd)
        await budget.record(self._record_of(Charge(given.usage, given.cost_usd)))
        parent = RemoteParent(assignment, services.host.security, budget, lambda: session)
        definitions = _WithAssignedAgent(self._settings.folders.settings, assignment.definition)
        host = replace(services.host, definitions=definitions, security=parent, budget=lambda: parent, approval=parent)
        # Its own children run here: workers that all waited for one another's free slots would deadlock.
        services = replace(services, host=host, limits=assignment.limits, providers=BUILTIN_PROVIDERS)
        self._subscribers.attach(Client(NoticeLogger(), lambda _: lambda: services), options.cwd)
        session: OpenSession = OpenSession(journal, self._subscribers, tasks, store_watch=None)  # it has a poller
        return session, parent

    async def _turn(self, session: OpenSession) -> Turn:
        turn, ledger = self._assignment.turn, session.context.new_ledger()
        await end_other_turn(session.journal, turn)
        if session.state.turn:
            await session.context.note(_TAKEN_OVER)
            return Turn(await self._recover(session.journal, ledger), ledger)
        if (prompt := await stored_prompt(session.journal, turn)) is None:
            raise Failure("interrupted", "its prompt is not in the store")
        return Turn(prompt, ledger)

    async def _recover(self, journal: Journal, ledger: Ledger) -> Item:
        """Return the open turn's prompt, and charge what the turn has spent so far to this process's ledger."""
        prompt = Item(self._assignment.turn, "prompt", ())

        async def on_event(_: LogTail, event: events.Event) -> None:
            nonlocal prompt
            if isinstance(event, events.TurnStarted) and event.turn == prompt.id:
                prompt = replace(prompt, output_schema=event.output_schema)
            elif isinstance(event, events.Said) and event.id == prompt.id:
                prompt = replace(prompt, content=event.content)
            elif spent := spending(event):
                ledger.add(spent)
                await ledger.tree.budget.record(self._record_of(spent))

        await LogTail(self._store, journal.stored, on_event, first=prompt.id).read()
        return prompt

    async def _serve_until_done(self, turn: Turn, parent: RemoteParent) -> None:
        """Handle the parent's messages until the turn ends. Raises `UnknownSession` if the session is deleted."""
        session = self._assignment.session

        async def listen() -> None:
            while True:
                if (seen := (await self._poller.next_heads([session])).get(session)) is None:
                    await self._store.open(session)
                elif seen.has_inbox_items:
                    await parent.read_inbox()

        async def wait() -> None:
            await turn.settled()
            listening.cancel()

        with anyio.CancelScope() as listening:
            await together([wait, listen])

    def _record_of(self, charge: Charge) -> RecordUsage:
        assignment = self._assignment
        about = assignment.session, assignment.definition.id
        return RecordUsage(*about, None, assignment.model, charge.usage, charge.cost_usd, charge.estimated)


def _worker_failure(reason: Reason, problem: str) -> Failure:
    return Failure(reason, f"the worker on {socket.gethostname()} {problem}")
