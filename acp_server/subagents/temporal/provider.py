"""What the provider declares and refuses. The rest of the package, and Temporal's SDK, load with its first child."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import anyio

from acp_runtime.base.errors import Failure, MissingExtra
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.provider import ChildSession, RemoteRun
from acp_runtime.core.subagents.spec import unsupported
from acp_runtime.core.subagents.tools import DELEGATE
from acp_server.settings.schema import TemporalSettings
from acp_server.settings.settings import Settings
from acp_server.subagents.temporal.poller import Poller

if TYPE_CHECKING:
    from acp_server.subagents.temporal.service import Service

NAME = "temporal"

# A worker has built-in answers to these, which must not silently take the place of the host's.
_NEVER_REPLACED = "security", "budget", "model", "definitions", "context"
_SESSION_TOOLS = DELEGATE, "subagent_control", "read_artifact", "skill"


async def connect(config: TemporalSettings) -> Service:
    def load() -> type[Service]:
        from acp_server.subagents.temporal.service import Service

        return Service

    try:
        service = await anyio.to_thread.run_sync(load)  # it takes a third of a second
    except ImportError as error:
        raise MissingExtra("a subagent on a worker", "temporal", error) from None
    return await service.connect(config)


class TemporalWorkers:
    """`hosted` names the capabilities that the client answers."""

    def __init__(self, config: TemporalSettings, settings: Settings, tenant: str, hosted: Collection[str]) -> None:
        self.config, self.settings, self.tenant, self._hosted = config, settings, tenant, hosted
        self._service: Service | None = None
        self._connecting = anyio.Lock()
        self._poller: Poller | None = None

    @property
    def refusal(self) -> Failure | None:
        """Why no worker may have a child of this client's."""
        relied_on = next((name for name in _NEVER_REPLACED if name in self._hosted), None)
        return unsupported(NAME, f"the host's {relied_on} capability, which no worker can ask") if relied_on else None

    async def service(self) -> Service:
        async with self._connecting:
            self._service = self._service or await connect(self.config)
            return self._service

    async def check(self, parent: Context, tools: Sequence[str]) -> None:
        if refusal := self.refusal:
            raise refusal
        there = {*_SESSION_TOOLS, *(tool.spec.name for tool in parent.services.tools)}
        servers = tuple(f"mcp__{name}__" for name in self.settings.config.mcp)
        if absent := [name for name in tools if name not in there and not name.startswith(servers)]:
            raise unsupported(NAME, f"the tool {absent[0]}, which exists only in this process")
        await self.service()

    async def open_run(self, parent: Context, child: ChildSession, turn: str, ledger: Ledger) -> RemoteRun:
        from acp_server.subagents.temporal.follower import Follower

        self._poller = self._poller or Poller(parent.services.store, self.config.poll_s, parent.tasks)
        return Follower(self, self._poller, parent, child, turn, ledger)
