"""The connection to one server: starting it, sending it requests, and making sure that it ends."""

import itertools
import os
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from acp_client.errors import AcpError, ClientClosed, ServerDied, request_error
from acp_client.events import EVERYTHING, EventStream
from acp_client.host import Host, check_size
from acp_client.process import GRACE_S, Launch, ServerProcess
from acp_protocol.errors import ConnectionClosed, RpcError
from acp_protocol.methods import Request
from acp_protocol.peer import Peer, Transport
from acp_protocol.sdk import methods
from acp_protocol.values.capabilities import Done
lazy from acp_client.listener import open_socket

START_TIMEOUT_S = 30


class Target(Launch, total=False):
    url: str | None  # of a running `acp-server listen`, to use in place of starting a server
    token: str | None  # the listener's; by default, the variable ACP_SERVER_TOKEN


class Server(Transport, Protocol):
    async def wait(self) -> None:
        """Wait, once the input has ended, until `exit_error` can say why."""

    def exit_error(self, problem: str | None = None) -> ServerDied: ...

    async def aclose(self) -> None: ...


class Connection:
    def __init__(self, server: Server, host: Host, tasks: TaskGroup) -> None:
        self.host = host
        self._server, self._tasks = server, tasks
        self._peer = Peer(server)
        self._closing = False
        self._follow_numbers = itertools.count(1)
        self._ended = anyio.Event()

    async def request[P, R](self, method: Request[P, R], params: P, on_late: Callable[[R], None] | None = None) -> R:
        try:
            return await self._peer.request(method, check_size(params), on_late=on_late)
        except ConnectionClosed:
            await self._ended.wait()
            raise ClientClosed() if self._closing else self._server.exit_error() from None
        except RpcError as error:
            raise ClientClosed() if self._closing else request_error(error) from None

    def request_soon[P, R](
        self, method: Request[P, R], params: P, then: Callable[[R | AcpError], None] = lambda _: None
    ) -> None:
        """Send a request in the background, and pass its result or error to `then`."""

        async def ask() -> None:
            try:
                then(await self.request(method, params))
            except AcpError as error:
                then(error)

        if self._closing:
            then(ClientClosed())
        else:
            self._spawn(ask)

    def watch(self) -> EventStream:
        if self._ended.is_set():
            raise self._server.exit_error()
        return self.host.events.subscribe(EVERYTHING, EventStream())

    async def follow(self, session_id: str, after_seq: int) -> EventStream:
        """Return a stream with its own copy of a session's events. The server stops when it is closed or dropped."""
        follow_id, loop = f"{session_id}/{next(self._follow_numbers)}", anyio.lowlevel.current_token()
        stream = self.host.events.subscribe(follow_id, EventStream())

        def unfollow(_: object = None) -> None:
            self.request_soon(methods.SESSION_UNFOLLOW, methods.AboutFollow(session_id, follow_id))

        def unfollow_from_any_thread() -> None:
            with suppress(anyio.RunFinishedError):
                loop.try_run_sync_soon(unfollow)

        await self.request(methods.SESSION_FOLLOW, methods.FollowSession(session_id, follow_id, after_seq), unfollow)
        stream.on_end = weakref.finalize(stream, unfollow_from_any_thread)
        return stream

    def forget(self, session_id: str) -> None:
        """Drop the tools of a session that has been closed, and end its followers."""
        self.host.tools.forget(session_id)
        self.host.events.end(None, prefix=f"{session_id}/")

    async def open(self, initialize: methods.Initialize) -> None:
        if isinstance(self._server, ServerProcess):
            self._spawn(self._server.read_stderr)
        self._spawn(self._serve)
        with anyio.move_on_after(START_TIMEOUT_S):
            await self.request(methods.INITIALIZE, initialize)
            return
        raise self._server.exit_error(f"did not answer within {START_TIMEOUT_S} s")

    async def close(self) -> None:
        self._closing = True
        with anyio.CancelScope(shield=True):
            try:
                if isinstance(self._server, ServerProcess):
                    # Unlike a closed pipe, this lets the server settle its budget permits with us.
                    with anyio.move_on_after(GRACE_S), suppress(RpcError):
                        await self._peer.request(methods.SHUTDOWN, Done())
            finally:
                await self._server.aclose()

    async def _serve(self) -> None:
        try:
            await self._peer.serve(self.host.router(self._peer))
            if not self._closing:
                await self._server.wait()
        finally:
            self._ended.set()
            self.host.events.end(None if self._closing else self._server.exit_error())

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job until the connection ends. It is shielded from cancellation, since an orderly shutdown needs it."""

        async def shielded() -> None:
            with anyio.CancelScope(shield=True):
                await job()

        self._tasks.start_soon(shielded)


@asynccontextmanager
async def connect(target: Target, host: Host, initialize: methods.Initialize) -> AsyncIterator[Connection]:
    raised: BaseException | None = None
    async with _reach(target) as server, anyio.create_task_group() as tasks:
        connection = Connection(server, host, tasks)
        try:
            await connection.open(initialize)
            yield connection
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            raised = error  # and raised again outside the task group, which would wrap it
        finally:
            await connection.close()
    if raised is not None:
        raise raised


@asynccontextmanager
async def _reach(target: Target) -> AsyncIterator[Server]:
    """Start the server, or connect to the listener."""
    if (url := target.get("url")) is None:
        yield await ServerProcess.start(target)
    elif misplaced := target.keys() & Launch.__optional_keys__:
        raise TypeError(f"{min(misplaced)}= is for starting a server, so it does not go with url=")
    else:
        async with open_socket(url, target.get("token") or os.environ.get("ACP_SERVER_TOKEN")) as socket:
            yield socket
