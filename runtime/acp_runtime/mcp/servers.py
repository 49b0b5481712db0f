"""The MCP servers of one session."""

from collections import Counter
from collections.abc import Callable, Sequence

import anyio
from anyio.abc import TaskGroup

from acp_protocol.values.messages import Content
from acp_runtime.base.errors import Failure
from acp_runtime.mcp.prompts import Prompt
from acp_runtime.mcp.server import Server, ServerContext
from acp_runtime.ports.commands import CommandInfo
from acp_runtime.ports.mcp import MCP_PREFIX, McpServerState
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool

SHORT_WAIT_S = 3  # of a first turn that a user is watching
LONG_WAIT_S = 30  # of whatever needs a server that is still starting, counted from its start
MAX_RESTARTS = 3


class SessionServers:
    """Starts connecting at once, each server in its own task. Of two configs with one name, the later counts.

    A `patient` session gives its first turn the long wait, since nobody is there to send a second.
    """

    def __init__(
        self,
        configs: Sequence[McpConfig],
        context: ServerContext,
        tasks: TaskGroup,
        *,
        notify: Callable[[str], None],
        on_commands_changed: Callable[[], None],
        patient: bool = False,
    ) -> None:
        self.tools: dict[str, Tool] = {}
        self._prompts: dict[str, Prompt] = {}
        self._configs = dict(sorted({config.name: config for config in configs}.items()))
        self._context, self._tasks, self._patient = context, tasks, patient
        self._notify, self._on_commands_changed = notify, on_commands_changed
        self._servers: dict[str, Server] = {}
        self._restarts = Counter[str]()
        self._changed = anyio.Event()
        self._turn_deadline: float | None = None
        for name in self._configs:
            self._start(name)

    def states(self) -> Sequence[McpServerState]:
        self._give_notices()
        return [server.state for server in self._servers.values()]

    async def before_turn(self) -> None:
        self._restart()
        if self._turn_deadline is None:
            self._turn_deadline = anyio.current_time() + (LONG_WAIT_S if self._patient else SHORT_WAIT_S)
        await self._wait_until(lambda: not self._any_starting(), self._turn_deadline)
        self._give_notices()

    async def wait_for(self, tool: str | None = None) -> None:
        self._restart()
        await self._wait_until(lambda: tool in self.tools or not self._any_starting(), self._long_deadline)

    def commands(self) -> Sequence[CommandInfo]:
        return [prompt.info for prompt in self._prompts.values()]

    async def expand(self, text: str) -> tuple[Content, ...] | None:
        command, *arguments = text.split(None, 1)
        if not (name := command.removeprefix("/")).startswith(MCP_PREFIX):
            return None
        self._restart()
        await self._wait_until(
            lambda: name in self._prompts or all(server.has_listed_prompts for server in self._servers.values()),
            self._long_deadline,
        )
        if not (prompt := self._prompts.get(name)):
            self._give_notices()
            known = ", ".join(f"/{each}" for each in self._prompts) or "none"
            raise Failure("invalid_input", f"no MCP server has the prompt /{name[:80]}; they have: {known}")
        return await prompt.fetch(prompt.bind("".join(arguments)))

    async def aclose(self) -> None:
        self._on_commands_changed = lambda: None
        for server in self._servers.values():
            server.stop()
        for server in self._servers.values():
            await server.ended.wait()

    def _start(self, name: str) -> None:
        server = self._servers[name] = Server(self._configs[name], self._context, self._on_change)
        self._tasks.start_soon(server.run)
        self._turn_deadline, self._long_deadline = None, anyio.current_time() + LONG_WAIT_S

    def _restart(self) -> None:
        """Start again each server that has crashed, or that the user has signed in to since it refused us."""
        for name, server in self._servers.items():
            if server.has_new_sign_in():
                self._start(name)
            elif server.has_crashed and self._restarts[name] < MAX_RESTARTS:
                self._restarts[name] += 1
                self._notify("\n".join([*server.take_notices(), "Starting it again."]))
                self._start(name)

    def _on_change(self) -> None:
        servers, before = self._servers.values(), self.commands()
        self.tools = {tool.spec.name: tool for server in servers for tool in server.state.tools}
        self._prompts = {prompt.name: prompt for server in servers for prompt in server.prompts}
        self._changed.set()
        self._changed = anyio.Event()
        if self.commands() != before:
            self._on_commands_changed()

    def _any_starting(self) -> bool:
        return any(server.state.status == "starting" for server in self._servers.values())

    async def _wait_until(self, is_done: Callable[[], bool], deadline: float) -> None:
        with anyio.CancelScope(deadline=deadline):
            while not is_done():
                await self._changed.wait()

    def _give_notices(self) -> None:
        for server in self._servers.values():
            for notice in server.take_notices():
                self._notify(notice)


async def check(config: McpConfig, context: ServerContext) -> int:
    """Start a server, count its tools and end it. Raises a `Failure` that names the cause."""
    settled = anyio.Event()
    server = Server(config, context, settled.set)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.run)
        await settled.wait()
        count, failure = len(server.state.tools), server.failure
        server.stop()
    if failure:
        raise Failure("mcp_failed", failure)
    return count
