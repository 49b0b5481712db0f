"""The turn loop. It owns only the order of things, and takes each next move from the log."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from acp_protocol.values.messages import StopReason, text_of
from acp_protocol.values.tools import ToolFilter
from acp_runtime.context import Context
from acp_runtime.failure import Failure
from acp_runtime.inbox import Item
from acp_runtime.tools.call import Behalf
from acp_runtime.tools.toolbox import Toolbox
from acp_runtime.turns.briefing import Briefing
from acp_runtime.turns.ending import Ending
from acp_runtime.turns.guard import Guard
from acp_runtime.turns.planning import Planner
from acp_runtime.turns.step import Stepper
from acp_runtime.turns.turn import Turn

if TYPE_CHECKING:
    from acp_runtime.tools.pipeline import Pipeline


class Loop:
    stays_open = False

    def __init__(self, session: Context, toolbox: Toolbox, pipeline: Callable[[], "Pipeline"]) -> None:
        self._session, self._toolbox, self._pipeline = session, toolbox, pipeline
        self._planner = Planner(session, toolbox)
        self._briefing = Briefing(session)

    async def drive(self, turn: Turn) -> StopReason:
        try:
            self._obey_commands([turn.item])
            return await self._drive(turn)
        finally:
            self._toolbox.withheld = ToolFilter()

    def _obey_commands(self, items: list[Item]) -> None:
        for item in items:
            self._toolbox.withhold(
                self._session.services.denied_by_command(self._session.cwd, text_of(item.content[:1]))
            )

    async def _drive(self, turn: Turn) -> StopReason:
        session, progress = self._session, self._session.state.turn
        assert progress
        await self._briefing.before_turn()
        plan = await self._planner.plan(text_of(turn.item.content))
        stepper, guard, ending = Stepper(session, turn, plan), Guard(session), Ending(session, turn)
        behalf = Behalf(turn.id, plan.tool_filter, turn.ledger)
        await ending.announce()
        self._briefing.keep_standing(typed=turn.item.output_schema is not None)

        while progress.steps < plan.max_steps:
            if session.halt:
                raise Failure("halted", f"a hook ended the turn: {session.halt}")
            if delivered := await session.inbox.deliver(turn.id):
                self._obey_commands(delivered)
                guard.reset()
            await self._briefing.before_step()
            await session.journal.drain()
            if not await stepper.step():
                continue

            if uses := session.state.history.unanswered:
                calls = await self._pipeline().run_all(uses, behalf)
                await guard.review(calls)
                await self._briefing.after_calls(calls)
                await self._briefing.after_reply(progress.stop_reason)
            elif progress.stop_reason != "completed":
                await self._briefing.after_reply(progress.stop_reason)
                if not await session.inbox.has_steer():
                    return progress.stop_reason
            elif progress.empty_replies == progress.steps or (progress.empty_replies and session.options.lineage):
                if progress.empty_replies > 1:
                    raise Failure("empty_reply", f"{plan.model} answered twice with nothing")
                if session.options.lineage:
                    await self._briefing.ask_for_report()
            elif await ending.reached():
                return "completed"
        return "max_steps"

    async def reconfigured(self) -> None:
        """Each call reads the options anew."""

    async def aclose(self) -> None:
        """It holds nothing."""
