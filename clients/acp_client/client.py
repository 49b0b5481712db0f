"""The asynchronous client."""

import os
from collections.abc import Iterable
from typing import Self, Unpack

import anyio

from acp_client.background import Background
from acp_client.capabilities import Capabilities
from acp_client.connection import Connection, Target, connect
from acp_client.errors import ClientClosed
from acp_client.events import EventStream
from acp_client.host import Host
from acp_client.inputs import SessionOptions
from acp_client.process import StrPath
from acp_client.results import Output, OutputType
from acp_client.session import AsyncSession, add_tools_or_delete
from acp_client.subagent import AsyncSubagent
from acp_client.tools import Tools
from acp_protocol.acp.content import McpServer
from acp_protocol.sdk import methods
from acp_protocol.values.capabilities import CAPABILITIES, Done, RequestApproval
from acp_protocol.values.sessions import ListSessions, SessionInfo


class ClientOptions(Target, Capabilities, total=False):
    tenant: str | None  # whose sessions these are: no other tenant sees them


class AsyncClient:
    """`async with AsyncClient() as client:` runs a server for the length of the block, on asyncio or trio."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        if unknown := options.keys() - ClientOptions.__optional_keys__:
            known = ", ".join(ClientOptions.__annotations__)
            raise TypeError(f"there is no option {min(unknown)}; there are: {known}")
        self._options = options
        self._background: Background[Connection] | None = None
        self._open: Connection | None = None

    async def open(self) -> Self:
        """Start the server, without a `with` block. Any task may then use the client, and any may close it."""
        if self._background:
            raise RuntimeError("the client is already open")
        offered = {name: each for name, each in self._options.items() if name in CAPABILITIES and each is not None}
        info = methods.Info("acp_client")
        initialize = methods.Initialize(methods.SDK_VERSION, info, self._options.get("tenant"), tuple(offered))
        self._background = Background(connect(self._options, Host(offered), initialize))
        try:
            self._open = await self._background.enter()
        except BaseException:
            self._background = None
            raise
        return self

    async def close(self) -> None:
        """End the server, which interrupts its work and saves it. A listener is only left, and its turns go on."""
        if background := self._background:
            await background.exit()
            self._background = self._open = None

    aclose = close

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.close()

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

        If it is already open, `tools` replace those of the same names. If its folder has moved, `cwd` is its new place.
        """
        folder = None if cwd is None else os.path.abspath(cwd)
        await self._connection.request(
            methods.SESSION_RESUME, methods.ResumeSession(session_id, tuple(mcp_servers), folder)
        )
        session = AsyncSession(self._connection, session_id)
        await session.add_tools(*tools, replace=True)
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

    async def resume_subagent[T = str](self, subagent_id: str, *, output: OutputType[T] = str) -> AsyncSubagent[T]:
        """Open a stored child, to wait for it or to send it more."""
        events = self._connection.host.events.record(subagent_id)
        if not (await self._connection.request(methods.SUBAGENT_RESUME, methods.AboutSubagent(subagent_id))).running:
            events.end(None)
        return AsyncSubagent(self._connection, subagent_id, Output(output), events)

    async def approvals(self) -> tuple[RequestApproval, ...]:
        """Return the deferred requests of all sessions that wait for an answer."""
        return (await self._connection.request(methods.APPROVAL_LIST, methods.ListApprovals())).approvals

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
