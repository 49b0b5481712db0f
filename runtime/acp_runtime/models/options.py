"""Chooses a request's optional settings, and leaves out those that a model refuses.

What older models refuse is known in advance. For any other model, a setting that an error names is left out, and if
the request then works, it stays out for as long as the process runs.
"""

import re
import time
from binascii import crc32
from collections.abc import Iterator, Set

import msgspec
from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Effort

THOUGHTS, HOUR_CACHE = "thoughts", "hour cache"

_EFFORTS = "low", "medium", "high", "xhigh", "max"
_NEXT_LOWER: dict[Effort, Effort] = {"max": "xhigh", "xhigh": "high"}

# What a model refuses, by the first pattern that is in its name. Gateways add prefixes and suffixes to names.
_KNOWN_REFUSALS = (
    (r"claude-opus-4[-.]5", {THOUGHTS, "xhigh", "max"}),
    (r"claude-(opus|sonnet)-4[-.]6", {"xhigh"}),
    (r"claude-3|claude-(opus|sonnet|haiku)-4(?![-.][6-9](?!\d))", {THOUGHTS, *_EFFORTS}),
    (r"gpt-(3|4)", {THOUGHTS, *_EFFORTS}),
    (r"gemini-2", {THOUGHTS, "xhigh", "max"}),
    (r"gemini", {"xhigh", "max"}),
)

_SHORT_CACHE_S = 5 * 60
_HOUR_CACHE_S = 60 * 60
_MAX_SESSIONS = 10_000


class Options(Struct, frozen=True):
    """The settings that a request can do without. An API ignores those that it lacks."""

    effort: Effort | None = None
    thoughts: bool = False  # ask for a summary of the reasoning
    hour_cache: bool = False
    output_schema: JsonObject | None = None

    def without(self, refused: Set[str]) -> Options:
        """Return the options less those refused. An effort above `high` is lowered rather than dropped."""
        effort = self.effort
        while effort and effort in refused:
            effort = _NEXT_LOWER.get(effort)
        schema = self.output_schema
        return Options(
            effort=effort,
            thoughts=self.thoughts and THOUGHTS not in refused,
            hour_cache=self.hour_cache and HOUR_CACHE not in refused,
            output_schema=None if schema is None or _schema_key(schema) in refused else schema,
        )

    def blamed_by(self, error: str) -> str | None:
        """Return the option that an error message names, as `without` takes it."""
        return next((key for key, words in self._names() if re.search(words, error, re.IGNORECASE)), None)

    def _names(self) -> Iterator[tuple[str, str]]:
        """Yield each option that is set, with the words that errors use for it. The most specific come first."""
        if self.output_schema is not None:
            yield _schema_key(self.output_schema), r"[._]format|schema|grammar|structured|json.mode"
        if self.hour_cache:
            yield HOUR_CACHE, r"\bttl\b"
        if self.effort:
            yield self.effort, rf"effort|thinking.level|output_config|'{self.effort}'"
        if self.thoughts:
            yield THOUGHTS, r"thinking|thoughts|reasoning"
        if self.effort:
            yield self.effort, r"thinking|reasoning"


def known_refusals(model: str) -> frozenset[str]:
    """Return the options that a model is known to refuse."""
    return frozenset(next((refused for pattern, refused in _KNOWN_REFUSALS if re.search(pattern, model)), ()))


def _schema_key(schema: JsonObject) -> str:
    """Return a name for one schema, since a model that refuses it may take others."""
    return f"schema {crc32(msgspec.json.encode(schema)):08x}"


class PauseTracker:
    """Tells which sessions should use the one-hour prompt cache.

    Writing to it costs 0.75 of the input price more than writing to the five-minute cache, and each pause that it
    outlasts saves at least 1.15 of that price on the whole history. So one such pause pays for it. A session switches
    just after its first, when its cache is cold and has to be written again anyway.
    """

    def __init__(self) -> None:
        self._sessions: dict[str, tuple[float, bool]] = {}  # the last request's time, and whether it has paused

    def has_paused(self, session_id: str) -> bool:
        """Record a request, and return whether the session has ever paused for between five minutes and an hour."""
        now = time.time()  # the monotonic clock stops while a laptop sleeps
        last, paused = self._sessions.pop(session_id, (now, False))
        paused = paused or _SHORT_CACHE_S < now - last < _HOUR_CACHE_S
        self._sessions[session_id] = now, paused
        if len(self._sessions) > _MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return paused
