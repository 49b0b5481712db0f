"""What is kept of the price list must price every request as the list itself does."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from acp_protocol.values.messages import Usage
from acp_runtime.models import pricing
from acp_runtime.models.pricing import tariff_of
from support.model import Reply, event

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()
LISTED = [(provider.id, model) for provider in providers for model in provider.models if model.is_match(model.id)]


def by_the_list(seller, name, usage, at):
    tokens = genai_prices.Usage(**{field: getattr(usage, field) for field in usage.__struct_fields__})
    when = datetime.fromtimestamp(at, UTC)
    return float(genai_prices.calc_price(tokens, name, provider_id=seller, genai_request_timestamp=when).total_price)


def some_usage(chance, taken_in):
    read = chance.randint(0, taken_in)
    return Usage(taken_in, chance.randint(0, 64_000), read, chance.randint(0, taken_in - read))


async def cost_of(prices, model, usage):
    await prices.learn(model)
    return prices.charge(model, usage).cost_usd


def test_a_tariff_agrees_with_the_list_on_both_sides_of_each_tier():
    chance, tiered = random.Random(1), 0
    unusual = [each for each in LISTED if "Tiered" in repr(each[1].prices) or "requests" in repr(each[1].prices)]
    for seller, model in [*chance.sample(unusual, 60), *chance.sample(LISTED, 60)]:
        tariff = tariff_of(f"{seller}/{model.id}", NOON)
        tiered += len(tariff.tiers) > 1
        edges = [tier.from_input + step for tier in tariff.tiers[1:] for step in (-1, 0)]
        for taken_in in (0, *edges, chance.randint(1, 100_000), 2_000_000):
            usage = some_usage(chance, taken_in)
            assert tariff.cost_usd(usage) == pytest.approx(by_the_list(seller, model.id, usage, NOON)), model.id
    assert tiered > 10


def test_a_tariff_lapses_before_its_price_changes():
    chance, usage = random.Random(2), Usage(1000, 1000, 300, 200)
    changing = [each for each in LISTED if isinstance(each[1].prices, list)]
    off_peak = [each for each in changing if "TimeOfDate" in repr(each[1].prices)]
    assert off_peak
    for seller, model in [*off_peak * 4, *chance.sample(changing, 40)]:
        at = NOON + chance.uniform(-400, 400) * 86_400
        tariff = tariff_of(f"{seller}/{model.id}", at)
        end = tariff.until or at + 1000 * 86_400
        assert end > at
        for later in (chance.uniform(at, end), end - 1):
            assert tariff.cost_usd(usage) == pytest.approx(by_the_list(seller, model.id, usage, later)), model.id


def test_a_gateway_has_the_makers_price_and_an_unknown_model_none():
    assert tariff_of("gateway/openai/gpt-4o", NOON) == tariff_of("openai/gpt-4o", NOON)
    assert tariff_of("openai/gpt-4o", NOON).cost_usd(Usage(1_000_000, 0)) == 2.5
    assert tariff_of("gateway/home-made", NOON).cost_usd(Usage(1, 1)) is None


@pytest.mark.anyio
async def test_a_kept_tariff_serves_until_it_lapses(tmp_path):
    async def cost():
        return await cost_of(pricing.PriceList(str(file), (), {}), "openai/gpt-4o", Usage(1_000_000, 0))

    file = tmp_path / "known-models.json"
    assert await cost() == 2.5
    file.write_text(file.read_text().replace('"request":0.0', '"request":1.0'))
    assert await cost() == 3.5
    file.write_text(file.read_text().replace('"until":null', '"until":1.0'))
    assert await cost() == 2.5


@pytest.mark.anyio
async def test_lists_that_share_a_file_keep_each_others_models(tmp_path):
    first, second, later = (pricing.PriceList(str(tmp_path / "known-models.json"), (), {}) for _ in range(3))
    assert second.context_window("openai/gpt-4o") is None
    await first.learn("openai/gpt-4o")
    await second.learn("openai/gpt-4o-mini")
    assert later.context_window("openai/gpt-4o") == later.context_window("openai/gpt-4o-mini") == 128_000


@pytest.mark.anyio
async def test_the_free_variant_of_a_paid_model_costs_nothing(tmp_path):
    prices, paid = pricing.PriceList(str(tmp_path / "prices"), (), {}), "openrouter/deepseek/deepseek-v4-flash"
    assert await cost_of(prices, paid, Usage(1000, 1000))
    assert not await cost_of(prices, f"{paid}:free", Usage(1000, 1000))


def test_writes_to_the_hour_cache_cost_twice_the_input_price(rig):
    counts = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}
    frames = [
        event("message_start", message={"usage": counts}),
        event("content_block_start", index=0, content_block={"type": "text", "text": "ok"}),
        event("message_delta", delta={"stop_reason": "end_turn"}),
    ]
    rig.configure(api="anthropic", model="lab/claude-haiku-4-5")  # $1 a million tokens of input
    agent, session = rig.open()
    rig.turn(agent, session, Reply(raw=frames))
    cost = agent.updates("usage_update")[-1]["cost"]["amount"]
    assert cost == pytest.approx((400 * 1.25 + 600 * 2) / 1e6)
