"""shell runs a command line, and job follows one that runs in the background."""

import re
import shlex
import time
from contextlib import nullcontext
from typing import Annotated

import anyio
from msgspec import Meta, Struct
from msgspec.structs import replace

from acp_protocol.values.subagents import EXPLORER_AGENT
from acp_protocol.values.tools import OUTSIDE_SANDBOX, Access, ToolView
from acp_runtime.base.output import KEPT_BYTES, MAX_OUTPUT_BYTES, HeadAndTail, LiveOutput, one_line
from acp_runtime.base.patterns import compiled
from acp_runtime.base.terminal import as_seen
from acp_runtime.base.text import escape_controls
from acp_runtime.ports.tool import Action, Job, ToolContext, ToolError, ToolResult
from acp_runtime.ports.workspace import Command, Launch
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import require_plain
from acp_runtime.workspace.sandbox.watch import approved_command
lazy from acp_runtime.workspace.sandbox import reading

DEFAULT_TIMEOUT_S = 120
MAX_TIMEOUT_S = 1800
MAX_COMMAND_CHARS = 100_000
MAX_INPUT_LINE_BYTES = 1000  # a terminal silently drops the end of a longer line, on macOS from 1,024
MATCH_WAIT_S = 60
REPLY_WAIT_S = 5
FOLD_ABOVE_BYTES = 4 * 1024

# A line that starts one of these asks for text, and not for a log. It is folded only if it would otherwise be cut.
_PRINTS_TEXT = re.compile(
    r"(?:^|[;&(\n]|\|\||\b(?:do|then|else|xargs|exec) )[ \t]{0,20}"
    r"(?:cat|head|tail|sed|awk|nl|bat|cut|sort|jq|yq|diff|e?grep|rg|ls|find|fd|tree"
    r"|git\b[^|;&\n]{0,200}? (?:diff|show|log|blame|grep|status|ls-files))(?![\w-])"
)
_SLEEPS = re.compile(r"\bsleep\b")
_MIN_SLEEP_S = 1


class ShellArguments(Struct):
    command: Annotated[str, Meta(min_length=1)]
    timeout_s: Annotated[
        float, Meta(gt=0, le=MAX_TIMEOUT_S, description=f"Default {DEFAULT_TIMEOUT_S}, at most {MAX_TIMEOUT_S}")
    ] = DEFAULT_TIMEOUT_S
    background: Annotated[bool, Meta(description="Return a job id at once; no timeout")] = False
    terminal: Annotated[bool, Meta(description="A job that takes input")] = False
    wait_for: Annotated[str, Meta(description="Start a job; return when its output matches this regex")] = ""
    unsandboxed: Annotated[bool, Meta(description="Ask to leave the sandbox")] = False


class JobArguments(Struct):
    id: Annotated[str, Meta(max_length=100)]
    input: Annotated[str, Meta(description="Keys to type; \\n is Enter")] = ""
    wait_for: Annotated[str, Meta(description="Regex to await in its output")] = ""
    wait_s: Annotated[float, Meta(ge=0, le=MAX_TIMEOUT_S, description="Longest wait")] = 0
    stop: bool = False


def _prepare_shell(arguments: ShellArguments, context: ToolContext) -> Action:
    line = arguments.command
    require_plain("command", line, MAX_COMMAND_CHARS)
    if arguments.wait_for:
        compiled(arguments.wait_for)
    background = arguments.background or arguments.terminal or bool(arguments.wait_for)
    read_only = _runs_read_only(line, context, may=not (background or arguments.unsandboxed))
    sandboxed = read_only or (context.mode == "auto" and not arguments.unsandboxed and context.workspace.has_sandbox())
    launch = Launch(
        line,
        context.call,
        context.environment,
        context.roots,
        context.report,
        sandboxed=sandboxed,
        read_only=read_only,
        background=background,
        terminal=arguments.terminal,
    )
    foreground = _Foreground(launch, context)

    async def run() -> ToolResult:
        if launch.background:
            return await _start_job(launch, arguments, context)
        async with nullcontext() if sandboxed else approved_command(line, context.roots):
            return await foreground.run(arguments.timeout_s)

    leaves_sandbox = arguments.unsandboxed or (context.mode == "auto" and not sandboxed)
    view, access = ToolView(one_line(line), "execute"), Access("execute", line, sandboxed, read_only)
    full_title = OUTSIDE_SANDBOX + line if leaves_sandbox else line
    return Action(view, access, run, full_title=full_title, output_so_far=foreground.output_so_far)


def _runs_read_only(line: str, context: ToolContext, *, may: bool) -> bool:
    """Return whether a line goes to the read-only sandbox. Raises `ToolError` if the explorer's cannot."""
    is_explorer = context.agent == EXPLORER_AGENT
    is_useful = is_explorer or context.mode in ("plan", "ask", "edit")
    read_only = may and is_useful and reading.accepts(line) and context.workspace.has_sandbox()
    if is_explorer and not read_only:
        raise ToolError(
            "You may run only plain readers such as ls, rg and git status, log, diff or show, with no variables or "
            "redirections, and only on a machine that has a sandbox. Use the file tools otherwise."
        )
    return read_only


