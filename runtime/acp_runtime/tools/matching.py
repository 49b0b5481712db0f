"""Finding the passage that an edit names, when the model has copied it exactly or nearly so.

A near match differs from the file only in trailing space, typographic punctuation and a uniform change of indentation.
All text here has bare line feeds. Searches use `str.find`, which takes linear time; a regular expression would be
quadratic on repetitive data.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice, repeat

from msgspec import Struct
lazy from rapidfuzz import fuzz

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.redaction import REDACTED
from acp_runtime.base.text import well_formed
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.fitting import Indentation, fit, indent_of, plain

EDIT_AROUND_SECRETS = f"{REDACTED} stands for text that you are not shown: edit the text around it."
MAX_NEAR_CHARS = 8 * 2**20  # in a larger file, only an exact match is looked for

_MAX_CANDIDATES = 50
_GIT_HEADER_CHARS = 70  # git cuts the line in a hunk's header at 80 bytes, even inside a word
_MAX_LINES_COMPARED = 50_000
_MAX_QUOTED_LINES = 40
_MAX_QUOTED_COLUMNS = 1000
_MIN_SIMILARITY = 60


class NotFound(ToolError):
    """The passage is nowhere in the text."""


class Place(Struct, frozen=True):
    """Where a passage is. For a near match, `indentation` says how the model's lines relate to the file's."""

    start: int
    end: int
    indentation: Indentation | None = None


class Document:
    """A text in which to find passages."""

    def __init__(self, text: str, first_number: int = 1) -> None:
        self.text = text
        self._first_number = first_number  # of its first line

    def line_number(self, position: int) -> int:
        return self.text.count("\n", 0, position) + self._first_number

    def find_line(self, beginning: str, start: int) -> int | None:
        """Return the position of the line end before the first line from `start` on that begins with these words."""
        may_be_cut = len(beginning) >= _GIT_HEADER_CHARS
        for _ in until_cancelled(repeat(None)):
            if start < 0 or (found := self.text.find(beginning, start)) < 0:
                break
            line_end = self.text.rfind("\n", start, found)
            is_first = line_end >= 0 and not self.text[line_end:found].strip()
            if is_first and (may_be_cut or not _splits_a_word(self.text, found + len(beginning))):
                return line_end
            start = self.text.find("\n", found)
        return None

    def exact_places(self, old: str, start: int = 0, end: int | None = None) -> Iterator[Place]:
        """Yield every exact match, overlapping ones too."""
        for found in _find_all(self.text, old, start, end):
            yield Place(found, found + len(old))

    def near_places(self, old: str, new: str, start: int = 0, end: int | None = None) -> Iterator[Place]:
        """Yield every near match. `new` helps to tell how wide a level of the model's indentation is."""
        if len(self.text) > MAX_NEAR_CHARS or old.isspace():
            return
        old_lines = old.split("\n")
        wanted = "\n".join(map(_loosened, old_lines))
        after = self._loose_starts[bisect_right(self._starts, start) - 1]
        before = None if end is None else self._loose_starts[bisect_right(self._starts, end)]
        for count, found in enumerate(_find_all(self._loose_text, wanted, after, before)):
            if count == _MAX_CANDIDATES:  # checking each takes as long as the passage
                raise ToolError("The text nearly matches in very many places. Add lines that set it apart.")
            place = self._near_place(old_lines, new, found, found + len(wanted))
            if place and start <= place.start and (end is None or place.end <= end):
                yield place

    def fitted(self, place: Place, old: str, new: str) -> str:
        """Return the text to put at a place, with the file's indentation and what it keeps of the file's lines."""
        return fit(self.text[place.start : place.end], old, new, place.indentation) if place.indentation else new

    def advice(self, old: str) -> str:
        """Say what to do about a passage that was not found, quoting the one most like it."""
        if "\ufffd" in old:
            return "U+FFFD stands for bytes that are not valid text and cannot be matched: edit around them."
        if REDACTED in old:
            return EDIT_AROUND_SECRETS
        if len(self.text) > MAX_NEAR_CHARS:
            return "Read the file again and copy the text exactly, without the line numbers."
        wanted = [_loosened(line) for line in old.strip("\n").split("\n")]
        if (first := self._nearest(wanted)) is None:
            return "Nothing in the file is like it."
        beside = self._loose_lines[first : first + len(wanted)]
        agreeing = next((at for at, line in enumerate(beside) if line != wanted[at]), 0)
        start = max(0, first - 1, first + agreeing - _MAX_QUOTED_LINES // 2)
        end = min(first + len(wanted) + 2, start + _MAX_QUOTED_LINES, len(self._lines) - (not self._lines[-1]))
        numbered = enumerate(self._lines[start:end], start + self._first_number)
        quoted = "\n".join(f"{number}\t{_cut(line)}" for number, line in numbered if number)
        return f"The nearest passage is:\n{well_formed(quoted)}"

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _loose_lines(self) -> list[str]:
        return [_loosened(line) for line in until_cancelled(self._lines)]

    @cached_property
    def _loose_text(self) -> str:
        return "\n".join(self._loose_lines)

    @cached_property
    def _starts(self) -> list[int]:
        return _line_starts(self._lines)

    @cached_property
    def _loose_starts(self) -> list[int]:
        return _line_starts(self._loose_lines)

    def _near_place(self, old_lines: list[str], new: str, loose_start: int, loose_end: int) -> Place | None:
        """Turn a span of the loosened text into one of the text, unless its edges or its indentation do not fit."""
        if _splits_a_word(self._loose_text, loose_start) or _splits_a_word(self._loose_text, loose_end):
            return None
        first = bisect_right(self._loose_starts, loose_start) - 1
        last = first + len(old_lines) - 1
        start = self._start_in_line(first, loose_start - self._loose_starts[first], old_lines[0])
        end = self._end_in_line(last, loose_end - self._loose_starts[last], old_lines[-1])
        if start is None or end is None:
            return None
        lines = self._lines[first : last + 1]
        indentation = Indentation.between(old_lines, lines, new, from_first_line=start == len(indent_of(lines[0])))
        if indentation is None:
            return None
        start = 0 if indentation.includes_first_line else start
        return Place(self._starts[first] + start, self._starts[last] + end, indentation)

    def _start_in_line(self, index: int, loose_column: int, old_line: str) -> int | None:
        line = self._lines[index]
        if not old_line.strip():
            return len(line.rstrip()) if old_line else len(line)
        column, space = _column(line, loose_column), indent_of(old_line)
        if loose_column == 0:
            return column
        return column - len(space) if line.endswith(space, 0, column) else None

    def _end_in_line(self, index: int, loose_column: int, old_line: str) -> int | None:
        line = self._lines[index]
        column = _column(line, loose_column) if old_line.strip() else 0
        space = old_line[len(old_line.rstrip()) :]
        if space and not line[column:].strip():
            return len(line)
        return column + len(space) if line.startswith(space, column) else None

    def _nearest(self, wanted: list[str]) -> int | None:
        """Return the index of the line at which the most similar passage begins."""
        found: defaultdict[str, list[int]] = defaultdict(list)
        telling = {line: at for at, line in enumerate(wanted) if re.search(r"\w", line)}
        for index, line in enumerate(until_cancelled(self._loose_lines)):
            if line in telling:
                found[line].append(index)
        votes: defaultdict[int, float] = defaultdict(float)
        for line, indexes in found.items():
            for index in indexes:
                votes[index - telling[line]] += len(line) / len(indexes)  # a common line says little
        longest = max(wanted, key=len)
        if longest not in found and (similar := self._most_similar_line(longest)) is not None:
            votes[similar - wanted.index(longest)] += len(longest) / 2
        return max(0, Counter(votes).most_common(1)[0][0]) if votes else None

    def _most_similar_line(self, wanted: str) -> int | None:
        wanted, best, best_score = wanted[:200], None, float(_MIN_SIMILARITY)
        for index, line in enumerate(until_cancelled(islice(self._loose_lines, _MAX_LINES_COMPARED))):
            score = fuzz.ratio(wanted, line[:_MAX_QUOTED_COLUMNS])
            if len(line) > len(wanted):  # it may be part of this line, which counts for a little less
                score = max(score, 0.9 * fuzz.partial_ratio(wanted, line[:_MAX_QUOTED_COLUMNS]))
            if score > best_score:
                best, best_score = index, score
        return best


def _find_all(text: str, wanted: str, start: int, end: int | None) -> Iterator[int]:
    while (start := text.find(wanted, start, end)) >= 0:
        yield start
        start += 1


def _loosened(line: str) -> str:
    return plain(line.strip())


def _line_starts(lines: list[str]) -> list[int]:
    return [0, *accumulate(len(line) + 1 for line in lines)]


def _splits_a_word(text: str, position: int) -> bool:
    return position > 0 and re.fullmatch(r"\w\w", text[position - 1 : position + 1]) is not None


def _column(line: str, loose_column: int) -> int:
    """Return the column of a line that matches one of its loosened form, in which an ellipsis takes three."""
    column = len(indent_of(line)) + loose_column
    for ellipsis in re.finditer("\u2026", line):
        if ellipsis.start() >= column:
            break
        column = max(column - 2, ellipsis.end())
    return column


def _cut(line: str) -> str:
    return line if len(line) <= _MAX_QUOTED_COLUMNS else f"{line[:_MAX_QUOTED_COLUMNS]} [cut]"
