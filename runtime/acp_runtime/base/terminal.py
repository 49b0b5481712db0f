"""Turning what a program writes for a terminal into the text that a person would see there."""

import re
from collections.abc import Callable

from anyio import to_thread

from acp_runtime.base.concurrency import until_cancelled

COLUMNS = 200
ROWS = 50

_CONTROL_SEQUENCE = r"\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]"
_STRING = r"\x1b[\]PX^_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # a window's title, a link, the clipboard
_ESCAPE = rf"{_CONTROL_SEQUENCE}|{_STRING}|\x1b[ -/]{{0,4}}[0-~]"
_MOVEMENT = r"\x1b\[[0-9;]{0,64}[A-HJKf]|\x1b[78]"

_DECORATION = re.compile(rf"(?!{_MOVEMENT})(?:{_ESCAPE})".encode())
# Within a line, `grep` and `gcc` follow each colour with an erasure, which only sets the background.
_COLOUR_AND_ERASE = re.compile(rb"(?<!\r)\x1b\[[0-9;]{0,64}m\x1b\[K(?![\r\n])")
_UNFINISHED = re.compile(
    rb"\x1b(?:\[[0-9;]{0,64}m\x1b\[?|\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,4})\Z"
)
_MAX_ESCAPE_BYTES = 4100
_TOKEN = re.compile(rf"(?P<text>[^\x07\x08\n\r\x1b]+)|(?P<movement>{_MOVEMENT})|{_ESCAPE}|.", re.DOTALL)
_QUICK_CHARS = 16 * 1024  # longer text is rendered in a thread
_CONTROL = re.compile("[\x07\x08\r\x1b]")


class StyleFilter:
    """Drops colours, titles and links from a stream, and keeps what moves the cursor or erases.

    It goes before redaction, which would miss a secret that has a colour code inside it.
    """

    def __init__(self, pass_on: Callable[[bytes], None]) -> None:
        self._pass_on = pass_on
        self._held = b""

    def add(self, piece: bytes) -> None:
        data, self._held = self._held + piece, b""
        if b"\x1b" in data:
            if unfinished := _UNFINISHED.search(data, max(0, len(data) - _MAX_ESCAPE_BYTES)):
                data, self._held = data[: unfinished.start()], unfinished[0]
            data = _DECORATION.sub(b"", _COLOUR_AND_ERASE.sub(b"", data))
        if data:
            self._pass_on(data)


async def as_seen(output: str, redact: Callable[[str], str]) -> str:
    """Return a command's output rendered, and redacted again, since moving the cursor can join a secret's parts."""
    if not _CONTROL.search(output):
        return output
    if len(output) <= _QUICK_CHARS:
        return redact(render(output))
    return await to_thread.run_sync(lambda: redact(render(output)))


def render(text: str) -> str:
    """Apply carriage returns, backspaces and cursor movements, and drop all other escape codes."""
    text = text.replace("\r\n", "\n")
    if not _CONTROL.search(text):
        return text
    screen = _Screen(max_padding=len(text) + COLUMNS * ROWS)
    for token in until_cancelled(_TOKEN.finditer(text)):
        if token.lastgroup == "text":
            screen.write(token[0])
        elif token.lastgroup == "movement":
            screen.move(token[0])
        else:
            screen.control(token[0])
    return screen.text()


class _Screen:
    """A screen with unlimited scrollback, whose lines do not wrap. Clearing it only scrolls, so nothing is lost."""

    def __init__(self, max_padding: int) -> None:
        self._scrolled: list[str] = []
        self._rows: list[list[str]] = [[]]
        self._row = self._column = 0
        self._saved = 0, 0
        self._padding_left = max_padding  # or a few bytes of movement could ask for any number of spaces

    def text(self) -> str:
        rows = ["".join(row) for row in self._rows]
        while len(rows) > self._row + 1 and not rows[-1]:
            rows.pop()
        return "\n".join([*self._scrolled, *rows])

    def write(self, text: str) -> None:
        line = self._rows[self._row]
        if self._column > len(line):
            gap = max(1, min(self._column - len(line), self._padding_left))
            self._padding_left -= gap
            line += " " * gap
            self._column = len(line)
        line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def control(self, character: str) -> None:
        match character:
            case "\r":
                self._column = 0
            case "\b":
                self._column = max(0, self._column - 1)
            case "\n":
                if self._row == ROWS - 1:
                    self._scrolled.append("".join(self._rows.pop(0)))
                self._go_to(self._row + 1, 0)

    def move(self, sequence: str) -> None:
        first, second, *_ = (int(number or 0) for number in f"{sequence[2:-1]};".split(";"))
        row, column, count = self._row, self._column, first or 1
        match sequence[-1]:
            case "A" | "F" as up:
                self._go_to(row - count, column if up == "A" else 0)
            case "B" | "E" as down:
                self._go_to(row + count, column if down == "B" else 0)
            case "C":
                self._go_to(row, column + count)
            case "D":
                self._go_to(row, column - count)
            case "G":
                self._go_to(row, count - 1)
            case "H" | "f":
                self._go_to(count - 1, (second or 1) - 1)
            case "7":
                self._saved = row, column
            case "8":
                self._go_to(*self._saved)
            case "K":
                self._erase_in_line(first)
            case "J" if first == 0 and (row, column) != (0, 0):
                self._erase_in_line(0)
                del self._rows[row + 1 :]
            case "J" if first != 1:
                self._clear()

    def _go_to(self, row: int, column: int) -> None:
        self._row = max(0, min(row, ROWS - 1))
        self._rows += ([] for _ in range(self._row + 1 - len(self._rows)))
        self._column = max(0, min(column, max(COLUMNS, len(self._rows[self._row]))))

    def _erase_in_line(self, part: int) -> None:
        line, end = self._rows[self._row], self._column + 1
        if part == 0:
            del line[self._column :]
        elif part == 2 or end >= len(line):
            line.clear()
        else:
            start = max(0, end - COLUMNS)
            line[start:end] = " " * (end - start)

    def _clear(self) -> None:
        self._scrolled += ("".join(row) for row in self._rows if row)
        self._rows, self._row, self._column = [[]], 0, 0
