"""Deciding whether a turn may end, once the model has stopped calling tools."""

from msgspec.json import encode

from acp_protocol.values.base import too_deep
from acp_protocol.values.messages import AssistantMessage, Text
from acp_protocol.values.progress import Token
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.context import Context
from acp_runtime.core.turn import Turn
from acp_runtime.log.events import Noted, Replied
from acp_runtime.ports.hooks import HookPoint
from acp_runtime.toolkit.json_schema import Schema
lazy from acp_runtime.base.embedded_json import json_in

SCHEMA_TOPIC = "schema"
GOAL_TOPIC = "goal"
MAX_CORRECTIONS = 2
MAX_HOOK_OBJECTIONS = 8


class GoalUnmet(Failure):
    """The model has had all its rounds, and the check on its work still fails."""

    def __init__(self, why: str) -> None:
        super().__init__("goal_unmet", why)


async def answer_for_model(context: Context, text: str) -> None:
    """Show and log a text as the model's final reply, without asking the model."""
    assert context.state.run
    reply = Replied(context.state.run, new_id("msg"), AssistantMessage((Text(text),)), "completed")
    if text:
        context.feed.emit(Token(text, reply.id, run=reply.turn))
    await context.journal.record(reply)


class StopConditions:
    """Checks a final answer against waiting steers, the output schema, Stop hooks and the goal."""

    def __init__(self, context: Context, turn: Turn) -> None:
        self._context, self._turn = context, turn
        self._corrections = self._objections = 0

    async def announce(self) -> None:
        """Tell the model what its last message must be, even if the last turn asked for the same."""
        if (schema := self._turn.item.output_schema) is not None:
            asked = "For this request only, your final message must be nothing but JSON that fits this JSON Schema"
            await self._context.journal.record(Noted(f"{asked}:\n{encode(schema).decode()}", SCHEMA_TOPIC))

    async def reached(self) -> bool:
        """Return whether the turn is done. If not, the model has something new to read. Raises `GoalUnmet`."""
        inbox, turn = self._context.inbox, self._turn
        if not await inbox.has_steer() and (objection := await self._objection()):
            await self._context.note(objection)
            return False
        async with inbox.arrival_lock:  # a steer that comes later finds this turn closed to it
            turn.steerable = await inbox.has_steer()
        return not turn.steerable

    async def _objection(self) -> str:
        """Return what the model must hear, or an empty string. The goal is checked last, since hooks may edit files."""
        if self._turn.join_subagents and await self._turn.join_subagents():
            return "Your background subagents have ended. Take their reports into account, and answer again."
        objection = await self._check_schema() or await self._ask_hooks()
        return objection or (await self._turn.check_goal() if self._turn.check_goal else "")

    async def _check_schema(self) -> str:
        """Return what the model must correct for its answer to fit the output schema, or an empty string."""
        if (schema := self._turn.item.output_schema) is None:
            return ""
        assert self._context.state.turn
        checker, found = Schema(schema, ""), []
        for value in json_in(self._context.state.turn.text):
            found.append("it is nested too deeply" if too_deep(value) else await checker.problems_in_time(value))
            if not found[-1]:
                self._turn.structured = value
                return ""
        problems = found[0] if found else "there is no valid JSON in it"
        self._turn.correcting_answer = True
        self._corrections += 1
        if self._corrections > MAX_CORRECTIONS:
            raise Failure("invalid_output", f"the answer does not fit the output schema: {problems}")
        return f"That does not fit the schema: {problems}\nAnswer again, with nothing but the JSON."

    async def _ask_hooks(self) -> str:
        """Return a Stop hook's objection, or an empty string."""
        context = self._context
        assert context.state.turn
        point: HookPoint = "SubagentStop" if context.options.lineage else "Stop"
        hooks = await context.hooks.fire(point, text=context.state.turn.text, again=self._objections > 0)
        if hooks.decision != "deny" or hooks.halt is not None:
            return ""
        self._objections += 1
        if self._objections > MAX_HOOK_OBJECTIONS:
            why = hooks.reason or "it gave no reason"
            raise GoalUnmet(f"a {point} hook still objects after {MAX_HOOK_OBJECTIONS} more attempts: {why}")
        return f"A hook says that you are not done: {hooks.reason}"
