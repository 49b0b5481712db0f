"""Running a subagent's turns in an ACP agent."""

import anyio

from acp_protocol.values.messages import Content, StopReason
from acp_runtime.core.context import Context
from acp_runtime.core.metering import Permit, metered
from acp_runtime.core.stop_conditions import StopConditions
from acp_runtime.core.turn import Turn
from acp_runtime.log import events
from acp_runtime.log.history import estimate_tokens, note
from acp_runtime.log.journal import read_log
from acp_runtime.ports.model import BYTES_PER_TOKEN
from acp_server.subagents.acp.agent import Agent
from acp_server.subagents.acp.launch import Launch
from acp_server.subagents.acp.transcript import Transcript


class AcpDriver:
    """Drives turns through an agent's process. That outlives a successful turn only if it cannot resume sessions."""

    def __init__(self, context: Context, launch: Launch) -> None:
        self._context, self._launch = context, launch
        self._agent: Agent | None = None
        self._cost_charged = context.state.cost_usd or 0

    @property
    def stays_open(self) -> bool:
        return self._agent is not None

    async def drive(self, turn: Turn) -> StopReason:
        keep = False
        try:
            async with self._context.changes.watching(turn.id):
                stop_reason = await self._run_turn(turn)
            keep = self._agent is not None and self._agent.resume_method is None
        finally:
            if not keep:
                await self.aclose()
        return stop_reason

    async def reconfigured(self) -> None:
        if self._agent:
            await self._agent.follow_mode()

    async def aclose(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            await agent.aclose()

    async def _run_turn(self, turn: Turn) -> StopReason:
        context, conditions = self._context, StopConditions(self._context, turn)
        sent = context.state.undo_points[-1].seq
        await conditions.announce()
        while True:
            await context.inbox.deliver(turn.id)
            content, sent = await self._said_since(sent), context.state.seq
            async with metered(context, turn.ledger, self._launch.provider, estimate_tokens(content)) as permit:
                stop_reason = await self._exchange(await self._running(turn), turn, content, permit)
            if stop_reason != "completed" or await conditions.reached():
                return stop_reason

    async def _said_since(self, seq: int) -> tuple[Content, ...]:
        content: list[Content] = []
        async for _, event in read_log(self._context.journal.stored, seq):
            if isinstance(event, events.Said):
                content += event.content
            elif isinstance(event, events.Noted):
                content.append(note(event.text))
        return tuple(content)

    async def _running(self, turn: Turn) -> Agent:
        if self._agent is None:
            self._agent = Agent(self._context, self._launch, turn.ledger.tree.quota)
            await self._agent.initialize()
        return self._agent

    async def _exchange(self, agent: Agent, turn: Turn, content: tuple[Content, ...], permit: Permit) -> StopReason:
        transcript = Transcript(self._context, turn.id, self._launch)
        stop_reason: StopReason = "error"
        try:
            stop_reason = await agent.prompt(content, transcript)
        except anyio.get_cancelled_exc_class():
            stop_reason = "error" if self._context.interrupted else "cancelled"
            raise
        finally:
            cost_usd = self._new_cost(agent.total_cost_usd)
            permit.spend(
                agent.take_usage(), cost_usd, transcript.characters // BYTES_PER_TOKEN, estimated=agent.cost_estimated
            )
            await transcript.end(stop_reason, permit.charge)
        done = self._context.state.turn
        if stop_reason == "completed" and done and not (done.text or done.tools):
            raise agent.connection.failure("empty_reply", "ended its turn without a word or a tool call")
        return stop_reason

    def _new_cost(self, total: float | None) -> float | None:
        """Return the cost since the last report.

        ACP reports a session's total, which a new process counts from zero.
        """
        if total is None:
            return None
        charged, self._cost_charged = self._cost_charged, total
        return total - charged if total >= charged else total
