"""Merging two sets of changes to one text, line by line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from acp_runtime.base.hunks import matching_blocks


class Merged(NamedTuple):
    text: str  # with git's markers around each conflict
    is_clean: bool


class _Edit(NamedTuple):
    """Lines that replace `base[start:end]`."""

    start: int
    end: int
    lines: list[str]
    is_ours: bool


def merge(base: str, ours: str, theirs: str) -> Merged:
    """Return `base` with the changes of both sides.

    Changes conflict if they differ and share a line, or insert at the same place. Neighbouring lines do not conflict.
    """
    lines = _lines(base)
    edits = sorted([*_edits(lines, _lines(ours), is_ours=True), *_edits(lines, _lines(theirs), is_ours=False)])
    merged: list[str] = []
    done, is_clean = 0, True
    for group in _overlapping(edits):
        start, end = group[0].start, max(edit.end for edit in group)
        sides = [[edit for edit in group if edit.is_ours == is_ours] for is_ours in (True, False)]
        first, *others = [_applied(lines, start, end, side) for side in sides if side]
        merged += lines[done:start]
        if others and others[0] != first:
            is_clean = False
            merged += ["<<<<<<< current\n", *_ended(first), "=======\n", *_ended(others[0]), ">>>>>>> yours\n"]
        else:
            merged += first
        done = end
    merged += lines[done:]
    # One side may have taken the line end off what the other has gone on from.
    return Merged("".join([*_ended(merged[:-1]), *merged[-1:]]), is_clean)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _ended(lines: list[str]) -> list[str]:
    return [line if line.endswith("\n") else line + "\n" for line in lines]


def _edits(base: list[str], changed: list[str], *, is_ours: bool) -> Iterator[_Edit]:
    in_base = in_changed = 0
    for block in matching_blocks(base, changed):
        if block.a > in_base or block.b > in_changed:
            yield _Edit(in_base, block.a, changed[in_changed : block.b], is_ours)
        in_base, in_changed = block.a + block.size, block.b + block.size


def _overlapping(edits: list[_Edit]) -> Iterator[list[_Edit]]:
    """Yield the sorted edits in groups that must be weighed together."""
    group: list[_Edit] = []
    end = 0
    for edit in edits:
        if group and edit.start >= end and not _is_ambiguous(group[-1], edit):
            yield group
            group = []
        group.append(edit)
        end = max(end, edit.end)
    if group:
        yield group


def _is_ambiguous(first: _Edit, second: _Edit) -> bool:
    """Return whether two edits touch, and either insert at one place or may be making the same change."""
    if first.end != second.start:
        return False
    return first.start == second.end or not set(first.lines).isdisjoint(second.lines)


def _applied(base: list[str], start: int, end: int, edits: list[_Edit]) -> list[str]:
    result: list[str] = []
    for edit in edits:
        result += base[start : edit.start] + edit.lines
        start = edit.end
    return result + base[start:end]
