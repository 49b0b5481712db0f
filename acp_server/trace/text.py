"""A trace as lines for a terminal."""

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.style import Style

from acp_runtime.base.text import escape_controls
from acp_server.trace.figures import columns, totals
from acp_server.trace.fold import Span
from acp_server.trace.tree import Trace

_COLUMNS = " {:>8} {:>7} {:>8}"
_MIN_TITLE_CELLS = 12
_STYLES = {"session": "bold", "turn": "bold", "step": "blue", "tool": "cyan", "agent": "magenta", "note": "yellow"}


class TextTree:
    """Draws a trace as a tree. It builds the lines itself, since rich's tables take far longer than reading the log."""

    def __init__(self, width: int, *, colour: bool) -> None:
        self._room = width - len(_COLUMNS.format("", "", ""))
        self._colour = colour

    def lines(self, trace: Trace) -> Iterator[str]:
        yield self._styled(_one_line(trace.root.title or "An empty session"), "bold")
        yield self._styled(_one_line(f"{trace.root.label} in {trace.cwd}"), "dim")
        yield ", ".join(" ".join(figure) for figure in totals(trace))
        yield self._styled(" " * self._room + _COLUMNS.format("time", "tokens", "cost"), "dim")
        for span in trace.root.children:
            yield from self._branch(span, "", "")

    def _branch(self, span: Span, lead: str, indent: str) -> Iterator[str]:
        yield self._line(span, lead)
        for child in span.children:
            fork, trunk = ("└ ", "  ") if child is span.children[-1] else ("├ ", "│ ")
            yield from self._branch(child, indent + fork, indent + trunk)

    def _line(self, span: Span, lead: str) -> str:
        label, title = _one_line(span.label[:64]), _one_line(span.title)
        status = f" [{span.status}]" if span.status else ""
        room = max(self._room - len(lead) - cell_len(label) - len(status) - 1, _MIN_TITLE_CELLS)
        title = set_cell_size(title, room) if cell_len(title) <= room else set_cell_size(title, room - 1) + "…"
        head = self._styled(lead, "dim") + self._styled(label, _STYLES[span.kind]) + self._styled(status, "red")
        return f"{head} {title}{_COLUMNS.format(*columns(span))}".rstrip()

    def _styled(self, text: str, style: str) -> str:
        return Style.parse(style).render(text) if self._colour else text


def _one_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))
