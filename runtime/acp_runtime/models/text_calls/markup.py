"""The tags around calls and results: finds them in what a model writes, and escapes them in all other text."""

import re
from typing import NamedTuple

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_RESULT = "<tool_result"

_LOOKALIKE = re.compile(r"<(?=\s{0,8}/?\s{0,8}tool_(?:call|result))", re.IGNORECASE)
_IN_PROSE = re.compile(f"{OPEN}|{CLOSE}|{_RESULT}")
# Within a call, the closing tag is plain data between quotes (JSON) or brackets (positional), whichever come first.
_ENDS = {'"': '"', "[": "]"}
_UNQUOTED = {"": re.compile(rf'{CLOSE}|["\[]'), '"': re.compile(f'{CLOSE}|"'), "[": re.compile(rf"{CLOSE}|\[")}
_QUOTED = {'"': re.compile(r'\\.?|"', re.DOTALL), "[": re.compile(r"\\.?|\]", re.DOTALL)}


class CallText(NamedTuple):
    """The text between the tags of a call."""

    body: str
    closed: bool = True


def escape_tags(text: str) -> str:
    return _LOOKALIKE.sub("&lt;", text)


def result(tool: str, success: bool, text: str) -> str:
    name = re.sub(r"[^\w.-]", "_", tool[:64])
    return f'{_RESULT} name="{name}" status="{"ok" if success else "error"}">\n{escape_tags(text)}\n</tool_result>'


class Scanner:
    """Splits a reply into prose and calls, the same however it is cut up. It holds back at most the start of a tag."""

    def __init__(self) -> None:
        self._held = ""
        self._blank: list[str] | None = []  # white space before any prose, which is dropped if a call follows
        self._body: list[str] | None = None  # while in a call
        self._quote = ""
        self._quoted = False
        self._has_called = False
        self._faking_result = False

    def feed(self, piece: str) -> list[str | CallText]:
        text, at, self._held = self._held + piece, 0, ""
        found: list[str | CallText] = []
        while at < len(text) and not self._faking_result:
            at = self._in_prose(text, at, found) if self._body is None else self._in_call(text, at, self._body, found)
        return found

    def finish(self) -> list[str | CallText]:
        if self._body is not None:
            return [CallText("".join(self._body) + self._held, closed=False)]
        return self._prose(self._held)

    def _in_prose(self, text: str, at: int, found: list[str | CallText]) -> int:
        tag = _IN_PROSE.search(text, at)
        if tag is None:
            found += self._prose(self._hold_back(text[at:], OPEN, CLOSE, _RESULT))
            return len(text)
        found += self._prose(text[at : tag.start()])
        if tag[0] == OPEN:
            self._body, self._blank, self._quote = [], [], ""
        elif tag[0] == _RESULT and self._has_called:
            self._faking_result = True  # the model makes up its call's result, and all that follows rests on that
        elif tag[0] == _RESULT:
            found += self._prose(_RESULT)
        return tag.end()

    def _in_call(self, text: str, at: int, body: list[str], found: list[str | CallText]) -> int:
        mark = (_QUOTED if self._quoted else _UNQUOTED)[self._quote].search(text, at)
        if mark is None:
            body.append(self._hold_back(text[at:], CLOSE))
            return len(text)
        body.append(text[at : mark.start()])
        if mark[0] == CLOSE:
            found.append(CallText("".join(body)))
            self._body, self._has_called = None, True
        elif mark[0] == "\\":  # what it escapes is yet to come
            self._held = mark[0]
        else:
            body.append(mark[0])
            self._quote = self._quote or mark[0]
            self._quoted = not (self._quoted and mark[0] == _ENDS[self._quote])
        return mark.end()

    def _hold_back(self, text: str, *tags: str) -> str:
        """Return `text` without an end that may be the start of a tag, and keep that end for the next piece."""
        start = text.rfind("<", -len(_RESULT))
        if start < 0 or not any(tag.startswith(text[start:]) for tag in tags):
            return text
        self._held = text[start:]
        return text[:start]

    def _prose(self, text: str) -> list[str | CallText]:
        if self._blank is not None:
            self._blank.append(text)
            if not text.strip():
                return []
            text, self._blank = "".join(self._blank), None
        return [text] if text else []
