"""Changing text as a model sees it, with bare line feeds, in a file that may end its lines otherwise."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.redaction import REDACTED
from acp_runtime.base.text import BOM
from acp_runtime.ports.tool import ToolError
from acp_runtime.workspace.files import MAX_EDIT_BYTES

EDIT_AROUND_SECRETS = f"{REDACTED} stands for text that you are not shown: use edit_file on the text around it."

_LINE_END = r"(?:\r\n|\n(?<!\r\n))"  # each branch begins with a literal, which lets `re` skip ahead
_BLOCK = r"(?s).{1,65536}\S*"  # ends between words, and is short enough that splitting it does not hog the GIL
_NEARBY_CHARS = 1000
_MAX_LISTED = 10


def rewrite(old: str, content: str) -> str:
    """`content`, with the byte order mark and the line ends of `old`."""
    mark = BOM if old.startswith(BOM) else ""
    return mark + _with_line_ends(content.removeprefix(mark), old.removeprefix(mark))


def replace(text: str, old: str, new: str, *, every: bool) -> tuple[str, int]:
    """Return the text with `new` in place of `old`, and the number of places.

    It searches with `str`'s own methods, which take linear time. A regular expression is quadratic on repetitive data.
    """
    spans_lines = "\n" in old
    searched, wanted = (_with_line_feeds(text), _with_line_feeds(old)) if spans_lines else (text, old)
    first = searched.find(wanted)
    if first < 0:
        raise ToolError(f"old_text was not found. {_advice(text, old)}")
    if not every and (second := searched.find(wanted, first + 1)) >= 0:
        places = [first, *islice(_find_all(searched, wanted, second), _MAX_LISTED - 1)]
        lines = ", ".join(str(_line_number(searched, place)) for place in places)
        raise ToolError(
            f"old_text matches more than once, first at lines {lines}. Add surrounding lines, or set replace_all."
        )
    count = searched.count(wanted) if every else 1
    if len(text) + count * (len(new) - len(old)) > MAX_EDIT_BYTES:
        raise ToolError(f"That would make the file larger than {MAX_EDIT_BYTES >> 20} MB. Use shell.")
    if "\r" not in text:
        return text.replace(wanted, _with_line_feeds(new)), count
    spans: Iterable[tuple[int, int]] = ((start, start + len(wanted)) for start in _find_all(searched, wanted, first))
    if spans_lines:
        spans = _counting_carriage_returns(spans, text, searched)
    return _replace_spans(text, spans, new), count


def _find_all(text: str, wanted: str, start: int) -> Iterator[int]:
    while (start := text.find(wanted, start)) >= 0:
        yield start
        start += len(wanted)


def _counting_carriage_returns(spans: Iterable[tuple[int, int]], text: str, bare: str) -> Iterator[tuple[int, int]]:
    """Turn ascending spans of `bare`, which is `text` with bare line feeds, into spans of `text`."""
    without_crlf = text.replace("\r\n", " ")  # lines up with `bare`, and lacks the line feeds that were CRLF there
    position = shift = 0

    def advance(to: int) -> int:
        nonlocal position, shift
        shift += bare.count("\n", position, to) - without_crlf.count("\n", position, to)
        position = to
        return to + shift

    return ((advance(start), advance(end)) for start, end in spans)


def _replace_spans(text: str, spans: Iterable[tuple[int, int]], new: str) -> str:
    """Put `new` in each span, with the line ends that the text has there."""
    usual_end = _next_line_end(text, 0, len(text)) or "\n"
    fitted = cache(lambda model: _with_line_ends(new, model))
    pieces, position = [], 0
    for start, end in until_cancelled(spans):
        replaced = text[start:end]
        model = replaced if "\n" in replaced else _next_line_end(text, end, _NEARBY_CHARS) or usual_end
        pieces += [text[position:start], fitted(model)]
        position = end
    pieces.append(text[position:])
    return "".join(pieces)


def require_encodable(written: str, old: str, name: str) -> None:
    """Refuse to write over bytes that the model could not read, or to put UTF-8 into a file of another encoding."""
    if written.isascii() or old.isascii() or not (invalid := len(old) - len(re.sub("[\ud800-\udfff]+", "", old))):
        return
    if "\ufffd" in written:
        raise ToolError(f"{name} has bytes that are not valid text, shown as U+FFFD. Use edit_file around them.")
    valid = len(old) - len(old.encode("ascii", "ignore")) - invalid  # in any encoding, some bytes pass for UTF-8
    if invalid >= valid and not old.startswith(BOM):
        raise ToolError(f"{name} is not UTF-8, so only ASCII can be written to it. Convert it first, or use shell.")


def _with_line_ends(text: str, model: str) -> str:
    total, crlf = model.count("\n"), model.count("\r\n")
    if total == 0:
        return text
    if crlf in (0, total):
        return ("\r\n" if crlf else "\n").join(_lines(text))
    # The model mixes them. A line that it has keeps its end, and another takes the end of the line in its position.
    ends = re.findall(_LINE_END, model)
    ends_of: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(_lines(model), ends, strict=False):
        ends_of[line].append(end)
    *lines, last = _lines(text)
    ended = (
        line + (ends_of[line].popleft() if ends_of.get(line) else ends[min(index, total - 1)])
        for index, line in enumerate(lines)
    )
    return "".join(ended) + last


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n")


def _lines(text: str) -> list[str]:
    return _with_line_feeds(text).split("\n")


def _next_line_end(text: str, start: int, reach: int) -> str | None:
    found = text.find("\n", start, start + reach)
    if found < 0:
        return None
    return "\r\n" if text.endswith("\r", 0, found) else "\n"


def _line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _advice(text: str, old: str) -> str:
    if "\ufffd" in old:
        return "U+FFFD stands for bytes that are not valid text and cannot be matched: edit around them."
    if REDACTED in old:
        return EDIT_AROUND_SECRETS
    if (near := _find_words(text, old.split())) is not None:
        return f"Line {_line_number(text, near)} matches but for whitespace. Read it and copy it exactly."
    return "Read the file again and copy the text exactly, without the line numbers."


def _find_words(text: str, words: list[str]) -> int | None:
    """Find the words with any whitespace between them, and return the start of the word in which the match begins."""
    blocks = [(block, " ".join(block[0].split())) for block in until_cancelled(re.finditer(_BLOCK, text))]
    blocks = [(block, collapsed) for block, collapsed in blocks if collapsed]
    found = " ".join(collapsed for _, collapsed in blocks).find(" ".join(words))
    if not words or found < 0:
        return None
    for block, collapsed in blocks:
        if found < len(collapsed):
            rest = block[0].split(maxsplit=collapsed.count(" ", 0, found))[-1]
            return block.end() - len(rest)
        found -= len(collapsed) + 1
    return None
