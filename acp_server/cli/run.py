"""`acp-server run`: one turn, with the answer on stdout and progress on stderr."""

import os
import sys
from argparse import Namespace

import anyio
import msgspec

from acp_protocol.values.capabilities import Approval, RequestApproval
from acp_protocol.values.messages import Text, Usage
from acp_protocol.values.progress import Fault, ProgressEvent, TurnResult
from acp_runtime import BuiltinCall, Failure, Runtime, Session, system
from acp_runtime.base.text import escape_controls
from acp_server.app.assembly import assemble
from acp_server.app.client import ClientSetup
from acp_server.cli.display import Display
from acp_server.settings.sources import Flags

_MODES = "Allow more with --mode edit (edits), --mode auto (sandboxed commands too) or --mode full."
_STOPS = {
    "max_steps": "the turn has taken as many steps as `limits.max_steps` allows",
    "max_tokens": "the reply was cut off at the model's limit on output",
    "refusal": "the model refused to go on",
}
COMPLETED, FAILED, COMPLETED_AFTER_DENIAL = 0, 1, 3


class Terminal:
    """The progress sink and the approver: the person at the terminal, if there is one."""

    def __init__(self) -> None:
        self.display = Display(sys.stderr)
        self.denied: list[str] = []
        self._asking = anyio.Lock()

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        self.display.show(event, session_id)

    async def drain(self) -> None:
        """Do nothing: printing blocks, so nothing is ever queued."""

    async def request(self, request: RequestApproval) -> Approval:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            self.denied.append(request.view.title)
            raise Failure("nobody_to_ask", "it needs approval, and this run has no terminal on which to ask")
        async with self._asking:
            self.display.diffs(request.diffs)
            always = f", [a]lways here ({', '.join(request.rules)})" if request.rules else ""
            self.display.line(request.view.title, "bold yellow")
            self.display.line(f"{request.reason or ''} Allow it?\n[y]es{always} or [n]o".lstrip(), "yellow")
            answer = (await system.read_typed_line()).strip().lower()
        remember = bool(always) and answer in (b"a", b"always")
        return Approval(remember or answer in (b"y", b"yes"), remember)


def run(arguments: Namespace, flags: Flags) -> int:
    terminal = Terminal()
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if arguments.prompt == "-" else arguments.prompt
    try:
        session_id, result = system.run(_run, (Text(text),), arguments, flags, terminal)
    except Failure as failure:
        if arguments.json:
            _report(None, TurnResult("error", "", Usage(), error=Fault(failure.reason, failure.message)), [])
        raise
    if arguments.json:
        _report(session_id, result, terminal.denied)
    elif result.text and not _one_stream():  # otherwise it has just been streamed there
        print(escape_controls(result.text) if sys.stdout.isatty() else result.text)
    if terminal.denied:
        denied = "".join(f"\n  {title}" for title in terminal.denied)
        terminal.display.line(f"Denied, with no terminal to ask on:{denied}\n{_MODES}")
    if result.stop_reason != "completed":
        why = result.error.message if result.error else _STOPS.get(result.stop_reason, result.stop_reason)
        terminal.display.line(f"acp-server: {why}", "red")
    terminal.display.line(f"Go on with --resume {session_id}", "dim")
    return FAILED if result.stop_reason != "completed" else COMPLETED_AFTER_DENIAL if terminal.denied else COMPLETED


def _report(session_id: str | None, result: TurnResult, denied: list[str]) -> None:
    report = {"sessionId": session_id, **msgspec.to_builtins(result), "denied": denied}
    sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")


def _one_stream() -> bool:
    """Return whether stdout and stderr go to the same place. On Windows, any two pipes look like the same file."""
    return (sys.stdout.isatty() and sys.stderr.isatty()) or (system.IS_POSIX and os.path.sameopenfile(1, 2))


async def _run(prompt: tuple[Text], arguments: Namespace, flags: Flags, terminal: Terminal) -> tuple[str, TurnResult]:
    async with assemble(flags) as assembly:
        runtime = assembly.runtime(
            ClientSetup(terminal, {"approval": terminal}, on_terminal=sys.stderr.isatty(), is_one_shot=True)
        )
        command = BuiltinCall.parse(prompt)
        if command and arguments.resume is None:
            raise Failure("invalid_input", f"/{command.name} acts on a session: name one with --resume")
        session = await _session(runtime, arguments, flags)
        assembly.tasks.start_soon(system.on_signal, runtime.halt, session.cancel)
        if command:
            answer = await session.commands.answer(command)
            terminal.display.line(answer)
            return session.id, TurnResult("completed", answer, Usage())
        turn = await session.prompt((*prompt, *await session.commands.expansion(prompt)))
        return session.id, await turn.result()


async def _session(runtime: Runtime, arguments: Namespace, flags: Flags) -> Session:
    cwd = os.path.abspath(arguments.cwd or ".")
    if arguments.resume is None:
        return await runtime.create(cwd, model=flags.model)
    async with runtime.opening(arguments.resume, arguments.cwd and cwd, root_only=True) as session:
        await session.configure(mode=flags.mode or session.options.mode, model=flags.model or session.options.model)
        return session
