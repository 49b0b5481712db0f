"""Rendering a reply as Markdown while it is still being written."""

from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar, NamedTuple

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table

from acp_runtime.base.text import escape_controls

# Longer blocks are shown as plain text, since no key is read while one is formatted.
MAX_PREVIEW_CHARACTERS = 4000
MAX_BLOCK_CHARACTERS = 20_000
_CELLS_PER_LEVEL = 5
_OPENING_CHARACTERS = 200

# rich would drop HTML tags and link definitions, and with them text such as `List<String>`.
_parser = MarkdownIt("js-default").disable(["reference", "entity", "image"])
_block_parser = MarkdownIt("js-default").disable(["reference", "inline"])


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}  # all to the left


class _CodeBlock(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Yield the code without a margin, so that it can be copied."""
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Yield the table with long words folded, where rich would cut them."""
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)  # a link shows its true target
        self.parsed = _parser.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":  # a model means its line ends
                token.type = "hardbreak"

    def fits(self, width: int) -> bool:
        """Return whether its deepest indent and its table columns leave room for text, which rich would drop."""
        depth = max((token.level for token in self.parsed), default=0)
        columns = sum(token.type == "th_open" for token in self.parsed)
        return _CELLS_PER_LEVEL * (depth + columns) < width


def render(console: Console, text: str) -> str:
    """Return Markdown as lines for the terminal, whose only escape sequences are those of our own styles."""
    text = escape_controls(text)
    if len(text) > MAX_BLOCK_CHARACTERS or not (parsed := _Markdown(text)).fits(console.width):
        return text.strip("\n")
    lines = console.render_lines(parsed, pad=False)
    return "\n".join("".join(_styled(console, line)).rstrip() for line in lines).strip("\n")


def styled(console: Console, text: str, style: str) -> str:
    """Return a text in a style, with its own control characters escaped."""
    return "".join(_styled(console, [Segment(text, console.get_style(style or "none"))]))


def _styled(console: Console, segments: list[Segment]) -> Iterator[str]:
    for text, style, _ in Segment.remove_color(segments) if console.no_color else segments:
        yield style.render(escape_controls(text)) if style and text.strip() else escape_controls(text)


class Block(NamedTuple):
    """A block of Markdown, or a part of a long one."""

    text: str
    is_first: bool = True
    is_last: bool = True

    def render(self, console: Console) -> str:
        if self.is_first and self.is_last:
            return render(console, self.text)
        return escape_controls(self.text.rstrip("\n") if self.is_last else self.text)


class MarkdownStream:
    """Splits a reply into the blocks that are complete, and the last one, which may still change.

    A long block is given out in parts, so that the time for each piece does not grow with it.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._parsed_length = 0
        self._opening: list[str] = []  # the first line of a block that was given out in part, which tells how it ends

    def add(self, text: str) -> None:
        self._pieces.append(text)

    @property
    def rest(self) -> str:
        """All that has not been taken."""
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def take_complete(self) -> list[Block]:
        """Remove and return what later text cannot change."""
        text = self.rest
        if MAX_PREVIEW_CHARACTERS < len(text) < self._parsed_length * 1.25:
            return []  # parsing a long block again for each piece would take quadratic time
        # The last line is left out: until it ends, `2` may yet become `2.`, and belong to the list above it.
        *lines, unfinished = text.replace("\r\n", "\n").split("\n")
        blocks, held, unparsed = list[Block](), list[str](), 0
        for line in lines:
            held.append(line)
            if (unparsed := unparsed + len(line) + 1) > MAX_BLOCK_CHARACTERS:
                blocks += self._take_from(held)
                unparsed = 0
        blocks += self._take_from(held)
        self._pieces = ["\n".join([*held, unfinished])]
        self._parsed_length = len(self.rest)
        return blocks

    def take_all(self) -> list[Block]:
        """Remove and return every block, since the reply has ended."""
        self.add("\n")
        self._parsed_length = 0
        blocks = [*self.take_complete(), Block(self.rest, is_first=not self._opening)]
        self._pieces, self._opening = [], []
        return [block for block in blocks if block.text.strip()]

    def preview(self, console: Console) -> str:
        """Return the unfinished block as it looks so far. Of a long one, return the end as plain text."""
        text = self.rest
        if self._opening or len(text) > MAX_PREVIEW_CHARACTERS:
            return escape_controls(text[-MAX_PREVIEW_CHARACTERS:])
        return render(console, text)

    def _take_from(self, lines: list[str]) -> Iterator[Block]:
        """Remove from some whole lines the blocks that a later block has ended, and most of a long last one."""
        tokens = _block_parser.parse("\n".join([*self._opening, *lines]).replace("\r", " "))
        starts = [max(token.map[0] - len(self._opening), 0) for token in tokens if token.level == 0 and token.map]
        for start, end in pairwise(starts):
            yield Block("\n".join(lines[start:end]), is_first=not self._opening)
            self._opening = []
        del lines[: starts[-1] if starts else 0]
        # The last line with text stays, since it may be the one that closes the block.
        last = max((at for at, line in enumerate(lines) if line.strip()), default=0)
        if last and sum(map(len, lines)) > MAX_BLOCK_CHARACTERS:
            yield Block("\n".join(lines[:last]), is_first=not self._opening, is_last=False)
            self._opening = self._opening or [lines[0][:_OPENING_CHARACTERS]]
            del lines[:last]
