"""Attempts: isolated subagents try one task at once, and the first to pass the goal is merged."""

from functools import partial

import anyio
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import ToolUse, text_of
from acp_protocol.values.progress import TurnResult
from acp_protocol.values.tools import Access, ToolFilter, ToolSpec, ToolView
from acp_runtime.base.concurrency import together
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.core.metering import OverBudget
from acp_runtime.core.pipeline import Call, CallScope, Pipeline
from acp_runtime.core.stop_conditions import GoalUnmet
from acp_runtime.core.subagents.run import Caller, Run, changes_in_words, report
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.subagents.spec import SubagentSpec, provider_called
from acp_runtime.core.subagents.tools import DELEGATE
from acp_runtime.core.turn import Turn
from acp_runtime.ports.options import Goal
from acp_runtime.ports.tool import Action, ToolContext, ToolResult


class Attempts:
    """One turn's attempts. It is the tool for their calls, which hooks and rules see as calls of `subagent`."""

    spec = ToolSpec(DELEGATE, "Make one attempt at the task.", {"type": "object"})
    parallel = True

    def __init__(self, pipeline: Pipeline, subagents: Subagents, turn: Turn, goal: Goal) -> None:
        self._context, self._pipeline, self._subagents = pipeline.context, pipeline, subagents
        self._turn, self._goal = turn, goal
        self._calls: list[Call] = []
        self._runs: list[Run] = []
        self._results: dict[str, TurnResult] = {}  # by subagent
        self._winner: str | None = None

    async def run(self) -> str:
        """Return the answer of the attempt that was merged. Raises `GoalUnmet` if none has passed."""
        count = self._goal.attempts
        await together([partial(self._call, f"Attempt {number} of {count}") for number in range(1, count + 1)])
        if self._winner is None:
            raise self._failure()
        result = self._results[self._winner]
        if result.stop_reason != "completed":
            why = result.error.message if result.error else "the merge was cancelled"
            raise GoalUnmet(f"an attempt passed, but was not merged: {why}. {self._patches([self._winner])}")
        changes = changes_in_words(result, self._context.cwd)
        await self._context.note(f"Subagent {self._winner} did this request for you, and gave your answer.{changes}")
        return result.text

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        title = str(arguments.get("description", "Attempt"))
        return Action(ToolView(title, "think"), Access("none"), partial(self._attempt, title, context.call))

    async def _call(self, title: str) -> None:
        use = ToolUse(new_call_id(), DELEGATE, encode({"description": title, "isolated": True}).decode())
        scope = CallScope(self._turn.id, ToolFilter(), self._turn.ledger)
        self._calls.append(await self._pipeline.run(use, scope, self))

    async def _attempt(self, title: str, call: str) -> ToolResult:
        context, task = self._context, self._turn.item.content
        provider = context.services.limits.goals.attempt_provider
        spec = SubagentSpec(
            prompt=task[:1] if provider_called(context, provider).forks else task,  # a fork has the attachments
            provider=provider,
            description=title,
            output_schema=self._turn.item.output_schema,
            isolated=True,
            goal=replace(self._goal, attempts=1, lasts=False),
            is_attempt=True,
        )
        run = await self._subagents.start(spec, Caller(self._turn.ledger, self._turn.id, call, claim_merge=self._claim))
        self._runs.append(run)
        if self._winner:
            run.cancel()
        try:
            await run.result.wait()
        finally:
            if run.result.status is anyio.Future.Status.PENDING:
                run.cancel()
                with anyio.CancelScope(shield=True):
                    await run.result.wait()
            self._results[run.child.id] = result = run.result.return_value
        if self._winner not in (None, run.child.id):
            return ToolResult("Another attempt passed first.")
        text = report(run.child.id, result, context.cwd)
        return ToolResult(text, "success" if result.stop_reason == "completed" else "failure")

    def _claim(self, subagent: str) -> bool:
        """Return whether a subagent is the first to pass, and if it is, cancel the others."""
        if self._winner is None:
            self._winner = subagent
            for run in self._runs:
                if run.child.id != subagent:
                    run.cancel()
        return self._winner == subagent

    def _failure(self) -> Failure:
        if not self._results:
            return Failure("invalid_goal", f"no attempt could start: {text_of(self._calls[0].closed.content)}")
        results = self._results.values()
        reasons = dict.fromkeys(each.error.message if each.error else each.stop_reason for each in results)
        patches = self._patches([subagent for subagent, each in self._results.items() if each.unmerged])
        message = f"no attempt passed, so nothing was merged: {'; '.join(reasons)}. {patches}".strip()
        if any(each.goal or each.stop_reason == "goal_unmet" for each in results):
            return GoalUnmet(message)
        if any(each.stop_reason == "budget" for each in results):
            return OverBudget(message)
        is_broken = all(each.stop_reason == "error" for each in results)
        return Failure("child_failed", message) if is_broken else GoalUnmet(message)

    @staticmethod
    def _patches(subagents: list[str]) -> str:
        return f"For a patch, use /diff or session/diff with: {', '.join(subagents)}" if subagents else ""
