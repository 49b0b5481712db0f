"""Changing text as a model sees it, with bare line feeds, in a file that may end its lines otherwise."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.text import BOM
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools.matching import Document, NotFound
from acp_runtime.workspace.files import MAX_EDIT_BYTES

NEAR_MATCH = "matched but for indentation, trailing space or typographic punctuation, and was fitted to the file"

_LINE_END = r"(?:\r\n|\n(?<!\r\n))"  # each branch begins with a literal, which lets `re` skip ahead
_NEARBY_CHARS = 1000
_MAX_LISTED = 10


class Edited(NamedTuple):
    text: str
    places: int
    near_lines: tuple[int, ...] = ()  # where a passage matched only nearly


class Splice(NamedTuple):
    """New text for a span of a text that has bare line feeds."""

    start: int
    end: int
    new: str


def rewrite(old: str, content: str) -> str:
    """Return `content` with the byte order mark and the line ends of `old`."""
    mark = BOM if old.startswith(BOM) else ""
    return mark + _with_line_ends(content.removeprefix(mark), old.removeprefix(mark))


def replace(text: str, old: str, new: str, *, every: bool) -> Edited:
    """Put `new` in the one place that matches `old`, or with `every` in all that match it exactly."""
    if "\r" in old and "\n" not in old and old in text:  # the model names a carriage return itself
        return _replace_exact(text, Document(text), old, new, every=every)
    mark = BOM if text.startswith(BOM) and not old.startswith(BOM) else ""
    text, old, new = text.removeprefix(mark), with_line_feeds(old), with_line_feeds(new)
    document = Document(with_line_feeds(text))
    if old in document.text:
        edited = _replace_exact(text, document, old, new, every=every)
    else:
        edited = _replace_near(text, document, old, new)
    return edited._replace(text=mark + edited.text)


def _replace_exact(text: str, document: Document, old: str, new: str, *, every: bool) -> Edited:
    if not every and len(places := list(islice(document.exact_places(old), _MAX_LISTED))) > 1:
        lines = ", ".join(str(document.line_number(place.start)) for place in places)
        raise ToolError(
            f"old_text matches more than once, first at lines {lines}. Add surrounding lines, or set replace_all."
        )
    count = document.text.count(old) if every else 1
    if len(text) + count * (len(new) - len(old)) > MAX_EDIT_BYTES:
        raise ToolError(f"That would make the file larger than {MAX_EDIT_BYTES >> 20} MB. Use shell.")
    if "\r" not in text:
        return Edited(text.replace(old, with_line_feeds(new)), count)
    splices = (Splice(start, start + len(old), new) for start in _find_separate(document.text, old))
    return Edited(spliced(text, document.text, splices), count)


def _replace_near(text: str, document: Document, old: str, new: str) -> Edited:
    places = list(islice(document.near_places(old, new), _MAX_LISTED))
    lines = tuple(document.line_number(place.start) for place in places)
    if not places:
        raise NotFound(f"old_text was not found. {document.advice(old)}")
    if len(places) > 1:
        raise ToolError(
            f"old_text matches nowhere exactly, and nearly at lines {', '.join(map(str, lines))}. "
            f"Copy it exactly, with surrounding lines. {document.advice(old)}"
        )
    splice = Splice(places[0].start, places[0].end, document.fitted(places[0], old, new))
    return Edited(spliced(text, document.text, [splice]), 1, lines)


def _find_separate(text: str, wanted: str) -> Iterator[int]:
    """Yield the start of each match that does not overlap the one before it."""
    start = 0
    while (start := text.find(wanted, start)) >= 0:
        yield start
        start += len(wanted)


def spliced(text: str, bare: str, splices: Iterable[Splice]) -> str:
    """Apply ascending splices of `bare` to `text`, giving the new text the line ends that `text` has there."""
    if len(bare) != len(text):
        splices = _counting_carriage_returns(splices, text, bare)
    usual_end = _next_line_end(text, 0, len(text)) or "\n"
    fitted = cache(_with_line_ends)
    pieces, position = [], 0
    for start, end, new in until_cancelled(splices):
        replaced = text[start:end]
        example = replaced if "\n" in replaced else _next_line_end(text, end, _NEARBY_CHARS) or usual_end
        pieces += [text[position:start], fitted(new, example)]
        position = end
    pieces.append(text[position:])
    return "".join(pieces)


def _counting_carriage_returns(splices: Iterable[Splice], text: str, bare: str) -> Iterator[Splice]:
    """Turn ascending splices of `bare`, which is `text` with bare line feeds, into splices of `text`."""
    without_crlf = text.replace("\r\n", " ")  # lines up with `bare`, and lacks the line feeds that were CRLF there
    position = shift = 0

    def advance(to: int) -> int:
        nonlocal position, shift
        shift += bare.count("\n", position, to) - without_crlf.count("\n", position, to)
        position = to
        return to + shift

    return (Splice(advance(start), advance(end), new) for start, end, new in splices)


def require_encodable(written: str, old: str, name: str) -> None:
    """Refuse to write over bytes that the model could not read, or to put UTF-8 into a file of another encoding."""
    if written.isascii() or old.isascii() or not (invalid := len(old) - len(re.sub("[\ud800-\udfff]+", "", old))):
        return
    if "\ufffd" in written:
        raise ToolError(f"{name} has bytes that are not valid text, shown as U+FFFD. Edit around them.")
    valid = len(old) - len(old.encode("ascii", "ignore")) - invalid  # in any encoding, some bytes pass for UTF-8
    if invalid >= valid and not old.startswith(BOM):
        raise ToolError(f"{name} is not UTF-8, so only ASCII can be written to it. Convert it first, or use shell.")


def _with_line_ends(text: str, example: str) -> str:
    """Return the text with line ends like those of `example`."""
    total, crlf = example.count("\n"), example.count("\r\n")
    if total == 0:
        return text
    if crlf in (0, total):
        return ("\r\n" if crlf else "\n").join(_lines(text))
    # The example mixes them. A line that it has keeps its end, and another takes the end of the line in its position.
    ends = re.findall(_LINE_END, example)
    ends_of: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(_lines(example), ends, strict=False):
        ends_of[line].append(end)
    *lines, last = _lines(text)
    ended = (
        line + (ends_of[line].popleft() if ends_of.get(line) else ends[min(index, total - 1)])
        for index, line in enumerate(lines)
    )
    return "".join(ended) + last


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n")


def _lines(text: str) -> list[str]:
    return with_line_feeds(text).split("\n")


def _next_line_end(text: str, start: int, reach: int) -> str | None:
    found = text.find("\n", start, start + reach)
    if found < 0:
        return None
    return "\r\n" if text.endswith("\r", 0, found) else "\n"
