"""What the chat shows: finished lines, which scroll away, and below them the work that is under way."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from msgspec import Struct
from rich.console import Console

from acp_protocol.values import progress
from acp_protocol.values.messages import Text
from acp_runtime.base.advice import without_advice
from acp_runtime.base.output import one_line
from acp_runtime.base.terminal import render as as_on_screen
from acp_server.cli.chat.markdown import Block, MarkdownStream, styled
from acp_server.cli.display import STOP_MESSAGES, Display
from acp_server.wires.inputs import as_typed

_OUTPUT_LINES = 6
_KEPT_CHARACTERS = 2000  # of a running command's output, or of a thought


class _Call(Struct):
    event: progress.ToolCall
    child: str | None
    output: str = ""
    is_shown: bool = False  # as a script is, above its calls

    @property
    def label(self) -> str:
        return f"{'  ' if self.event.parent else ''}{self.child or '*'}"


class Transcript(Display):
    """Keeps what `Display` would print until the screen takes it, and shows replies and calls in more detail."""

    def __init__(self, console: Console) -> None:
        super().__init__(lambda text, style: self._finished.append(styled(console, text, style)))
        self._console = console
        self._finished: deque[str | Block] = deque()  # formatting a block takes about a millisecond a line
        self._markdown = MarkdownStream()
        self._thinking = ""
        self._calls: dict[str, _Call] = {}
        self._is_after_gap = True
        self.unsent: list[str] = []  # what the user has said, and the model has yet to see

    @override
    def show(self, event: progress.ProgressEvent, session_id: str) -> None:
        super().show(event, session_id)
        if session_id in self._children:
            return
        match event:
            case progress.Input():
                del self.unsent[:1]
                self.said("\n".join(part.text for part in as_typed(event.content) if isinstance(part, Text)))
            case progress.Error():
                self.line(event.message, "red")
            case progress.Finished(stop_reason="cancelled"):
                self.line("Stopped.", "yellow")
            case progress.Finished() if why := STOP_MESSAGES.get(event.stop_reason):
                self.line(f"Stopped: {why}.", "yellow")

    def said(self, text: str) -> None:
        """Show the user's own words."""
        self.gap()
        self.line("> " + text.replace("\n", "\n  "), "bold")
        self.gap()

    def markdown(self, text: str) -> None:
        self.end_line()
        self._markdown.add(text)
        self.end_line()

    def gap(self) -> None:
        """Leave one empty line."""
        self.end_line()
        self._gap()

    @override
    def line(self, text: str, style: str = "") -> None:
        self.end_line()
        self._finished.append(styled(self._console, text, style) + "\n")
        self._is_after_gap = False

    @override
    def end_line(self) -> None:
        self._thinking = ""
        if self._markdown.rest:
            for block in self._markdown.take_all():
                self._block(block)

    @contextmanager
    def only_the_last(self, count: int, instead: str) -> Iterator[None]:
        """Keep only the last lines and blocks that are added meanwhile, with a line in the place of the others."""
        earlier, self._finished = self._finished, deque()
        try:
            yield
        finally:
            self.end_line()
            added, self._finished = list(self._finished), earlier
            if len(added) > count:
                earlier.append(styled(self._console, instead, "dim") + "\n\n")
            earlier += added[-count:]

    @property
    def has_finished_lines(self) -> bool:
        return bool(self._finished)

    def take_finished(self, max_markdown: float = math.inf) -> str:
        """Remove and return the lines that will not change any more, up to about that many characters of Markdown."""
        for block in self._markdown.take_complete():
            self._block(block)
        taken = []
        while self._finished and max_markdown > 0:
            if isinstance(each := self._finished.popleft(), Block):
                max_markdown -= len(each.text)
                each = each.render(self._console) + ("\n\n" if each.is_last else "\n")
            taken.append(each)
        return "".join(taken)

    def under_way(self) -> list[str]:
        """Return the lines that show the work in progress."""
        preview = self._markdown.preview(self._console) if self._markdown.rest.strip() else ""
        lines = [styled(self._console, text, style) for text, style in self._activity()]
        return [*(preview.split("\n") if preview else ()), *lines]

    @override
    def _reply(self, event: progress.Token) -> None:
        self._thinking = ""
        self._markdown.add(event.text)

    @override
    def _thought(self, event: progress.Thought) -> None:
        self._thinking = (self._thinking + event.text)[-_KEPT_CHARACTERS:]

    @override
    def _start_call(self, event: progress.ToolCall, child: str | None) -> None:
        if not child:
            self.end_line()
        if (script := self._calls.get(event.parent or "")) and not script.is_shown:
            script.is_shown = True
            self.line(f"{script.label} {script.event.view.title}", "cyan")
        self._calls[event.call] = _Call(event, child)

    @override
    def _output(self, event: progress.ToolOutput) -> None:
        if call := self._calls.get(event.call):
            call.output = (call.output + event.text)[-_KEPT_CHARACTERS:]

    @override
    def _finish_call(self, event: progress.ToolCallFinished) -> None:
        """Show a call and its outcome together, so that calls that overlap do not mix."""
        if call := self._calls.pop(event.call, None):
            view = call.event.view
            if not (call.is_shown and event.success):
                self.line(f"{call.label} {view.title}", "cyan" if event.success else "red")
            if event.success and view.kind == "execute" and not call.child:
                lines = without_advice(event.output).splitlines()
                if (hidden := len(lines) - _OUTPUT_LINES) > 0:
                    self.line(f"  ({hidden:,} more above)", "dim")
                for line in lines[-_OUTPUT_LINES:]:
                    self.line(f"  {line[: self._console.width * 2]}", "dim")
        super()._finish_call(event)

    def _activity(self) -> Iterator[tuple[str, str]]:
        if thought := " ".join(self._thinking.split()):
            yield thought[-(self._console.width - 1) :], "dim italic"
        for call in self._calls.values():
            if call.event.call not in self._previews or call.output:  # or else it is being asked about, just above
                yield f"{call.label} {one_line(call.event.view.title)} ...", "cyan"
            for line in as_on_screen(call.output).splitlines()[-_OUTPUT_LINES:]:
                yield f"  {line}", "dim"
        busy = {call.child for call in self._calls.values()}
        yield from ((f"{label} working ...", "magenta") for label in self._children.values() if label not in busy)
        yield from ((f"> {one_line(text)} (for the next step)", "dim") for text in self.unsent)

    def _block(self, block: Block) -> None:
        self._gap()
        self._finished.append(block)

    def _gap(self) -> None:
        if not self._is_after_gap:
            self._finished.append("\n")
        self._is_after_gap = True
