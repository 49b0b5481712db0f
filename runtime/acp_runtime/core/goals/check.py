"""Running a goal's command as a call of the turn, and deciding whether the model gets another round."""

import shlex
from collections.abc import Callable

from anyio import to_thread
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import ToolUse, text_of
from acp_protocol.values.progress import GoalResult
from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.advice import without_advice
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.output import one_line
from acp_runtime.base.paths import moved
from acp_runtime.core.changes.span import changed_files, net
from acp_runtime.core.goals.command import changed_checks, first_program
from acp_runtime.core.pipeline import Call, CallScope, Pipeline
from acp_runtime.core.stop_conditions import GOAL_TOPIC, GoalUnmet
from acp_runtime.core.turn import Turn
from acp_runtime.log import events
from acp_runtime.log.journal import read_log
from acp_runtime.ports.checkpoints import Change
from acp_runtime.ports.options import Goal
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolResult

MAX_IDLE_ROUNDS = 3  # in a row, in which no file was changed

_SHELL = "shell"
_ANNOUNCEMENT = (
    "This request has a goal. Whenever you finish, this command is run, and you are not done until it succeeds:\n{}\n"
    "Fix the cause of a failure. Changes to the tests or to the check itself are reported to the user."
)


class GoalCheck:
    """One turn's checks of its goal."""

    def __init__(self, pipeline: Pipeline, turn: Turn, goal: Goal) -> None:
        self._context, self._pipeline, self._turn, self._goal = pipeline.context, pipeline, turn, goal
        self._approved: Access | None = None  # what the user has allowed, of a command that a model supplied
        self._work: list[Change] = []  # since the goal was set, without what this turn's checks have changed
        self._counted = 0  # how many of the turn's changes have been looked at
        self._idle_rounds = 0

    @classmethod
    async def begin(cls, pipeline: Pipeline, turn: Turn, goal: Goal) -> GoalCheck:
        """Tell the model of its goal, and return the check. Raises `Failure` if the command cannot start."""
        check, context = cls(pipeline, turn, goal), pipeline.context
        if turn.item.answer is None:
            probe = await check._call(is_probe=True)
            if probe.closed.outcome != "success":
                raise Failure("invalid_goal", f"the goal's command cannot start: {_why(probe)}")
        await context.journal.record(events.Noted(_ANNOUNCEMENT.format(check._command), GOAL_TOPIC))
        async for _, event in read_log(context.journal.stored, context.state.goal_since):
            if isinstance(event, events.Changed) and event.turn not in context.state.undone:
                check._work += event.changes  # of earlier turns, or from before a restart
        check._counted = len(context.changes.in_turn)
        return check

    @property
    def is_on_hold(self) -> bool:
        """Whether the goal is for later turns, since the session is only planning."""
        return self._goal.lasts and self._context.options.mode == "plan"

    async def objection(self) -> str:
        """Run the check, and return what the model must hear, or an empty string if it passed. Raises `GoalUnmet`."""
        context, logged_turn = self._context, self._context.state.turn
        assert logged_turn
        if self.is_on_hold:
            return ""
        checkpoint: str | None = None

        def on_start() -> None:
            nonlocal checkpoint
            spans = reversed(context.changes.tracker.journal.state.watching.values())  # the call's own is the latest
            checkpoint = next((span.checkpoint for span in spans if span.checkpoint), None)
            changes = context.changes.in_turn[self._counted :]
            self._work += changes
            self._idle_rounds = 0 if net(changes) else self._idle_rounds + 1

        call = await self._call(on_start=on_start)
        self._counted = len(context.changes.in_turn)
        if call.closed.exit_code is None and call.closed.outcome != "timeout":
            raise GoalUnmet(f"the goal could not be checked: {_why(call)}")
        files = await to_thread.run_sync(changed_files, self._work)
        checks = await to_thread.run_sync(changed_checks, self._command, files, context.cwd)
        verdict = GoalResult(
            command=self._goal.command,
            passed=call.closed.outcome == "success",
            rounds=logged_turn.verdict.rounds + 1 if logged_turn.verdict else 1,
            # An isolated copy is gone by the time that these are read.
            changed_checks=tuple(replace(each, path=moved(each.path, context.cwd, context.project)) for each in checks),
        )
        await context.journal.record(events.GoalChecked(self._turn.id, call.opened.call, verdict, checkpoint))
        if verdict.passed:
            return ""
        failing = f"`{one_line(self._goal.command)}` still fails"
        if self._idle_rounds >= MAX_IDLE_ROUNDS:
            raise GoalUnmet(f"{failing}, and the last {MAX_IDLE_ROUNDS} rounds changed no file")
        if verdict.rounds >= (limit := context.services.limits.goals.max_rounds):
            raise GoalUnmet(f"{failing}, and goals.max_rounds is {limit}")
        return f"You are not done: {failing}.\n{text_of(call.closed.content)}"

    @property
    def _command(self) -> str:
        return self._context.with_paths_in_copy(self._goal.command)

    async def _call(self, *, is_probe: bool = False, on_start: Callable[[], None] = lambda: None) -> Call:
        context, goal = self._context, self._goal
        tool_filter = context.tool_filter(await context.definition())
        shell = self._pipeline.toolbox.get(_SHELL)
        if shell is None or (goal.is_gated and not tool_filter.admits(_SHELL)):
            raise Failure("invalid_goal", f"the goal's command cannot start: this agent may not use {_SHELL}")
        arguments = {"command": self._command, "timeout_s": context.services.limits.goals.timeout_s}
        use = ToolUse(new_call_id(), _SHELL, encode(arguments).decode())
        tool = _CheckTool(shell, goal, self._approved, is_probe, on_start)
        call = await self._pipeline.run(use, CallScope(self._turn.id, tool_filter, self._turn.ledger), tool)
        if call.action and call.approval and call.approval.approved:
            self._approved = call.action.access
        return call


