"""Following one turn from the command line: progress on stderr, the outcome on stdout, and the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable

import anyio
import msgspec

from acp_protocol.values.capabilities import Approval, RequestApproval
from acp_protocol.values.messages import Usage
from acp_protocol.values.progress import Fault, ProgressEvent, TurnResult
from acp_runtime import Failure, system
from acp_runtime.base.text import escape_controls
from acp_server.app.client import ClientSetup
from acp_server.cli.display import STOP_MESSAGES, Display, print_json, writer
from acp_server.cli.permission import choices, read_answer
lazy from acp_server.trace.figures import money

COMPLETED, FAILED, COMPLETED_AFTER_DENIAL = 0, 1, 3
_MODES = "Allow more with --mode: edit allows edits, auto sandboxed commands too, and full everything."


class TurnReport:
    """The progress sink and the approver of a command that runs one turn, with the options `--json` and `--events`."""

    def __init__(self, arguments: Namespace, *, defers: bool = False) -> None:
        self._defers = defers
        self.display = Display(writer(sys.stderr))
        self.client = ClientSetup(self, {"approval": self}, on_terminal=sys.stderr.isatty(), is_one_shot=True)
        self.stop: Callable[[], None] = lambda: None  # ends the work
        self._as_json, self._with_events = arguments.json, arguments.events
        self._unasked: list[str] = []
        self._asking = anyio.Lock()
        self._output_error: OSError | None = None

    def follow(self, work: Callable[[], tuple[str, TurnResult]]) -> int:
        """Run the work, which returns a session's id and its turn's result. Print that, and return the exit status."""
        try:
            session_id, result = work()
        except Failure as failure:
            if self._as_json:
                _print_result(None, TurnResult("error", "", Usage(), error=Fault(failure.reason, failure.message)))
            raise
        if self._output_error:
            raise self._output_error
        if self._as_json:
            _print_result(session_id, result)
        elif not self._with_events:
            _print_answer(result)
        self._sum_up(session_id, result)
        if result.stop_reason != "completed":
            return FAILED
        return COMPLETED_AFTER_DENIAL if self._unasked else COMPLETED

    def emit(self, session_id: str, event: ProgressEvent) -> None:
        try:
            if self._with_events:
                print_json({"sessionId": session_id, "event": event})
            else:
                self.display.show(event, session_id)
        except OSError as error:  # a sink must not raise, since the turn could then not be closed
            if self._output_error is None:
                self._output_error = error
                self.stop()

    async def drain(self) -> None:
        """Do nothing: printing blocks, so nothing is ever queued."""

    async def request(self, request: RequestApproval) -> Approval:
        if self._defers:
            self.display.request(request)
            self.display.line(f"Answer with: acp-server approvals approve|reject {request.approval_id}", "yellow")
            return Approval(defer=True)
        if not has_terminal():
            if not request.modes:  # a plan is not denied: it becomes the result
                self._unasked.append(request.view.title)
            raise Failure("nobody_to_ask", "it needs approval, and this run has no terminal on which to ask")
        async with self._asking:
            self.display.request(request)
            self.display.line(choices(request), "yellow")
            return read_answer((await system.read_typed_line()).decode(errors="replace"), request)

    def _sum_up(self, session_id: str, result: TurnResult) -> None:
        if self._unasked:
            denied = "".join(f"\n  {title}" for title in self._unasked)
            self.display.line(f"Denied, with no terminal to ask on:{denied}\n{_MODES}")
        if result.stop_reason != "completed":
            why = result.error.message if result.error else STOP_MESSAGES.get(result.stop_reason, result.stop_reason)
            self.display.line(f"acp-server: {why}", "red")
        cost = "" if result.cost_usd is None else f"This cost {money(result.cost_usd, result.cost_estimated)}. "
        self.display.line(f"{cost}Go on with --resume {session_id}", "dim")


def has_terminal() -> bool:
    """Return whether there is a person to ask."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def _print_answer(result: TurnResult) -> None:
    answer = result.text if result.structured is None else msgspec.json.encode(result.structured).decode()
    if answer and not _one_stream():  # otherwise it has just been streamed there
        print(escape_controls(answer) if sys.stdout.isatty() else answer)


def _print_result(session_id: str | None, result: TurnResult) -> None:
    print_json({"sessionId": session_id, **msgspec.to_builtins(result)})


def _one_stream() -> bool:
    """Return whether stdout and stderr go to the same place. On Windows, any two pipes look like the same file."""
    return (sys.stdout.isatty() and sys.stderr.isatty()) or (system.IS_POSIX and os.path.sameopenfile(1, 2))
