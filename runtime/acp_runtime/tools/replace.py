"""Changing text as a model sees it, with bare line feeds, in a file that may end its lines otherwise."""

import re
from collections import defaultdict, deque
from functools import cache
from itertools import islice

from acp_runtime.security.redaction import REDACTED
from acp_runtime.tools.port import ToolError
from acp_runtime.workspace.text import BOM

EDIT_AROUND_SECRETS = f"{REDACTED} stands for text that you are not shown: use edit_file on the text around it."

_LINE_END = r"(?:\r\n|\n(?<!\r\n))"  # each branch begins with a literal, which lets `re` skip ahead
_NEARBY_CHARS = 1000
_MAX_LISTED = 10


def rewrite(old: str, content: str) -> str:
    """`content`, with the byte order mark and the line ends of `old`."""
    mark = BOM if old.startswith(BOM) else ""
    return mark + _with_line_ends(content.removeprefix(mark), old.removeprefix(mark))


def replace(text: str, old: str, new: str, *, every: bool) -> tuple[str, int]:
    """The text with `new` in place of `old`, and the number of places."""
    pattern = re.compile(_LINE_END.join(map(re.escape, _lines(old))))
    first = pattern.search(text)
    if first is None:
        raise ToolError(f"old_text was not found. {_advice(text, old)}")
    if not every and (second := pattern.search(text, first.start() + 1)):
        places = [first, *islice(pattern.finditer(text, second.start()), _MAX_LISTED - 1)]
        lines = ", ".join(str(_line_number(text, place.start())) for place in places)
        raise ToolError(
            f"old_text matches more than once, first at lines {lines}. Add surrounding lines, or set replace_all."
        )
    usual_end = _next_line_end(text, 0, len(text)) or "\n"
    fitted = cache(lambda model: _with_line_ends(new, model))

    def substitute(match: re.Match[str]) -> str:
        if "\n" in old:
            return fitted(match[0])
        return fitted(_next_line_end(text, match.end(), _NEARBY_CHARS) or usual_end)

    return pattern.subn(substitute, text)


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


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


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
    if (words := old.split()) and (near := re.search(r"\s+".join(map(re.escape, words)), text)):
        return f"Line {_line_number(text, near.start())} matches but for whitespace. Read it and copy it exactly."
    return "Read the file again and copy the text exactly, without the line numbers."
