"""Holding a session's turns to their goals."""

from acp_protocol.values.messages import StopReason
from acp_runtime.core.pipeline import Pipeline
from acp_runtime.core.runner import Driver
from acp_runtime.core.stop_conditions import StopConditions, answer_for_model
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.turn import Turn
lazy from acp_runtime.core.goals.attempts import Attempts
lazy from acp_runtime.core.goals.check import GoalCheck


class GoalDriver:
    """Sets up a turn's goal, if it has one, and runs its attempts. Another driver does the rest of the work."""

    def __init__(self, pipeline: Pipeline, subagents: Subagents, driver: Driver) -> None:
        self._context, self._pipeline, self._subagents, self._driver = pipeline.context, pipeline, subagents, driver

    @property
    def stays_open(self) -> bool:
        return self._driver.stays_open

    async def drive(self, turn: Turn) -> StopReason:
        context = self._context
        assert context.state.turn
        goal = context.state.turn.goal
        if not context.options.lineage and (goal or context.subscribers.clients.answering.is_one_shot):
            turn.join_subagents = self._subagents.join_background  # or their work would go unchecked, or be cut off
        if goal is None:
            return await self._driver.drive(turn)
        check = await GoalCheck.begin(self._pipeline, turn, goal)
        turn.check_goal = check.objection
        if goal.attempts > 1 and turn.item.answer is None and not check.is_on_hold:
            answer = await Attempts(self._pipeline, self._subagents, turn, goal).run()
            await answer_for_model(context, answer)
            if await StopConditions(context, turn).reached():
                return "completed"
        return await self._driver.drive(turn)

    async def reconfigured(self) -> None:
        await self._driver.reconfigured()

    async def aclose(self) -> None:
        await self._driver.aclose()
