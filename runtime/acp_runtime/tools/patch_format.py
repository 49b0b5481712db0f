"""The `*** Begin Patch` format that GPT models are trained on: reading a patch, and applying its hunks to a text.

Hunks have no line numbers. They come in the file's order, and each must have exactly one place between its neighbours.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.diff import common_ends
from acp_runtime.base.output import one_line
from acp_runtime.base.text import BOM
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.matching import Document, NotFound, Place
from acp_runtime.tools.replace import Edited, Splice, spliced, with_line_feeds

type Kind = Literal["add", "delete", "update"]

MAX_FILES = 200
MAX_HUNKS = 1000  # in one file

_BEGIN, _END, _MOVE, _END_OF_FILE = "*** Begin Patch", "*** End Patch", "*** Move to:", "*** End of File"
_KINDS: dict[str, Kind] = {"Add": "add", "Delete": "delete", "Update": "update"}
_HEADER = r"\*\*\* (Add|Delete|Update) File: *(\S.*)"


class Hunk(Struct):
    anchors: list[str] = []  # lines that come before it in the file, outermost first
    old: list[str] = []
    new: list[str] = []
    is_at_end: bool = False


class FilePatch(Struct):
    kind: Kind
    path: str
    move_to: str | None = None
    added: list[str] = []  # its lines with a `+`
    hunks: list[Hunk] = []

    @property
    def written(self) -> str:
        """All the text that it puts into the file, without the context."""
        return "".join(f"{line}\n" for line in self.added)


def parse(patch: str) -> list[FilePatch]:
    """Return the patch's files in order. Raises `ToolError`, naming the line at fault."""
    lines = (with_line_feeds(patch) if f"{_BEGIN}\r\n" in patch else patch).strip().split("\n")
    if re.fullmatch(r"```\w*|(apply_patch )?<<\S+", lines[0]):  # a wrapper that a model may add out of habit
        lines = lines[1:-1]
    if len(lines) < 2 or lines[0].strip() != _BEGIN or lines[-1].strip() != _END:
        raise ToolError(f"A patch must begin with the line `{_BEGIN}` and end with `{_END}`.")
    sections: list[tuple[FilePatch, list[tuple[int, str]]]] = []
    for number, line in enumerate(lines[1:-1], 2):
        if header := re.fullmatch(_HEADER, line):
            sections.append((FilePatch(_KINDS[header[1]], header[2].strip()), []))
        elif sections:
            sections[-1][1].append((number, line))
        elif line.strip():
            raise _unexpected(number, line, "`*** Add File: `, `*** Update File: ` or `*** Delete File: `")
    if not 0 < len(sections) <= MAX_FILES:
        raise ToolError(f"A patch must name from 1 to {MAX_FILES} files.")
    for file, body in sections:
        while body and not body[-1][1]:
            body.pop()
        (_read_update if file.kind == "update" else _read_content)(file, body)
    return [file for file, _ in sections]


def _read_content(file: FilePatch, body: list[tuple[int, str]]) -> None:
    for number, line in body:
        if file.kind == "delete" or line[:1] not in ("+", ""):
            raise _unexpected(number, line, "`+` before each line" if file.kind == "add" else "the next file")
        file.added.append(line[1:])


def _read_update(file: FilePatch, body: list[tuple[int, str]]) -> None:
    if body and body[0][1].startswith(_MOVE):
        file.move_to = body.pop(0)[1].removeprefix(_MOVE).strip()
    hunk = Hunk()
    hunks = [hunk]
    for number, line in body:
        mark, text = line[:1], line[1:].removesuffix("\r")
        if line.startswith("@@"):
            if hunk.old or hunk.new:
                hunks.append(hunk := Hunk())
            anchor = re.sub(r"^@@( -[\d,]+ \+[\d,]+ @@)?| @@$", "", line.rstrip()).strip()
            hunk.anchors += [anchor] if anchor else []
        elif line.rstrip() == _END_OF_FILE:
            hunk.is_at_end = True
        elif mark in ("", " ", "-", "+"):
            hunk.old += [text] if mark != "+" else []
            hunk.new += [text] if mark != "-" else []
            file.added += [text] if mark == "+" else []
        elif mark != "\\":  # git's note on a missing line end
            raise _unexpected(number, line, "` `, `-` or `+` before each line, or `@@`")
    file.hunks = [hunk for hunk in hunks if hunk.old or hunk.new]
    if len(file.hunks) > MAX_HUNKS:
        raise ToolError(f"A patch may have at most {MAX_HUNKS} hunks for a file.")
    if not (file.move_to or any(hunk.old != hunk.new for hunk in file.hunks)):
        raise ToolError(f"The patch changes nothing in {file.path}.")


def _unexpected(number: int, line: str, expected: str) -> ToolError:
    return ToolError(f"Line {number} of the patch is `{one_line(line)}`. Expected {expected}.")


class _Found(NamedTuple):
    hunk: Hunk
    place: Place
    is_in_order: bool = True  # whether it comes after the hunk before it, and after its own anchors


