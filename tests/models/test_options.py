"""Thoughts, efforts and other settings that only some models take."""

import time

import pytest

from support.model import Reply, say
from support.model_client import serving

pytestmark = pytest.mark.anyio


def effort_in(request):
    body = request.body
    return body.get("reasoning_effort") or (body.get("output_config") or body.get("reasoning") or {}).get("effort")


@pytest.mark.parametrize(("api", "name"), [("anthropic", "lab/claude-sonnet-5-6"), ("openai-responses", "lab/gpt-6")])
async def test_thoughts_are_asked_for(api, name):
    async with serving(api, Reply(["ok"], thought="Hm."), name=name) as (client, _):
        await client.ask()
    assert client.heard.thoughts == "Hm."


@pytest.mark.parametrize(("effort", "level"), [(None, {}), ("max", {"thinking_level": "high"})])
async def test_gemini_is_asked_for_thoughts_and_effort_in_one_field(effort, level):
    reply = Reply(["<thought>Hm.", "</thought>Yes."])
    async with serving("openai-chat", reply, name="lab/gemini-4", gemini_dialect=True) as (client, server):
        await client.ask(effort=effort)
    assert server.requests[0].body["extra_body"] == {"google": {"thinking_config": {"include_thoughts": True, **level}}}
    assert (client.heard.thoughts, client.heard.said, server.refusals) == ("Hm.", "Yes.", [])


@pytest.mark.parametrize(
    ("api", "model", "asked", "sent"),
    [
        ("anthropic", "claude-haiku-4-5", "high", None),
        ("anthropic", "claude-haiku-5-5", "xhigh", "xhigh"),
        ("anthropic", "claude-opus-4-5", "max", "high"),
        ("anthropic", "claude-opus-4-8", "xhigh", "xhigh"),
        ("anthropic", "claude-sonnet-4-6", "xhigh", "high"),
        ("anthropic", "claude-sonnet-4-6", "max", "max"),
        ("openai-responses", "gpt-4o", "low", None),
    ],
)
async def test_a_known_model_is_sent_no_setting_that_it_refuses(api, model, asked, sent):
    async with serving(api, say("ok"), name=f"lab/{model}") as (client, server):
        await client.ask(effort=asked)
    assert (effort_in(server.requests[0]), server.refusals) == (sent, [])


async def test_a_refused_effort_is_lowered_and_not_tried_again():
    async with serving("openai-responses", say("ok"), name="lab/gpt-5") as (client, server):
        await client.ask(effort="max")
        await client.ask(effort="max")
    assert ([*map(effort_in, server.requests)], server.rejected) == (["high", "high"], 2)
    assert client.heard.notices == ["lab/gpt-5 does not take the effort max, so high is used."]


async def test_an_organization_that_may_not_see_thoughts_keeps_its_effort():
    refusal = Reply(["Your organization must be verified to generate reasoning summaries."], status=400)
    async with serving("openai-responses", refusal, say("ok")) as (client, server):
        await client.ask(effort="low")
        await client.ask(effort="low")
    assert [each.body["reasoning"] for each in server.requests[1:]] == [{"effort": "low"}] * 2


async def test_a_setting_stays_if_leaving_it_out_did_not_help():
    refusal = Reply(["Something about thinking is wrong."], status=400)
    async with serving("anthropic", refusal, refusal, say("ok")) as (client, server):
        await client.failure()
        await client.ask()
    assert ["thinking" in each.body for each in server.requests] == [True, False, True]


@pytest.mark.parametrize(("pause_s", "switches"), [(200, False), (600, True), (4000, False)])
async def test_a_session_uses_the_hour_cache_after_a_pause_that_it_would_have_outlasted(monkeypatch, pause_s, switches):
    async with serving("anthropic", say("ok")) as (client, server):
        for now in 0, pause_s, pause_s + 1:
            monkeypatch.setattr(time, "time", lambda now=now: now)
            await client.ask()
    assert [request.raw.count(b'"ttl":"1h"') for request in server.requests] == [0, 2 * switches, 2 * switches]
