"""Opens a model by its name, `provider/model`. An API's code is imported when a model first needs it."""

import re
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from copy import copy
from functools import partial

from acp_runtime.base.errors import Failure
from acp_runtime.models.keys import FixedKey
from acp_runtime.models.providers import Network, Provider
from acp_runtime.ports.credentials import Credential
from acp_runtime.ports.model import Model
lazy from acp_runtime.models.api import Api
lazy from acp_runtime.models.apis.anthropic import Messages
lazy from acp_runtime.models.apis.openai_chat import ChatCompletions
lazy from acp_runtime.models.apis.openai_responses import Responses
lazy from acp_runtime.models.apis.script import ScriptModel
lazy from acp_runtime.models.apis.variants import PlanResponses, VertexMessages
lazy from acp_runtime.models.client import RemoteModel
lazy from acp_runtime.models.dispatcher import Dispatcher
lazy from acp_runtime.models.http import HttpClient
lazy from acp_runtime.models.local.model import LocalModel
lazy from acp_runtime.models.lookups import Lookups
lazy from acp_runtime.models.window import ReportedWindow

# How to open a model, by its provider's `api`. The rows are lambdas so that only the API in use is imported.
APIS: dict[str, Callable[[ModelCatalog, str, Provider], Model]] = {
    "openai-chat": lambda catalog, name, provider: catalog.remote(ChatCompletions, name, provider),
    "openai-responses": lambda catalog, name, provider: catalog.remote(Responses, name, provider),
    "anthropic": lambda catalog, name, provider: catalog.remote(Messages, name, provider),
    "anthropic-vertex": lambda catalog, name, provider: catalog.remote(VertexMessages, name, provider),
    "chatgpt-plan": lambda catalog, name, provider: catalog.remote(PlanResponses, name, provider),
    "local": lambda catalog, name, provider: catalog.local(name, provider),
    "script": lambda _, name, provider: ScriptModel(name, name.partition("/")[2], provider.context_window),
}


class _Pool:
    """What is costly to make again: connections and local workers."""

    def __init__(self) -> None:
        self.http: HttpClient | None = None
        self.local_models: dict[tuple[str, str, str | None], Model] = {}
        self.owned = AsyncExitStack()


class ModelCatalog:
    """The models of `providers`. `keys` is by provider name, and `credential_of` may put another source before one.

    `terminal` says that standard error is a terminal on which a download may draw its progress.
    """

    def __init__(
        self,
        providers: Mapping[str, Provider],
        keys: Mapping[str, str],
        network: Network,
        terminal: bool = False,
        credential_of: Callable[[Provider, str], Credential] = FixedKey,
    ) -> None:
        self._providers = providers
        self._keys = keys
        self._network = network
        self._terminal = terminal
        self._credential_of = credential_of
        self._pool = _Pool()
        self._models: dict[tuple[str, str, str | None], Model] = {}  # each with its credential, and what it has learnt

    def revised(self, providers: Mapping[str, Provider], keys: Mapping[str, str]) -> ModelCatalog:
        """Return a catalog for new settings. Close only the original.

        The two share their connections, and each model whose provider and key have not changed.
        """
        catalog = copy(self)
        catalog._providers, catalog._keys = providers, keys
        return catalog

    def with_credentials(self, credential_of: Callable[[Provider, str], Credential]) -> ModelCatalog:
        """Return a catalog for another payer. The two share only their connections and local workers."""
        catalog = copy(self)
        catalog._credential_of, catalog._models = credential_of, {}
        return catalog

    def open(self, name: str) -> Model:
        """Return the model called `provider/model`, without any I/O."""
        provider_name, _, model = name.partition("/")
        provider = self._providers.get(provider_name)
        if provider is None or not model:
            known = ", ".join(self._providers)
            raise Failure("unknown_model", f"Unknown model {name!r}: write provider/model. The providers are {known}.")
        if provider.problem:
            raise Failure("invalid_settings", f"The provider {provider_name} cannot be used: {provider.problem}.")
        setup = name, repr(provider), self._keys.get(provider_name)
        models = self._pool.local_models if provider.api == "local" else self._models
        if setup not in models:
            models[setup] = APIS[provider.api](self, name, provider)
        return models[setup]

    def prefers_patches(self, name: str) -> bool:
        """Return whether a model should edit with patches, as GPT models are trained to, and not by replacing text."""
        provider_name, _, model = name.partition("/")
        if (provider := self._providers.get(provider_name)) is None:
            return False
        is_gpt = re.search(r"(?i)\b(gpt-|codex\b)", model) is not None
        return provider.edit_format == "patch" or (provider.edit_format == "auto" and is_gpt)

    def warm(self, name: str) -> None:
        """Open the TLS connection that `name` will need, in the background. No key is sent, and nothing is raised."""
        provider = self._providers.get(name.partition("/")[0])
        if provider and not provider.problem and provider.base_url.startswith("https:"):
            self.http().warm(provider.base_url)

    def http(self) -> HttpClient:
        self._pool.http = self._pool.http or HttpClient(self._network)
        return self._pool.http

    async def aclose(self) -> None:
        await self._pool.owned.aclose()
        if self._pool.http is not None:
            await self._pool.http.aclose()

    def remote(self, api: type[Api], name: str, provider: Provider, key: str | None = None) -> Model:
        """Return a new client that speaks `api` over HTTP. The key defaults to the provider's."""
        own_key = self._keys.get(provider.name, "")
        credential = self._credential_of(provider, own_key) if key is None else FixedKey(provider, key)
        served_as = name.partition("/")[2]
        model: Model = RemoteModel(name, provider, credential, api(provider, served_as), self.http())
        if not (provider.has_props or provider.has_ps or provider.has_max_model_len or provider.has_loaded_instances):
            return Dispatcher(name, model, provider.tool_dispatcher)
        lookups = Lookups(self.http(), provider, key or own_key)
        if source := lookups.window_source(served_as):
            model = ReportedWindow(name, model, *source)
        return Dispatcher(name, model, provider.tool_dispatcher, lookups.takes_tools if provider.has_props else None)

    def local(self, name: str, provider: Provider) -> Model:
        """Return a new model that runs in a worker process, which ends when the catalog closes."""
        model = LocalModel(name, provider, partial(self.remote, ChatCompletions, name), self.http(), self._terminal)
        self._pool.owned.push_async_callback(model.aclose)
        return model
