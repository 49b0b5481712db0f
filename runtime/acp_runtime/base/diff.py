"""The differences between two texts: a delta found in linear time, and the region that the user is shown."""

import re
from collections.abc import Callable, Iterable, Iterator

from acp_protocol.values.tools import Diff
from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.text import BOM, well_formed
lazy from acp_runtime.base.hunks import hunks

_LINE = r"[^\n]*\n|[^\n]+"
_MIN_SPAN_CHARS = 64  # among many pieces, a shorter span costs more to store than its text
_MANY_PIECES = 1000

MAX_DIFF_CHARS = 128 * 1024
CONTEXT_LINES = 3
_MAX_WHOLE_CHARS = 2048
_MAX_CONTEXT_CHARS = 2000


# A span of the base text, or whole lines that the base lacks. They are bytes because JSON has no lone surrogates.
Piece = tuple[int, int] | bytes


def delta(base: str, text: str) -> tuple[Piece, ...]:
    """Return the pieces from which `apply` rebuilds `text`, given `base`."""
    prefix, suffix = common_ends(base, text)
    start = text.rfind("\n", 0, prefix) + 1
    end = text.find("\n", len(text) - suffix) + 1 or len(text)
    base_end = len(base) - (len(text) - end)
    places = {line[0]: line.start() for line in _lines(base, start, base_end)}
    pieces: list[tuple[int, int] | list[str]] = [(0, start)]
    for match in _lines(text, start, end):
        line, last = match[0], pieces[-1]
        if isinstance(last, tuple) and base.startswith(line, last[1]):
            pieces[-1] = last[0], last[1] + len(line)
        elif line in places and (len(pieces) < _MANY_PIECES or _is_long_match(base, places[line], text, match.start())):
            pieces.append((places[line], places[line] + len(line)))
        elif isinstance(last, list):
            last.append(line)
        else:
            pieces.append([line])
    pieces.append((base_end, len(base)))
    return tuple(each if isinstance(each, tuple) else "".join(each).encode(errors="surrogatepass") for each in pieces)


def _lines(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    return until_cancelled(re.compile(_LINE).finditer(text, start, end))


def _is_long_match(base: str, base_start: int, text: str, start: int) -> bool:
    return base.startswith(text[start : start + _MIN_SPAN_CHARS], base_start)


def apply(base: str, pieces: Iterable[Piece]) -> str:
    return "".join(
        each.decode(errors="surrogatepass") if isinstance(each, bytes) else base[each[0] : each[1]] for each in pieces
    )


def common_ends(old: str, new: str) -> tuple[int, int]:
    """Return the lengths of the start and of the end that two texts share. The two do not overlap."""
    shorter = min(len(old), len(new))
    prefix = _agreement(shorter, lambda near, far: old[near:far] == new[near:far])
    suffix = _agreement(shorter - prefix, lambda near, far: old[-far : -near or None] == new[-far : -near or None])
    return prefix, suffix


def _agreement(limit: int, same: Callable[[int, int], bool]) -> int:
    """Return how far two texts agree, found by comparing ever smaller blocks."""
    length = 0
    for block in (65536, 256, 1):
        while length + block <= limit and same(length, length + block):
            length += block
    return length


def diff_of(path: str, old: str | None, new: str) -> Diff:
    """Return the whole of both texts or, when they are large, the region that differs."""
    first_line, whole_lines = 1, True
    if old is not None and max(len(old), len(new)) > MAX_DIFF_CHARS:
        start, spare = _unchanged_ends(old, new)
        first_line += old.count("\n", 0, start)
        whole_lines = all(at in (0, len(old)) or old[at - 1] == "\n" for at in (start, len(old) - spare))
        old, new = old[start : len(old) - spare], new[start : len(new) - spare]
    uncut = whole_lines and max(len(old or ""), len(new)) <= MAX_DIFF_CHARS
    return Diff(path, None if old is None else _displayable(old), _displayable(new), first_line if uncut else None)


def excerpts(diff: Diff) -> Iterator[Diff]:
    """Yield a diff as the log keeps it: whole if it is small, and otherwise one for each part that differs."""
    old, new = diff.old_text, diff.new_text
    if old is None or diff.first_line is None or len(old) + len(new) <= _MAX_WHOLE_CHARS:
        yield diff
        return
    start, spare = _unchanged_ends(old, new)
    first_line = diff.first_line + old.count("\n", 0, start)
    region = Diff(diff.path, old[start : len(old) - spare], new[start : len(new) - spare], first_line)
    if len(old) + len(new) - 2 * (start + spare) <= _MAX_WHOLE_CHARS:
        yield region
        return
    for hunk in hunks(region):
        old, new = ("".join(line[1:] for line in hunk.lines if line[0] != other) for other in "+-")
        yield Diff(diff.path, old, new, hunk.first_line)


def _displayable(text: str) -> str:
    note = "\n[The rest is too large to show.]\n" if len(text) > MAX_DIFF_CHARS else ""
    return well_formed(text[:MAX_DIFF_CHARS].removeprefix(BOM)) + note


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """Return how much can go from the start and from the end of both, leaving some lines of context."""
    prefix, suffix = common_ends(old, new)
    before = old[max(prefix - _MAX_CONTEXT_CHARS, 0) : prefix].split("\n")[-CONTEXT_LINES - 1 :]
    after = old[len(old) - suffix :][:_MAX_CONTEXT_CHARS].split("\n")[: CONTEXT_LINES + 1]
    return prefix - len("\n".join(before)), max(suffix - len("\n".join(after)) - 1, 0)
