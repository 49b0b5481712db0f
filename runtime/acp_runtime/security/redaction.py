"""Taking known secrets out of a text."""

from collections.abc import Iterable

MIN_SECRET_CHARS = 12  # shorter ones are placeholders such as "ollama" or "not-needed"
REDACTED = "[redacted]"


def with_halves(secrets: Iterable[str]) -> list[str]:
    """In the order for `redact`. A line that was cut short may hold nearly all of a key, and then holds a half."""
    parts = {part for each in secrets for part in (each, each[: len(each) // 2], each[len(each) // 2 :])}
    return sorted((part for part in parts if len(part) >= MIN_SECRET_CHARS), key=len, reverse=True)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Give the longest first, in case one contains another."""
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return text
