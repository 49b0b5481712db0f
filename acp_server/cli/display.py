"""Printing for a person at a terminal: single lines, and a session's progress."""

import sys
from collections.abc import Callable, Iterable
from typing import TextIO, assert_never

lazy from rich.console import Console
lazy from rich.text import Text

from acp_protocol.values import progress
from acp_protocol.values.tools import Diff
from acp_runtime.base.text import escape_controls
lazy from acp_runtime.base.hunks import hunks

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}
_DIFF_STYLES = {"+": "green", "-": "red"}
_FAILURE_LINES = 6


def say(text: str) -> None:
    """Print a line on stdout, with control characters escaped."""
    print(escape_controls(text), flush=True)


def warn(text: str) -> None:
    """Print a line on stderr, with control characters escaped."""
    print(escape_controls(text), file=sys.stderr)


def _writer(stream: TextIO) -> Callable[[str, str], object]:
    """Return a function that writes text in a style. rich is slow to load, so it is used only on a terminal."""
    if not stream.isatty():
        return lambda text, _: print(text, end="", file=stream, flush=True)
    console = Console(file=stream)
    return lambda text, style: console.print(Text(text, style), end="", soft_wrap=True)


class Display:
    def __init__(self, stream: TextIO) -> None:
        self._write = _writer(stream)
        self._children: dict[str, str] = {}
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
            case progress.ToolCall() if child:
                self.line(f"{child} > {event.view.title}", "cyan")
            case progress.Token() | progress.Thought() | progress.ToolOutput() | progress.PlanUpdated() if child:
                pass  # several children at once would be unreadable
            case progress.Compaction(status="completed"):
                self.line("The history was compacted.", "yellow")
            case progress.Token() | progress.Thought():
                style = "" if isinstance(event, progress.Token) else "dim italic"
                self._stream((style, event.message), event.text, style)
            case progress.ToolCall():
                self.line(f"> {event.view.title}", "bold cyan")
            case progress.ToolOutput():
                self._shown_output.add(event.call)
                self._stream(event.call, event.text, "dim")
            case progress.ToolCallFinished():
                self._finish(event)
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

    def diffs(self, diffs: Iterable[Diff]) -> None:
        for diff in diffs:
            for line in (line for hunk in hunks(diff) for line in (hunk.header, *hunk.lines)):
                self.line(f"  {line}".rstrip("\r\n"), _DIFF_STYLES.get(line[:1], "dim"))

    def _stream(self, source: object, text: str, style: str) -> None:
        if source != self._streaming:
            self.end_line()
        self._write(escape_controls(text), style)
        self._mid_line, self._streaming = not text.endswith("\n"), source

    def _finish(self, event: progress.ToolCallFinished) -> None:
        self.diffs(event.diffs)
        if not event.success:
            for line in event.output.splitlines()[-1 if event.call in self._shown_output else -_FAILURE_LINES :]:
                self.line(f"  {line}", "red")
        self._shown_output.discard(event.call)
