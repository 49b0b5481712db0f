"""Typed declarations of JSON-RPC methods, and the routes that bind them to handlers."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, cast

import msgspec

from acp_protocol.values.base import Restricting, decode, decoder_of

_RESTRICTS = (
    "allow|approv|block|budget|cost|deny|denied|disable|dry|exclude|filter|forbid|isolat|limit|max|mcp|mode|network"
    "|only|permission|polic|restrict|rule|safe|sandbox|timeout|tool"
)


def read[T](kind: type[T], data: msgspec.Raw) -> T:
    """Decode params or a result. An absent or null value counts as an empty object."""
    empty = len(data) <= len(b"null") and bytes(data) in (b"", b"null")
    text = b"{}" if empty else cast(bytes, data)
    if isinstance(value := decode(decoder_of(kind), text), Restricting):
        _refuse_unknown_restrictions(value, decode(decoder_of(dict[str, msgspec.Raw]), text))
    return value


def _refuse_unknown_restrictions(value: Restricting, given: Iterable[str]) -> None:
    """Refuse an unknown param that would restrict or equip the agent, or a known one in snake_case. Ignore others."""
    known = value.__struct_encode_fields__
    for name in (each for each in given if each not in known):
        if name in value.__struct_fields__ or re.search(_RESTRICTS, name[:100], re.IGNORECASE):
            raise msgspec.ValidationError(f"there is no param `{name[:100]}`; there are: `{'`, `'.join(known)}`")


class Route(NamedTuple):
    method: Request[Any, Any] | Notification[Any]
    handler: Callable[[Any], Any]


class Request[P, R]:
    def __init__(self, name: str, params: type[P], result: type[R], summary: str = "") -> None:
        self.name, self.params, self.result, self.summary = name, params, result, summary

    def prefixed(self, prefix: str) -> Request[P, R]:
        return Request(prefix + self.name, self.params, self.result, self.summary)

    def to(self, handler: Callable[[P], Awaitable[R]]) -> Route:
        return Route(self, handler)


class Notification[P]:
    def __init__(self, name: str, params: type[P], summary: str = "") -> None:
        self.name, self.params, self.summary = name, params, summary

    def prefixed(self, prefix: str) -> Notification[P]:
        return Notification(prefix + self.name, self.params, self.summary)

    def to(self, handler: Callable[[P], None]) -> Route:
        return Route(self, handler)
