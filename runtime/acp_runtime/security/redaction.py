"""Taking known secrets out of a text."""

from collections.abc import Iterable

MIN_SECRET_CHARS = 12  # shorter ones are placeholders such as "ollama" or "not-needed"
REDACTED = "[redacted]"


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
