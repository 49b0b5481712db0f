"""One run of a script, from its start in the log to the result that the model gets."""

from datetime import datetime

import anyio
from msgspec.structs import replace

from acp_protocol.values.progress import ToolOutput
from acp_runtime.base.concurrency import background, task_group
from acp_runtime.base.output import MAX_PIECE_BYTES, head
from acp_runtime.core.approval import Deferred
from acp_runtime.core.pipeline import Pipeline
from acp_runtime.core.scripts.calls import ScriptCalls
from acp_runtime.core.scripts.interpreter import Answers, Interpreter
from acp_runtime.core.scripts.resumption import Progress, last_unfinished, put_off_in
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.log.events import ScriptStarted
from acp_runtime.ports.tool import ToolContext, ToolError, ToolResult

MAX_PRINTED_CHARS = 1024 * 1024
_MAX_REMARKS = 20


class Script:
    """Runs the script of one `run_code` call."""

    def __init__(self, pipeline: Pipeline, subagents: Subagents, call: ToolContext) -> None:
        self._pipeline, self._subagents, self._context, self._call = pipeline, subagents, pipeline.context, call
        self._printed: list[str] = []
        self._length = 0
        self._printing = anyio.CancelScope()  # cancelled if it prints too much

    async def run(self, code: str, *, resume: bool) -> ToolResult:
        """Run a script. Raises `Deferred` if one of its calls waits for approval.

        With `resume`, it is the last unfinished script, or `code` in its place, and no finished call is repeated.
        """
        call = self._call.call
        if self._pipeline.scope_of(call).goes_on_within(call):
            progress = await put_off_in(self._context, call)
        elif resume:
            progress = await last_unfinished(self._context) if self._call.turn else None
        else:
            progress = Progress(ScriptStarted(call, call, code, datetime.now().astimezone().isoformat()))
        if progress is None:
            raise ToolError("There is no interrupted script to resume.")
        progress.started = replace(progress.started, call=call, code=code or progress.started.code)
        return await self._run(progress)

    async def output_so_far(self) -> ToolResult:
        return ToolResult("".join(self._printed))

    async def _run(self, progress: Progress) -> ToolResult:
        started, answers, problem = progress.started, Answers(), ""
        if self._call.turn:  # a host's own script is none of the model's to resume
            await self._context.journal.record(started)
        try:
            async with task_group() as tasks:  # its exit waits for calls that were begun and never awaited
                calls = ScriptCalls(self._pipeline, self._subagents, progress, answers, tasks)
                await self._interpret(started, calls, answers)
        except ToolError as error:
            problem = error.message
        if answers.is_put_off and not problem:
            raise Deferred
        unnoticed = () if problem else (each.get("exception") for each in answers.fresh.values())
        remarks = [*calls.remarks, *(f"[A call that was not awaited failed: {each}]" for each in unnoticed if each)]
        if len(remarks) > _MAX_REMARKS:
            remarks[_MAX_REMARKS:] = [f"[There are {len(remarks) - _MAX_REMARKS} more such notes.]"]
        parts = "".join(self._printed).removesuffix("\n"), problem, *remarks
        text = "\n".join(filter(None, parts)) or "[The script printed nothing.]"
        edits, touched = tuple(calls.edits.values()), frozenset(calls.touched)
        return ToolResult(text, "failure" if problem else "success", edits=edits, touched=touched)

    async def _interpret(self, started: ScriptStarted, calls: ScriptCalls, answers: Answers) -> None:
        async with background() as sleeps:
            with self._printing:
                await Interpreter(calls, answers, sleeps).run(
                    started.code, seed=started.script, now=datetime.fromisoformat(started.clock), on_print=self._print
                )
        if self._printing.cancel_called:
            raise ToolError(f"The script was stopped, since it may print only {MAX_PRINTED_CHARS:,} characters.")

    def _print(self, text: str) -> None:
        if shown := head(text, max(0, MAX_PIECE_BYTES - self._length)):  # the rest is shown with the result
            self._context.feed.emit(ToolOutput(self._call.call, shown, run=self._call.turn))
        if self._length < MAX_PRINTED_CHARS:
            self._printed.append(text[: MAX_PRINTED_CHARS - self._length])
        self._length += len(text)
        if self._length > MAX_PRINTED_CHARS:
            self._printing.cancel()
