"""Taking known secrets out of a text."""

from collections.abc import Iterable

MIN_SECRET_CHARS = 12  # shorter ones are placeholders such as "ollama" or "not-needed"
REDACTED = "[redacted]"


def redact(text: str, secrets: Iterable[str]) -> str:
    """Give the longest first, in case one contains another."""
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return text
