"""A session that is open in this process: its parts, put together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from anyio.abc import TaskGroup
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Text, ToolUse
from acp_protocol.values.progress import CommandsChanged
from acp_protocol.values.tools import ToolSpec
from acp_runtime.base.concurrency import Pacer
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id, new_id
from acp_runtime.core.budget import Ledger
from acp_runtime.core.compaction import Compactor
from acp_runtime.core.context import Context
from acp_runtime.core.goals.driver import GoalDriver
from acp_runtime.core.hooks import WAKE_PROMPT
from acp_runtime.core.insertion import Inserter
from acp_runtime.core.loop import Loop
from acp_runtime.core.pipeline import CallScope, Pipeline
from acp_runtime.core.proposals import propose_plan
from acp_runtime.core.queue import TurnQueue
from acp_runtime.core.results import read_artifact
from acp_runtime.core.runner import Driver, Runner
from acp_runtime.core.scripts.tool import script_tools
from acp_runtime.core.services import Client
from acp_runtime.core.sharing import Sharing
from acp_runtime.core.slots import FamilyLimits, Slot
from acp_runtime.core.store_watch import StoreWatch
from acp_runtime.core.subagents.children import Children
from acp_runtime.core.subagents.provider import SubagentProvider
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.subagents.tools import SubagentTools
from acp_runtime.core.subscribers import Subscribers
from acp_runtime.core.toolbox import Toolbox, asking_tools, with_our_names
from acp_runtime.core.turn import require_valid_goal
from acp_runtime.log import events
from acp_runtime.log.journal import Journal
from acp_runtime.ports.options import McpConfig, SessionOptions
lazy from acp_runtime.core.changes.patch import SessionDiff
lazy from acp_runtime.core.subagents.isolation import IsolatedDriver
lazy from acp_runtime.core.undo import UndoResult, diff_of_turns, redo_turns, undo_turns


class OpenSession:
    """Puts together the parts of a session that is open in this process. Clients reach it through `Session`."""

    def __init__(
        self,
        journal: Journal,
        subscribers: Subscribers,
        tasks: TaskGroup,
        store_watch: StoreWatch | None,
        parent: OpenSession | None = None,
        mcp_servers: Sequence[McpConfig] = (),
        pacer: Pacer | None = None,  # shared by the root sessions
    ) -> None:
        self.id, self.journal, self.state, self.parent = journal.id, journal, journal.state, parent
        self.mcp_servers = tuple(mcp_servers)  # those that the client named
        context = Context(journal, subscribers, tasks, parent.context if parent else None, self._deliver_hook_output)
        self.context: Context = context
        services = context.services
        self._store_watch, self.sharing = store_watch, Sharing(context, self._cancel_turn, self._apply_options)

        family = parent.slot.family if parent else FamilyLimits(services.limits.max_active)
        self.slot: Slot = Slot(family, needed=parent is not None)
        sources = () if parent else services.open_tool_sources(context.where)
        announce = partial(context.feed.emit, CommandsChanged())
        mcp = parent.toolbox.mcp if parent else services.open_mcp_servers(context.where, mcp_servers, announce)
        self.toolbox: Toolbox = Toolbox(sources, mcp, parent.toolbox if parent else None, self._forbids_tool)
        self.pipeline = Pipeline(context, self.toolbox, self.slot, self._read_requests)
        self.children: Children[OpenSession] = Children(
            context, lambda each: OpenSession(each, subscribers, tasks, store_watch, self)
        )
        self.subagents: Subagents = Subagents(context, self.pipeline, self.children, family)
        self._delegation = SubagentTools(self.subagents, self.slot, self._ledger_of).tools()
        self._scripting = script_tools(self.pipeline, self.subagents)
        self.set_builtin_tools()

        provider = services.providers.get(self.options.lineage.provider) if self.options.lineage else None
        open_driver = provider.open_driver if isinstance(provider, SubagentProvider) else None
        driver = open_driver(context) if open_driver else Loop(context, self.toolbox, self.pipeline)
        self._driver: Driver = GoalDriver(self.pipeline, self.subagents, driver)
        if context.changes.copy:
            self._driver = IsolatedDriver(
                context, parent.context if parent else None, self._driver, self._stop_leftovers
            )
        runner = Runner(context, self._driver, self.slot, self._before_turn)
        self.turns: TurnQueue = TurnQueue(runner, pacer or Pacer(), self.watch)
        self.inserter = Inserter(context, self.turns)

    @property
    def options(self) -> SessionOptions:
        return self.state.options

    @property
    def must_stay_open(self) -> bool:
        return self._driver.stays_open

    @property
    def root(self) -> OpenSession:
        return self.parent.root if self.parent else self

    @property
    def is_at_work(self) -> bool:
        return bool(self.journal.is_held or self.turns.pending or self.subagents.runs)

    def attach(self, client: Client, *, only_follows: bool = False) -> None:
        """Add a client. Unless it only follows, it answers from now on, but never in place of a supervisor at work."""
        subscribers, root = self.context.subscribers, self.root
        if only_follows:
            subscribers.clients.attach(client, root.options.cwd, answers=False)
        else:
            is_supervised = root.is_at_work and subscribers.clients.answering.supervises
            subscribers.attach(client, root.options.cwd, answers=not is_supervised)
        root.set_builtin_tools()

    def detach(self, client: Client) -> None:
        """Remove a client from a root session, with its tools. Work that it supervised is cancelled."""
        if client.supervises and client is self.context.subscribers.clients.answering:
            self.cancel()
            for run in self.subagents.runs.values():
                run.cancel()
        self.context.subscribers.detach(client)
        self._forget_tools_of(client)

    def _forget_tools_of(self, client: Client) -> None:
        self.toolbox.unregister_all(client)
        self.set_builtin_tools()
        for child in self.children:
            child._forget_tools_of(client)

    def set_builtin_tools(self) -> None:
        """Set the session's built-in tools, some of which depend on what the answering client can do."""
        services = self.context.services
        proposing = propose_plan(self.context, lambda mode: self.configure(mode=mode))
        self.toolbox.set_builtin(
            (
                *services.tools,
                proposing,
                read_artifact(self.context),
                *self._delegation,
                *self._scripting,
                *asking_tools(services.host),
            )
        )

    async def refresh(self) -> None:
        """Read what other processes logged, and follow any children that they left running on workers."""
        await self.journal.refresh()
        await self.subagents.rejoin()

    async def take_over(self) -> None:
        """Deal with what an earlier process left: half-made changes to the files, and children on workers."""
        await self.context.changes.recover()
        await self.subagents.remove_lost_copies()
        await self.subagents.rejoin()

    async def configure(self, **changes: object) -> None:
        """Change options. None restores a default.

        A new mode or tool filter binds the next call, in subagents too; the rest, the next turn.
        """
        defaults = SessionOptions(self.options.cwd, self.context.services.mode)
        changes = {name: getattr(defaults, name) if value is None else value for name, value in changes.items()}
        wanted = replace(self.options, **changes)
        wanted = replace(wanted, tool_filter=with_our_names(wanted.tool_filter))
        if wanted.goal != self.options.goal:
            await require_valid_goal(self.context, wanted.goal)
        screened = await self.context.screen.options(wanted, self.options)
        try:
            async with self.journal.held():
                await self._apply_options({name: getattr(screened, name) for name in changes})
        except Failure as failure:
            if failure.reason != "session_busy" or self.journal.is_elsewhere or self.journal.is_held:
                raise
            await self.sharing.request_options(screened, tuple(changes))

    async def _apply_options(self, changes: Mapping[str, object], request: str | None = None) -> None:
        before, consumed = self.options, [request] if request else []
        if (options := replace(before, **changes)) == before:
            if request:
                await self.context.inbox.withdraw(request)
            return
        await self.journal.record(events.Configured(options), consumed=consumed)
        self.context.subscribers.reconfigured(self.id, before, options)
        await self.subagents.rejoin()
        await self._driver.reconfigured()
        await self.subagents.rebind()

    def watch(self) -> None:
        """Have the store watched for this session and its ancestors, while they are at work or followed."""
        if self._store_watch:
            self._store_watch.add(self.sharing)
        if self.parent:
            self.parent.watch()

    async def _read_requests(self) -> None:
        """Act on what other processes have asked of this session or of its ancestors."""
        if self.parent:
            await self.parent._read_requests()
        await self.sharing.read_requests()

    async def _before_turn(self) -> None:
        await self.take_over()
        with suppress(Failure):  # if the store has failed, the turn's start says so
            await self.sharing.read_requests()

    def _cancel_turn(self, turn_id: str) -> None:
        """Cancel a turn of this session's, or a child's."""
        if turn := self.turns.pending.get(turn_id):
            turn.cancel()
        for run in self.subagents.runs.values():
            if run.turn == turn_id:
                run.cancel()

    async def tools(self) -> tuple[ToolSpec, ...]:
        await self.toolbox.refresh()
        return self.toolbox.specs(self.context.tool_filter(await self.context.definition()))

    async def call_tool(self, name: str, arguments: JsonObject) -> events.CallClosed:
        """Run a host's call through the pipeline, outside any turn. The model does not see it."""
        async with self.context.requests.run(), self.journal.held():
            await self.toolbox.require_known([name])
            if not self.options.lineage:
                await self.toolbox.require_valid_filter(self.options.tool_filter)
            scope = CallScope(
                None, self.context.tool_filter(await self.context.definition()), self.context.current_ledger()
            )
            use = ToolUse(new_call_id(), name, encode(arguments).decode())
            return (await self.pipeline.run(use, scope)).closed

    async def compact(self, focus: str = "") -> bool:
        """Summarise the older history, and return False if it is too short for that."""
        async with self.turns.exclusive():
            if (config := self.state.config) is None:
                return False
            compactor = Compactor(self.context, config, self.context.current_ledger(), self.pipeline.jobs)
            compacted = await compactor.on_request(await self.context.screen.text(focus, "user"))
            self.context.feed.emit_all(self.context.context_used())
        return compacted

    async def undo(self, turn: str | None = None) -> UndoResult:
        async with self.turns.exclusive():
            return await undo_turns(self.context, self.pipeline.workspace, turn)

    async def redo(self) -> UndoResult:
        async with self.turns.exclusive():
            return await redo_turns(self.context, self.pipeline.workspace)

    async def diff(self, turn: str | None = None) -> SessionDiff:
        await self.journal.refresh()
        return await diff_of_turns(self.context, turn)

    def cancel(self, *, background: bool = True) -> None:
        """Cancel its turns and, unless told to spare them, the subagents that they left working."""
        self.turns.cancel()
        self.context.hooks.stay_idle()
        for run in self.subagents.runs.values():
            if run.caller.call and (background or not run.caller.background):
                run.cancel()

    def interrupt(self) -> None:
        """Stop its work and its subagents' because the process is ending. A cancel that came first stays a cancel."""
        if not self.turns.is_being_cancelled:
            self.context.interrupted = True
        for child in self.children:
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
        await self.children.aclose()
        await self.context.hooks.aclose()
        await self._driver.aclose()
        await self.pipeline.aclose()
        for source in self.toolbox.sources:
            await source.aclose()
        if self.toolbox.mcp and not self.parent:
            await self.toolbox.mcp.aclose()

    async def _stop_leftovers(self) -> None:
        """End the subagents and the processes that a turn has left running."""
        await self.subagents.stop()
        await self.pipeline.aclose()

    async def _deliver_hook_output(self, text: str, wake: bool) -> None:
        """Leave a background hook's text for the model's next step and, to `wake` it, make sure that one comes."""
        await self.context.inbox.post_note(new_id("note"), f"A background hook says: {text}")
        if wake and not self.state.approvals:  # their answers bring a step, and a new turn would withdraw them
            await self.turns.steer((Text(WAKE_PROMPT),))

    def _forbids_tool(self, name: str) -> bool:
        return self.context.services.forbids_tool(name)  # by the current settings, which a reload changes

    def _ledger_of(self, turn: str | None) -> Ledger:
        return self.turns.pending[turn].ledger if turn else self.context.current_ledger()