class _CheckTool:
    """The shell tool, as a goal uses it. A probe only finds out whether the command could start."""

    parallel = False

    def __init__(
        self, shell: Tool, goal: Goal, approved: Access | None, is_probe: bool, on_start: Callable[[], None]
    ) -> None:
        self.spec = shell.spec
        self._shell, self._goal, self._approved = shell, goal, approved
        self._is_probe, self._on_start = is_probe, on_start

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        # In the stricter modes the shell would take a reader for one that needs no checkpoint.
        as_run = context if context.mode == "auto" else replace(context, mode="full")
        action = self._shell.prepare(arguments, as_run)
        command, access, runs = arguments["command"], action.access, action
        if self._is_probe:
            runs = self._shell.prepare({"command": _probe_for(command)}, as_run)
            if context.mode == "plan" and not self._goal.is_gated:  # the turn may yet leave that mode
                access = Access("none")

        async def run() -> ToolResult:
            self._on_start()
            return await runs.run()

        return replace(
            runs,
            view=ToolView(f"{'Goal' if self._is_probe else 'Check the goal'}: {one_line(command)}", "execute"),
            access=access,
            run=run,
            full_title=f"{action.full_title}\n(as a goal, which is run whenever the work would finish)",
            is_approved=not self._goal.is_gated or access == self._approved,
        )


def _probe_for(command: str) -> str:
    """Return a line that fails if the command has a syntax error, or if its first program cannot be run."""
    probe = f'"${{BASH:-sh}}" -n -c -- {shlex.quote(command)} || exit'
    if program := first_program(command):
        name = shlex.quote(program)
        probe += f"; command -v -- {name} >/dev/null || {{ echo {name}: not found, or not executable; exit 127; }}"
    return f"{probe}; echo It will be run when the work is done."


def _why(call: Call) -> str:
    return " ".join(without_advice(text_of(call.closed.content)).split())[:1000]
