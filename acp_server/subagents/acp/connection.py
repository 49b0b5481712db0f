"""An agent's process and the JSON-RPC connection to it. Every error is a `Failure` that names the cause."""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, cast

import anyio
import anyio.lowlevel
import msgspec
from anyio.abc import TaskGroup

from acp_protocol import errors
from acp_protocol.errors import ConnectionClosed, RpcError
from acp_protocol.framing import MAX_LINE_BYTES, LineSplitter
from acp_protocol.methods import Notification, Request, Route
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject
from acp_runtime.base.errors import Failure, Reason
from acp_runtime.system.processes import GRACE_S, ServerProcess
from acp_server.subagents.acp.launch import Launch

MAX_STRAY_BYTES = 1024 * 1024  # in a row, with no message among them
_FINAL_OUTPUT_S = 0.25


class Connection:
    """A JSON-RPC connection to a new process. `catch_up` is awaited before each read, so the agent cannot outrun us."""

    def __init__(
        self,
        launch: Launch,
        cwd: str,
        environment: Mapping[str, str],
        routes: Iterable[Route],
        catch_up: Callable[[], Awaitable[None]],
        tasks: TaskGroup,
    ) -> None:
        self._launch, self._catch_up = launch, catch_up
        try:
            self._process = ServerProcess(launch.command, cwd, environment, "child_not_started")
        except Failure as failure:
            raise Failure(failure.reason, f"{launch.provider}: {failure.message}") from None
        self._routes = {route.method.name: route for route in routes}
        self._peer, self._lines = Peer(self), LineSplitter()
        self._stray_bytes = 0
        self._fault: Failure | None = None
        self._running, self._ended = anyio.CancelScope(), anyio.Event()
        tasks.start_soon(self._run)

    @property
    def is_open(self) -> bool:
        return not self._running.cancel_called

    async def ask(self, method: str, params: JsonObject) -> Any:
        try:
            return await self._peer.request(Request(method, JsonObject, cast(Any, Any)), params, withdraw=False)
        except ConnectionClosed:
            await self._ended.wait()
            raise self._fault or self.failure("child_failed", f"was ended during {method}") from None
        except RpcError as error:
            details = "" if error.data is None or error.reason else f" {msgspec.json.encode(error.data).decode()}"
            said = self._launch.secrets.excerpt(error.message + details)
            if error.code == errors.AUTH_REQUIRED:
                advice = "Log in with the agent itself, or name its key in `pass_env`"
                raise self.failure("child_needs_login", f"needs a login ({said}). {advice}") from None
            raise self.failure("child_failed", f"answered {method} with an error: {said}") from None

    async def ask_with_timeout(self, method: str, params: JsonObject) -> Any:
        with anyio.move_on_after(seconds := self._launch.handshake_timeout_s):
            return await self.ask(method, params)
        raise self.failure("child_timeout", f"did not answer {method} within {seconds:g} s (handshake_timeout_s)")

    def notify(self, method: str, params: JsonObject) -> None:
        self._peer.notify(Notification(method, JsonObject), params)

    def failure(self, reason: Reason, what: str) -> Failure:
        """Return an error that includes the end of the agent's stderr and of any output that was not ACP."""
        tails = {"Its output was not ACP": self._process.stray_output, "Its stderr ends": self._process.stderr()}
        clues = [
            f"{label}: {excerpt}" for label, tail in tails.items() if (excerpt := tail.excerpt(self._launch.secrets))
        ]
        return Failure(reason, ". ".join([f"{self._launch.provider} {what}", *clues]))

    def abort(self, fault: Failure) -> None:
        """End the process, and fail the requests that are waiting."""
        self._fault = self._fault or fault
        self._running.cancel()

    async def aclose(self) -> None:
        self._running.cancel()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    def route(self, method: str) -> Route:
        if method not in self._routes:
            raise RpcError(errors.METHOD_NOT_FOUND, f"this client has no method {method[:100]!r}")
        return self._routes[method]

    def explain(self, error: Exception) -> RpcError | None:
        return RpcError(errors.INTERNAL_ERROR, error.message) if isinstance(error, Failure) else None

    async def send(self, data: bytes) -> None:
        try:
            await self._process.send(data)
        except OSError:
            await anyio.sleep(_FINAL_OUTPUT_S)  # its last output may say why it stopped reading
            raise

    async def receive(self) -> bytes:
        """Return the next whole messages. Banners and logs among them are kept for error messages, and not answered."""
        messages: list[bytes] = []
        try:
            await self._catch_up()
            while not messages:
                await anyio.lowlevel.checkpoint()
                messages = self._split_messages(await self._process.receive())
        except Failure as failure:
            self.abort(failure)
        except anyio.EndOfStream:
            pass
        return b"".join(messages)

    def _split_messages(self, data: bytes) -> list[bytes]:
        messages: list[bytes] = []
        stray: list[bytes] = []
        for line in self._lines.feed(data):
            if line is None:
                raise self.failure("child_failed", f"wrote a line of more than {MAX_LINE_BYTES >> 20} MiB")
            bare = line.removeprefix(BOM_UTF8).strip()
            (messages if bare.startswith(b"{") and b'"jsonrpc"' in bare else stray).append(bare + b"\n")
        self._process.stray_output.add(noise := b"".join(stray))
        self._stray_bytes = 0 if messages else self._stray_bytes + len(noise)
        if self._stray_bytes > MAX_STRAY_BYTES:
            raise self.failure("child_failed", "does not speak ACP")
        return messages

    async def _run(self) -> None:
        try:
            with self._running:
                async with anyio.create_task_group() as watchers:
                    watchers.start_soon(self._process.drain_stderr)
                    watchers.start_soon(self._stop_once_dead)
                    await self._peer.serve(self)
                    self.abort(await self._exit_error())
        finally:
            with anyio.CancelScope(shield=True):
                self._peer.stop()
                await self._process.aclose()
            self._ended.set()

    async def _stop_once_dead(self) -> None:
        """Stop reading once the process exits, since one that it started may keep the pipe open."""
        await self._process.wait()
        await anyio.sleep(_FINAL_OUTPUT_S)  # for what it wrote last
        self._peer.stop()

    async def _exit_error(self) -> Failure:
        with anyio.move_on_after(GRACE_S):
            await self._process.wait()
        self._process.stray_output.add(b"".join(filter(None, self._lines.feed(b"\n"))))  # an unfinished line
        if (status := self._process.exit_status()) is None:
            return self.failure("child_crashed", "closed its connection")
        how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        return self.failure("child_crashed", how)
