"""shell runs a command line, and job follows one that runs in the background."""

from contextlib import nullcontext
from typing import Annotated

import anyio
from msgspec import Meta, Struct

from acp_protocol.values.tools import OUTSIDE_SANDBOX, Access, ToolView
from acp_runtime.base.output import KEPT_BYTES, HeadAndTail, LiveOutput, one_line
from acp_runtime.ports.tool import Action, ToolContext, ToolResult
from acp_runtime.ports.workspace import Launch
from acp_runtime.toolkit.typed import TypedTool
from acp_runtime.tools.target import require_plain
from acp_runtime.workspace.sandbox.watch import approved_changes

DEFAULT_TIMEOUT_S = 120
MAX_TIMEOUT_S = 1800
MAX_COMMAND_CHARS = 100_000

_SANDBOX_NOTE = (
    " It ran in the sandbox: no network or Unix sockets, an empty $XDG_CACHE_HOME, and it writes only to $TMPDIR and "
    "the workspace, .git excepted. If that is why it failed, ask with unsandboxed=true."
)


class ShellArguments(Struct):
    command: Annotated[str, Meta(min_length=1)]
    timeout_s: Annotated[
        float, Meta(gt=0, le=MAX_TIMEOUT_S, description=f"Default {DEFAULT_TIMEOUT_S}, at most {MAX_TIMEOUT_S}")
    ] = DEFAULT_TIMEOUT_S
    background: Annotated[bool, Meta(description="Return a job id at once; no timeout")] = False
    unsandboxed: Annotated[bool, Meta(description="Ask to leave auto mode's sandbox")] = False


class JobArguments(Struct):
    id: Annotated[str, Meta(max_length=100)]
    wait_s: Annotated[float, Meta(ge=0, le=MAX_TIMEOUT_S, description="Wait this long for its end")] = 0
    stop: bool = False


def _prepare_shell(arguments: ShellArguments, context: ToolContext) -> Action:
    line = arguments.command
    require_plain("command", line, MAX_COMMAND_CHARS)
    sandboxed = context.mode == "auto" and not arguments.unsandboxed and context.workspace.has_sandbox()
    launch = Launch(
        line,
        context.call,
        context.environment,
        context.roots,
        context.report,
        sandboxed=sandboxed,
        background=arguments.background,
    )

    async def run() -> ToolResult:
        if launch.background:
            job = await context.jobs.start(context.workspace, launch)
            return ToolResult(f"Started {job.id}. You will be told when it ends.")
        async with nullcontext() if sandboxed else approved_changes():
            return await _run_to_end(launch, arguments.timeout_s, context)

    leaves_sandbox = arguments.unsandboxed or (context.mode == "auto" and not sandboxed)
    view, access = ToolView(one_line(line), "execute"), Access("execute", line, sandboxed)
    return Action(view, access, run, full_title=OUTSIDE_SANDBOX + line if leaves_sandbox else line)


async def _run_to_end(launch: Launch, timeout_s: float, context: ToolContext) -> ToolResult:
    kept, live = HeadAndTail(KEPT_BYTES), LiveOutput(context.show)

    def on_output(data: bytes) -> None:
        kept.add(data)
        live.add(data)

    code = None
    command = await context.workspace.start(launch, on_output)
    async with live.relaying():
        with anyio.move_on_after(timeout_s):
            code = await command.wait()
    if code is None:
        return ToolResult(_noted(kept.text(), f"Timed out after {timeout_s:g} s, and was stopped."), "timeout")
    if code == 0:
        return ToolResult(kept.text() or "[No output.]", exit_code=0)
    return _exited(launch, kept.text(), code)


def _prepare_job(arguments: JobArguments, context: ToolContext) -> Action:
    job = context.jobs.get(arguments.id)

    async def run() -> ToolResult:
        if arguments.stop:
            job.stop()
        with anyio.move_on_after(None if arguments.stop else arguments.wait_s):
            await job.wait()
        if arguments.stop:
            await job.stop_leftovers()
        output = job.take_output()
        if not job.ended:
            return ToolResult(_noted(output, "Still running."), polling=True)
        if job.exit_code is None:
            return ToolResult(_noted(output, "Stopped."))
        return _exited(job.launch, output, job.exit_code)

    verb = "Stop" if arguments.stop else "Wait for" if arguments.wait_s else "Check on"
    return Action(ToolView(f"{verb} {one_line(job.launch.line)}", "other"), Access("none"), run)


def _exited(launch: Launch, output: str, code: int) -> ToolResult:
    note = f"Exit code {code}." + (_SANDBOX_NOTE if code and launch.sandboxed else "")
    return ToolResult(_noted(output, note), "failure" if code else "success", exit_code=code)


def _noted(output: str, note: str) -> str:
    return output + ("\n" if output and not output.endswith("\n") else "") + f"[{note}]"


SHELL = TypedTool(
    "shell",
    "Run a bash command in the working directory and return its stdout and stderr, the middle cut if long. "
    "Each call is a new shell with no stdin: cd and variables do not persist, and nothing can prompt. "
    "Prefer the file tools for reading, searching and editing.",
    ShellArguments,
    _prepare_shell,
    effect="execute",
)

JOB = TypedTool("job", "Get a background command's new output, wait for it or stop it.", JobArguments, _prepare_job)
