"""Plain objects and functions as capabilities, dispatched from the declarations."""

from collections.abc import Callable, Container, Iterator
from functools import partial
from inspect import getattr_static, isroutine
from typing import Any, TypedDict

import msgspec

from acp_client import providers
from acp_client.callbacks import invoke
from acp_client.providers import PROVIDERS, Answer
from acp_protocol.methods import Request, Route
from acp_protocol.sdk.host import requests_of
from acp_protocol.values import capabilities as values
from acp_protocol.values.base import Value

_RESTRICTING = "security", "budget"  # a misspelt method of these would let everything pass


class Capabilities(TypedDict, total=False):
    """The capabilities that a client can provide. Where only one method is needed, a function will do."""

    approval: providers.ApprovalProvider | Callable[[values.RequestApproval], Answer[values.Approval | bool]] | None
    questions: providers.QuestionsProvider | Callable[[values.Question], Answer[values.Answer | str | None]] | None
    security: providers.SecurityProvider | None
    context: providers.ContextProvider | Callable[[values.Compose], Answer[values.Composition | str]] | None
    definitions: providers.DefinitionsProvider | None
    model: providers.ModelProvider | Callable[[values.ResolveModel], Answer[values.ResolvedModel | str]] | None
    credentials: (
        providers.CredentialsProvider | Callable[[values.ResolveKey], Answer[values.ResolvedKey | str | None]] | None
    )
    budget: providers.BudgetProvider | None
    memory: providers.MemoryProvider | None
    experience: providers.ExperienceProvider | None
    outcome: (
        providers.OutcomeProvider | Callable[[values.Classify], Answer[values.Classification | values.Verdict]] | None
    )
    learning: providers.LearningProvider | Callable[[values.TurnComplete], object] | None


def routes_of(capability: str, provider: object) -> Iterator[Route]:
    """Yield the routes that a provider answers. Raises `TypeError` if it lacks a method that is not optional."""
    requests, protocol = requests_of(capability), PROVIDERS[capability]
    if isinstance(provider, type):
        raise TypeError(f"{capability}= takes an object, not a class: pass {provider.__name__}()")
    own = {name: getattr(provider, name, provider if len(requests) == 1 else None) for name in requests}
    for name, request in requests.items():
        method = own[name]
        if not callable(method):
            default = getattr(protocol, name)
            if getattr(default, "__isabstractmethod__", False) or not any(map(callable, own.values())):
                kind = type(provider).__name__
                raise TypeError(f"{capability}= needs a method {name}(request), which {kind} does not have")
            if capability in _RESTRICTING and (others := _other_methods(provider, requests)):
                raise TypeError(
                    f"{capability}= has no method {name}, and has {others[0]}, which nothing calls. "
                    f"Define {name}, or begin that name with an underscore"
                )
            method = partial(default, provider)
        yield request.to(partial(_answer, request, method))


def _other_methods(provider: object, known: Container[str]) -> list[str]:
    public = (name for name in dir(provider) if name[0] != "_" and name not in known)
    return [name for name in public if isroutine(getattr_static(provider, name, None))]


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
