"""The turn loop: ask the model, run its calls, and repeat until it is done."""

from collections.abc import Iterable, Sequence

from msgspec.json import encode

from acp_protocol.values.messages import StopReason, ToolUse, text_of
from acp_protocol.values.tools import Mode, ToolFilter
from acp_runtime.base.concurrency import task_group
from acp_runtime.base.errors import Failure, MissingExtra
from acp_runtime.base.ids import new_call_id
from acp_runtime.core.context import Context
from acp_runtime.core.deferred_tools import McpNotes
from acp_runtime.core.pipeline import Call, CallScope, Pipeline
from acp_runtime.core.schedule import CallSchedule
from acp_runtime.core.scripts.tool import can_run_scripts
from acp_runtime.core.step import Stepper
from acp_runtime.core.stop_conditions import GOAL_TOPIC, SCHEMA_TOPIC, StopConditions, answer_for_model
from acp_runtime.core.system_prompt import SystemPrompt
from acp_runtime.core.toolbox import RUN_CODE, Toolbox
from acp_runtime.core.turn import Turn
from acp_runtime.core.turn_config import ConfigResolver
from acp_runtime.log.events import Noted, Refused
from acp_runtime.log.inbox import Item
from acp_runtime.ports.commands import EXPANSION_START
lazy from acp_runtime.toolkit.syntax import introduced_errors

_MODES: dict[Mode, str] = {
    "plan": (
        "Mode: plan. You cannot edit files, or run commands other than plain readers such as ls, rg and git log. "
        "Investigate, then propose a plan, with propose_plan if you have it."
    ),
    "ask": "Mode: ask. The user is asked before each edit and command, so just make the call.",
    "edit": "Mode: edit. Edits in the workspace are allowed; the user is asked before each command.",
    "auto": (
        "Mode: auto. Edits in the workspace are allowed. Commands run in a sandbox with its own /tmp and localhost. "
        "Set unsandboxed for the network (installs), for writing to .git (add, commit) and for writing elsewhere."
    ),
    "full": "Mode: full. Nothing waits for the user's approval, so take care with what cannot be undone.",
}
_SUBAGENT = (
    "You are a subagent. Do only the task that follows, yourself. "
    "Your last message is all that the agent who asked will see, so make it complete."
)
_CUT_OFF = "Your last reply reached the limit on output. A call that was cut off did not run: do less in each."
_NO_REPORT = "Your last message was empty. Write your whole report now: nothing that you said before is passed on."

WARN_AT = 2  # steps in a row without progress; one that repeats a permanent failure counts twice
STOP_AT = 5
MAX_POLLS = 50  # steps in a row that wait for something and see no change; any more are without progress
_MAX_TIMES_NEW = 3


