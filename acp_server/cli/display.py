"""Printing for a person at a terminal: single lines, and a session's progress."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import TextIO, assert_never

import msgspec
lazy from rich.console import Console
lazy from rich.text import Text

from acp_protocol.values import progress
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.tools import Diff
from acp_runtime.base.advice import without_advice
from acp_runtime.base.text import escape_controls
lazy from acp_runtime.base.hunks import hunks

STOP_MESSAGES = {
    "awaiting_approval": "the turn waits for approval",
    "max_steps": "the turn has taken as many steps as `limits.max_steps` allows",
    "max_tokens": "the reply was cut off at the model's limit on output",
    "refusal": "the model refused to go on",
}
_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_DIFF_STYLES = {"+": "green", "-": "red"}
_FAILURE_LINES = 6

type Write = Callable[[str, str], object]  # takes a text and the name of a rich style


def say(text: str) -> None:
    """Print a line on stdout, with control characters escaped."""
    print(escape_controls(text), flush=True)


def warn(text: str) -> None:
    """Print a line on stderr, with control characters escaped."""
    print(escape_controls(text), file=sys.stderr)


def print_json(value: object) -> None:
    """Print a line of JSON on stdout. The control characters that JSON allows in a string are escaped too."""
    line = re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", msgspec.json.encode(value).decode())
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def writer(stream: TextIO) -> Write:
    """Return a function that writes text in a style. rich is slow to load, so it is used only on a terminal."""
    if not stream.isatty():
        return lambda text, _: print(text, end="", file=stream, flush=True)
    console = Console(file=stream)
    return lambda text, style: console.print(Text(text, style), end="", soft_wrap=True)


class Display:
    """Shows a session's progress as it comes. All text is escaped before it is written."""

    def __init__(self, write: Write) -> None:
        self._write = write
        self._children: dict[str, str] = {}  # the label of each subagent at work
        self._previews: dict[str, tuple[Diff, ...]] = {}  # by call, the diffs that a request has shown
        self._mid_line = False
        self._streaming: object = None
        self._shown_output: set[str] = set()

    def show(self, event: progress.ProgressEvent, session_id: str) -> None:
        child = self._children.get(session_id)
        match event:
            case progress.SubagentStarted():
                self._children[event.subagent] = f"{'  ' * event.depth}[{event.title[:30]}]"
            case progress.SubagentFinished():
                first_line = event.last_assistant_message.strip().partition("\n")[0][:200]
                ending = f"{event.stop_reason}: {first_line}" if first_line else event.stop_reason
                self.line(f"{self._children.pop(event.subagent)} {ending}", "magenta")
            case progress.Token() | progress.Thought() | progress.ToolOutput() | progress.PlanUpdated() if child:
                pass  # several children at once would be unreadable
            case progress.Compaction(status="completed"):
                self.line("The history was compacted.", "yellow")
            case progress.Token():
                self._reply(event)
            case progress.Thought():
                self._thought(event)
            case progress.Voided():
                if not child:
                    self.line("That reply broke off, and does not count.", "yellow")
            case progress.ToolCall():
                self._start_call(event, child)
            case progress.ToolOutput():
                self._output(event)
            case progress.ToolCallFinished():
                self._finish_call(event)
            case progress.PlanUpdated():
                for step in event.steps:
                    self.line(f"  {_MARKS[step.status]} {step.content}")
            case progress.Notice():
                self.line(event.message, "yellow")
            case progress.Finished():
                self.end_line()
            case (
                progress.Started()
                | progress.Input()
                | progress.ModelCalled()
                | progress.ToolCallRunning()
                | progress.JobStarted()
                | progress.JobOutput()
                | progress.JobFinished()
                | progress.Compaction()
                | progress.ContextUsed()
                | progress.Configured()
                | progress.Titled()
                | progress.CommandsChanged()
                | progress.Error()
            ):
                pass
            case _:
                assert_never(event)

    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self._write(f"{escape_controls(text)}\n", style)

    def end_line(self) -> None:
        if self._mid_line:
            self._write("\n", "")
        self._mid_line, self._streaming = False, None

    def request(self, request: RequestApproval) -> None:
        """Show all of what a call that needs approval would do."""
        self._previews[request.call] = request.diffs
        self.line(f"{self._children.get(request.session_id, '')} {request.view.title}".strip(), "bold yellow")
        self._diffs(request.diffs)
        if request.reason:
            self.line(request.reason, "yellow")

    def _reply(self, event: progress.Token) -> None:
        self._stream(("reply", event.message), event.text, "")

    def _thought(self, event: progress.Thought) -> None:
        self._stream(("thought", event.message), event.text, "dim italic")

    def _start_call(self, event: progress.ToolCall, child: str | None) -> None:
        title = f"{'  ' if event.parent else ''}> {event.view.title}"
        self.line(f"{child} {title}" if child else title, "cyan" if child or event.parent else "bold cyan")

    def _output(self, event: progress.ToolOutput) -> None:
        self._shown_output.add(event.call)
        self._stream(event.call, event.text, "dim")

    def _finish_call(self, event: progress.ToolCallFinished) -> None:
        if self._previews.pop(event.call, None) != event.diffs:
            self._diffs(event.diffs)
        if not event.success and event.outcome != "deferred":
            lines = without_advice(event.output).splitlines()
            for line in lines[-1 if event.call in self._shown_output else -_FAILURE_LINES :]:
                self.line(f"  {line}", "red")
        self._shown_output.discard(event.call)

    def _diffs(self, diffs: Sequence[Diff]) -> None:
        for diff in diffs:
            if len(diffs) > 1:  # or else the call's title names the file
                self.line(f"  {diff.path}", "bold")
            for line in (line for hunk in hunks(diff) for line in (hunk.header, *hunk.lines)):
                self.line(f"  {line}".rstrip("\r\n"), _DIFF_STYLES.get(line[:1], "dim"))

    def _stream(self, source: object, text: str, style: str) -> None:
        if source != self._streaming:
            self.end_line()
        self._write(escape_controls(text), style)
        self._mid_line, self._streaming = not text.endswith("\n"), source
