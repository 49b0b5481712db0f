"""A session that is open in this process: its parts, put together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import ToolUse
from acp_protocol.values.tools import ToolSpec
from acp_runtime.base.ids import new_call_id
from acp_runtime.core.budget import Ledger
from acp_runtime.core.compaction import Compactor
from acp_runtime.core.context import Context
from acp_runtime.core.loop import Loop
from acp_runtime.core.pipeline import CallScope
from acp_runtime.core.queue import TurnQueue
from acp_runtime.core.results import read_artifact
from acp_runtime.core.runner import Runner
from acp_runtime.core.services import Services, SessionEnvironment
from acp_runtime.core.slots import FamilyLimits, Slot
from acp_runtime.core.subagents.children import Children
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.subagents.tools import SubagentTools
from acp_runtime.core.toolbox import Toolbox, asking_tools, understood
from acp_runtime.core.undo import UndoResult, undo_last_turn
from acp_runtime.log import events
from acp_runtime.log.journal import Journal
from acp_runtime.ports.options import McpConfig, SessionOptions

if TYPE_CHECKING:
    from acp_runtime.core.pipeline import Pipeline


class Session:
    def __init__(
        self,
        services: Services,
        journal: Journal,
        tasks: TaskGroup,
        parent: "Session | None" = None,
        mcp_servers: Sequence[McpConfig] = (),
    ) -> None:
        self.id, self.journal, self.state = journal.id, journal, journal.state
        self.context: Context = Context(services, journal, tasks, parent.context if parent else None)
        context = self.context
        environment = context.environment(context.new_ledger())
        self._site = site = SessionEnvironment(
            self.id, context.root_id, context.cwd, lambda: context.named_roots, environment, tasks, context.notice
        )
        self.mcp_servers = tuple(mcp_servers)  # those that the client named
        self._pipeline: Pipeline | None = None
        sources = () if parent else services.open_tool_sources(site, mcp_servers)
        self.toolbox: Toolbox = Toolbox(sources, parent.toolbox if parent else None)
        children = Children(context, lambda child: Session(context.services, child, tasks, self))
        family = parent.slot.family if parent else FamilyLimits(services.limits.max_active)
        self.slot: Slot = Slot(family, needed=parent is not None)
        self.subagents = Subagents(context, self.toolbox, children, family)
        delegation = SubagentTools(self.subagents, self.slot, self._ledger_of).tools()
        self.toolbox.stock((*services.tools, read_artifact(context), *delegation, *asking_tools(services.host)))
        provider = services.providers.get(self.options.lineage.provider) if self.options.lineage else None
        other = provider.open_driver(context) if provider and provider.open_driver else None
        self._driver = other or Loop(context, self.toolbox, self.pipeline)
        self.turns = TurnQueue(Runner(context, self._driver, self.slot))

    @property
    def options(self) -> SessionOptions:
        return self.state.options

    @property
    def must_stay_open(self) -> bool:
        return self._driver.stays_open

    def pipeline(self) -> "Pipeline":
        """It is loaded, and its workspace opened, for the first call."""
        if self._pipeline is None:
            from acp_runtime.core.pipeline import Pipeline

            self._pipeline = Pipeline(
                self.context, self.toolbox, self.context.services.open_workspace(self._site), self.slot
            )
        return self._pipeline

    async def configure(self, **changes: object) -> None:
        """A new mode or tool filter binds the next call, in subagents too. Everything else binds the next turn."""
        async with self.journal.held():
            before = self.options
            wanted = replace(before, **changes)
            wanted = replace(wanted, tool_filter=understood(wanted.tool_filter))
            screened = await self.context.screen.options(wanted, before)
            before = self.options  # another change may have overtaken this one
            if (options := replace(before, **{name: getattr(screened, name) for name in changes})) == before:
                return
            await self.journal.record(events.Configured(options))
            self.journal.tell_of_options(before)
            await self._driver.reconfigured()
            await self.subagents.rebind()

    def reprovision(self, services: Services) -> None:
        self.context.services = services
        for child in self.subagents.children:
            child.reprovision(services)

    async def tools(self) -> tuple[ToolSpec, ...]:
        await self.toolbox.refresh()
        return self.toolbox.specs(self.context.tool_filter(await self.context.definition()))

    async def call_tool(self, name: str, arguments: JsonObject) -> events.CallClosed:
        """Through the same pipeline as the model's calls, but outside any turn and unknown to the model."""
        async with self.context.requests.run(), self.journal.held():
            await self.toolbox.require_known([name])
            if not self.options.lineage:
                await self.toolbox.require_understood(self.options.tool_filter)
            scope = CallScope(
                None, self.context.tool_filter(await self.context.definition()), self.context.current_ledger()
            )
            use = ToolUse(new_call_id(), name, encode(arguments).decode())
            return (await self.pipeline().run(use, scope)).closed

    async def compact(self) -> bool:
        """False if the history is too short for it."""
        async with self.turns.exclusive():
            plan = self.state.plan
            compacted = (
                plan is not None and await Compactor(self.context, plan, self.context.current_ledger()).on_request()
            )
            self.journal.emit_all(self.context.context_used())
        return compacted

    async def undo(self) -> UndoResult:

        async with self.turns.exclusive():
            return await undo_last_turn(self.context, self.pipeline().workspace)

    def cancel(self, *, background: bool = True) -> None:
        """Cancel its turns and, unless told to spare them, the subagents that they left working."""
        self.turns.cancel()
        for run in self.subagents.runs.values():
            if run.caller.call and (background or not run.caller.background):
                run.cancel()

    def interrupt(self) -> None:
        """Stop its work and its subagents' because the process is ending. A cancel that came first stays a cancel."""
        if not self.turns.is_being_cancelled:
            self.context.interrupted = True
        for child in self.subagents.children:
            child.interrupt()
        self.turns.cancel()

    async def stop(self) -> None:
        """End all the work that holds its lease."""
        self.cancel()
        await self.context.requests.stop()
        await self.subagents.stop()
        await self.turns.settled()

    async def close(self) -> None:
        self.context.requests.closed = self.turns.arrivals.closed = True
        await self.stop()
        await self.subagents.children.aclose()
        for part in (self._driver, self._pipeline, *self.toolbox.sources):
            if part:
                await part.aclose()

    def _ledger_of(self, turn: str | None) -> Ledger:
        return self.turns.pending[turn].ledger if turn else self.context.current_ledger()
