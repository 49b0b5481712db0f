"""update_plan: the model's list of steps, for the user to follow."""

from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.tools import Access, PlanStep, ToolView
from acp_runtime.ports.tool import Action, ToolContext, ToolResult
from acp_runtime.toolkit.typed import TypedTool


class PlanArguments(Struct):
    steps: Annotated[tuple[PlanStep, ...], Meta(max_length=100)]


def _prepare(arguments: PlanArguments, _: ToolContext) -> Action:
    async def run() -> ToolResult:
        done = sum(step.status == "completed" for step in arguments.steps)
        return ToolResult(f"Plan updated: {done} of {len(arguments.steps)} steps completed.", plan=arguments.steps)

    return Action(ToolView("Update the plan", "think"), Access("none"), run)


UPDATE_PLAN = TypedTool(
    "update_plan",
    "Show the user your plan for a task of several steps. Send the whole list each time, with one step in_progress, "
    "and update it as you go. Skip it for simple tasks.",
    PlanArguments,
    _prepare,
)
