"""The model's tools for starting and controlling subagents."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import anyio
from msgspec import Meta, Struct

from acp_protocol.values.messages import Text
from acp_protocol.values.tools import Access, ToolFilter, ToolView
from acp_runtime.base.output import one_line
from acp_runtime.core.approval import Deferred
from acp_runtime.core.budget import Ledger
from acp_runtime.core.slots import Slot
from acp_runtime.core.subagents.run import Caller, Run, report
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.subagents.spec import SubagentSpec
from acp_runtime.ports.options import Goal
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.typed import TypedTool

DELEGATE = "subagent"


class Delegate(Struct):
    prompt: str
    description: Annotated[str | None, Meta(description="A few words, for the user")] = None
    provider: Annotated[str, Meta(description="spawn (default) starts fresh; fork has this conversation")] = "spawn"
    agent: str | None = None
    tools: Annotated[tuple[str, ...] | None, Meta(description="The only tools that it may use")] = None
    output_schema: Annotated[dict[str, Any] | None, Meta(description="A JSON Schema for its answer")] = None
    isolated: Annotated[bool, Meta(description="It edits a copy of the files, merged back when it finishes")] = False
    until: Annotated[str, Meta(description="A command that must succeed before it is done")] = ""
    background: Annotated[bool, Meta(description="Return its id at once; you are told when it ends")] = False


class Control(Struct):
    id: str
    action: Literal["wait", "send", "cancel", "patch"]
    message: str | None = None
    background: bool = False


class SubagentTools:
    def __init__(self, subagents: Subagents, slot: Slot, ledger_of: Callable[[str | None], Ledger]) -> None:
        self._subagents, self._slot, self._ledger_of = subagents, slot, ledger_of

    def tools(self) -> tuple[Tool, ...]:
        delegating = (
            "Give a self-contained task to another agent, and get its report. Several calls run in parallel: "
            "set isolated for those that edit files or run tests, so that none sees another's unfinished edits."
        )
        controlling = "Wait for a subagent, cancel it, or send it a message, also after it has finished."
        return (
            TypedTool(DELEGATE, delegating, Delegate, self._delegate, parallel=True),
            TypedTool("subagent_control", controlling, Control, self._control, parallel=True),
        )

    def _delegate(self, asked: Delegate, context: ToolContext) -> Action:
        async def run() -> ToolResult:
            spec = SubagentSpec(
                (Text(asked.prompt),),
                asked.provider,
                asked.description,
                asked.agent,
                tool_filter=None if asked.tools is None else ToolFilter(asked.tools),
                output_schema=asked.output_schema,
                isolated=asked.isolated,
                goal=Goal(asked.until, is_gated=True) if asked.until else None,
            )
            caller = self._caller(context, asked.background)
            run = await self._subagents.go_on(caller) or await self._subagents.start(spec, caller)
            return await self._follow(run, caller)

        return Action(
            ToolView(f"Subagent: {one_line(asked.description or asked.prompt)}", "think"), Access("none"), run
        )

    def _control(self, asked: Control, context: ToolContext) -> Action:
        if asked.action == "send" and not asked.message:
            raise ToolError("`send` needs a `message`.")

        async def run() -> ToolResult:
            if asked.action == "send":
                caller, message = self._caller(context, asked.background), (Text(asked.message or ""),)
                run = await self._subagents.go_on(caller) or await self._subagents.send(asked.id, message, caller)
                return await self._follow(run, caller)
            if asked.action == "patch":
                return ToolResult((await self._subagents.unmerged_work(asked.id)).patch or "It has no unmerged work.")
            if asked.action == "cancel":
                await self._subagents.cancel(asked.id)
                return ToolResult((await self._wait(asked.id)).text)
            return await self._wait(asked.id)

        return Action(ToolView(f"Subagent: {asked.action}", "think"), Access("none"), run)

    def _caller(self, context: ToolContext, background: bool) -> Caller:
        return Caller(self._ledger_of(context.turn), context.turn, context.call, background)

    async def _follow(self, run: Run, caller: Caller) -> ToolResult:
        if caller.background or run.caller.call != caller.call:
            return ToolResult(f"Subagent {run.child.id} is working in the background.")
        try:
            reported = await self._wait(run.child.id)
            if run.result.return_value.stop_reason == "awaiting_approval":
                raise Deferred
            return reported
        finally:
            if run.result.status is anyio.Future.Status.PENDING:
                run.cancel()
                with anyio.CancelScope(shield=True):
                    await run.result.wait()

    async def _wait(self, subagent: str) -> ToolResult:
        async with self._slot.vacated():
            result = await self._subagents.wait(subagent, by_model=True)
        text = report(subagent, result, self._subagents.cwd)
        return ToolResult(
            text, "success" if result.stop_reason == "completed" else "failure", structured=result.structured
        )
