"""A change as the hunks of a unified diff. difflib's own comparison takes seconds for some ordinary edits."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import pairwise

from msgspec import Struct
from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

from acp_protocol.values.tools import Diff

_MAX_PAIRS_OF_LINES = 4 * 10**8  # the shortest diff takes a bit of memory for each
_MAX_EDITED_LINES = 2000  # of longer texts, whose comparison takes time in proportion to this
_PART_LINES = 200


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
    """Find the runs of lines that both have, in about linear time. The last is an empty one at their ends."""
    blocks: list[Match] = []
    for (a, b), (a_end, b_end) in pairwise(_cuts(old, new)):
        for each in _compare(old[a:a_end], new[b:b_end]):
            block = Match(a + each.a, b + each.b, each.size)
            if blocks and (last := blocks[-1]).a + last.size == block.a and last.b + last.size == block.b:
                blocks[-1] = Match(last.a, last.b, last.size + block.size)
            elif block.size:
                blocks.append(block)
    return [*blocks, Match(len(old), len(new), 0)]


def _cuts(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the places at which to cut two texts into parts that are compared one by one.

    Only long texts with many edits are cut, at lines that each has once and in the same order, as in a patience diff.
    """
    cuts = [(0, 0)]
    if len(old) * len(new) > _MAX_PAIRS_OF_LINES and _distance(old, new) > _MAX_EDITED_LINES:
        in_old, in_new = Counter(old), Counter(new)
        places = {line: b for b, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
        for a, b in _longest_rising([(a, places[line]) for a, line in enumerate(old) if line in places]):
            if a - cuts[-1][0] >= _PART_LINES:
                cuts.append((a, b))
    return [*cuts, (len(old), len(new))]


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return a longest subsequence of the pairs in which their second numbers rise."""
    ends: list[int] = []  # for each length, the least number with which a subsequence of that length can end
    lengths = []
    for _, number in pairs:
        lengths.append(length := bisect_left(ends, number))
        ends[length : length + 1] = [number]
    found: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(found) - 1:
            found.append(pair)
    return found[::-1]


def _compare(old: list[str], new: list[str]) -> list[Match]:
    """Find the runs of lines that both have, in bounded time. Long texts that differ widely share only their ends."""
    if len(old) * len(new) <= _MAX_PAIRS_OF_LINES:
        edits = Indel.editops(old, new)
    elif (distance := _distance(old, new)) <= _MAX_EDITED_LINES:
        edits = Levenshtein.editops(old, new, score_hint=distance)
    else:
        start = Prefix.similarity(old, new)
        end = Postfix.similarity(old[start:], new[start:])
        return [Match(0, 0, start), Match(len(old) - end, len(new) - end, end)]
    return [Match(each.a, each.b, each.size) for each in edits.as_matching_blocks()]


def _distance(old: list[str], new: list[str]) -> int:
    """Return how many lines were edited, counting no further than just past the limit."""
    return Levenshtein.distance(old, new, score_cutoff=_MAX_EDITED_LINES)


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
