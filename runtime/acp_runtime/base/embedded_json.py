"""Finds JSON in a model's answer, which may have prose or a code fence around it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from acp_protocol.values.base import decode

_MAX_TRIES = 50  # each may read the rest of the text
_ANY = msgspec.json.Decoder()


def json_in(text: str) -> Iterator[Any]:
    """Yield the values that may be the answer, the likeliest first.

    That is the whole text if it is JSON, or else its code blocks if any are, or else the objects and arrays in its
    prose. The last of those comes first, since an answer follows its explanation.
    """
    for candidates in (_whole, _code_blocks, _in_prose):
        values = []
        for candidate in candidates(text):
            with suppress(msgspec.DecodeError):
                values.append(decode(_ANY, candidate))
        if values:
            yield from reversed(values)
            return


def _whole(text: str) -> list[str]:
    return [text]


def _code_blocks(text: str) -> list[str]:
    blocks = text.split("```")[1::2][-_MAX_TRIES:]
    return [re.sub(r"^[A-Za-z]*\s", "", block) for block in blocks]


def _in_prose(text: str) -> list[str]:
    """Return the outermost objects and arrays. A piece of a broken one is never taken for the answer."""
    found, at = [], 0
    opening, decoder = re.compile(r"[{\[]"), json.JSONDecoder()
    for _ in range(_MAX_TRIES):
        if not (start := opening.search(text, at)):
            break
        try:
            at = decoder.raw_decode(text, start.start())[1]
            found.append(text[start.start() : at])
        except ValueError, RecursionError:
            at = _end_of_brackets(text, start.start())
    return found


def _end_of_brackets(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, or the end of the text."""
    depth = 0
    for mark in re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[][{}]').finditer(text, start):
        depth += (mark[0] in ("{", "[")) - (mark[0] in ("}", "]"))
        if depth == 0:
            return mark.end()
    return len(text)
