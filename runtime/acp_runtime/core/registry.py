"""The sessions that are open in this process, and the clients that have each of them open."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup

from acp_protocol.values.capabilities import ProgressSink
from acp_runtime.base.concurrency import KeyedLock, Pacer, together
from acp_runtime.base.errors import Failure
from acp_runtime.core.abandoned import AbandonedSessions
from acp_runtime.core.idle_eviction import IdleEviction
from acp_runtime.core.open_session import OpenSession
from acp_runtime.core.services import Client
from acp_runtime.core.store_watch import StoreWatch
from acp_runtime.core.subscribers import Subscribers
from acp_runtime.log.journal import Journal, relocate
from acp_runtime.log.state import State
from acp_runtime.ports.options import McpConfig, SessionOptions
from acp_runtime.ports.store import Store, StoredSession, UnknownSession, require_root

_NOT_OPEN = "is not open: create, load or resume it first"


class Registry:
    """Opens and closes one tenant's sessions. Requests about one session take its lock in `in_order`."""

    def __init__(self, store: Store, tasks: TaskGroup, idle_s: float, observer: ProgressSink | None) -> None:
        self._store, self._tasks, self._observer = store, tasks, observer
        self.sessions: dict[str, OpenSession] = {}  # the roots
        self.in_order = KeyedLock()
        self.detached: WeakSet[Client] = WeakSet()
        self._eviction = IdleEviction(tasks, idle_s)
        self._abandoned = AbandonedSessions(tasks, idle_s, self._close_if)
        self._watch = StoreWatch(store, tasks)
        self._pacer = Pacer()

    async def store_new(
        self, session_id: str, options: SessionOptions, source: tuple[str, State] | None, subscribers: Subscribers
    ) -> Journal:
        """Store a new session, or a fork of `source`."""
        return await Journal.create(self._store, session_id, options, source, subscribers, self._eviction.touch)

    @asynccontextmanager
    async def opening(
        self,
        client: Client,
        session_id: str,
        cwd: str | None = None,
        mcp_servers: Sequence[McpConfig] = (),
        root_only: bool = False,
        fallback_cwd: str | None = None,
        *,
        only_follows: bool = False,
    ) -> AsyncIterator[OpenSession]:
        """Open a stored session and its ancestors for a client, and bring them up to date."""
        async with self.in_order[session_id]:
            stored = await self._store.open(session_id)
            session = self.sessions.get(session_id)
            if session and session.journal.stored.number != stored.number:  # it was deleted, and imported again
                await self.deactivate(session_id)
                session = None
            if root_only:
                require_root(stored)
            if stored.parent:
                async with self.opening(client, stored.parent, only_follows=only_follows) as parent:
                    session = await parent.children.open(session_id)
            subscribers = session.context.subscribers if session else Subscribers(self._observer)
            journal = session.journal if session else self._journal(stored, subscribers)
            if not stored.parent:
                self._eviction.touch(journal)
            await journal.refresh()
            client.ceiling.require(journal.state.options)
            if not stored.parent:
                await self._follow_move(client, journal, cwd or fallback_cwd)
                if session and session_id not in self.sessions:  # it was closed, to be opened at its new place
                    mcp_servers, session = mcp_servers or session.mcp_servers, None
                    subscribers.forget_clients()
            own = journal.state.options.cwd
            if cwd is not None and os.path.realpath(absolute(cwd)) != os.path.realpath(own):
                raise Failure("invalid_input", f"this session works in {own}, not in {cwd}")
            if session is None:
                subscribers.attach(client, own)
                session = self.activate(client, journal, subscribers, mcp_servers)
            self._join(client, session, only_follows)
            if mcp_servers and tuple(mcp_servers) != session.mcp_servers:
                session.context.feed.notice(
                    "This session is open with other MCP servers. Close it first, to change them."
                )
            yield session
            await session.take_over()

    async def get(self, client: Client, session_id: str) -> OpenSession:
        """Return a session that the client has open, or a subagent of one."""
        async with self.in_order[session_id]:
            if session := self.own(client, session_id):
                self._eviction.touch(session.journal)
                await session.journal.wake()
                client.ceiling.require(session.options)
                return session
        if (parent := (await self._store.open(session_id)).parent) is None:
            raise UnknownSession(session_id, _NOT_OPEN)
        return await (await self.get(client, parent)).children.open(session_id)

    async def get_or_open(self, client: Client, session_id: str) -> OpenSession:
        try:
            return await self.get(client, session_id)
        except UnknownSession:
            async with self.opening(client, session_id, only_follows=True) as session:
                return session

    def own(self, client: Client, session_id: str) -> OpenSession | None:
        """Return a root session that this client has open."""
        session = self.sessions.get(session_id)
        return session if session and client in session.context.subscribers.clients else None

    def subscribers_for(self, client: Client, cwd: str) -> Subscribers:
        """Return the subscribers of a new session, with the client attached."""
        client.ceiling.require_folder(cwd)
        subscribers = Subscribers(self._observer)
        subscribers.attach(client, cwd)
        return subscribers

    def activate(
        self, client: Client, journal: Journal, subscribers: Subscribers, mcp_servers: Sequence[McpConfig]
    ) -> OpenSession:
        session = OpenSession(
            journal, subscribers, self._tasks, self._watch, pacer=self._pacer, mcp_servers=mcp_servers
        )
        self.sessions[journal.id] = session
        self._eviction.touch(journal)
        session.context.services.warm_up(session.options.model)
        if client in self.detached:
            self.leave(client, session)
        return session

    async def deactivate(self, session_id: str) -> None:
        if session := self.sessions.pop(session_id, None):
            with anyio.CancelScope(shield=True):
                await session.close()
            self._eviction.forget(session.journal)

    def leave(self, client: Client, session: OpenSession) -> None:
        root = session.root
        root.detach(client)
        self._abandoned.watch(root)

    def halt(self) -> None:
        """Interrupt the running turns and start no stored one, because the process is ending. Workers go on."""
        for session in self.sessions.values():
            session.turns.leave_stored_turns()
            session.subagents.leave_remote_runs()
            session.interrupt()
            session.cancel()

    async def aclose(self) -> None:
        self.halt()
        with anyio.CancelScope(shield=True):
            await together([partial(self.deactivate, session_id) for session_id in self.sessions])

    async def _follow_move(self, client: Client, journal: Journal, cwd: str | None) -> None:
        """Move a session whose directory is gone to `cwd`, and close it if it is open at a place that it has left."""
        own = journal.state.options.cwd
        if not os.path.isdir(own):
            if cwd is not None and absolute(cwd) != os.path.normpath(own):
                client.ceiling.require_folder(require_directory(cwd))
                await self.deactivate(journal.id)  # its settings, workspace and servers are those of the old place
                await relocate(journal, cwd)
        elif (session := self.sessions.get(journal.id)) and session.context.cwd != os.path.realpath(own):
            await self.deactivate(journal.id)  # another process has moved it, or a link now leads to the new place

    def _join(self, client: Client, session: OpenSession, only_follows: bool) -> None:
        session.attach(client, only_follows=only_follows)
        if client in self.detached:  # it left while the session was being opened
            self.leave(client, session)

    async def _close_if(self, session: OpenSession, is_due: Callable[[], bool]) -> None:
        async with self.in_order[session.id]:
            if self.sessions.get(session.id) is session and is_due():
                await self.deactivate(session.id)

    def _journal(self, stored: StoredSession, subscribers: Subscribers) -> Journal:
        return Journal(stored, subscribers, on_idle=self._eviction.touch)


def require_directory(path: str) -> str:
    if not os.path.isdir(absolute(path)):
        raise Failure("invalid_input", f"{path!r} is not a directory")
    return path


def absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise Failure("invalid_input", f"{path!r} is not an absolute path")
    return os.path.normpath(path)
