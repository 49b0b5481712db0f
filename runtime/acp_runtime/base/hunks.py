"""A change as the hunks of a unified diff. difflib's own comparison takes seconds for some ordinary edits."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from msgspec import Struct
from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

from acp_protocol.values.tools import Diff

_MAX_PAIRS_OF_LINES = 4 * 10**8  # the shortest diff takes a bit of memory for each
_MAX_EDITED_LINES = 2000  # of longer texts, whose comparison takes time in proportion to this


class Hunk(Struct, frozen=True):
    header: str
    lines: list[str]  # each after its mark, and with its line end if it has one
    first_line: int  # in the new text


class _Matcher(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()  # given the lines, it would index them for its own comparison
        self._blocks = matching_blocks(old, new)

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def matching_blocks(old: list[str], new: list[str]) -> list[Match]:
    """Find the runs of lines that both have, in bounded time. Long texts that differ widely share only their ends."""
    if len(old) * len(new) <= _MAX_PAIRS_OF_LINES:
        edits = Indel.editops(old, new)
    elif (distance := Levenshtein.distance(old, new, score_cutoff=_MAX_EDITED_LINES)) <= _MAX_EDITED_LINES:
        edits = Levenshtein.editops(old, new, score_hint=distance)
    else:
        start = Prefix.similarity(old, new)
        end = Postfix.similarity(old[start:], new[start:])
        return [Match(0, 0, start), Match(len(old) - end, len(new) - end, end), Match(len(old), len(new), 0)]
    return [Match(each.a, each.b, each.size) for each in edits.as_matching_blocks()]


def hunks(diff: Diff) -> Iterator[Hunk]:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (diff.old_text or "", diff.new_text))

    def span(start: int, end: int) -> str:
        """Return a header's range of lines. An empty range names the line before it."""
        return f"{(diff.first_line or 1) + start - (start == end)},{end - start}"

    for group in _Matcher(old, new).get_grouped_opcodes():
        lines: list[str] = []
        for tag, old_start, old_end, new_start, new_end in group:
            lines += (("-" if tag != "equal" else " ") + line for line in old[old_start:old_end])
            lines += ("+" + line for line in new[new_start:new_end] if tag != "equal")
        header = f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@"
        yield Hunk(header, lines, (diff.first_line or 1) + group[0][3])
