"""The connection to one server: starting it, sending it requests, and making sure that it ends."""

import itertools
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from acp_client.errors import AcpError, ClientClosed, request_error
from acp_client.events import EVERYTHING, EventStream
from acp_client.host import Host, check_size
from acp_client.process import GRACE_S, Launch, ServerProcess
from acp_protocol.errors import ConnectionClosed, RpcError
from acp_protocol.methods import Request
from acp_protocol.peer import Peer
from acp_protocol.sdk import methods
from acp_protocol.values.capabilities import Done

START_TIMEOUT_S = 30


class Connection:
    def __init__(self, process: ServerProcess, host: Host, tasks: TaskGroup) -> None:
        self.host = host
        self._process, self._tasks = process, tasks
        self._peer = Peer(process)
        self._closing = False
        self._follow_numbers = itertools.count(1)
        self._ended = anyio.Event()

    async def request[P, R](self, method: Request[P, R], params: P, on_late: Callable[[R], None] | None = None) -> R:
        try:
            return await self._peer.request(method, check_size(params), on_late=on_late)
        except ConnectionClosed:
            await self._ended.wait()
            raise ClientClosed() if self._closing else self._process.exit_error() from None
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
            raise self._process.exit_error()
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
        self._spawn(self._process.read_stderr)
        self._spawn(self._serve)
        with anyio.move_on_after(START_TIMEOUT_S):
            await self.request(methods.INITIALIZE, initialize)
            return
        raise self._process.exit_error(f"did not answer within {START_TIMEOUT_S} s")

    async def close(self) -> None:
        self._closing = True
        with anyio.CancelScope(shield=True):
            try:
                # Unlike a closed pipe, this lets the server settle its budget permits with us.
                with anyio.move_on_after(GRACE_S), suppress(RpcError):
                    await self._peer.request(methods.SHUTDOWN, Done())
            finally:
                await self._process.aclose()

    async def _serve(self) -> None:
        try:
            await self._peer.serve(self.host.router(self._peer))
            if not self._closing:
                await self._process.wait()
        finally:
            self._ended.set()
            self.host.events.end(None if self._closing else self._process.exit_error())

    def _spawn(self, job: Callable[[], Awaitable[None]]) -> None:
        """Run a job until the process ends. It is shielded from cancellation, since an orderly shutdown needs it."""

        async def shielded() -> None:
            with anyio.CancelScope(shield=True):
                await job()

        self._tasks.start_soon(shielded)


@asynccontextmanager
async def connect(launch: Launch, host: Host, initialize: methods.Initialize) -> AsyncIterator[Connection]:
    raised: BaseException | None = None
    process = await ServerProcess.start(launch)
    async with anyio.create_task_group() as tasks:
        connection = Connection(process, host, tasks)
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
