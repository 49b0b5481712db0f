"""The MCP servers of one session."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure
from acp_runtime.mcp.server import Server
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool

FIRST_WAIT_S = 3
MAX_RESTARTS = 3


class McpServers:
    """Starts connecting at once, each server in its own task. Of two configs with one name, the later counts."""

    def __init__(
        self,
        configs: Sequence[McpConfig],
        cwd: str,
        env: Mapping[str, str],
        tasks: TaskGroup,
        notify: Callable[[str], None],
    ) -> None:
        self._configs = dict(sorted({config.name: config for config in configs}.items()))
        self._cwd, self._env, self._tasks, self._notify = cwd, env, tasks, notify
        self._servers: dict[str, Server] = {}
        self._restarts = Counter[str]()
        self._wait_until: float | None = None
        for name in self._configs:
            self._start(name)

    async def tools(self) -> Sequence[Tool]:
        self._restart_crashed()
        self._wait_until = self._wait_until or anyio.current_time() + FIRST_WAIT_S
        with anyio.CancelScope(deadline=self._wait_until):
            for server in self._servers.values():
                await server.settled.wait()
        for server in self._servers.values():
            for notice in server.take_notices():
                self._notify(notice)
        return [tool for server in self._servers.values() for tool in server.tools]

    async def aclose(self) -> None:
        for server in self._servers.values():
            server.stop()
        for server in self._servers.values():
            await server.ended.wait()

    def _start(self, name: str) -> None:
        server = self._servers[name] = Server(self._configs[name], self._cwd, self._env)
        self._tasks.start_soon(server.run)
        self._wait_until = None

    def _restart_crashed(self) -> None:
        for name, server in self._servers.items():
            if server.has_crashed and self._restarts[name] < MAX_RESTARTS:
                self._restarts[name] += 1
                self._notify("\n".join([*server.take_notices(), "Starting it again."]))
                self._start(name)


async def check(config: McpConfig, cwd: str, env: Mapping[str, str]) -> int:
    """Start a server, count its tools and end it. Raises a `Failure` that names the cause."""
    server = Server(config, cwd, env)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.run)
        await server.settled.wait()
        count, failure = len(server.tools), server.failure
        server.stop()
    if failure:
        raise Failure("mcp_failed", failure)
    return count
