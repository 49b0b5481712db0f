"""Starts and stops one MCP server, and collects the notices about it."""

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import anyio

from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.mcp.names import EXITED
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool
from acp_runtime.system.processes import ServerProcess

if TYPE_CHECKING:
    from acp_runtime.mcp.connection import Connection

START_TIMEOUT_S = 120  # `npx` and `uvx` may have to download the server first
_CLOSE_TIMEOUT_S = 1
_MAX_NAMED = 5  # of the tools set aside


class Server:
    def __init__(self, config: McpConfig, cwd: str, env: Mapping[str, str]) -> None:
        self.tools: list[Tool] = []
        self.failure: str | None = None
        self.has_crashed = False  # it had been working, and is still wanted
        self.settled = anyio.Event()  # it has listed its tools, or never will
        self.ended = anyio.Event()
        self._config, self._cwd, self._env = config, cwd, env
        self._secrets = Secrets.of_server(config.env.values(), config.headers.values(), config.url)
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_TIMEOUT_S)
        self._process: ServerProcess | None = None
        self._connection: Connection | None = None
        self._stopping = False
        self._notices: dict[str, str] = {}  # by topic, each of which is told once
        self._reported: set[str] = set()

    async def run(self) -> None:
        """Run the server until it is stopped or fails. An error is kept in `failure`, not raised."""
        try:
            with self._scope:
                await self._run()
            if not self._stopping:
                self._fail("start", f"did not start within {START_TIMEOUT_S} s")
        except Failure as failure:
            self.has_crashed = self.settled.is_set() and not self._stopping
            self._fail("failure", f"{'stopped' if self.settled.is_set() else 'did not start'}: {failure.message}")
        finally:
            self.tools = []
            self.settled.set()
            self.ended.set()

    def stop(self) -> None:
        self._stopping, self.has_crashed = True, False
        if self._connection and self.settled.is_set():
            self._connection.stop()
            self._scope.deadline = anyio.current_time() + _CLOSE_TIMEOUT_S
        else:
            self._scope.cancel()

    def take_notices(self) -> list[str]:
        """Return the notices that have not been returned before."""
        if not self.settled.is_set():
            self._notices["start"] = self._explain("is slow to start: its tools will join when it is ready")
        fresh = [notice for topic, notice in self._notices.items() if topic not in self._reported]
        self._reported |= self._notices.keys()
        return fresh

    async def _run(self) -> None:
        config = self._config
        if bool(config.command) == bool(config.url):
            raise Failure("mcp_failed", "it needs either a command or a URL")
        if not config.command:
            await self._connect(probe=True)
            return
        try:
            await self._launch(config.command, probe=True)
        except Failure as failure:
            if self.settled.is_set() or failure.message != EXITED:
                raise
            await self._launch(config.command, probe=False)  # many older servers exit at anything but the handshake

    async def _launch(self, command: Sequence[str], *, probe: bool) -> None:
        self._process = ServerProcess(command, self._cwd, {**self._env, **self._config.env}, "mcp_failed")
        async with self._process, background() as tasks:
            tasks.start_soon(self._process.drain_stderr)
            await self._connect(probe=probe)

    async def _connect(self, *, probe: bool) -> None:
        # In a thread, while the server's process starts and other sessions go on.
        try:
            await anyio.to_thread.run_sync(
                importlib.import_module, "acp_runtime.mcp.connection", abandon_on_cancel=True
            )
        except ImportError as error:
            raise Failure(
                "mcp_failed", f"the mcp package cannot be loaded ({error}); install acp-server again"
            ) from None
        from acp_runtime.mcp.connection import Connection

        self._connection = Connection(
            self._config, self._process, self._secrets, self._on_tools, self._explain, probe=probe
        )
        await self._connection.run()

    def _on_tools(self, tools: list[Tool], skipped: list[str]) -> None:
        self.tools = tools
        if skipped:
            named = "; ".join(map(self._secrets.excerpt, skipped[:_MAX_NAMED]))
            more = f"; and {len(skipped) - _MAX_NAMED} more" if len(skipped) > _MAX_NAMED else ""
            self._notices["tools"] = f"MCP server {self._config.name} has tools that were set aside: {named}{more}."
        if not self.settled.is_set():
            if self._process and self._process.stray_output.data.strip():
                self._notices["start"] = self._explain("works, but prints to stdout what belongs on stderr")
            self._scope.deadline = math.inf
            self.settled.set()

    def _fail(self, topic: str, what: str) -> None:
        self.failure = self._explain(what)
        self._notices = {topic: self.failure}

    def _explain(self, what: str) -> str:
        lines = [f"MCP server {self._config.name} {what.removesuffix('.')}."]
        if process := self._process:
            for label, tail in (
                ("Its stdout, which is not MCP", process.stray_output),
                ("Its stderr", process.stderr()),
            ):
                if text := tail.excerpt(self._secrets):
                    lines.append(f"{label}: {text}")
        return "\n".join(lines)
