"""The context window, as local servers report it."""

import pytest

from support.model import Reply, say
from support.model_client import serving

pytestmark = pytest.mark.anyio

INSTANCE = {"id": "org/m1", "config": {"context_length": 8192}}
SERVERS = {
    "has_props": ("/props", {"default_generation_settings": {"n_ctx": 8192}}),
    "has_max_model_len": ("/v1/models", {"data": [{"id": "other"}, {"id": "org/m1", "max_model_len": 8192}]}),
    "has_loaded_instances": ("/api/v1/models", {"models": [{"key": "org/m1", "loaded_instances": [INSTANCE]}]}),
}


@pytest.mark.parametrize("flag", SERVERS)
async def test_the_window_is_taken_from_the_server(flag):
    async with serving("openai-chat", say("ok"), **{flag: True}) as (client, server):
        server.pages.update([SERVERS[flag]])
        await client.ask()
        await client.ask()
    assert client.model.context_window == 8192
    assert ["only 8,192 tokens" in notice for notice in client.heard.notices] == [True]


async def test_the_window_is_known_after_a_first_request_that_overflows():
    async with serving("openai-chat", Reply(["prompt is too long"], status=400), has_props=True) as (client, server):
        server.pages.update([SERVERS["has_props"]])
        await client.failure()
    assert client.model.context_window == 8192
