"""Fitting an edit's new text to a passage that the model copied only nearly: its indentation and its punctuation."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from acp_runtime.ports.tool import ToolError
lazy from acp_runtime.base.hunks import matching_blocks

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000", " ")
    | {"\u2026": "..."}
)
_TOKEN = r"\.\.\.|\w+|."
_TAB_WIDTHS = 4, 2, 8, 3


def plain(text: str) -> str:
    """Return the text with ASCII in place of typographic quotes, dashes, spaces and ellipses."""
    return text if text.isascii() else text.translate(_PLAIN)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


class Indentation(Struct, frozen=True):
    """How the model's indentation becomes the file's: its columns times `scale`, plus `shift`."""

    known: dict[str, str]  # each indent of the model's old text, with the file's
    includes_first_line: bool  # false if the passage begins after its first line's indent
    tab_width: int = 4
    scale: float = 1
    shift: int = 0

    @classmethod
    def between(cls, old: list[str], found: list[str], new: str, *, from_first_line: bool) -> Indentation | None:
        """Return the uniform change from the `old` lines to those `found`, or None if there is none."""
        pairs = [(indent_of(ours), indent_of(theirs)) for ours, theirs in zip(old, found, strict=True) if ours.strip()]
        has_first = bool(old[0].strip())
        later = pairs[1:] if has_first else pairs
        # A model may leave out the first line's indent, as it can for an exact match.
        may_omit_first = not (has_first and from_first_line and pairs[0][0])
        if may_omit_first and all(ours == theirs for ours, theirs in later):
            return cls({}, includes_first_line=False)
        if has_first and from_first_line and (change := cls._uniform(pairs, new, includes_first_line=True)):
            return change
        return cls._uniform(later, new, includes_first_line=False) if may_omit_first else None

    @classmethod
    def _uniform(cls, pairs: list[tuple[str, str]], new: str, *, includes_first_line: bool) -> Indentation | None:
        distinct, known = set(pairs), dict(pairs)
        if len(distinct) != len(known):
            return None

        def shifts(width: int, scale: float) -> set[float]:
            return {len(theirs.expandtabs(width)) - scale * len(ours.expandtabs(width)) for ours, theirs in distinct}

        step = _smallest_step({*known, *(indent_of(line) for line in new.split("\n")[1:] if line.strip())})
        if widths := [width for width in _TAB_WIDTHS if len(shifts(width, 1)) == 1]:
            width = min(widths, key=lambda each: (each != step, shifts(each, 1) != {0}))
            return cls(known, includes_first_line, width, shift=int(shifts(width, 1).pop()))
        scale = next((each for each in (2, 0.5) if shifts(4, each) == {0}), None)  # two spaces a level for four
        return cls(known, includes_first_line, scale=scale) if scale else None

    def apply(self, indent: str) -> str:
        if indent in self.known:
            return self.known[indent]
        if all(ours == theirs for ours, theirs in self.known.items()):
            return indent
        columns = int(len(indent.expandtabs(self.tab_width)) * self.scale) + self.shift
        if columns < 0:
            raise ToolError("The text is indented less in the file, and the new text cannot be. Copy it exactly.")
        if "\t" not in ("".join(self.known.values()) or indent):
            return " " * columns
        return "\t" * (columns // self.tab_width) + " " * (columns % self.tab_width)


def _smallest_step(indents: set[str]) -> int | None:
    depths = sorted(len(indent) for indent in indents if "\t" not in indent)
    return min((deeper - depth for depth, deeper in pairwise(depths) if deeper > depth), default=None)


def fit(found: str, old: str, new: str, indentation: Indentation) -> str:
    """Return `new` as it should replace `found`, which `old` nearly matches. What the edit keeps stays as it is."""
    found_lines, old_lines, new_lines = found.split("\n"), old.split("\n"), new.split("\n")
    counterparts = dict(_counterparts([line.strip() for line in old_lines], [line.strip() for line in new_lines]))
    fitted = []
    for index, line in enumerate(new_lines):
        source = counterparts.get(index)
        is_kept = source is not None and line == old_lines[source]
        if not line.strip() and (is_kept or index < len(new_lines) - 1 or not line):
            fitted.append(found_lines[source] if source is not None and is_kept else "" if index else line)
            continue
        indent, rest = indent_of(line), line.lstrip()
        if source is not None and rest == old_lines[source].lstrip():
            rest = found_lines[source].lstrip()
        elif source is not None:
            rest = _with_punctuation_of(found_lines[source].strip(), old_lines[source].strip(), rest)
        fitted.append((indentation.apply(indent) if index or indentation.includes_first_line else indent) + rest)
    return "\n".join(fitted)


def _counterparts(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the index of each new line with that of the old line which it keeps or takes the place of."""
    old_at = new_at = 0
    for old_start, new_start, size in matching_blocks(old, new):
        yield from zip(range(new_at, new_start), range(old_at, old_start), strict=False)
        old_at, new_at = old_start + size, new_start + size
        yield from zip(range(new_start, new_at), range(old_start, old_at), strict=True)


def _with_punctuation_of(found: str, old: str, new: str) -> str:
    """Return a changed line with the file's own quotes and dashes in the stretches that it keeps."""
    if found == old:
        return new
    theirs, ours, result = (re.findall(_TOKEN, line) for line in (found, old, new))
    if len(theirs) != len(ours):
        return new
    for old_start, new_start, size in matching_blocks(ours, result):
        # A mark at the edge of a stretch in the middle may play another part now, such as opening a string.
        is_at_an_end = old_start == new_start == 0 or (old_start + size, new_start + size) == (len(ours), len(result))
        for offset in range(size) if is_at_an_end else range(1, size - 1):
            result[new_start + offset] = theirs[old_start + offset]
    return "".join(result)
