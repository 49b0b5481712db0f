"""Our requests and the fake model's streams, held against the vendors' own SDKs."""

import json
from collections.abc import Iterator

import pytest
from anthropic.types import RawMessageStreamEvent, message_create_params
from openai.types.chat import ChatCompletionChunk, completion_create_params
from openai.types.responses import ResponseStreamEvent, response_create_params
from pydantic import TypeAdapter

from acp_protocol.values.messages import Text, ToolAnswer, ToolMessage, UserMessage
from support.model import Reply
from support.model_client import PNG, serving, user
from support.model_streams import STREAMS

PARAMS = {
    "openai-chat": completion_create_params.CompletionCreateParamsStreaming,
    "openai-responses": response_create_params.ResponseCreateParamsStreaming,
    "anthropic": message_create_params.MessageCreateParamsStreaming,
}
EVENTS = {
    "openai-chat": ChatCompletionChunk,
    "openai-responses": ResponseStreamEvent,
    "anthropic": RawMessageStreamEvent,
}


def forced(value):
    """pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {name: forced(each) for name, each in value.items()}
    return [forced(each) for each in value] if isinstance(value, list | Iterator) else value


@pytest.mark.anyio
async def test_a_request_has_the_official_fields_and_no_others(api):
    thought = "" if api == "openai-chat" else "Hm."  # in Chat Completions it is an extension
    reply = Reply(["Looking."], [("read_file", {"path": "a"}), ("read_file", "{")], thought=thought)
    async with serving(api, reply, max_output_tokens=999, prompt_cache_key=True) as (client, server):
        message = (await client.ask()).message
        first, second = message.calls
        answers = ToolAnswer(first.id, True, (Text("a"), PNG)), ToolAnswer(second.id, False, (Text("no"),))
        await client.ask(UserMessage((Text("see"), PNG)), message, ToolMessage(answers), user("more"), effort="low")
    body, params = server.requests[1].body, TypeAdapter(PARAMS[api])
    assert forced(params.validate_python(body)) == body  # it drops the fields that it does not know


@pytest.mark.anyio
async def test_an_effort_is_sent_only_when_it_is_chosen(api):
    async with serving(api, Reply(["ok"])) as (client, server):
        await client.ask()
        await client.ask(effort="high")
    plain, chosen = (request.raw for request in server.requests)
    assert (b"effort" in plain, b'effort":"high"' in chosen) == (False, True)


@pytest.mark.anyio
async def test_a_chosen_effort_joins_the_configured_reasoning():
    extra = {"reasoning": {"effort": "high", "summary": "auto"}}
    async with serving("openai-responses", Reply(["ok"]), extra_body=extra) as (client, server):
        await client.ask(effort="low")
    assert server.requests[0].body["reasoning"] == {"effort": "low", "summary": "auto"}


def test_the_fake_streams_official_events(api):
    events = TypeAdapter(EVENTS[api])
    for stop in ("completed", "max_tokens", "refusal"):
        for frame in STREAMS[api](Reply(["a"], [("f", {})], thought="b", stop=stop)):
            if (data := frame.partition(b"data: ")[2].strip()) != b"[DONE]":
                events.validate_python(json.loads(data))
