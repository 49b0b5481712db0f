"""propose_plan: the model asks the user to approve its plan, and to pick the mode in which the turn goes on."""

from collections.abc import Awaitable, Callable
from typing import Annotated, get_args

from msgspec import Meta, Struct

from acp_protocol.values.tools import Access, Mode, ToolView
from acp_runtime.core.context import Context
from acp_runtime.ports.tool import Action, Proposal, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.typed import TypedTool

MAX_PLAN_CHARS = 100_000

_VIEW = ToolView("Go on with this plan?", "other")


class ProposePlan(Struct):
    plan: Annotated[str, Meta(pattern=r"\S", max_length=MAX_PLAN_CHARS)]


def propose_plan(context: Context, set_mode: Callable[[Mode], Awaitable[None]]) -> Tool:
    """Return the tool. It is offered in every mode, so that a change of mode leaves the request's prefix as it is."""

    def prepare(asked: ProposePlan, tool_context: ToolContext) -> Action:
        if tool_context.mode != "plan":
            raise ToolError("This is only for plan mode. You are not in it, so go ahead with the work.")
        modes = _modes_to_go_on_in(context)

        async def run() -> ToolResult:
            if (approval := tool_context.approval()) is None:
                return ToolResult("Nobody can approve the plan here, so it is your answer.", answer=asked.plan)
            if (mode := approval.mode or modes[0]) not in modes:
                raise ToolError(f"The plan was approved for {mode} mode, which is not one of: {', '.join(modes)}.")
            await set_mode(mode)
            return ToolResult("The user approved the plan. Carry it out now.")

        return Action(_VIEW, Access("none"), run, proposal=Proposal(asked.plan, modes) if modes else None)

    description = "Only in plan mode: ask the user to approve your plan (Markdown), so that you may carry it out."
    return TypedTool("propose_plan", description, ProposePlan, prepare)


def _modes_to_go_on_in(context: Context) -> tuple[Mode, ...]:
    """Return the modes that the user may pick, strictest first. A subagent has none, even in a process of its own."""
    if context.depth:
        return ()
    return tuple(mode for mode in get_args(Mode) if mode != "plan" and context.ceiling.lower(mode) == mode)
