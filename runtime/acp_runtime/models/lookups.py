"""Asks a server about itself. The answer is None if the server is absent, slow or of another kind."""

from contextlib import suppress

import anyio
import msgspec

from acp_protocol.values.base import decode
from acp_runtime.models.errors import Fault
from acp_runtime.models.http import HttpClient
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import Partial

_TIMEOUT_S = 3
_MAX_BYTES = 8 << 20


class _Listed(Partial):
    id: str


class _Listing(Partial):
    data: list[_Listed] | None  # Ollama's is null until a model is pulled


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


class Lookups:
    def __init__(self, http: HttpClient, provider: Provider, key: str = "") -> None:
        self._http = http
        self._base_url = provider.base_url.strip().partition("?")[0].rstrip("/")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def models(self) -> list[str] | None:
        listing = await self._get(f"{self._base_url}/models", _Listing)
        return [model.id for model in listing.data or ()] if listing else None

    async def takes_tools(self) -> bool | None:
        """Return whether llama.cpp's chat template shows tools to the model."""
        properties = await self._properties()
        return properties.chat_template_caps.supports_tools if properties else None

    async def context_window(self) -> int | None:
        """Return the window that llama.cpp was started with."""
        properties = await self._properties()
        return properties.default_generation_settings.n_ctx if properties else None

    async def loaded_window(self, model: str) -> int | None:
        """Return the window that Ollama gave the model, while the model is in memory."""
        running = await self._get(f"{self._base_url.removesuffix('/v1')}/api/ps", _Running)
        names = model.lower(), f"{model.lower()}:latest"
        loaded = running.models if running and running.models else []
        return next((each.context_length for each in loaded if each.name.lower() in names), None)

    async def _properties(self) -> _Properties | None:
        return await self._get(f"{self._base_url.removesuffix('/v1')}/props", _Properties)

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