class Loop:
    """Drives a turn with our own model client and tools. It is the default `Driver`."""

    stays_open = False

    def __init__(self, context: Context, toolbox: Toolbox, pipeline: Pipeline) -> None:
        self._context, self._toolbox, self._pipeline = context, toolbox, pipeline
        self._prompt = SystemPrompt(context)
        self._resolver = ConfigResolver(context, toolbox, self._prompt)
        self._reminders = Reminders(context)
        self._mcp_notes = McpNotes(context, toolbox.mcp) if toolbox.mcp else None

    async def drive(self, turn: Turn) -> StopReason:
        try:
            self._obey_commands([turn.item])
            return await self._drive(turn)
        finally:
            self._toolbox.withheld = ToolFilter()

    def _obey_commands(self, items: list[Item]) -> None:
        for item in items:
            self._toolbox.withhold(
                self._context.services.commands.denied_tools(self._context.cwd, text_of(item.content[:1]))
            )

    async def _run_commands(self, items: list[Item], scope: CallScope) -> None:
        """Run the shell commands and scripts of slash commands as calls of this turn, and note their output."""
        context = self._context
        for item in items:
            if len(item.content) < 2 or not text_of(item.content[-1:]).startswith(EXPANSION_START):
                continue
            commands, typed = context.services.commands, text_of(item.content[:1])
            await self._run_lines(commands.shell_commands(context.cwd, typed), scope)
            if code := commands.script(context.cwd, typed):
                if not can_run_scripts():
                    raise MissingExtra("a workflow", "code", "there is no pydantic_monty")
                await self._run_and_note("the command's script", RUN_CODE, {"code": code}, scope)

    async def _run_lines(self, lines: Iterable[str], scope: CallScope) -> None:
        """Run the `!` lines of a command or a skill."""
        for line in lines:
            await self._run_and_note(f"the command's !`{line}`", "shell", {"command": line}, scope)

    async def _run_and_note(self, what: str, tool: str, arguments: dict[str, str], scope: CallScope) -> None:
        call = await self._pipeline.run(ToolUse(new_call_id(), tool, encode(arguments).decode()), scope)
        result = f"The result of {what}:\n{text_of(call.closed.content)}"
        await self._context.note(await self._context.screen.text_or_placeholder(result, "tool"))

    async def _drive(self, turn: Turn) -> StopReason:
        context, progress = self._context, self._context.state.turn
        assert progress
        if turn.item.answer and not context.state.history.is_in_step:
            raise Failure("unknown_approval", "the session went on before this approval was answered")
        await self._reminders.before_turn()
        config = await self._resolver.resolve(text_of(turn.item.content))
        stepper = Stepper(context, turn, config, self._pipeline.jobs)
        detector, conditions = LoopDetector(context), StopConditions(context, turn)
        scope = CallScope(turn.id, config.tool_filter, turn.ledger, turn.item.answer)
        await conditions.announce()
        self._reminders.keep_for_turn(turn)
        await self._run_commands([turn.item], scope)

        while progress.steps < config.max_steps:
            if context.hooks.halt:
                raise Failure("halted", f"a hook ended the turn: {context.hooks.halt}")
            if delivered := await context.inbox.deliver(turn.id):
                self._obey_commands(delivered)
                await self._run_commands(delivered, scope)
                detector.reset()
            await self._prompt.note_updates()
            await self._reminders.before_step()
            if self._mcp_notes:
                await self._mcp_notes.before_step(config)
            await context.feed.drain()
            async with task_group() as tasks:
                schedule = CallSchedule(self._pipeline, scope, tasks)
                if not context.state.history.is_in_step and not await stepper.step(schedule):
                    continue
                await schedule.run_rest(context.state.history.unanswered)

            if context.state.history.is_in_step and progress.stop_reason != "refusal":
                return "awaiting_approval"
            if progress.stop_reason == "refusal":  # left in the history, it would have every later prompt refused
                await context.journal.record(Refused(turn.id))
                if not await context.inbox.has_steer():
                    return "refusal"
            elif calls := schedule.calls:
                await self._reminders.report_syntax_errors(calls)
                await detector.review(calls)
                await self._run_lines([line for call in calls if call.result for line in call.result.commands], scope)
                if paths := {path for call in calls for path in call.touched}:
                    await self._prompt.note_guides_for(paths, config)
                await self._reminders.after_reply(progress.stop_reason)
                if answers := [call.result.answer for call in calls if call.result and call.result.answer]:
                    await answer_for_model(context, answers[-1])
                    if await conditions.reached():
                        return "completed"
            elif progress.stop_reason != "completed":
                await self._reminders.after_reply(progress.stop_reason)
                if not await context.inbox.has_steer():
                    return progress.stop_reason
            elif progress.empty_replies == progress.steps or (progress.empty_replies and context.options.lineage):
                if progress.empty_replies > 1:
                    raise Failure("empty_reply", f"{config.model} answered twice with nothing")
                if context.options.lineage:
                    await self._reminders.ask_for_report()
            elif await conditions.reached():
                return "completed"
        return "max_steps"

    async def reconfigured(self) -> None:
        """Do nothing, since each call reads the current options."""

    async def aclose(self) -> None:
        """Do nothing, since the loop keeps nothing open."""