def apply_hunks(text: str, hunks: list[Hunk]) -> Edited:
    """Return the text with the hunks applied. It keeps its byte order mark, and its line ends, the last one too."""
    mark = BOM if text.startswith(BOM) else ""
    text = text.removeprefix(mark)
    # With a line end before the first line and after the last, a passage between two of them is whole lines.
    line_end = "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"
    added_end = line_end if text and not text.endswith("\n") else ""
    padded = line_end + text + added_end
    document = Document(with_line_feeds(padded), first_number=0)
    found: list[_Found] = []
    for hunk in until_cancelled(hunks):
        after = next((each.place.end - 1 for each in reversed(found) if each.is_in_order), 0)
        found.append(_find(document, hunk, after))
    for each, following in zip(found, [*found[1:], None], strict=True):
        _require_one_place(document, each, following)
    splices = sorted((_splice(document, each) for each in found if each.hunk.old != each.hunk.new), key=lambda s: s[:2])
    for first, second in pairwise(splices):
        if first.end > second.start:
            raise ToolError(f"Two hunks change line {document.line_number(second.start)}. Join them.")
    result = spliced(padded, document.text, splices).removeprefix(line_end)
    if added_end:
        result = result.removesuffix("\n").removesuffix("\r")
    near = tuple(document.line_number(each.place.start + 1) for each in found if each.place.indentation)
    return Edited(mark + result, len(hunks), near)


def _passage(lines: list[str]) -> str:
    return "\n" + "".join(f"{line}\n" for line in lines)


def _find(document: Document, hunk: Hunk, after: int) -> _Found:
    """Find a hunk's first place after the hunk before it and its anchors, or failing that anywhere."""
    start: int | None = after
    for anchor in hunk.anchors:
        if document.find_line(anchor, 0) is None:
            raise NotFound(f"No line begins as `@@ {one_line(anchor)}` says. {document.advice(anchor)}")
        start = None if start is None else document.find_line(anchor, start)
    if not hunk.old:  # a bare insertion goes after its anchor, or else at the end
        if hunk.anchors and not hunk.is_at_end:
            line = document.find_line(hunk.anchors[-1], 0) if start is None else start
            position = document.text.index("\n", (line or 0) + 1)
        else:
            position = len(document.text) - 1
        return _Found(hunk, Place(position, position + 1), is_in_order=start is not None)
    earliest = (document.find_line(hunk.anchors[0], 0) or 0) if hunk.anchors else 0
    for is_near in False, True:
        if start is not None and (place := next(_places(document, hunk, start, None, near=is_near), None)):
            if hunk.anchors and not is_near:  # the anchor may have meant a near match that comes first
                _refuse_other(document, place, _places(document, hunk, start, place.end, near=True))
            return _Found(hunk, place)
        if place := next(places := _places(document, hunk, earliest, None, near=is_near), None):
            _refuse_other(document, place, places)
            return _Found(hunk, place, is_in_order=False)
    raise NotFound(f"The hunk with `{_telling_line(hunk)}` was not found. {document.advice('\n'.join(hunk.old))}")


def _places(document: Document, hunk: Hunk, start: int, end: int | None, *, near: bool) -> Iterator[Place]:
    old = _passage(hunk.old)
    if hunk.is_at_end:
        last_lines = document.text.rsplit("\n", len(hunk.old) + 1)
        start = max(start, len(last_lines[0]))
    if near:
        return document.near_places(old, _passage(hunk.new), start, end)
    return document.exact_places(old, start, end)


def _require_one_place(document: Document, found: _Found, following: _Found | None) -> None:
    """Refuse a hunk that would also fit at a later place, before the next hunk."""
    hunk, place = found.hunk, found.place
    end = None
    if following and following.is_in_order and found.is_in_order and following.hunk.old:
        end = following.place.start + 1
    # An anchor picks the first place after it, so another place needs another line that fits the anchor.
    start = document.find_line(hunk.anchors[-1], place.start + bool(hunk.old)) if hunk.anchors else place.start + 1
    if start is None or len(hunk.anchors) > 1 or hunk.is_at_end:
        return
    if hunk.old:
        _refuse_other(document, place, _places(document, hunk, start, end, near=bool(place.indentation)))
    elif hunk.anchors:
        _refuse_other(document, place, iter([Place(start, start)]))


def _refuse_other(document: Document, place: Place, others: Iterator[Place]) -> None:
    if other := next((each for each in others if each.start != place.start), None):
        first, second = sorted(document.line_number(each.start + 1) for each in (place, other))
        raise ToolError(
            f"A hunk fits at both line {first} and line {second}. "
            "Add context lines, or `@@` lines that name its class and function."
        )


def _splice(document: Document, found: _Found) -> Splice:
    """Return a hunk's change without its context, which may overlap that of the next."""
    hunk, place = found.hunk, found.place
    old = document.text[place.start : place.end]
    new = document.fitted(place, _passage(hunk.old), _passage(hunk.new))
    start = old.rfind("\n", 0, common_ends(old, new)[0]) + 1
    same_end = common_ends(old[start - 1 :][::-1], new[start - 1 :][::-1])[0]
    kept = len(old) - old.find("\n", len(old) - same_end) - 1
    return Splice(place.start + start, place.end - kept, new[start : len(new) - kept])


def _telling_line(hunk: Hunk) -> str:
    kept = set(hunk.new)
    return one_line(next((line for line in hunk.old if line not in kept), max(hunk.old, key=len)))
