"""A small real request, which proves a model's address, key and name all at once."""

import sys
from contextlib import aclosing

import anyio
from msgspec.structs import replace

from acp_protocol.values.messages import Text, UserMessage
from acp_runtime.base.text import escape_controls
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.providers import Network, Provider
from acp_runtime.ports.model import Entry, ModelRequest

_PATIENCE_S = 120  # a local server may have to load the model first


async def try_model(name: str, provider: Provider, key: str, network: Network) -> None:
    """Raises a `Failure` that names the cause."""
    brief = replace(
        provider,
        max_retries=min(provider.max_retries, 1),
        first_token_timeout_s=min(provider.first_token_timeout_s, _PATIENCE_S),
    )
    request = ModelRequest("trial", "trial", "", (), [Entry(UserMessage((Text("Reply with the word OK."),)))])
    catalog = ModelCatalog({provider.name: brief}, {provider.name: key}, network, sys.stderr.isatty())
    async with aclosing(catalog):
        with anyio.CancelScope() as scope:
            await catalog.open(name).complete(request, _FirstWord(scope))


class _FirstWord:
    """Hangs up as soon as the model speaks. A limit on tokens would not do: some servers refuse that field."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope

    def text(self, piece: str) -> None:
        self._scope.cancel()

    thought = text

    def notice(self, message: str) -> None:
        print(escape_controls(message), file=sys.stderr)

    def retrying(self, why: str) -> None: ...

    async def drain(self) -> None: ...
