"""What model calls cost, and the prices and context windows of known models, from genai-prices.

That list takes longer to load than the whole server, and half as much memory again. So it loads after a model's first
reply, and what it says of that model is kept on disk until the list or the price changes.
"""

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
lazy from importlib.util import find_spec

import anyio
import anyio.to_thread
import msgspec
from msgspec import Struct

from acp_protocol.values.messages import Usage
from acp_runtime.models.providers import Price
from acp_runtime.ports.prices import Charge
lazy from acp_runtime.models.price_lookup import tariff_of

# For a model whose price nobody has given. It is that of a flagship model, so that a limit is reached early, not late.
CAUTIOUS_PRICE = Price(input=5, output=25, cache_read=0.5, cache_write=6.25)


class Rates(Struct, frozen=True):
    """In dollars, for a request with at least `from_input` tokens of input. All but `request` are for one token."""

    from_input: int
    request: float
    input: float
    cache_read: float
    cache_write: float
    output: float


class Tariff(Struct, frozen=True):
    tiers: tuple[Rates, ...]  # ascending, and none for a model that is not listed
    context_window: int | None = None
    until: float | None = None  # when the price may change, in seconds since 1970

    def cost_usd(self, usage: Usage) -> float | None:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        taken_in = max(usage.input_tokens, read + written)
        if (rates := next((each for each in reversed(self.tiers) if taken_in >= each.from_input), None)) is None:
            return None
        for_input = (taken_in - read - written) * rates.input + read * rates.cache_read + written * rates.cache_write
        return round(rates.request + for_input + usage.output_tokens * rates.output, 12)


def _cost_at(price: Price, usage: Usage) -> float | None:
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    per_token = (dollars / 1e6 for dollars in (price.input, cache_read, cache_write, price.output))
    return Tariff((Rates(0, 0, *per_token),)).cost_usd(usage)


class _Cache(Struct):
    edition: int  # of the list that it was made from
    models: dict[str, Tariff] = {}


class PriceList:
    def __init__(self, cache_file: str, free_providers: Collection[str], prices: Mapping[str, Price]) -> None:
        """`prices` are those in the settings, by provider."""
        self._cache_file, self._free_providers, self._prices = cache_file, free_providers, prices
        self._cache: _Cache | None = None
        self._loading = anyio.Lock(fast_acquire=True)

    def context_window(self, model: str) -> int | None:
        tariff = self._known().models.get(model)
        return tariff.context_window if tariff else None

    async def learn(self, model: str) -> None:
        """Load what the list says of a model, unless that is known or the model is free."""
        if self._is_free(model):
            return
        async with self._loading:
            if not self._holds(model):
                self._known().models |= self._read().models  # another process may have added to it
            if not self._holds(model):
                self._known().models[model] = await anyio.to_thread.run_sync(_look_up, model)
                with suppress(OSError), open(self._cache_file, "wb") as file:  # a torn file reads as an empty cache
                    file.write(msgspec.json.encode(self._known()))

    def charge(self, model: str, usage: Usage, reported: float | None = None, *, guessed: bool = False) -> Charge:
        """Price a call by the provider's report, the settings, what was learnt from the list, or else cautiously.

        `guessed` says that the tokens are our estimate and not the provider's count.
        """
        if reported is not None:
            return Charge(usage, reported)
        if price := self._prices.get(model.partition("/")[0]):
            return Charge(usage, _cost_at(price, usage), guessed)
        if self._is_free(model):
            return Charge(usage)
        tariff = self._known().models.get(model)
        if tariff and (listed := tariff.cost_usd(usage)) is not None:
            return Charge(usage, listed, guessed)
        return Charge(usage, _cost_at(CAUTIOUS_PRICE, usage), estimated=True)

    def _is_free(self, model: str) -> bool:
        return model.partition("/")[0] in self._free_providers or model.endswith(":free")  # as OpenRouter marks them

    def _holds(self, model: str) -> bool:
        tariff = self._known().models.get(model)
        return tariff is not None and (tariff.until is None or time.time() < tariff.until)

    def _known(self) -> _Cache:
        self._cache = self._cache or self._read()
        return self._cache

    def _read(self) -> _Cache:
        edition = _edition()
        with suppress(OSError, msgspec.DecodeError), open(self._cache_file, "rb") as file:
            if (stored := msgspec.json.decode(file.read(), type=_Cache)).edition == edition:
                return stored
        return _Cache(edition)


def _edition() -> int:
    spec = find_spec("genai_prices")
    assert spec
    assert spec.origin
    return os.stat(spec.origin).st_mtime_ns


def _look_up(model: str) -> Tariff:
    return tariff_of(model, time.time())
