"""A model's tariff, found by having genai-prices price a few requests. So its rules stay its own. These calls block."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

from genai_prices import Usage, calc_price
from genai_prices.types import ModelInfo, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from acp_runtime.models.pricing import Rates, Tariff


def tariff_of(model: str, at: float) -> Tariff:
    """By the provider's own list or, for a gateway that has none, by that of the model's maker."""
    provider, _, name = model.partition("/")
    for seller, listed_as in ((provider, name), (None, name.rpartition("/")[2])):
        with suppress(LookupError, ValueError):
            return _tariff(seller, listed_as, datetime.fromtimestamp(at, UTC))
    return Tariff(())


def _tariff(seller: str | None, name: str, now: datetime) -> Tariff:
    def cost(**tokens: int) -> Decimal:
        return listed.model.calc_price(Usage(**tokens), listed.provider, genai_request_timestamp=now).total_price

    listed = calc_price(Usage(input_tokens=0), name, provider_id=seller, genai_request_timestamp=now)
    tiered = (price for price in vars(listed.model_price).values() if isinstance(price, TieredPrices))
    starts = sorted({0, *(tier.start + 1 for price in tiered for tier in price.tiers)})
    until = min((change.timestamp() for change in _changes(listed.model, now) if change > now), default=None)
    return Tariff(tuple(_rates(cost, start) for start in starts), listed.model.context_window, until)


def _rates(cost: Callable[..., Decimal], start: int) -> Rates:
    """Each is what one more token of its kind adds to the smallest request of the tier."""
    least = cost(input_tokens=start)
    fresh = cost(input_tokens=start + 1) - least
    read = cost(input_tokens=start + 1, cache_read_tokens=1) - least
    written = cost(input_tokens=start + 1, cache_write_tokens=1) - least
    output = cost(input_tokens=start, output_tokens=1) - least
    return Rates(start, *map(float, (least - start * fresh, fresh, read, written, output)))


def _changes(model: ModelInfo, now: datetime) -> Iterator[datetime]:
    """The days on which new prices begin, and the edges of off-peak hours around now."""
    for price in model.prices if isinstance(model.prices, list) else ():
        match price.constraint:
            case StartDateConstraint(start_date=day):
                yield datetime.combine(day, time(), UTC)
            case TimeOfDateConstraint(start_time=start, end_time=end):
                for edge in (start, end):
                    today = datetime.combine(now.date(), edge, edge.tzinfo or UTC)
                    yield from (today + timedelta(days) for days in (-1, 0, 1, 2))
