"""Plain objects and functions as capabilities, dispatched from the declarations."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, TypedDict

import msgspec

from acp_client.callbacks import invoke
from acp_protocol.methods import Request, Route
from acp_protocol.sdk.host import requests_of
from acp_protocol.values.base import Value
from acp_protocol.values.capabilities import (
    Answer,
    Approval,
    Approver,
    KeySource,
    Question,
    Questioner,
    RequestApproval,
    ResolvedKey,
    ResolveKey,
)


class Capabilities(TypedDict, total=False):
    """The capabilities that a client can provide.

    Each is an object with the methods of its protocol in `acp_protocol.values.capabilities`, synchronous or not. Where
    the protocol has only one method, a function will do.
    """

    approval: Callable[[RequestApproval], Approval | bool | Awaitable[Approval | bool]] | Approver | None
    questions: Callable[[Question], Answer | str | Awaitable[Answer | str | None] | None] | Questioner | None
    credentials: (
        Callable[[ResolveKey], ResolvedKey | str | Awaitable[ResolvedKey | str | None] | None] | KeySource | None
    )
    security: object
    context: object
    definitions: object
    model: object
    budget: object
    memory: object
    experience: object
    outcome: object
    learning: object


def routes_of(capability: str, provider: object) -> Iterator[Route]:
    requests = requests_of(capability)
    if isinstance(provider, type):
        raise TypeError(f"{capability}= takes an object, not a class: pass {provider.__name__}()")
    for name, request in requests.items():
        method = getattr(provider, name, provider if len(requests) == 1 else None)
        if not callable(method):
            raise TypeError(
                f"{capability}= needs a method {name}(request), which {type(provider).__name__} does not have"
            )
        yield request.to(partial(_answer, request, method))


def as_answer[V: Value](kind: type[V], value: object) -> V:
    """Return a capability's answer. It may be given as just its first field, such as `True` for an `Approval`."""
    if isinstance(value, kind):
        return value
    try:
        return msgspec.convert(dict.fromkeys(kind.__struct_encode_fields__[:1], value), kind)
    except msgspec.ValidationError as error:
        raise TypeError(f"the answer must be {kind.__name__}, or its first field: {error}") from None


async def _answer[V: Value](request: Request[Any, V], method: Callable[[Any], object], params: object) -> V:
    return as_answer(request.result, await invoke(method, params))
