"""Taking known secrets out of text, whole or as it streams."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

MIN_SECRET_CHARS = 12  # shorter ones are placeholders such as "ollama" or "not-needed"
REDACTED = "[redacted]"

_MIN_CHARS_IN_DIAGNOSTICS = 4
_EXCERPT_CHARS = 500


def with_halves(secrets: Iterable[str]) -> list[str]:
    """In the order for `redact`. A line that was cut short may hold nearly all of a key, and then holds a half."""
    wholes = set(secrets)
    halves = {half for each in wholes for half in (each[: len(each) // 2], each[len(each) // 2 :])}
    parts = wholes | {half for half in halves if len(set(half)) > 4}  # a run of ones is in many an ordinary file
    return sorted((part for part in parts if len(part) >= MIN_SECRET_CHARS), key=len, reverse=True)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Give the longest first, in case one contains another."""
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return text


_TERMINAL_STYLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Secrets:
    def __init__(self, variables: Iterable[str], headers: Iterable[str] = (), url: str | None = None) -> None:
        values = [line.strip() for value in variables for line in (value, *value.splitlines())]
        # A header's last word is its token, as in `Bearer token`.
        values += [part for value in headers for part in (value.strip(), *value.split()[-1:])]
        values += re.findall(r"(?<==)[^&#]+|(?<=:)[^/@:]+(?=@)", url or "")  # a query's values, a password
        values += [json.dumps(value)[1:-1] for value in values]  # as a dump of the environment would spell them
        longest_first = sorted(set(values), key=len, reverse=True)
        self._in_diagnostics = [value for value in longest_first if len(value) >= _MIN_CHARS_IN_DIAGNOSTICS]
        # Results are for working with, so settings such as `production`, a folder or a site stay in them.
        self._in_results = [value for value in longest_first if len(value) >= MIN_SECRET_CHARS and not _is_place(value)]

    def excerpt(self, text: str, *, cut: bool = False) -> str:
        """The end of a diagnostic, as one printable line. If its start was `cut`, it may open with part of a secret."""
        text = redact(_TERMINAL_STYLE.sub("", text), self._in_diagnostics)
        if cut and self._in_diagnostics:
            text = text[len(self._in_diagnostics[0]) :]
        return " ".join("".join(each if each.isprintable() else " " for each in text[-_EXCERPT_CHARS:]).split())

    def redacted(self, value: Any) -> Any:
        """JSON, without secrets in its texts."""
        if isinstance(value, dict):
            return {self.redacted(key): self.redacted(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.redacted(each) for each in value]
        return redact(value, self._in_results) if isinstance(value, str) else value

    def begun_at_end(self, text: str) -> int:
        """The length of the longest end of the text with which a secret starts."""
        sizes = (size for each in self._in_results for size in range(1, len(each)) if text.endswith(each[:size]))
        return max(sizes, default=0)


class Stream:
    """Text that comes in pieces. An end that may be the start of a secret waits for what follows."""

    def __init__(self, secrets: Secrets, pass_on: Callable[[str], None]) -> None:
        self._secrets, self._pass_on = secrets, pass_on
        self._held = ""

    def add(self, piece: str) -> None:
        text = self._secrets.redacted(self._held + piece)
        safe = len(text) - self._secrets.begun_at_end(text)
        self._held = text[safe:]
        if safe:
            self._pass_on(text[:safe])

    def end(self) -> None:
        if self._held:
            self._pass_on(self._held)
            self._held = ""


def _is_place(value: str) -> bool:
    """A URL with more than its host may hold a token."""
    return bool(re.fullmatch(r"https?://[\w.-]+(:\d+)?/?", value)) or (os.path.isabs(value) and os.path.exists(value))
