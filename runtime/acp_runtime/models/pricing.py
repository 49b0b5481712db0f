"""What model calls cost, and the prices and context windows of known models, from genai-prices.

That list takes longer to load than the whole server, and half as much memory again. So it loads after a model's first
reply, and what it says of that model is kept on disk until the list or the price changes.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
lazy from datetime import UTC, datetime, timedelta
lazy from decimal import Decimal
lazy from importlib.util import find_spec

import anyio
import anyio.to_thread
import msgspec
from msgspec import Struct
lazy import genai_prices
lazy from genai_prices.types import ModelInfo, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from acp_protocol.values.messages import Usage
from acp_runtime.models.providers import Price
from acp_runtime.ports.prices import Charge

# For a model whose price nobody has given. It is that of a flagship model, so that a limit is reached early, not late.
CAUTIOUS_PRICE = Price(input=5, output=25, cache_read=0.5, cache_write=6.25)
_SMALLEST_PRICE_STEP = 128_000  # staying below a lower one would cost an agent too much of its context


class Rates(Struct, frozen=True):
    """Dollars for each token, and for the request itself, when it has at least `from_input` tokens of input."""

    from_input: int
    request: float
    input: float
    cache_read: float
    cache_write: float
    hour_cache_write: float
    output: float


class Tariff(Struct, frozen=True):
    tiers: tuple[Rates, ...]  # ascending, and none for a model that is not listed
    context_window: int | None = None
    until: float | None = None  # when the price may change, in seconds since 1970

    def cost_usd(self, usage: Usage, hour_cache: int = 0) -> float | None:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        total_input = max(usage.input_tokens, read + written)
        if (rates := next((each for each in reversed(self.tiers) if total_input >= each.from_input), None)) is None:
            return None
        for_input = (total_input - read - written) * rates.input + read * rates.cache_read + written * rates.cache_write
        for_input += min(hour_cache, written) * (rates.hour_cache_write - rates.cache_write)
        return round(rates.request + for_input + usage.output_tokens * rates.output, 12)


def _cost_at(price: Price, usage: Usage, hour_cache: int) -> float | None:
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    hour_cache_write = max(cache_write, 2 * price.input)  # as Anthropic charges
    per_token = (dollars / 1e6 for dollars in (price.input, cache_read, cache_write, hour_cache_write, price.output))
    return Tariff((Rates(0, 0, *per_token),)).cost_usd(usage, hour_cache)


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

    def price_step(self, model: str) -> int | None:
        tariff = self._known().models.get(model)
        if tariff is None or self._is_free(model) or model.partition("/")[0] in self._prices:
            return None
        steps = (tier.from_input for below, tier in pairwise(tariff.tiers) if tier.input > below.input)
        return next((step for step in steps if step >= _SMALLEST_PRICE_STEP), None)

    async def learn(self, model: str) -> None:
        """Load what the list says of a model, unless that is known or the model is free."""
        if self._is_free(model):
            return
        async with self._loading:
            if not self._is_current(model):
                self._known().models |= self._read().models  # another process may have added to it
            if not self._is_current(model):
                self._known().models[model] = await anyio.to_thread.run_sync(tariff_of, model, time.time())
                with suppress(OSError), open(self._cache_file, "wb") as file:  # a torn file reads as an empty cache
                    file.write(msgspec.json.encode(self._known()))

    def charge(
        self, model: str, usage: Usage, reported: float | None = None, *, guessed: bool = False, hour_cache: int = 0
    ) -> Charge:
        """Price a call by the provider's report, the settings, what was learnt from the list, or else cautiously.

        `guessed` says that the tokens are our estimate and not the provider's count.
        """
        if reported is not None:
            return Charge(usage, reported)
        if price := self._prices.get(model.partition("/")[0]):
            return Charge(usage, _cost_at(price, usage, hour_cache), guessed)
        if self._is_free(model):
            return Charge(usage)
        tariff = self._known().models.get(model)
        if tariff and (listed := tariff.cost_usd(usage, hour_cache)) is not None:
            return Charge(usage, listed, guessed)
        return Charge(usage, _cost_at(CAUTIOUS_PRICE, usage, hour_cache), estimated=True)

    def _is_free(self, model: str) -> bool:
        return model.partition("/")[0] in self._free_providers or model.endswith(":free")  # as OpenRouter marks them

    def _is_current(self, model: str) -> bool:
        tariff = self._known().models.get(model)
        return tariff is not None and (tariff.until is None or time.time() < tariff.until)

    def _known(self) -> _Cache:
        self._cache = self._cache or self._read()
        return self._cache

    def _read(self) -> _Cache:
        edition = _list_version()
        with suppress(OSError, msgspec.DecodeError), open(self._cache_file, "rb") as file:
            if (stored := msgspec.json.decode(file.read(), type=_Cache)).edition == edition:
                return stored
        return _Cache(edition)


def _list_version() -> int:
    spec = find_spec("genai_prices")
    assert spec
    assert spec.origin
    return os.stat(spec.origin).st_mtime_ns


def tariff_of(model: str, at: float) -> Tariff:
    """Return a model's tariff from the provider's price list or, for a gateway that has none, from the maker's.

    It blocks while the list loads.
    """
    provider, _, name = model.partition("/")
    for seller, listed_as in ((provider, name), (None, name.rpartition("/")[2])):
        with suppress(LookupError, ValueError):
            return _tariff(seller, listed_as, datetime.fromtimestamp(at, UTC))
    return Tariff(())


def _tariff(seller: str | None, name: str, now: datetime) -> Tariff:
    """Derive a tariff by having genai-prices price a few requests, so that its rules are not repeated here."""

    def cost(**tokens: int) -> Decimal:
        return listed.model.calc_price(
            genai_prices.Usage(**tokens), listed.provider, genai_request_timestamp=now
        ).total_price

    listed = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=0), name, provider_id=seller, genai_request_timestamp=now
    )
    tiered = (price for price in vars(listed.model_price).values() if isinstance(price, TieredPrices))
    starts = sorted({0, *(tier.start + 1 for price in tiered for tier in price.tiers)})
    until = min((change.timestamp() for change in _price_changes(listed.model, now) if change > now), default=None)
    return Tariff(tuple(_rates(cost, start) for start in starts), listed.model.context_window, until)


def _rates(cost: Callable[..., Decimal], start: int) -> Rates:
    """Return a tier's rates. Each is what one more token of its kind adds to the tier's smallest request."""
    least = cost(input_tokens=start)
    fresh = cost(input_tokens=start + 1) - least
    read = cost(input_tokens=start + 1, cache_read_tokens=1) - least
    written = cost(input_tokens=start + 1, cache_write_tokens=1) - least
    for_an_hour = cost(input_tokens=start + 1, cache_write_tokens=1, cache_write_1h_tokens=1) - least
    output = cost(input_tokens=start, output_tokens=1) - least
    return Rates(start, *map(float, (least - start * fresh, fresh, read, written, for_an_hour, output)))


def _price_changes(model: ModelInfo, now: datetime) -> Iterator[datetime]:
    """Yield the days on which new prices begin, and the starts and ends of off-peak hours around now."""
    for price in model.prices if isinstance(model.prices, list) else ():
        match price.constraint:
            case StartDateConstraint(start_date=day):
                yield datetime(day.year, day.month, day.day, tzinfo=UTC)
            case TimeOfDateConstraint(start_time=start, end_time=end):
                for edge in (start, end):
                    today = datetime.combine(now.date(), edge, edge.tzinfo or UTC)
                    yield from (today + timedelta(days) for days in (-1, 0, 1, 2))
