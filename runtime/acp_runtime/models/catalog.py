"""From `provider/model` to a model. A client's code is imported when a model first needs it."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

from acp_runtime.base.errors import Failure
from acp_runtime.models.providers import Network, Provider
from acp_runtime.ports.model import Model, ModelError

if TYPE_CHECKING:
    from acp_runtime.models.api import Api
    from acp_runtime.models.http import HttpClient


class _Pool:
    """What is costly to make again: connections, local workers, and what was learnt about each model."""

    def __init__(self) -> None:
        self.http: HttpClient | None = None
        self.models: dict[tuple[str, str, str | None], Model] = {}
        self.owned = AsyncExitStack()


class ModelCatalog:
    """The models of `providers`. `keys` is by provider name.

    `terminal` says that standard error is a terminal on which a download may draw its progress.
    """

    def __init__(
        self, providers: Mapping[str, Provider], keys: Mapping[str, str], network: Network, terminal: bool = False
    ) -> None:
        self._providers, self._keys, self._network, self._terminal = providers, keys, network, terminal
        self._pool = _Pool()

    def revised(self, providers: Mapping[str, Provider], keys: Mapping[str, str]) -> ModelCatalog:
        """It shares the connections, and each model whose provider and key are the same. Close only the first."""
        catalog = copy(self)
        catalog._providers, catalog._keys = providers, keys
        return catalog

    def open(self, name: str) -> Model:
        provider = name.partition("/")[0]
        setup = name, repr(self._providers.get(provider)), self._keys.get(provider)
        if setup not in self._pool.models:
            self._pool.models[setup] = self._create(name)
        return self._pool.models[setup]

    def warm(self, name: str) -> None:
        """Open the TLS connection that `name` will need, in the background. No key is sent, and nothing is raised."""
        provider = self._providers.get(name.partition("/")[0])
        if provider and provider.base_url.startswith("https:"):
            self.http().warm(provider.base_url)

    def http(self) -> HttpClient:
        from acp_runtime.models.http import HttpClient

        self._pool.http = self._pool.http or HttpClient(self._network)
        return self._pool.http

    async def aclose(self) -> None:
        await self._pool.owned.aclose()
        if self._pool.http is not None:
            await self._pool.http.aclose()

    def _create(self, name: str) -> Model:
        provider_name, _, model = name.partition("/")
        provider = self._providers.get(provider_name)
        if provider is None or not model:
            known = ", ".join(self._providers)
            raise Failure("unknown_model", f"Unknown model {name!r}: write provider/model. The providers are {known}.")
        if provider.api == "script":
            from acp_runtime.models.script import ScriptModel

            return ScriptModel(name, model, provider.context_window)
        if provider.api == "local":
            from acp_runtime.models.local.model import LocalModel

            local = LocalModel(name, provider, partial(self._connect, name), self.http(), self._terminal)
            self._pool.owned.push_async_callback(local.aclose)
            return local
        return self._connect(name, provider, self._key(provider))

    def _connect(self, name: str, provider: Provider, key: str) -> Model:
        from acp_runtime.models.client import RemoteModel
        from acp_runtime.models.dispatcher import Dispatcher

        served_as = name.partition("/")[2]
        model: Model = RemoteModel(name, provider, key, _api(provider, served_as), self.http())
        if not (provider.has_props or provider.has_ps):
            return Dispatcher(name, model, provider.tool_dispatcher)
        from acp_runtime.models.lookups import Lookups
        from acp_runtime.models.ollama import OllamaModel

        lookups = Lookups(self.http(), provider, key)
        if provider.has_ps:
            model = OllamaModel(name, model, partial(lookups.loaded_window, served_as))
        return Dispatcher(name, model, provider.tool_dispatcher, lookups.takes_tools if provider.has_props else None)

    def _key(self, provider: Provider) -> str:
        key = self._keys.get(provider.name, "").strip()
        if provider.api_key_env and not key:
            remedy = f"set {provider.api_key_env}, or run `acp-server login {provider.name}`"
            raise ModelError("model_auth", f"There is no key for {provider.name}: {remedy}.")
        if not (key.isascii() and key.isprintable()):
            source = provider.api_key_env or f"The key for {provider.name}"
            raise ModelError("model_auth", f"{source} holds a line break or another character that no key has.")
        return key


def _api(provider: Provider, model: str) -> Api:
    if provider.api == "anthropic":
        from acp_runtime.models.anthropic.request import Messages

        return Messages(provider, model)
    if provider.api == "openai-responses":
        from acp_runtime.models.responses.request import Responses

        return Responses(provider, model)
    from acp_runtime.models.chat.request import ChatCompletions

    return ChatCompletions(provider, model)
