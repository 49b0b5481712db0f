"""A change as the hunks of a unified diff. difflib's own comparison takes seconds for some ordinary edits."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

from msgspec import Struct
from rapidfuzz.distance import Indel, Levenshtein

from acp_protocol.values.tools import Diff

_MAX_PAIRS_OF_LINES = 4 * 10**8  # the shortest diff takes a bit of memory for each


class Hunk(Struct, frozen=True):
    header: str
    lines: list[str]  # each after its mark, and with its line end if it has one


class _Matcher(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        metric = Indel if len(old) * len(new) <= _MAX_PAIRS_OF_LINES else Levenshtein
        self._blocks = [Match(each.a, each.b, each.size) for each in metric.editops(old, new).as_matching_blocks()]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def hunks(diff: Diff) -> Iterator[Hunk]:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (diff.old_text or "", diff.new_text))

    def span(start: int, end: int) -> str:
        """An empty one names the line before it."""
        return f"{(diff.first_line or 1) + start - (start == end)},{end - start}"

    for group in _Matcher(old, new).get_grouped_opcodes():
        lines: list[str] = []
        for tag, old_start, old_end, new_start, new_end in group:
            lines += (("-" if tag != "equal" else " ") + line for line in old[old_start:old_end])
            lines += ("+" + line for line in new[new_start:new_end] if tag != "equal")
        yield Hunk(f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@", lines)