class Reminders:
    """Writes the notes that tell the model about its role, its mode and what just happened."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._role = f"subagent {context.id}"
        self._standing: dict[str, str] = {}  # by topic

    async def before_turn(self) -> None:
        context = self._context
        if context.options.lineage:
            await context.note(_SUBAGENT, self._role)
            await context.note((await context.hooks.fire("SubagentStart")).context, "start")
        else:
            if context.journal.continued_elsewhere():
                context.feed.notice("This session went on in another process. Load it again to see those turns.")
            await context.hooks.start_session()  # a turn that an earlier process stored was not admitted by this one
            await context.note(context.hooks.start_context, "start")

    def keep_for_turn(self, turn: Turn) -> None:
        """Keep the notes that hold for the whole turn, so that they are repeated after a summary."""
        topics = [self._role, "preamble"]
        if turn.item.output_schema is not None:
            topics.append(SCHEMA_TOPIC)
        if turn.check_goal:
            topics.append(GOAL_TOPIC)
        self._standing = {topic: self._context.state.notes.get(topic, "") for topic in topics}

    async def before_step(self) -> None:
        for topic, text in (*self._standing.items(), ("mode", _MODES[self._context.options.mode])):
            await self._context.note(text, topic)

    async def after_reply(self, stop_reason: StopReason) -> None:
        if stop_reason == "max_tokens":
            await self._context.note(_CUT_OFF)

    async def report_syntax_errors(self, calls: Sequence[Call]) -> None:
        """Add the errors that a step's edits have left in a file to the result of the last of those edits."""
        context = self._context
        edits = [(call.opened.call, edit) for call in calls if call.result for edit in call.result.edits]
        originals = {edit.name: edit.old for _, edit in reversed(edits)}
        for name, (call, new) in {edit.name: (call, edit.new) for call, edit in edits}.items():
            if new and (errors := await introduced_errors(name, originals[name], new)):
                screened = await context.screen.text_or_placeholder(errors, "tool")
                await context.journal.record(Noted(screened, call=call))

    async def ask_for_report(self) -> None:
        await self._context.note(_NO_REPORT)


class LoopDetector:
    """Warns a model that repeats calls with the same results, and then ends its turn."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.reset()

    def reset(self) -> None:
        self._seen: dict[int, set[int]] = {}  # for each call, the rewrites of the history after which it was made
        self._idle_steps = 0
        self._polls = 0

    async def review(self, calls: Sequence[Call]) -> None:
        new = [call for call in calls if self._is_new(_signature(call))]
        is_polling = any(call.result and call.result.polling for call in calls)
        self._polls = 0 if new else self._polls + is_polling
        if new or (is_polling and self._polls <= MAX_POLLS):
            self._idle_steps = 0
            return
        warned = self._idle_steps >= WARN_AT
        self._idle_steps += 2 if any(call.closed.verdict == "permanent" for call in calls) else 1
        tools = ", ".join(sorted({call.opened.tool for call in calls}))
        if self._idle_steps >= STOP_AT:
            raise Failure("no_progress", f"the model kept repeating {tools} with the same result, despite a warning")
        if self._idle_steps >= WARN_AT and not warned:
            await self._context.note(
                f"You are repeating {tools} and getting the same result. Try something else, or stop and say what is "
                "in the way. If you go on like this, the turn will be ended."
            )

    def _is_new(self, signature: int) -> bool:
        """Return whether a call's result is new to the model.

        A repeat after a compaction counts as new, since the first result may be gone. That holds only a few times,
        because a loop's own output causes compactions.
        """
        times, now = self._seen.setdefault(signature, set()), self._context.state.history.rewrites
        is_new = now not in times and len(times) < _MAX_TIMES_NEW
        times.add(now)
        return is_new


def _signature(call: Call) -> int:
    """Return a hash that is equal for calls that repeat each other.

    Refusals with one message are equal whatever their arguments. Failed commands are not, since many print nothing.
    """
    refused = call.closed.outcome != "success" and call.closed.exit_code is None and call.closed.outcome != "timeout"
    arguments = b"" if refused else encode(sorted(call.opened.arguments.items(), key=lambda item: item[0]))
    shown = (call.result.text, call.result.images) if call.result else call.closed.content
    return hash((call.opened.tool, arguments, shown))
