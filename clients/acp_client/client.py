"""The asynchronous client."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Self, TypeForm, Unpack

import anyio

from acp_client.capabilities import Capabilities
from acp_client.connection import Connection, connect
from acp_client.errors import ClientClosed
from acp_client.events import EventStream
from acp_client.host import Host
from acp_client.inputs import SessionOptions
from acp_client.process import Launch, StrPath
from acp_client.results import Output
from acp_client.session import AsyncSession, add_tools_or_delete
from acp_client.subagent import AsyncSubagent
from acp_client.tools import Tools
from acp_protocol.acp.content import McpServer
from acp_protocol.sdk import methods
from acp_protocol.values.capabilities import CAPABILITIES, Done
from acp_protocol.values.sessions import ListSessions, SessionInfo


class ClientOptions(Launch, Capabilities, total=False):
    tenant: str | None  # whose sessions these are: no other tenant sees them


class AsyncClient(anyio.AsyncContextManagerMixin):
    """`async with AsyncClient() as client:` runs a server for the length of the block, on asyncio or trio."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        if unknown := options.keys() - ClientOptions.__optional_keys__:
            known = ", ".join(ClientOptions.__annotations__)
            raise TypeError(f"there is no option {min(unknown)}; there are: {known}")
        self._options = options
        self._open: Connection | None = None

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        offered = {name: each for name, each in self._options.items() if name in CAPABILITIES and each is not None}
        info = methods.Info("acp_client")
        initialize = methods.Initialize(methods.SDK_VERSION, info, self._options.get("tenant"), tuple(offered))
        async with connect(self._options, Host(offered), initialize) as connection:
            self._open = connection
            try:
                yield self
            finally:
                self._open = None

    async def create_session(
        self,
        cwd: StrPath = ".",
        *,
        tools: Tools = (),
        mcp_servers: Iterable[McpServer] = (),
        **options: Unpack[SessionOptions],
    ) -> AsyncSession:
        """Start a session that works in the folder `cwd`."""
        params = methods.CreateSession(os.path.abspath(cwd), mcp_servers=tuple(mcp_servers), **options)
        created = await self._connection.request(methods.SESSION_CREATE, params)
        return await add_tools_or_delete(AsyncSession(self._connection, created.session_id), tools)

    async def resume_session(
        self, session_id: str, *, cwd: StrPath | None = None, tools: Tools = (), mcp_servers: Iterable[McpServer] = ()
    ) -> AsyncSession:
        """Go on with a stored session. The host's tools and MCP servers are not stored, so give them again.

        If the session's folder has moved, `cwd` is its new place.
        """
        folder = None if cwd is None else os.path.abspath(cwd)
        await self._connection.request(
            methods.SESSION_RESUME, methods.ResumeSession(session_id, tuple(mcp_servers), folder)
        )
        session = AsyncSession(self._connection, session_id)
        await session.add_tools(*tools)
        return session

    async def sessions(self, cwd: StrPath | None = None) -> list[SessionInfo]:
        """Return the stored sessions of one folder or of all, newest first."""
        folder = None if cwd is None else os.path.abspath(cwd)
        sessions: list[SessionInfo] = []
        cursor = None
        while True:
            page = await self._connection.request(methods.SESSION_LIST, ListSessions(folder, cursor))
            sessions += page.sessions
            if (cursor := page.next_cursor) is None:
                return sessions

    async def resume_subagent[T = str](
        self, subagent_id: str, *, output: TypeForm[T] | None = None
    ) -> AsyncSubagent[T]:
        """Open a stored child, to wait for it or to send it more."""
        await self._connection.request(methods.SUBAGENT_RESUME, methods.AboutSubagent(subagent_id))
        return AsyncSubagent(self._connection, subagent_id, Output(output))

    async def subagent_providers(self) -> tuple[methods.ProviderInfo, ...]:
        """Return the subagent providers, and what each can do."""
        return (await self._connection.request(methods.SUBAGENT_PROVIDERS, Done())).providers

    async def watch(self) -> EventStream:
        """Return the events of all sessions from now on, including work outside any turn."""
        return self._connection.watch()

    @property
    def _connection(self) -> Connection:
        if self._open is None:
            raise ClientClosed
        return self._open
