"""The runtime's front door: the sessions of one tenant."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from acp_protocol.values.capabilities import ProgressSink
from acp_protocol.values.sessions import SessionList
from acp_runtime.base.concurrency import KeyedLock, together
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.idle_eviction import IdleEviction
from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Services
from acp_runtime.core.session import Session
from acp_runtime.core.toolbox import understood
from acp_runtime.log import events
from acp_runtime.log.inbox import waiting_in
from acp_runtime.log.journal import Journal, read_log, relocate
from acp_runtime.log.state import State, title_from
from acp_runtime.ports.options import McpConfig, SessionOptions
from acp_runtime.ports.store import Store, StoredSession, UnknownSession, require_root

PAGE_SESSIONS = 100


class Runtime:
    """`services_for` takes a session's directory. Whoever makes a runtime awaits `aclose` before leaving `tasks`."""

    def __init__(
        self, store: Store, sink: ProgressSink, services_for: Callable[[str], Services], tasks: TaskGroup, idle_s: float
    ) -> None:
        self.store, self._sink, self.services_for, self._tasks = store, sink, services_for, tasks
        self._sessions: dict[str, Session] = {}
        self._in_order = KeyedLock()
        self._eviction = IdleEviction(tasks, idle_s)

    async def create(
        self, cwd: str, *, session_id: str | None = None, mcp_servers: Sequence[McpConfig] = (), **chosen: Any
    ) -> Session:
        """`chosen` are fields of `SessionOptions`; None leaves one at its default."""
        services = self.services_for(require_directory(cwd))
        options = SessionOptions(cwd, services.mode, depth=services.limits.depth)
        options = replace(options, **{name: value for name, value in chosen.items() if value is not None})
        options = replace(options, tool_filter=understood(options.tool_filter))
        session_id = session_id or new_id("ses")
        options = await Screen(services.host.security, session_id, options.agent).options(options)
        journal = await Journal.create(self.store, self._sink, session_id, options)
        return self._activate(journal, mcp_servers)

    async def fork(
        self,
        source_id: str,
        after_turn: str | None = None,
        mcp_servers: Sequence[McpConfig] | None = None,
        **chosen: Any,
    ) -> Session:
        """A new session with the source's history, through its last complete step or the end of that turn.

        It has the source's latest options, so that going back lifts no restriction, and by default its servers.
        """
        stored = await self.store.open(source_id)
        source = self._sessions.get(source_id)
        if after_turn is None and source and source.journal.stored.number == stored.number:
            await source.journal.refresh()
            state, latest = source.state, source.options
        else:
            state, latest = await _fold(stored, after_turn)
        session_id, options = new_id("ses"), replace(latest, lineage=None, **chosen)
        gate = self.services_for(options.cwd).host.security
        options = await Screen(gate, session_id, options.agent).options(options, latest)
        journal = await Journal.create(self.store, self._sink, session_id, options, (source_id, state))
        fork = self._activate(journal, source.mcp_servers if source and mcp_servers is None else mcp_servers or ())
        if source:
            fork.toolbox.inherit(source.toolbox)
        for item in await waiting_in(stored) if after_turn is None else ():
            if item.kind == "note":  # such as the report of a child that its history says is at work
                await fork.context.inbox.post(item)
        return fork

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
        async with self._in_order[session_id]:
            stored = await self.store.open(session_id)
            session = self._sessions.get(session_id)
            if session and session.journal.stored.number != stored.number:  # it was deleted, and imported again
                await self._deactivate(session_id)
                session = None
            if root_only:
                require_root(stored)
            if stored.parent:
                async with self.opening(stored.parent) as parent:
                    session = await parent.subagents.children.open(session_id)
            journal = session.journal if session else Journal(stored, self._sink)
            journal.on_idle()
            await journal.refresh()
            if not stored.parent:
                await self._follow_move(journal, cwd or fallback_cwd)
                if session and session_id not in self._sessions:  # it was closed, to be opened at its new place
                    mcp_servers, session = mcp_servers or session.mcp_servers, None
            own = journal.state.options.cwd
            if cwd is not None and os.path.realpath(_absolute(cwd)) != os.path.realpath(own):
                raise Failure("invalid_input", f"this session works in {own}, not in {cwd}")
            if session and mcp_servers and tuple(mcp_servers) != session.mcp_servers:
                session.context.notice("This session is open with other MCP servers. Close it first, to change them.")
            yield session or self._activate(journal, mcp_servers)
            if journal.state.has_open_work:
                await journal.refresh()  # now that there is a session, it follows its children on workers

    async def _follow_move(self, journal: Journal, cwd: str | None) -> None:
        """Move a session whose directory is gone to `cwd`, and close it if it is open at a place that it has left."""
        own = journal.state.options.cwd
        if not os.path.isdir(own):
            if cwd is not None and _absolute(cwd) != os.path.normpath(own):
                require_directory(cwd)
                await self._deactivate(journal.id)  # its settings, workspace and servers are those of the old place
                await relocate(journal, cwd)
        elif (session := self._sessions.get(journal.id)) and session.context.cwd != os.path.realpath(own):
            await self._deactivate(journal.id)  # another process has moved it, or a link now leads to the new place

    async def get(self, session_id: str) -> Session:
        """An open session, or a subagent of one."""
        async with self._in_order[session_id]:
            if session := self._sessions.get(session_id):
                self._eviction.touch(session.journal)
                await session.journal.wake()
                return session
        if (await self.store.open(session_id)).parent is None:
            raise UnknownSession(session_id, "is not open: create, load or resume it first")
        return await (await self.parent_of(session_id)).subagents.children.open(session_id)

    def opened(self, session_id: str) -> Session | None:
        """The root session with this id, if it is open here."""
        return self._sessions.get(session_id)

    async def rename(self, session_id: str, title: str) -> str:
        """Set a session's title, without opening it, and return the title as it was stored."""
        async with self._in_order[session_id]:
            session = self._sessions.get(session_id)
            journal = (
                session.journal if session else Journal(require_root(await self.store.open(session_id)), self._sink)
            )
            async with journal.held():
                options = journal.state.options
                gate = (session.context.services if session else self.services_for(options.cwd)).host.security
                # Screened before it is cut, since a cut through a secret would hide it from the gate.
                screened = await Screen(gate, session_id, options.agent).text(title, "context")
                if (short := title_from(" ".join(screened.split()))) is None:
                    raise Failure("invalid_input", "the title is empty")
                renamed = events.Configured(replace(journal.state.options, title=short))
                await (journal.record if session else journal.commit)(renamed)
            return short

    async def parent_of(self, subagent: str) -> Session:
        if (parent := (await self.store.open(subagent)).parent) is None:
            raise UnknownSession(subagent, "is not a subagent")
        return await self.get(parent)

    def cancel(self, session_id: str, *, background: bool = True) -> None:
        """Cancel the turns that were asked for until now, also those that wait for the session to open."""

        if (session := self._sessions.get(session_id)) and not self._in_order.is_held(session_id):
            session.cancel(background=background)
            return

        async def cancel() -> None:
            async with self._in_order[session_id]:
                if session := self._sessions.get(session_id):
                    session.cancel(background=background)
                    return
            with suppress(Failure):
                await (await self.parent_of(session_id)).subagents.cancel(session_id)

        self._tasks.start_soon(cancel)

    async def list(self, cwd: str | None, cursor: str | None) -> SessionList:
        """A page of sessions, newest first, and the cursor of the next."""
        before = None if cursor is None else _read_cursor(cursor)
        found = await self.store.list(None if cwd is None else _absolute(cwd), before, PAGE_SESSIONS + 1)
        page = found[:PAGE_SESSIONS]
        return SessionList(
            tuple(each.info for each in page),
            f"{page[-1].updated_at}:{page[-1].id}" if len(found) > len(page) else None,
        )

    async def close(self, session_id: str) -> None:
        async with self._in_order[session_id]:
            if session_id not in self._sessions:
                with suppress(UnknownSession):
                    require_root(await self.store.open(session_id))
            await self._deactivate(session_id)

    async def delete(self, session_id: str) -> None:
        async with self._in_order[session_id]:
            if session := self._sessions.get(session_id):
                await session.stop()
            with suppress(UnknownSession):
                await require_root(await self.store.open(session_id)).delete()
            await self._deactivate(session_id)

    def reprovision(self) -> None:
        for session in self._sessions.values():
            session.reprovision(self.services_for(session.options.cwd))

    def halt(self) -> None:
        """Interrupt what runs, and start nothing that is stored: the process is about to end. Workers go on."""
        for session in self._sessions.values():
            session.turns.leave_stored_turns()
            session.subagents.leave_remote_runs()
            session.interrupt()
            session.cancel()

    async def aclose(self) -> None:
        self.halt()
        with anyio.CancelScope(shield=True):
            await together([partial(self._deactivate, session_id) for session_id in self._sessions])

    def _activate(self, journal: Journal, mcp_servers: Sequence[McpConfig]) -> Session:
        services = self.services_for(journal.state.options.cwd)
        session = self._sessions[journal.id] = Session(services, journal, self._tasks, mcp_servers=mcp_servers)
        journal.on_idle = partial(self._eviction.touch, journal)
        journal.on_idle()
        services.warm_up(session.options.model)
        return session

    async def _deactivate(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            with anyio.CancelScope(shield=True):
                await session.close()
            self._eviction.forget(session.journal)


def require_directory(path: str) -> str:
    if not os.path.isdir(_absolute(path)):
        raise Failure("invalid_input", f"{path!r} is not a directory")
    return path


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise Failure("invalid_input", f"{path!r} is not an absolute path")
    return os.path.normpath(path)


async def _fold(stored: StoredSession, through_turn: str | None) -> tuple[State, SessionOptions]:
    """The state at the end of that turn, and the options at the end of the log."""
    state, reached = State(), False
    options = state.options
    async for _, event in read_log(stored):
        if isinstance(event, events.Configured):
            options = event.options
        if not reached:
            state.apply(event)
            reached = isinstance(event, events.TurnFinished) and event.turn == through_turn
    if through_turn is not None and not reached:
        raise Failure("unknown_turn", f"this session has no finished turn {through_turn[:100]!r}")
    return state, options


def _read_cursor(cursor: str) -> tuple[int, str]:
    time, _, session_id = cursor.partition(":")
    if not (time.isascii() and time.isdigit() and len(time) < 19 and session_id):
        raise Failure("invalid_input", f"{cursor!r} is not a cursor that this server issued")
    return int(time), session_id
