"""The `temporal` provider: it checks that a worker can run a subagent, and follows each run."""

from collections.abc import Collection, Sequence

from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.subagents.provider import ChildSession, RemoteRun
from acp_runtime.core.subagents.spec import unsupported
from acp_runtime.core.subagents.tools import DELEGATE
from acp_server.settings.schema import TemporalSettings
from acp_server.settings.settings import Settings
from acp_server.subagents.temporal.connection import NAME, TemporalConnection
from acp_server.subagents.temporal.poller import Poller
lazy from acp_server.subagents.temporal.follower import Follower

_SESSION_TOOLS = DELEGATE, "subagent_control", "propose_plan", "read_artifact", "skill", "run_code"


class TemporalWorkers(TemporalConnection):
    def __init__(self, config: TemporalSettings, settings: Settings, tenant: str, hosted: Collection[str]) -> None:
        super().__init__(config, settings, tenant, hosted)
        self._poller: Poller | None = None

    async def check(self, parent: Context, tools: Sequence[str]) -> None:
        if refusal := self.refusal:
            raise refusal
        on_workers = {*_SESSION_TOOLS, *(tool.spec.name for tool in parent.services.tools)}
        servers = tuple(f"mcp__{name}__" for name in self.settings.config.mcp)
        if absent := [name for name in tools if name not in on_workers and not name.startswith(servers)]:
            raise unsupported(NAME, f"the tool {absent[0]}, which exists only in this process")
        await self.service()

    async def open_run(self, parent: Context, child: ChildSession, turn: str, ledger: Ledger) -> RemoteRun:
        self._poller = self._poller or Poller(parent.services.store, self.config.poll_s, parent.tasks)
        return Follower(self, self._poller, parent, child, turn, ledger)
