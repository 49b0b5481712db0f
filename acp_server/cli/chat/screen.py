"""The last lines of the terminal: the work in progress, the input and a status line. All else scrolls above them."""

import math
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from prompt_toolkit.application import Application, get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import Always, Condition, has_completions
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, fragment_list_width, to_formatted_text
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.renderer import CPR_Support
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from acp_runtime.base.text import escape_controls, well_formed
from acp_server.cli.chat.transcript import Transcript

KEYS = {
    "Enter": "send; during a turn, steer it",
    "Alt-Enter, or \\ and Enter": "start a new line",
    "Escape, Ctrl-C": "stop the turn",
    "Tab": "complete a /command or an @file",
    "Up, Ctrl-R": "recall or search earlier messages",
    "Ctrl-D": "leave",
}
_RESERVED_ROWS = 8  # for the question, the input and the status line
_MARKDOWN_PER_DRAW = 3000  # characters
_STYLE = Style.from_dict({"marker": "bold ansigreen", "question": "ansiyellow", "status": "ansibrightblack"})


class Screen:
    """Reads keys and draws. `send` takes an entered message, and `stop` returns whether there was work to stop."""

    def __init__(
        self,
        transcript: Transcript,
        completer: Completer,
        history: History,
        *,
        send: Callable[[str], None],
        stop: Callable[[], bool],
        status: Callable[[], str],
    ) -> None:
        self._transcript, self._send, self._stop, self._status = transcript, send, stop, status
        self._question: tuple[str, Callable[[str], None]] | None = None
        self._has_older_draft = False  # the input was begun before the question came, so it is no answer to it
        self._hint = ""
        self._under_way: list[str] = []
        self._columns = 0
        self._buffer = Buffer(
            completer=ThreadedCompleter(completer),
            history=history,
            complete_while_typing=True,
            on_text_changed=self._on_text_changed,
        )
        self._app: Application[None] = Application(
            self._layout(),
            _STYLE,
            key_bindings=self._key_bindings(),
            erase_when_done=True,
            min_redraw_interval=0.03,
            before_render=lambda _: self._print_finished(),
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.2  # how long an Escape may be the start of another key
        # It would ask the terminal for the free rows, and use the answer even though we have printed since.
        self._app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
        self.refresh = self._app.invalidate

    async def run(self) -> None:
        """Read keys until the user leaves or the terminal closes."""
        with suppress(EOFError):
            await self._app.run_async(handle_sigint=False, set_exception_handler=False)

    def close(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def ask(self, question: str, answer: Callable[[str], None]) -> None:
        """Show a question, and pass the next line that is typed to `answer`."""
        self._question, self._has_older_draft = (question, answer), bool(self._buffer.text)
        self.refresh()

    def withdraw_question(self) -> None:
        self._question = None
        self.refresh()

    def interrupt(self) -> None:
        """Stop the work or, if there is none, clear the input."""
        if not self._stop():
            self._hint = "" if self._buffer.text else "Ctrl-D leaves the chat"
            self._buffer.reset()
        self.refresh()

    def _print_finished(self) -> None:
        """Print above the input, just before it is drawn again. The terminal stays raw, so no key is echoed."""
        self._erase_rewrapped()
        # Keys are read between two draws. A question is not shown ahead of what it is about.
        if text := self._transcript.take_finished(math.inf if self._question else _MARKDOWN_PER_DRAW):
            self._app.renderer.erase()
            self._app.output.write_raw(text)
        if self._transcript.has_finished_lines:
            self.refresh()
        room = max(self._app.output.get_size().rows - _RESERVED_ROWS, 1)
        self._under_way = self._transcript.under_way()[-room:]

    def _erase_rewrapped(self) -> None:
        """Erase the rows that the work in progress has gained, if the terminal has narrowed and wrapped it again."""
        output, before = self._app.output, self._columns
        self._columns = max(output.get_size().columns, 1)
        if self._columns < before:
            widths = (min(fragment_list_width(to_formatted_text(ANSI(line))), before) for line in self._under_way)
            self._app.renderer.erase()  # which goes up only as many rows as it drew
            output.cursor_up(sum(max(width - 1, 0) // self._columns for width in widths))
            output.erase_down()

    @property
    def _is_answering(self) -> bool:
        return self._question is not None and not self._has_older_draft

    def _on_text_changed(self, buffer: Buffer) -> None:
        self._hint = ""
        self._has_older_draft &= bool(buffer.text)

    def _enter(self) -> None:
        buffer = self._buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif text := well_formed(buffer.text).strip():
            question = self._question if self._is_answering else None
            buffer.reset(append_to_history=question is None)
            self._has_older_draft = False
            if question:
                self._question = None
                question[1](text)
            else:
                self._send(text)

    def _key_bindings(self) -> KeyBindings:
        keys = KeyBindings()
        is_typing = Condition(lambda: self._app.current_buffer is self._buffer)  # and not searching the history

        def bind(*sequence: str, action: Callable[[], object], when: Condition = is_typing) -> None:
            def handle(_: KeyPressEvent) -> None:
                action()

            keys.add(*sequence, filter=when)(handle)

        bind("enter", action=self._enter)
        bind("escape", "enter", action=lambda: self._buffer.insert_text("\n"))
        bind("escape", action=lambda: self._buffer.cancel_completion() if has_completions() else self._stop())
        bind("c-c", action=self.interrupt)
        bind("c-d", action=self.close, when=Condition(lambda: is_typing() and not self._buffer.text))
        bind("c-z", action=lambda: get_app().suspend_to_background())
        return keys

    def _layout(self) -> Layout:
        def marker(line: int, wraps: int) -> StyleAndTextTuples:
            first = ("class:question", "? ") if self._is_answering else ("class:marker", "> ")
            return [("", "  ") if line or wraps else first]

        def question() -> str:
            width = max(self._app.output.get_size().columns - 1, 1)
            return textwrap.fill(escape_controls(self._question[0]), width) if self._question else ""

        def rows(control: FormattedTextControl, is_shown: Callable[[], object]) -> ConditionalContainer:
            window = Window(control, dont_extend_height=True)
            return ConditionalContainer(window, Condition(lambda: bool(is_shown())))

        search, menu = SearchToolbar(), CompletionsMenu(max_height=8)
        cast(Window, menu.content).dont_extend_height = Always()  # or it would take every free row
        control = BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True)
        entry = Window(control, dont_extend_height=True, wrap_lines=True, get_line_prefix=marker)
        status = FormattedTextControl(lambda: escape_controls(self._hint or self._status()), "class:status")
        parts: list[AnyContainer] = [
            rows(FormattedTextControl(lambda: ANSI("\n".join(self._under_way))), lambda: self._under_way),
            rows(FormattedTextControl(question, "class:question"), question),
            entry,
            search,
            menu,
            Window(status, height=1),
        ]
        return Layout(HSplit(parts), entry)
