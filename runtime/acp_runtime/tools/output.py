"""Fitting text into a number of bytes."""

import re

MAX_OUTPUT_BYTES = 48 * 1024
BODY_BYTES = MAX_OUTPUT_BYTES - 512  # the rest is for the notes that say what was left out
KEPT_BYTES = 4 * 1024 * 1024  # of a stream: the pipeline stores that much, and shows the model its ends


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Spell out the characters that could drive a terminal or reorder a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def head(text: str, max_bytes: int) -> str:
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def tail(text: str, max_bytes: int) -> str:
    return text[-max_bytes:].encode()[-max_bytes:].decode(errors="ignore")


def one_line(text: str) -> str:
    """The start of the text, for a title."""
    start = text.strip().partition("\n")[0][:200]
    return start if start == text.strip() else f"{start} …"


class HeadAndTail:
    """The two ends of a stream of any length."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head = bytearray()
        self._tail = bytearray()  # a ring, so that no byte is copied twice
        self._tail_end = 0
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        self._head += data[: self._max_bytes - len(self._head)]
        newest, at = data[-self._max_bytes :], self._tail_end
        fitting, wrapped = newest[: self._max_bytes - at], newest[self._max_bytes - at :]
        self._tail[at : at + len(fitting)] = fitting
        self._tail[: len(wrapped)] = wrapped
        self._tail_end = (at + len(newest)) % self._max_bytes

    def text(self) -> str:
        """At most `max_bytes` of the stream, and a note in place of the rest."""
        start = self._head.decode(errors="replace")
        end = (self._tail[self._tail_end :] + self._tail[: self._tail_end]).decode(errors="replace")
        if self._total <= self._max_bytes and len(start.encode()) <= self._max_bytes:
            return start
        note = f"[Cut from {self._total} bytes. To see the middle, redirect the output to a file and read or grep it.]"
        third = self._max_bytes // 3  # errors and summaries come last, so the end gets more
        return f"{head(start, third)}\n{note}\n{tail(end, 2 * third)}"