class _Foreground:
    """A command that runs to its end within its call."""

    def __init__(self, launch: Launch, context: ToolContext) -> None:
        self._launch, self._context = launch, context
        self._kept = HeadAndTail(KEPT_BYTES)
        self._command: Command | None = None

    async def run(self, timeout_s: float) -> ToolResult:
        launch, live = self._launch, LiveOutput(self._context.show)

        def on_output(data: bytes) -> None:
            self._kept.add(data)
            live.add(data)

        self._command = await self._context.workspace.start(launch, on_output)
        code, began = None, time.monotonic()
        async with live.relaying():
            with anyio.move_on_after(timeout_s):
                code = await self._command.wait()
        slept = bool(_SLEEPS.search(launch.line)) and time.monotonic() - began >= _MIN_SLEEP_S
        output = await self._output()
        if code is None:
            result = ToolResult(_noted(output, f"Timed out after {timeout_s:g} s, and was stopped."), "timeout")
        elif code == 0:
            result = ToolResult(output or "[No output.]", exit_code=0)
        else:
            result = _exited(output, code)
        return replace(result, fold_above=_fold_above(launch), polling=slept)

    async def output_so_far(self) -> ToolResult:
        return ToolResult(await self._output(), fold_above=_fold_above(self._launch))

    async def _output(self) -> str:
        return await as_seen(self._kept.text(), self._command.redact) if self._command else ""


async def _start_job(launch: Launch, arguments: ShellArguments, context: ToolContext) -> ToolResult:
    job = await context.jobs.start(context.workspace, launch)
    if not (arguments.wait_for or arguments.terminal):
        return ToolResult(f"Started {job.id}. You will be told when it ends.")
    wait_s = arguments.timeout_s if arguments.wait_for else min(arguments.timeout_s, REPLY_WAIT_S)
    state = await _wait(job, arguments.wait_for, wait_s, for_reply=True)
    return await _report(job, f"Started {job.id}. {state}")


def _prepare_job(arguments: JobArguments, context: ToolContext) -> Action:
    job, keys = context.jobs.get(arguments.id), arguments.input
    if arguments.wait_for:
        compiled(arguments.wait_for)
    wait_s = arguments.wait_s or (MATCH_WAIT_S if arguments.wait_for else REPLY_WAIT_S if keys else 0)

    async def run() -> ToolResult:
        earlier = state = ""
        if keys:
            earlier = await job.take_output()  # so that an old prompt is not taken for the reply
            await _type(job, keys)
        if keys or not arguments.stop:
            state = await _wait(job, arguments.wait_for, wait_s, for_reply=bool(keys))
        if arguments.stop:
            job.stop()
            await job.wait()
            await job.stop_leftovers()
        return await _report(job, state, earlier)

    program = one_line(job.launch.line)
    if not keys:
        verb = "Stop" if arguments.stop else "Wait for" if wait_s else "Check on"
        return Action(ToolView(f"{verb} {program}", "other"), Access("none"), run)
    _require_typeable(job, keys)
    # Input can make a program do anything, so the gate judges it as the command line that would give the same input.
    access = Access("execute", f"cat <<< {shlex.quote(keys)} | ({job.launch.line}\n)", job.launch.sandboxed)
    view = ToolView(f"Type {one_line(escape_controls(keys)) or 'Enter'} into {program}", "execute")
    warning = OUTSIDE_SANDBOX if context.mode == "auto" and not job.launch.sandboxed else ""
    return Action(view, access, run, full_title=f"{warning}Type into {job.launch.line}:\n{keys}")


def _require_typeable(job: Job, keys: str) -> None:
    if not job.launch.terminal:
        raise ToolError("This job takes no input. Start it with terminal=true.")
    require_plain("input", keys, MAX_COMMAND_CHARS)
    if max(map(len, keys.encode().splitlines())) > MAX_INPUT_LINE_BYTES:
        raise ToolError(f"A line of input may have {MAX_INPUT_LINE_BYTES} bytes. Put longer text in a file.")


async def _type(job: Job, keys: str) -> None:
    with anyio.move_on_after(REPLY_WAIT_S):
        return await job.send(keys.replace("\r\n", "\r").replace("\n", "\r"))  # what the Enter key sends
    raise ToolError("The job is not reading its input, so only the start of this was typed.")


async def _wait(job: Job, pattern: str, wait_s: float, *, for_reply: bool) -> str:
    """Wait for a match, or else for a reply or the job's end. Return what to say if the job is still running."""
    with anyio.move_on_after(wait_s) as waiting:
        if pattern:
            await job.wait_for(pattern)
        else:
            await (job.wait_for_pause() if for_reply else job.wait())
    return f"No match in {wait_s:g} s. Still running." if pattern and waiting.cancelled_caught else "Still running."


async def _report(job: Job, if_running: str, earlier: str = "") -> ToolResult:
    """Return a job's new output and its state."""
    had_ended = job.ended  # asked first, so that an end is never reported without the last output
    output = earlier + await job.take_output()
    if not had_ended:
        result = ToolResult(_noted(output, if_running), polling=True)
    elif job.exit_code is None:
        result = ToolResult(_noted(output, "Stopped."))
    else:
        result = _exited(output, job.exit_code)
    return replace(result, fold_above=_fold_above(job.launch))


def _fold_above(launch: Launch) -> int:
    return MAX_OUTPUT_BYTES if _PRINTS_TEXT.search(launch.line) else FOLD_ABOVE_BYTES


def _exited(output: str, code: int) -> ToolResult:
    return ToolResult(_noted(output, f"Exit code {code}."), "failure" if code else "success", exit_code=code)


def _noted(output: str, note: str) -> str:
    return output + ("\n" if output and not output.endswith("\n") else "") + f"[{note}]"


SHELL = TypedTool(
    "shell",
    "Run a bash command in the working directory and return its output, shortened if long. "
    "Each call is a new shell with no stdin: cd and variables do not persist. "
    "Prefer the file tools for reading, searching and editing.",
    ShellArguments,
    _prepare_shell,
    effect="execute",
)

JOB = TypedTool(
    "job", "Get a background command's new output; type into, wait for or stop it.", JobArguments, _prepare_job
)
