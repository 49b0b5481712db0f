"""Starts and stops one MCP server, and collects the notices about it."""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import anyio
from msgspec import Struct

from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.credentials.token_store import TokenStore, tokens_name
from acp_runtime.mcp.names import EXITED
from acp_runtime.mcp.prompts import Prompt
from acp_runtime.ports.mcp import McpServerState
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool
from acp_runtime.system.processes import ServerProcess
lazy from acp_runtime.mcp.connection import Connection

START_TIMEOUT_S = 120  # `npx` and `uvx` may have to download the server first
_CLOSE_TIMEOUT_S = 1
_MAX_NAMED = 5  # of the skipped tools


class ServerContext(Struct, frozen=True):
    """Where a stdio server runs, and whose sign-in an HTTP server gets."""

    cwd: str
    env: Mapping[str, str]
    tokens: TokenStore
    user: str


class Server:
    """One run of one server. `on_change` is called after each change of `state` or `prompts`."""

    def __init__(self, config: McpConfig, context: ServerContext, on_change: Callable[[], None]) -> None:
        self.state = McpServerState(config.name, "starting")
        self.prompts: Sequence[Prompt] = ()
        self.has_listed_prompts = False  # or never will
        self.failure: str | None = None
        self.has_crashed = False  # it had been working, and is still wanted
        self.ended = anyio.Event()
        self.config, self.tokens, self.user = config, context.tokens, context.user
        self.secrets = Secrets.of_server(config.env.values(), config.headers.values(), config.url)
        self.process: ServerProcess | None = None
        self._context, self._on_change = context, on_change
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + START_TIMEOUT_S)
        self._connection: Connection | None = None
        self._stopping = False
        self._refused_sign_in: str | None = None  # what was stored when the server asked for a sign-in
        self._notices: dict[str, str] = {}  # by topic, each of which is reported once
        self._reported: set[str] = set()

    async def run(self) -> None:
        """Run the server until it is stopped or fails. An error is kept in `failure`, not raised."""
        try:
            with self._scope:
                await self._run()
            if not self._stopping:
                self._fail("timeout", f"did not start within {START_TIMEOUT_S} s")
        except Failure as failure:
            was_running = self.state.status == "running"
            if failure.reason == "login_failed":
                self._refused_sign_in = self._stored_sign_in()
            else:
                self.has_crashed = was_running and not self._stopping
            self._fail("failure", f"{'stopped' if was_running else 'did not start'}: {failure.message}")
        finally:
            self.state = McpServerState(self.config.name, "unavailable")
            self.set_prompts(())
            self.ended.set()

    def stop(self) -> None:
        self._stopping, self.has_crashed, self._refused_sign_in = True, False, None
        if self._connection and self.state.status != "starting":
            self._connection.stop()
            self._scope.deadline = anyio.current_time() + _CLOSE_TIMEOUT_S
        else:
            self._scope.cancel()

    def has_new_sign_in(self) -> bool:
        """Return whether the server ended for want of a sign-in, and the user has signed in since."""
        return self._refused_sign_in is not None and self._stored_sign_in() != self._refused_sign_in

    def take_notices(self) -> list[str]:
        """Return the notices that have not been returned before."""
        notices = self._notices
        if self.state.status == "starting":
            notices = {"slow": self.explain("is slow to start: its tools will join when it is ready")}
        fresh = [notice for topic, notice in notices.items() if topic not in self._reported]
        self._reported |= notices.keys()
        return fresh

    def set_tools(self, tools: Sequence[Tool], skipped: Sequence[str], instructions: str) -> None:
        if skipped:
            named = "; ".join(map(self.secrets.excerpt, skipped[:_MAX_NAMED]))
            more = f"; and {len(skipped) - _MAX_NAMED} more" if len(skipped) > _MAX_NAMED else ""
            self._notices["tools"] = f"MCP server {self.config.name} has tools that were set aside: {named}{more}."
        if self.state.status == "starting":
            if self.process and self.process.stray_output.data.strip():
                self._notices["stdout"] = self.explain("works, but prints to stdout what belongs on stderr")
            self._scope.deadline = math.inf
        self.state = McpServerState(self.config.name, "running", instructions, tuple(tools))
        self._on_change()

    def set_prompts(self, prompts: Sequence[Prompt], problem: str | None = None) -> None:
        if problem:
            self._notices["prompts"] = f"MCP server {self.config.name} has prompts that are not offered: {problem}."
        self.prompts, self.has_listed_prompts = prompts, True
        self._on_change()

    def explain(self, what: str) -> str:
        """Return a sentence about the server, with the end of what its process has printed."""
        lines = [f"MCP server {self.config.name} {what.removesuffix('.')}."]
        if process := self.process:
            for label, tail in (
                ("Its stdout, which is not MCP", process.stray_output),
                ("Its stderr", process.stderr()),
            ):
                if text := tail.excerpt(self.secrets):
                    lines.append(f"{label}: {text}")
        return "\n".join(lines)

    async def _run(self) -> None:
        config = self.config
        if config.problem:
            raise Failure("mcp_failed", config.problem)
        if bool(config.command) == bool(config.url):
            raise Failure("mcp_failed", "it needs either a command or a URL")
        if not config.command:
            await self._connect(probe=True)
            return
        try:
            await self._launch(config.command, probe=True)
        except Failure as failure:
            if self.state.status != "starting" or failure.message != EXITED:
                raise
            await self._launch(config.command, probe=False)  # many older servers exit at anything but the handshake

    async def _launch(self, command: Sequence[str], *, probe: bool) -> None:
        env = {**self._context.env, **self.config.env}
        self.process = ServerProcess(command, self._context.cwd, env, "mcp_failed")
        async with self.process, background() as tasks:
            tasks.start_soon(self.process.drain_stderr)
            await self._connect(probe=probe)

    async def _connect(self, *, probe: bool) -> None:
        try:  # in a thread, while the server's process starts and other sessions go on
            await anyio.to_thread.run_sync(
                importlib.import_module, "acp_runtime.mcp.connection", abandon_on_cancel=True
            )
        except ImportError as error:
            raise Failure(
                "mcp_failed", f"the mcp package cannot be loaded ({error}); install acp-server again"
            ) from None
        self._connection = Connection(self, probe=probe)
        await self._connection.run()

    def _stored_sign_in(self) -> str:
        with suppress(Failure):
            return self.tokens.get(tokens_name(self.user, self.config.url or "")) or ""
        return ""

    def _fail(self, topic: str, what: str) -> None:
        self.failure = self.explain(what)
        self._notices = {topic: self.failure}
