"""Typed declarations of JSON-RPC methods, and the routes that bind them to handlers."""

from collections.abc import Awaitable, Callable, Container
from typing import Any, Generic, NamedTuple, TypeVar, cast

import msgspec

from acp_protocol.values.base import Restricting, decode, decoder_of

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")


def read(kind: type[T], data: msgspec.Raw) -> T:
    """Params or a result. What is absent or null counts as an empty object."""
    empty = len(data) <= len(b"null") and bytes(data) in (b"", b"null")
    text = b"{}" if empty else cast(bytes, data)
    if isinstance(value := decode(decoder_of(kind), text), Restricting):
        _check_spelling(value, decode(decoder_of(dict[str, msgspec.Raw]), text))
    return value


def _check_spelling(value: Restricting, given: Container[str]) -> None:
    for name, on_the_wire in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
        if name != on_the_wire and name in given:
            raise msgspec.ValidationError(f"`{name}` is written `{on_the_wire}`")


class Route(NamedTuple):
    method: "Request[Any, Any] | Notification[Any]"
    handler: Callable[[Any], Any]


class Request(Generic[P, R]):
    def __init__(self, name: str, params: type[P], result: type[R], summary: str = "") -> None:
        self.name, self.params, self.result, self.summary = name, params, result, summary

    def prefixed(self, prefix: str) -> "Request[P, R]":
        return Request(prefix + self.name, self.params, self.result, self.summary)

    def to(self, handler: Callable[[P], Awaitable[R]]) -> Route:
        return Route(self, handler)


class Notification(Generic[P]):
    def __init__(self, name: str, params: type[P], summary: str = "") -> None:
        self.name, self.params, self.summary = name, params, summary

    def prefixed(self, prefix: str) -> "Notification[P]":
        return Notification(prefix + self.name, self.params, self.summary)

    def to(self, handler: Callable[[P], None]) -> Route:
        return Route(self, handler)
