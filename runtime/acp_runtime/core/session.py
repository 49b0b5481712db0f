"""The front door of one session: what a client may do with it, and the rules that hold on every wire."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content
from acp_protocol.values.progress import ContextUsed, TurnResult
from acp_protocol.values.tools import Access, HostTool, ToolSpec
from acp_runtime.base.errors import Failure
from acp_runtime.core.commands import SlashCommands
from acp_runtime.core.deferred_approvals import cancel_approvals
from acp_runtime.core.open_session import OpenSession
from acp_runtime.core.services import Client
from acp_runtime.core.store_watch import POLL_S
from acp_runtime.core.subagents.run import Caller
from acp_runtime.core.subagents.spec import SubagentSpec, provider_called, unsupported
from acp_runtime.core.turn import Turn
from acp_runtime.log import events
from acp_runtime.ports.options import NO_OVERRIDES, SessionOptions, TurnOverrides
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import require_root
from acp_runtime.ports.tool import ToolContext, ToolResult
from acp_runtime.toolkit.foreign import host_tool
lazy from acp_runtime.core.changes.patch import SessionDiff
lazy from acp_runtime.core.undo import UndoResult

RunTool = Callable[[ToolSpec, JsonObject, ToolContext], Awaitable[ToolResult]]


class Session:
    """A session or a subagent that is open in this process. A subagent works only as its parent allows and sees."""

    def __init__(self, session: OpenSession, client: Client) -> None:
        self.id, self._client = session.id, client
        self.root_id = session.context.root_id
        self._open, self._context, self._state = session, session.context, session.state
        self.commands = SlashCommands(session)
        self.notice = session.context.feed.notice
        self.notice_once = session.context.feed.notice_once

    @property
    def options(self) -> SessionOptions:
        return self._state.options

    @property
    def title(self) -> str | None:
        return self._state.title

    @property
    def resolved_cwd(self) -> str:
        return self._context.cwd

    @property
    def model(self) -> str | None:
        """The model that was chosen for the session, or else the default of the settings that it runs with."""
        return self.options.model or self._context.services.default_model

    @property
    def usable_models(self) -> tuple[str, ...]:
        return self._context.services.usable_models

    @property
    def is_working_elsewhere(self) -> bool:
        """Whether another process was in a turn when the log was last read."""
        return self._state.run is not None and not self._open.journal.is_held

    @property
    def cost(self) -> Charge:
        """The dollars that the session and its subagents have cost so far."""
        return Charge(cost_usd=self._state.cost_usd, estimated=self._state.cost_estimated)

    def context_used(self) -> Iterable[ContextUsed]:
        return self._context.context_used()

    async def configure(self, **changes: object) -> None:
        """Change fields of `SessionOptions`. The mode and tool filter bind the next call, the rest the next turn."""
        ceiling = self._client.ceiling
        if "mode" in changes and changes["mode"] is None:
            changes["mode"] = ceiling.lower(self._context.services.mode)
        ceiling.require(replace(self.options, **{name: value for name, value in changes.items() if value is not None}))
        await self._root().configure(**changes)

    # Turns

    async def prompt(
        self,
        content: tuple[Content, ...],
        *,
        output_schema: JsonObject | None = None,
        key: str | None = None,
        traceparent: str | None = None,
        overrides: TurnOverrides = NO_OVERRIDES,
        durable: bool = False,
        interrupt: bool = False,
    ) -> Turn:
        """Queue a turn, or return the one that has this idempotency key. A durable one is stored when this returns."""
        return await self._driven().turns.submit(
            content,
            output_schema=output_schema,
            key=key,
            traceparent=traceparent,
            overrides=overrides,
            durable=durable,
            interrupt=interrupt,
        )

    async def insert(
        self,
        read: Callable[[], Awaitable[tuple[Content, ...]]],
        key: str | None,
        traceparent: str | None,
        in_order: anyio.Lock,
    ) -> str:
        """Get a message into the conversation, whether or not a turn is running, and return its id.

        The message is read and sent while `in_order` is held, so that the client's messages keep their order.
        """
        return await self._driven().inserter.insert(read, key, traceparent, in_order)

    async def message_with_key(self, key: str) -> str | None:
        """Return the id of the stored message that has an idempotency key, whichever process stored it."""
        await self._open.refresh()
        return self._state.keys.get(key)

    async def steer(self, content: tuple[Content, ...], output_schema: JsonObject | None = None) -> str | None:
        """Add to the running turn or start one, and return its id, or None if another process runs it."""
        if parent := self._open.parent:
            return (await parent.subagents.send(self.id, content, _caller(parent), output_schema)).turn
        turn = await self._driven().turns.steer(content)
        return turn.id if turn else None

    async def inject(self, content: tuple[Content, ...]) -> None:
        """Add to the next step, whenever that comes."""
        await self._open.turns.inject(content)

    async def wait(self, turn_id: str) -> TurnResult:
        """Return a turn's result. One that was stored and never run starts now."""
        return await self._open.turns.result_of(turn_id)

    async def has_work(self) -> bool:
        """Return whether a turn is running or queued, in any process. A subagent's work includes its merge."""
        if parent := self._open.parent:
            await parent.journal.refresh()
            return parent.children.record(self.id).stop_reason is None
        return await self._last_open_turn() is not None

    async def last_result(self) -> TurnResult:
        """Wait until it has no work, and return the result of its last turn."""
        if parent := self._open.parent:
            while await self.has_work() and self.id not in parent.subagents.runs:  # another process runs it
                await anyio.sleep(POLL_S)
            return await parent.subagents.wait(self.id)
        while turn_id := await self._last_open_turn():
            await self.wait(turn_id)
        if not self._state.results:
            raise Failure("unknown_turn", "this session has had no turn")
        return next(reversed(self._state.results.values()))

    async def _last_open_turn(self) -> str | None:
        stored = await self.queued_turns()
        await self._open.journal.refresh()  # after the inbox, since a turn moves from there to the log
        return next(reversed([*self._open.turns.pending, *stored]), self._state.run)

    async def settled(self) -> None:
        """Wait for the turns that are running or queued now."""
        await self._open.turns.settled()

    async def queued_turns(self) -> tuple[str, ...]:
        return tuple(item.id for item in await self._open.turns.stored_prompts())

    def cancel(self) -> None:
        """Begin to cancel its turns, and the subagents that they left working."""
        self._open.cancel()

    async def cancel_turns(self, turn_id: str | None = None) -> None:
        """Cancel one turn or all, in whichever process they run or may run later."""
        if turn_id is None:
            self.cancel()
            await self._open.turns.cancel_durably()
            if closing := await cancel_approvals(self._context):
                self._open.turns.pick_up(closing)
        else:
            await self._open.turns.cancel_turn(turn_id)

    async def compact(self) -> tuple[int, int]:
        """Summarise the older history, and return its size in tokens before and after."""
        before = self._state.history.tokens
        await self._open.compact()
        return before, self._state.history.tokens

    async def undo(self, turn_id: str | None = None) -> UndoResult:
        """Take back a turn and all after it, by default the last, with what they changed in the files."""
        return await self._root().undo(turn_id)

    async def redo(self) -> UndoResult:
        """Take back the last undo, if no turn has started since."""
        return await self._root().redo()

    async def diff(self, turn_id: str | None = None) -> SessionDiff:
        """Return what a turn changed in the files, or by default what the session did.

        For an isolated subagent, it is the work that has not been merged.
        """
        if self._open.parent and self._context.changes.copy:
            return await self._open.parent.subagents.unmerged_work(self.id)
        return await self._root().diff(turn_id)

    # Tools

    async def tools(self) -> tuple[ToolSpec, ...]:
        return await self._open.tools()

    def register_tools(self, tools: Sequence[HostTool], run: RunTool, *, replacing: bool = False) -> None:
        """Offer a host's tools: all of them, or none. With `replacing`, they may have the names of earlier ones."""
        hosted = [host_tool(tool, partial(run, tool), Access("host")) for tool in tools]
        self._open.toolbox.register(hosted, self._client, replacing=replacing)

    def unregister_tools(self, names: Collection[str]) -> None:
        self._open.toolbox.unregister(names)

    async def call_tool(self, name: str, arguments: JsonObject) -> events.CallClosed:
        return await self._open.call_tool(name, arguments)

    def cancel_call(self, call: str) -> bool:
        """Begin to stop a running call, and return whether there was one. Its turn goes on."""
        return self._open.pipeline.cancel(call)

    def cancel_job(self, job: str) -> bool:
        """Begin to stop a background job, and return whether it was running."""
        return self._open.pipeline.jobs.cancel(job)

    # Subagents

    async def start_subagent(self, spec: SubagentSpec) -> str:
        return (await self._open.subagents.start(spec, _caller(self._open))).child.id

    async def send_to_subagent(
        self, subagent: str, content: tuple[Content, ...], output_schema: JsonObject | None
    ) -> None:
        await self._open.subagents.send(subagent, content, _caller(self._open), output_schema)

    async def wait_for_subagent(self, subagent: str) -> TurnResult:
        return await self._open.subagents.wait(subagent)

    async def cancel_subagent(self, subagent: str) -> None:
        await self._open.subagents.cancel(subagent)

    async def subagents(self) -> list[events.Child]:
        await self._open.refresh()
        return list(self._state.children.values())

    def resumable_subagent(self, subagent: str) -> events.Child:
        """Return what the log says of a subagent. Raises `Failure` unless its provider can take it up again."""
        child = self._open.children.record(subagent)
        if not provider_called(self._context, child.started.provider).capabilities.resume:
            raise unsupported(child.started.provider, "resume")
        return child

    def _driven(self) -> OpenSession:
        """Return the root session, having made this client the one that answers, unless work is under way."""
        session = self._root()
        if self._client in self._context.subscribers.clients and not session.is_at_work:
            session.attach(self._client)
        return session

    def _root(self) -> OpenSession:
        require_root(self._open.journal.stored)
        return self._open


def _caller(session: OpenSession) -> Caller:
    return Caller(session.context.current_ledger())
