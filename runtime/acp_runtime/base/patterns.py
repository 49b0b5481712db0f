"""Searching text with a model's regular expression, in bounded time and without holding the interpreter's lock."""

import math
import re
import time

lazy import regex

from acp_runtime.base.errors import Failure

MAX_SEARCH_S = 2
MAX_PATTERN_CHARS = 1000
_MAX_REPEATS = 100_000  # the library unrolls a counted repeat as it compiles


def compiled(pattern: str) -> regex.Pattern[str]:
    """Return the pattern compiled, with `^` and `$` matching at each line. Raises `Failure`."""
    repeats = math.prod(int(count) or 1 for count in re.findall(r"(?<=\{)\d+", pattern[:MAX_PATTERN_CHARS]))
    if len(pattern) > MAX_PATTERN_CHARS or repeats > _MAX_REPEATS:
        raise Failure("tool_failed", "The pattern is too large. Use a shorter one, with smaller counts.")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise Failure("tool_failed", f"The pattern is not a regular expression: {error}") from None


def search(pattern: regex.Pattern[str], text: str, start: int, deadline: float) -> int | None:
    """Return where the first match from `start` begins. Raises `Failure` at the deadline, a `time.monotonic()`."""
    try:
        found = pattern.search(text, start, concurrent=True, timeout=max(deadline - time.monotonic(), 0.001))
    except TimeoutError:
        raise Failure("tool_failed", f"The pattern took over {MAX_SEARCH_S} s. Use a simpler one.") from None
    return found.start() if found else None
