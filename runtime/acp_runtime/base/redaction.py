"""Removing known secrets from text, whole or as it streams."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

MIN_SECRET_CHARS = 12  # shorter ones are placeholders such as "ollama" or "not-needed"
REDACTED = "[redacted]"

_MIN_CHARS_IN_DIAGNOSTICS = 4
_EXCERPT_CHARS = 500
_MAX_KNOWN_KEYS = 1000
_TERMINAL_STYLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Secrets:
    """Secret texts, each with the text that replaces it. `doubtful` ones are removed only from diagnostics."""

    def __init__(self, replacements: Mapping[str, str], doubtful: Iterable[str] = ()) -> None:
        # Longest first, in case one contains another.
        self._replacements = sorted(replacements.items(), key=lambda pair: len(pair[0]), reverse=True)
        self._doubtful = doubtful

    @classmethod
    def of_keys(cls, keys: Iterable[str]) -> Self:
        """Return the secrets for API keys. Each half counts too, since a line that was cut may hold most of a key."""
        wholes = set(keys)
        halves = {half for each in wholes for half in (each[: len(each) // 2], each[len(each) // 2 :])}
        parts = wholes | {half for half in halves if len(set(half)) > 4}  # a run of ones is in many an ordinary file
        return cls({part: REDACTED for part in parts if len(part) >= MIN_SECRET_CHARS})

    @classmethod
    def of_server(cls, variables: Iterable[str], headers: Iterable[str] = (), url: str | None = None) -> Self:
        """Return the secrets among the values that another program was configured with."""
        values = [line.strip() for value in variables for line in (value, *value.splitlines())]
        # A header's last word is its token, as in `Bearer token`.
        values += [part for value in headers for part in (value.strip(), *value.split()[-1:])]
        values += re.findall(r"(?<==)[^&#]+|(?<=:)[^/@:]+(?=@)", url or "")  # a query's values, a password
        values += [json.dumps(value)[1:-1] for value in values]  # as a dump of the environment would spell them
        # Results are for working with, so settings such as `production`, a folder or a site stay in them.
        certain = {value: REDACTED for value in values if len(value) >= MIN_SECRET_CHARS and not _is_location(value)}
        return cls(certain, [value for value in values if len(value) >= _MIN_CHARS_IN_DIAGNOSTICS])

    def redact(self, text: str) -> str:
        for secret, replacement in self._replacements:
            text = text.replace(secret, replacement)
        return text

    def redacted(self, value: Any) -> Any:
        """Return a JSON value without the secrets in its strings."""
        if isinstance(value, dict):
            return {self.redacted(key): self.redacted(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.redacted(each) for each in value]
        return self.redact(value) if isinstance(value, str) else value

    def excerpt(self, text: str, *, cut: bool = False) -> str:
        """Return the end of a diagnostic as one printable line. One that was `cut` may open with part of a secret."""
        replacements = dict.fromkeys(self._doubtful, REDACTED) | dict(self._replacements)
        text = Secrets(replacements).redact(_TERMINAL_STYLE.sub("", text))
        if cut:
            text = text[max(map(len, replacements), default=0) :]
        return " ".join("".join(each if each.isprintable() else " " for each in text[-_EXCERPT_CHARS:]).split())

    def unfinished_length(self, text: str) -> int:
        """Return the length of the longest end of the text that is the start of a secret."""
        return max((_overlap(text, secret) for secret, _ in self._replacements), default=0)


class KnownKeys:
    """The keys and tokens that this process has been given while it runs. It keeps the most recently used."""

    def __init__(self) -> None:
        self._keys: dict[str, None] = {}
        self._secrets = Secrets({})

    def add(self, *keys: str) -> None:
        is_news = any(key not in self._keys for key in keys)
        for key in keys:
            self._keys[key] = self._keys.pop(key, None)
        while len(self._keys) > _MAX_KNOWN_KEYS:
            del self._keys[next(iter(self._keys))]
        if is_news:
            self._secrets = Secrets.of_keys(self._keys)

    def redact(self, text: str) -> str:
        return self._secrets.redact(text)


class Stream:
    """Redacts text that comes in pieces. An end that may be the start of a secret waits for what follows."""

    def __init__(self, secrets: Secrets, pass_on: Callable[[str], None]) -> None:
        self._secrets, self._pass_on = secrets, pass_on
        self._held = ""

    def add(self, piece: str) -> None:
        text = self._secrets.redact(self._held + piece)
        safe = len(text) - self._secrets.unfinished_length(text)
        self._held = text[safe:]
        if safe:
            self._pass_on(text[:safe])

    def end(self) -> None:
        held, self._held = self._held, ""
        if held:
            self._pass_on(held)


def _overlap(text: str, secret: str) -> int:
    start = max(len(text) - len(secret), -1)
    while (start := text.find(secret[:1], start + 1)) >= 0:
        if secret.startswith(text[start:]):
            return len(text) - start
    return 0


def _is_location(value: str) -> bool:
    """Return whether a value is an existing path or a bare site. A URL with more than its host may hold a token."""
    return bool(re.fullmatch(r"https?://[\w.-]+(:\d+)?/?", value)) or (os.path.isabs(value) and os.path.exists(value))
