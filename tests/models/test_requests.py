"""What we send, for any history."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.messages import (
    AssistantMessage,
    Image,
    Reasoning,
    Text,
    ToolAnswer,
    ToolMessage,
    ToolUse,
    UserMessage,
)
from acp_runtime.ports.model import Entry
from support.model import APIS, Model, Reply, say
from support.model_client import KEY, NAME, PNG, READ, client_of, serving, user
from support.model_streams import SIGNATURE

pytestmark = pytest.mark.anyio


def exchange(id="call00001", *content, origin=NAME, opaque=None):
    use = ToolUse(id, "read_file", '{"path":"a"}', opaque)
    return AssistantMessage((use,), origin), ToolMessage((ToolAnswer(id, True, content or (Text("alpha"),)),))


async def test_a_conversation_arrives_whole(api):
    history = UserMessage((Text("look"), PNG)), *exchange("call00001", Text("a picture"), PNG), user("and now?")
    async with serving(api, say("ok")) as (client, server):
        await client.ask(*history)
    (request,) = server.requests
    assert (request.body["model"], request.tools) == ("org/m1", ["read_file"])
    assert [item.kind for item in request.items] == [
        "system",
        *["user"] * (1 + (api == "anthropic")),
        "call",
        "result",
        *["user", "assistant"] * (api == "openai-chat"),  # the tool's image, and a reply so that roles alternate
        "user",
    ]
    assert [item.arguments for item in request.items if item.kind == "call"] == [{"path": "a"}]
    assert request.results() == ["a picture"]
    assert sum(item.images for item in request.items) == request.raw.count(PNG.data.encode()) == 2
    assert request.text.endswith("and now?")
    name, value = ("x-api-key", KEY) if api == "anthropic" else ("authorization", f"Bearer {KEY}")
    assert request.headers[name] == value


texts = st.sampled_from(["", " \n", "plain", 'a "quote"\n\\', "\udc80", "é\x00"]).map(Text)
contents = st.lists(texts | st.sampled_from([PNG, Image("", "image/png"), Image("eA==", "image/bmp")]), max_size=3)
arguments = st.sampled_from(["", "{", "[]", "null", '{"a":1}', '{"a":"\\ud800"}', '{"a":' * 500 + "1" + "}" * 500])
uses = st.builds(ToolUse, st.just(""), st.sampled_from(["read_file", "", "a.b c", "x" * 99]), arguments)
foreign = st.just(Reasoning("private", {"type": "thinking", "signature": "private"}))


@st.composite
def histories(draw):
    history = [UserMessage(tuple(draw(contents)))]
    for step in range(draw(st.integers(0, 4))):
        parts = draw(st.lists(texts | foreign | uses, max_size=4))
        parts = [
            ToolUse(f"call{step}{at}", part.name, part.arguments, {"private": 1}) if isinstance(part, ToolUse) else part
            for at, part in enumerate(parts)
        ]
        history.append(message := AssistantMessage(tuple(parts), "other/model"))
        if answers := [ToolAnswer(use.id, draw(st.booleans()), tuple(draw(contents))) for use in message.calls]:
            history.append(ToolMessage(tuple(answers)))
        history += [UserMessage(tuple(each)) for each in draw(st.lists(contents, min_size=not answers, max_size=2))]
    return history


@pytest.fixture(scope="module")
def strict_model():
    with Model(lambda _: say("ok")) as server:
        yield server


@pytest.mark.parametrize("api", APIS)
@given(history=histories(), system=texts, tools=st.sampled_from([(), (READ,)]))
async def test_no_history_is_refused_or_leaks_another_models_reasoning(strict_model, api, history, system, tools):
    async with client_of(strict_model.url, api) as client:
        await client.ask(*history, system=system.text, tools=tools)
    assert b"private" not in strict_model.requests[-1].raw


async def test_reasoning_goes_back_to_its_origin_only(api):
    async with serving(api, Reply(["Sure."], thought="Let me see.")) as (client, server):
        message = (await client.ask()).message
        await client.ask(user("hi"), message, user("go on"))
        await client.ask(user("hi"), AssistantMessage(message.content, "lab/other"), user("go on"))
        await client.ask(user("hi"), AssistantMessage(message.content[:1], NAME), user("it led to nothing"))
    _, same, other, dangling = server.requests
    assert [item.text for item in same.items if item.kind == "reasoning"] == ["Let me see."]
    assert (SIGNATURE.encode() in same.raw) == (api != "openai-chat")
    assert "Sure." in other.text
    for request in (other, dangling):
        assert b"Let me see." not in request.raw
        assert SIGNATURE.encode() not in request.raw


@pytest.mark.parametrize(
    ("api", "complaint"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("openai-responses", "invalid_encrypted_content"),
    ],
)
async def test_a_request_whose_reasoning_is_refused_goes_again_without_it(api, complaint):
    async with serving(api, Reply(["a"], thought="old"), Reply([complaint], status=400), say("b")) as (client, server):
        await client.ask(user("hi"), (await client.ask()).message, user("more"))
    thoughts = [[item.text for item in request.items if item.kind == "reasoning"] for request in server.requests]
    assert thoughts == [[], ["old"], []]


async def test_the_prefix_is_stable_and_each_message_is_encoded_once(api):
    history = [Entry(message) for message in (user("first"), *exchange("call00001"))]
    async with serving(api, say("ok")) as (client, server):
        await client.ask(*history)
        history[0].message = user("would show if it were encoded again")
        await client.ask(*history, *exchange("call00002"))
    first, second = (each.raw.replace(b',"cache_control":{"type":"ephemeral"}', b"") for each in server.requests)
    assert second.startswith(first.removesuffix(b"]}"))


async def test_anthropic_caches_the_prefix_and_the_last_two_ends():
    history = user("go"), *exchange("call00001"), *exchange("call00002"), user("also")
    async with serving("anthropic", say("ok")) as (client, server):
        await client.ask(*history)
        await client.ask(system="")
    body, promptless = (request.body for request in server.requests)
    marked = [block for turn in body["messages"] for block in turn["content"] if "cache_control" in block]
    assert [block.get("tool_use_id") or block["text"] for block in marked] == ["call00001", "also"]
    assert "cache_control" in body["system"][0]
    assert "cache_control" in promptless["tools"][-1]


@pytest.mark.parametrize(
    ("api", "settings", "expected"),
    [
        ("anthropic", {}, {"max_tokens": 32_000}),
        ("anthropic", {"context_window": 8192}, {"max_tokens": 2048}),
        ("anthropic", {"max_output_tokens": 99}, {"max_tokens": 99}),
        ("openai-chat", {}, {"max_tokens": None, "stream_options": {"include_usage": True}}),
        ("openai-chat", {"max_output_tokens": 99, "stream_usage": False}, {"max_tokens": 99, "stream_options": None}),
        ("openai-chat", {"extra_body": {"seed": 1}}, {"seed": 1}),
        ("openai-responses", {}, {"store": False, "prompt_cache_key": None}),
        ("openai-responses", {"prompt_cache_key": True}, {"prompt_cache_key": "s1"}),
    ],
)
async def test_settings_shape_the_request(api, settings, expected):
    async with serving(api, say("ok"), **settings) as (client, server):
        await client.ask()
    assert {name: server.requests[0].body.get(name) for name in expected} == expected


@pytest.mark.parametrize("needed", [False, True])
async def test_fields_that_some_chat_servers_need_are_sent_to_no_others(needed):
    quirks = dict.fromkeys(["needs_reasoning_content", "needs_thought_signature", "needs_reply_after_tools"], needed)
    async with serving("openai-chat", say("ok"), **quirks) as (client, server):
        await client.ask(user("go"), *exchange(origin="other/model", opaque={"a": 1}), user("stop"))
    _, _, assistant, _, after_tool, *_ = server.requests[0].body["messages"]
    assert assistant.get("reasoning_content") == ("" if needed else None)
    assert ("skip_thought_signature_validator" in json.dumps(assistant)) == needed
    assert after_tool["role"] == ("assistant" if needed else "user")
