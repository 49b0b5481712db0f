"""Asks a server about itself. The answer is None if the server is absent, slow or of another kind."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
import msgspec

from acp_protocol.values.base import decode
from acp_runtime.models.errors import Fault
from acp_runtime.models.http import HttpClient
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import Partial

_TIMEOUT_S = 3
_PROPERTIES_LIFE_S = 60
_MAX_BYTES = 8 << 20


class _Listed(Partial):
    id: str
    max_model_len: int | None = None  # vLLM


class _Listing(Partial):
    data: list[_Listed] | None  # Ollama's is null until a model is pulled


class _PlanModel(Partial):
    slug: str
    visibility: str | None = None


class _PlanListing(Partial):
    models: list[_PlanModel]


class _Template(Partial):
    supports_tools: bool = True


class _Generation(Partial):
    n_ctx: int | None = None


class _Properties(Partial):
    chat_template_caps: _Template = msgspec.field(default_factory=_Template)
    default_generation_settings: _Generation = msgspec.field(default_factory=_Generation)


class _Loaded(Partial):
    name: str
    context_length: int | None = None


class _Running(Partial):
    models: list[_Loaded] | None = None


class _InstanceConfig(Partial):
    context_length: int | None = None


class _Instance(Partial):
    id: str
    config: _InstanceConfig


class _Downloaded(Partial):
    key: str
    loaded_instances: tuple[_Instance, ...] = ()


class _Library(Partial):
    models: list[_Downloaded]


class Lookups:
    def __init__(self, http: HttpClient, provider: Provider, key: str = "") -> None:
        self._http = http
        self._provider = provider
        self._last_properties: _Properties | None = None
        self._properties_expire = 0.0
        self._base_url = provider.base_url.strip().partition("?")[0].rstrip("/")
        self._headers = ({"authorization": f"Bearer {key}"} if key else {}) | provider.headers

    async def models(self) -> list[str] | None:
        if self._provider.sign_in_url:  # a ChatGPT plan's list has a shape of its own
            plan = await self._get(f"{self._base_url}/models", _PlanListing)
            return [model.slug for model in plan.models if model.visibility == "list"] if plan else None
        listing = await self._get(f"{self._base_url}/models", _Listing)
        return [model.id for model in listing.data or ()] if listing else None

    async def takes_tools(self) -> bool | None:
        """Return whether llama.cpp's chat template shows tools to the model."""
        properties = await self._properties()
        return properties.chat_template_caps.supports_tools if properties else None

    async def context_window(self) -> int | None:
        """Return the window that llama.cpp was started with. It changes only at a restart, so it is seldom asked."""
        if anyio.current_time() > self._properties_expire:
            await self._properties()
        properties = self._last_properties
        return properties.default_generation_settings.n_ctx if properties else None

    async def loaded_window(self, model: str) -> int | None:
        """Return the window that Ollama gave the model, while the model is in memory."""
        running = await self._get(f"{self._base_url.removesuffix('/v1')}/api/ps", _Running)
        names = model.lower(), f"{model.lower()}:latest"
        loaded = running.models if running and running.models else []
        return next((each.context_length for each in loaded if each.name.lower() in names), None)

    async def listed_window(self, model: str) -> int | None:
        """Return the window that vLLM serves the model with."""
        listing = await self._get(f"{self._base_url}/models", _Listing)
        listed = listing.data if listing and listing.data else []
        return next((each.max_model_len for each in listed if each.id == model), None)

    async def instance_window(self, model: str) -> int | None:
        """Return the window that LM Studio gave the model, while the model is in memory."""
        library = await self._get(f"{self._base_url.removesuffix('/v1')}/api/v1/models", _Library)
        for each in library.models if library else ():
            for instance in each.loaded_instances:
                if model in (instance.id, each.key):
                    return instance.config.context_length
        return None

    def window_source(self, model: str) -> tuple[Callable[[], Awaitable[int | None]], str] | None:
        """Return how to ask this kind of server for a model's window, and advice on making the window larger."""
        if self._provider.has_ps:
            advice = "Ollama cuts what does not fit. Start it with OLLAMA_CONTEXT_LENGTH=64000."
            return partial(self.loaded_window, model), advice
        if self._provider.has_props:
            return self.context_window, "An agent needs more: raise llama.cpp's --ctx-size, or use another model."
        if self._provider.has_max_model_len:
            return partial(self.listed_window, model), "Start vLLM with a larger --max-model-len."
        if self._provider.has_loaded_instances:
            return partial(self.instance_window, model), "Load it in LM Studio with a larger context length."
        return None

    async def _properties(self) -> _Properties | None:
        self._last_properties = await self._get(f"{self._base_url.removesuffix('/v1')}/props", _Properties)
        self._properties_expire = anyio.current_time() + _PROPERTIES_LIFE_S
        return self._last_properties

    async def _get[T](self, url: str, shape: type[T]) -> T | None:
        with (
            anyio.move_on_after(_TIMEOUT_S),
            suppress(Fault, msgspec.DecodeError),
            self._http.get(url, self._headers) as response,
        ):
            body = bytearray()
            await response.read_into(body, _MAX_BYTES)
            if response.status == 200:
                return decode(msgspec.json.Decoder(shape), bytes(body))
        return None
