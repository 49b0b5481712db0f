"""The runtime's front door: the sessions of one tenant."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec.structs import replace

from acp_protocol.values import progress
from acp_protocol.values.capabilities import Approval, ProgressSink, RequestApproval
from acp_protocol.values.sessions import SessionList
from acp_protocol.values.subagents import ProviderCapabilities
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.ceiling import NO_CEILING
from acp_runtime.core.deferred_approvals import post_answer, session_of, unknown_approval, waiting_approvals
from acp_runtime.core.listing import list_sessions
from acp_runtime.core.open_session import OpenSession
from acp_runtime.core.registry import Registry, absolute, require_directory
from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Client
from acp_runtime.core.session import Session
from acp_runtime.core.toolbox import with_our_names
from acp_runtime.log import events
from acp_runtime.log.inbox import waiting_in
from acp_runtime.log.journal import Journal, read_log
from acp_runtime.log.replay import Addressed
from acp_runtime.log.state import State, title_from
from acp_runtime.ports.options import McpConfig, SessionOptions
from acp_runtime.ports.store import Row, Store, StoredSession, UnknownSession, require_root


class Runtime:
    """One tenant's sessions, as one client uses them. Whoever makes a runtime awaits `aclose` before leaving `tasks`.

    A session that has been unused for `idle_s` seconds gives its memory back. `observer` gets every live event.
    """

    def __init__(
        self, store: Store, client: Client, tasks: TaskGroup, idle_s: float = 60, observer: ProgressSink | None = None
    ) -> None:
        self._store, self._client, self._tasks = store, client, tasks
        self._registry = Registry(store, tasks, idle_s, observer)
        self._sessions, self._in_order = self._registry.sessions, self._registry.in_order

    @property
    def is_detached(self) -> bool:
        return self._client in self._registry.detached

    def for_client(self, client: Client) -> Runtime:
        """Return a runtime with the same open sessions, for another client."""
        other = copy(self)
        other._client = client
        return other

    def detach(self) -> None:
        """Stop sending events and requests to this client. Work goes on, and then sessions that nobody has close."""
        self._registry.detached.add(self._client)
        for session in self._sessions.values():
            self._registry.leave(self._client, session)

    def subagent_providers(self, cwd: str) -> dict[str, ProviderCapabilities]:
        return {name: each.capabilities for name, each in self._client.services_for(cwd)().providers.items()}

    async def create(
        self, cwd: str, *, session_id: str | None = None, mcp_servers: Sequence[McpConfig] = (), **chosen: Any
    ) -> Session:
        """Create and open a session. `chosen` are fields of `SessionOptions`; None leaves one at its default."""
        self._require_servers(mcp_servers)
        subscribers = self._registry.subscribers_for(self._client, require_directory(cwd))
        services = subscribers.services()
        options = SessionOptions(cwd, self._client.ceiling.lower(services.mode), depth=services.limits.depth)
        options = replace(options, **{name: value for name, value in chosen.items() if value is not None})
        options = replace(options, tool_filter=with_our_names(options.tool_filter))
        self._client.ceiling.require(options)
        session_id = session_id or new_id("ses")
        options = await Screen(services.host.security, session_id, options.agent).options(options)
        journal = await self._registry.store_new(session_id, options, None, subscribers)
        return Session(self._registry.activate(self._client, journal, subscribers, mcp_servers), self._client)

    async def fork(
        self,
        source_id: str,
        after_turn: str | None = None,
        mcp_servers: Sequence[McpConfig] | None = None,
        *,
        root_only: bool = False,
        **chosen: Any,
    ) -> Session:
        """Open a new session with the source's history, through its last complete step or the end of that turn.

        It has the source's latest options, so that going back lifts no restriction, and by default its servers.
        """
        self._require_servers(mcp_servers or ())
        stored = await self._stored(source_id)
        if root_only:
            require_root(stored)
        source = self._sessions.get(source_id)
        if after_turn is None and source and source.journal.stored.number == stored.number:
            await source.journal.refresh()
            state, latest = source.state, source.state.lasting_options
        else:
            state, latest = await _fold(stored, after_turn)
        session_id, options = new_id("ses"), replace(latest, lineage=None, goal=None, **chosen)
        self._client.ceiling.require(options)
        subscribers = self._registry.subscribers_for(self._client, options.cwd)
        gate = subscribers.services().host.security
        options = await Screen(gate, session_id, options.agent).options(options, latest)
        journal = await self._registry.store_new(session_id, options, (source_id, state), subscribers)
        fork = self._registry.activate(
            self._client,
            journal,
            subscribers,
            source.mcp_servers if source and mcp_servers is None else mcp_servers or (),
        )
        if source:
            fork.toolbox.inherit(source.toolbox, self._client)
        for item in await waiting_in(stored) if after_turn is None else ():
            if item.kind == "note":  # such as the report of a child that its history says is at work
                await fork.context.inbox.post(item)
        return Session(fork, self._client)

    @asynccontextmanager
    async def opening(
        self,
        session_id: str,
        cwd: str | None = None,
        mcp_servers: Sequence[McpConfig] = (),
        *,
        root_only: bool = False,
        fallback_cwd: str | None = None,
    ) -> AsyncIterator[Session]:
        """Bring a stored session, and its ancestors, up to date here. Later requests for it wait for the block.

        `cwd` must name its directory, unless that is gone: then a root session moves to `cwd`. A `fallback_cwd` is
        used only in that case.
        """
        self._require_servers(mcp_servers)
        async with self._registry.opening(
            self._client, session_id, cwd, mcp_servers, root_only, fallback_cwd
        ) as session:
            yield Session(session, self._client)

    @asynccontextmanager
    async def following(
        self,
        session_id: str,
        after_seq: int = 0,
        *,
        children: bool = True,
        until_idle: bool = True,
        sink: ProgressSink | None = None,
    ) -> AsyncIterator[AsyncIterator[Addressed]]:
        """Subscribe this client to an open session, and yield its events after a stored one, up to now.

        They end with any reply that is being written. Live events wait for the block, and then follow. Those of other
        processes follow too: with `until_idle`, only to the end of the turn that is running.
        """
        # `opening` may hold the lock for which `get` waits.
        session = self._sessions.get(session_id) or await self._registry.get(self._client, session_id)
        self._client.ceiling.require(session.options)
        await session.journal.refresh()
        if not after_seq:
            session.journal.continued_elsewhere()  # the client is about to see all of it
        sink, stored = sink or self._client.progress, session.journal.stored
        session.context.subscribers.set_owner(sink, self._client)
        async with session.context.subscribers.replaying(
            sink, self._store, stored, session.state, after_seq, children=children, until_idle=until_idle
        ) as past:
            session.watch()
            yield past

    async def follow(self, session_id: str, after_seq: int, own_sink: ProgressSink | None = None) -> None:
        """Send this client a session's own events after a stored one, and then all that happens, in any process.

        The first is sent after this has returned. The session is opened if need be. With `own_sink`, the events go
        there, so that one client can follow from several cursors.
        """
        await self._registry.get_or_open(self._client, session_id)
        returned, sink = anyio.Event(), own_sink or self._client.progress

        async def send(task_status: TaskStatus[Failure | None]) -> None:
            has_started = False
            try:
                async with self.following(
                    session_id, after_seq, children=False, until_idle=False, sink=own_sink
                ) as past:
                    has_started = True
                    task_status.started(None)
                    await returned.wait()
                    async for each in past:
                        sink.emit(*each)
                        await sink.drain()
            except Failure as failure:
                if has_started:
                    sink.emit(session_id, progress.Error(failure.message, failure.reason))
                else:
                    task_status.started(failure)

        try:
            if failure := await self._tasks.start(send):
                raise failure
        finally:
            returned.set()

    async def unfollow(self, session_id: str, own_sink: ProgressSink | None = None) -> None:
        session = await self._registry.get(self._client, session_id)
        session.context.subscribers.unfollow(session_id, self._client, own_sink)

    async def get(self, session_id: str) -> Session:
        """Return an open session, or a subagent of one."""
        return Session(await self._registry.get(self._client, session_id), self._client)

    async def approvals(self, session_id: str | None = None) -> Sequence[RequestApproval]:
        """Return the deferred requests that wait for an answer: all, or those of a session and its subagents."""
        if session := self._sessions.get(session_id or ""):
            async with session.context.subscribers.deferring:
                pass  # one that was deferred just before this client came is listed too
        waiting = await waiting_approvals(self._store, session_id, session.journal if session else None)
        return [each for each in waiting if await self._may_use(each.root_session_id or each.session_id)]

    async def answer_approval(self, approval_id: str, answer: Approval) -> str:
        """Answer a deferred request, and return the id of the turn that goes on. Its session is opened if need be."""
        try:
            session = await self._registry.get_or_open(self._client, session_of(approval_id))
        except UnknownSession:
            raise unknown_approval(approval_id) from None
        turn_id = await post_answer(session.context, approval_id, answer)
        if not session.parent:
            session.turns.pick_up(turn_id)
        return turn_id

    def opened(self, session_id: str) -> Session | None:
        """Return the root session with this id, if this client has it open."""
        return Session(session, self._client) if (session := self._registry.own(self._client, session_id)) else None

    async def rename(self, session_id: str, title: str) -> str:
        """Set a session's title, without opening it, and return the title as it was stored."""
        async with self._in_order[session_id]:
            stored, session = require_root(await self._stored(session_id)), self._sessions.get(session_id)
            journal = session.journal if session else Journal(stored)
            async with journal.held():
                options = journal.state.options
                services = session.context.services if session else self._client.services_for(options.cwd)()
                # Screened before it is cut, since a cut through a secret would hide it from the gate.
                screened = await Screen(services.host.security, session_id, options.agent).text(title, "context")
                if (short := title_from(" ".join(screened.split()))) is None:
                    raise Failure("invalid_input", "the title is empty")
                renamed = events.Configured(replace(journal.state.options, title=short))
                await journal.record(renamed)
            return short

    async def parent_id(self, subagent: str) -> str:
        if (parent := (await self._store.open(subagent)).parent) is None:
            raise UnknownSession(subagent, "is not a subagent")
        return parent

    async def parent_of(self, subagent: str) -> Session:
        return await self.get(await self.parent_id(subagent))

    async def stored_events(self, session_id: str, after_seq: int) -> AsyncIterator[Row]:
        """Yield a session's stored events, without opening it."""
        stored = await self._stored(session_id)
        while rows := await stored.read(after_seq):
            for row in rows:
                yield row
            after_seq = rows[-1].seq

    def cancel(self, session_id: str, *, background: bool = True) -> None:
        """Cancel the turns that were asked for until now, also those that wait for the session to open."""

        if (session := self._registry.own(self._client, session_id)) and not self._in_order.is_held(session_id):
            self._cancel(session, background)
            return

        async def cancel() -> None:
            async with self._in_order[session_id]:
                if session := self._registry.own(self._client, session_id):
                    self._cancel(session, background)
                    return
            with suppress(Failure):
                await (await self.parent_of(session_id)).cancel_subagent(session_id)

        self._tasks.start_soon(cancel)

    def _cancel(self, session: OpenSession, background: bool) -> None:
        async def cancel_elsewhere(turn: str) -> None:
            with suppress(Failure):
                await session.turns.cancel_turn(turn)

        session.cancel(background=background)
        if (turn := session.state.run) and not session.journal.is_held:
            self._tasks.start_soon(cancel_elsewhere, turn)

    async def list(self, cwd: str | None, cursor: str | None, *, with_empty: bool = True) -> SessionList:
        """Return a page of sessions, newest first, and the cursor of the next page. An empty one has no message."""
        return await list_sessions(
            self._store, None if cwd is None else absolute(cwd), cursor, self._client.ceiling, with_empty=with_empty
        )

    async def close(self, session_id: str) -> None:
        """Close a session and end its work. If other clients have it open, only leave it to them."""
        async with self._in_order[session_id]:
            if (session := self._registry.own(self._client, session_id)) is None:
                with suppress(UnknownSession):
                    require_root(await self._store.open(session_id))
            elif len(session.context.subscribers.clients) > 1:
                self._registry.leave(self._client, session)
            else:
                await self._registry.deactivate(session_id)

    async def delete(self, session_id: str) -> None:
        async with self._in_order[session_id]:
            if self._client.ceiling != NO_CEILING:
                with suppress(UnknownSession):
                    await self._stored(session_id)
            if session := self._sessions.get(session_id):
                await session.stop()
            with suppress(UnknownSession):
                await require_root(await self._store.open(session_id)).delete()
            await self._registry.deactivate(session_id)

    def halt(self) -> None:
        """Interrupt the running turns and start no stored one, because the process is ending. Workers go on."""
        self._registry.halt()

    async def aclose(self) -> None:
        await self._registry.aclose()

    async def _stored(self, session_id: str) -> StoredSession:
        """Return a stored session. Raises `denied` if it is beyond this client's ceiling."""
        stored = await self._store.open(session_id)
        if self._client.ceiling != NO_CEILING:
            journal = session.journal if (session := self._sessions.get(session_id)) else Journal(stored)
            await journal.refresh()
            self._client.ceiling.require(journal.state.options)
        return stored

    async def _may_use(self, session_id: str) -> bool:
        try:
            await self._stored(session_id)
        except Failure as failure:
            if failure.reason not in ("denied", "unknown_session"):
                raise
            return False
        return True

    def _require_servers(self, servers: Sequence[McpConfig]) -> None:
        if self._client.ceiling.mode == "plan" and any(server.command for server in servers):
            raise Failure("denied", "this client's highest mode is plan, so it may not start an MCP server's command")


async def _fold(stored: StoredSession, through_turn: str | None) -> tuple[State, SessionOptions]:
    """Return the state at the end of a turn, and the options at the end of the log."""
    state, reached = State(), False
    at_end = State() if through_turn else state
    async for _, event in read_log(stored):
        if at_end is not state:
            at_end.apply(event)
        if not reached:
            state.apply(event)
            reached = isinstance(event, events.TurnFinished) and event.turn == through_turn
    if through_turn is not None and not reached:
        raise Failure("unknown_turn", f"this session has no finished turn {through_turn[:100]!r}")
    return state, at_end.lasting_options
