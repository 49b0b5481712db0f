"""What we make of a stream, in every dialect."""

import json

import pytest

from acp_protocol.values.messages import Reasoning, Text, ToolAnswer, ToolMessage, ToolUse, Usage, text_of
from support.model import Reply, chat_chunk, event, say, sse
from support.model_client import NAME, serving, user

pytestmark = pytest.mark.anyio

DONE = sse("[DONE]")
A, B = '{"path":"a"}', '{"path":"b"}'


def calls_of(completion):
    return [(call.name, call.arguments) for call in completion.message.calls]


async def completion_of(api, *frames):
    async with serving(api, Reply(raw=frames)) as (client, _):
        return await client.ask()


async def replay_of(api, *frames):
    """The request that follows this reply."""
    async with serving(api, Reply(raw=frames), say("ok")) as (client, server):
        message = (await client.ask()).message
        answers = tuple(ToolAnswer(call.id, True, (Text("done"),)) for call in message.calls)
        await client.ask(user("hi"), message, ToolMessage(answers) if answers else user("more"))
    return server.requests[1].body


async def test_text_reasoning_calls_and_usage(api):
    reply = Reply(["Hé", "llo"], [("read_file", A), ("glob", "{broken")], thought="Hm.", usage=(900, 42), cached=800)
    async with serving(api, reply) as (client, _):
        completion = await client.ask()
    thought, text, *_ = completion.message.content
    assert (type(thought), thought.text, text) == (Reasoning, "Hm.", Text("Héllo"))
    assert (client.heard.thoughts, client.heard.said) == ("Hm.", "Héllo")
    assert calls_of(completion) == [("read_file", A), ("glob", "{broken")]
    assert (completion.usage, completion.stop_reason) == (Usage(900, 42, 800), "completed")
    assert completion.message.origin == NAME


async def test_an_empty_reply_is_returned_as_it_is(api):
    async with serving(api, Reply()) as (client, _):
        completion = await client.ask()
    assert (completion.message.content, completion.stop_reason) == ((), "completed")


@pytest.mark.parametrize("last", ['{"path":"cu', '{"path":"closed by the server"}', ""])
async def test_a_call_cut_off_by_the_token_limit_is_dropped(api, last):
    async with serving(api, Reply(["So"], [("f", A), ("g", last)], stop="max_tokens")) as (client, _):
        completion = await client.ask()
    assert (completion.stop_reason, calls_of(completion)) == ("max_tokens", [("f", A)])


async def test_a_refusal_makes_no_call(api):
    async with serving(api, Reply(["No"], [("f", A)], stop="refusal")) as (client, _):
        completion = await client.ask()
    assert (completion.stop_reason, completion.message.content) == ("refusal", (Text("No"),))


async def test_megabytes_in_one_event(api):
    text = "é" * 700_000
    async with serving(api, say(text)) as (client, _):
        assert (await client.ask()).message.content == (Text(text),)


async def test_broken_unicode_is_replaced():
    frames = (
        rb'data: {"choices":[{"delta":{"content":"a\ud83d"}}]}',
        b'data: {"choices":[{"delta":{"content":"\xff"}}]}',
    )
    completion = await completion_of("openai-chat", b"\n\n".join((*frames, DONE)))
    assert text_of(completion.message.content) == "a\ufffd\ufffd"


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


PIECES = {
    "interleaved": [piece("", "f", index=0), piece("", "f", index=1), piece(A, index=0), piece(B, index=1)],
    "index always zero": [piece(A, "f", index=0, id="1"), piece(B, "f", index=0, id="2")],
    "no index": [piece(A[:3], "f", id="1"), piece(A[3:]), piece(B[:3], "f", id="2"), piece(B[3:])],
    "no index, interleaved": [piece("", "f", id="1"), piece("", "f", id="2"), piece(A, id="1"), piece(B, id="2")],
    "empty ids": [piece(A, "f", index=0, id=""), piece(B, "f", index=0, id="")],
    "one id, two indexes": [piece(A, "f", index=0, id="1"), piece(B, "f", index=1, id="1")],
    "one id, one index": [piece(each, "f", index=0, id="1") for each in ("", A, "", B)],
    "a new id on each piece": [piece("", "f", index=0, id="1"), piece(A, index=0, id="2"), piece(B, "f", index=1)],
    "the name on each piece": [piece(each, "f", index=0, id="1") for each in (A[:3], A[3:], B[:3], B[3:], "")],
    "objects": [piece(json.loads(A), "f", index=0), piece(json.loads(B), "f", index=1)],
}


@pytest.mark.parametrize("pieces", PIECES.values(), ids=PIECES)
async def test_chat_calls_are_told_apart_and_do_not_depend_on_the_finish_reason(pieces):
    frames = [chat_chunk({"tool_calls": [each]}) for each in pieces]
    assert calls_of(await completion_of("openai-chat", *frames, chat_chunk({}, "stop"), DONE)) == [("f", A), ("f", B)]


async def test_arguments_in_very_many_pieces():
    first, more, last = (chat_chunk({"tool_calls": [piece(each, "f", index=0)]}) for each in ('{"a":"', "x}", '"}'))
    completion = await completion_of("openai-chat", first + more * 50_000 + last + DONE)
    assert calls_of(completion) == [("f", '{"a":"' + "x}" * 50_000 + '"}')]


@pytest.mark.parametrize("end", [[chat_chunk({}, "stop")], [DONE], [b"data: [DONE]\n"]])
async def test_chat_needs_no_choices_no_usage_and_only_one_sign_of_its_end(end):
    completion = await completion_of("openai-chat", sse({}), sse({"choices": None}), chat_chunk({"content": "a"}), *end)
    assert (completion.message.content, completion.usage) == ((Text("a"),), None)


async def test_chat_refusal_text_is_shown():
    completion = await completion_of("openai-chat", chat_chunk({"refusal": "No."}, "stop"), DONE)
    assert (completion.stop_reason, completion.message.content) == ("refusal", (Text("No."),))


async def test_geminis_signature_goes_back_and_its_thinking_is_counted():
    signed = {"google": {"thought_signature": "abc"}}
    usage = sse({"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 65}})
    frames = chat_chunk({"tool_calls": [piece(A, "f", id="1", extra_content=signed)]}, "stop"), usage
    assert (await replay_of("openai-chat", *frames))["messages"][2]["tool_calls"][0]["extra_content"] == signed
    assert (await completion_of("openai-chat", *frames)).usage == Usage(10, 55)


async def test_openrouters_reasoning_blocks_go_back_whole():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x", "index": 0}
    details = {**text, "text": "a", "signature": ""}, {**text, "text": "b"}, {**text, "signature": "s"}, sealed
    frames = [chat_chunk({"reasoning": each.get("text"), "reasoning_details": [each]}) for each in details]
    body = await replay_of("openai-chat", *frames, chat_chunk({"content": "ok"}, "stop"))
    whole = [{**text, "text": "ab", "signature": "s"}, sealed]
    assert body["messages"][2] == {"role": "assistant", "content": "ok", "reasoning_details": whole}


CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": A}
MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}


def finished(*items):
    return [event("response.output_item.done", item=item) for item in items]


def completed(**response):
    return event("response.completed", response=response)


@pytest.mark.parametrize(
    "frames",
    [
        [event("response.output_text.delta", delta="Hi"), *finished(MESSAGE, CALL), completed()],
        [event("response.output_text.delta", delta="Hi"), *finished(CALL), completed(output=[])],
        [event("response.novelty.delta", delta={}), completed(output=[MESSAGE, {"type": "novelty"}, CALL])],
    ],
)
async def test_responses_needs_no_indexes_or_ids_and_each_thing_only_once(frames):
    async with serving("openai-responses", Reply(raw=frames)) as (client, _):
        assert (await client.ask()).message.content == (Text("Hi"), ToolUse("1", "f", A))
    assert client.heard.said == "Hi"


async def test_responses_that_used_every_token_were_cut_off_whatever_they_say():
    async with serving("openai-responses", Reply(calls=[("f", "{")], usage=(1, 16)), max_output_tokens=16) as (
        client,
        _,
    ):
        completion = await client.ask()
    assert (completion.stop_reason, calls_of(completion)) == ("max_tokens", [])


async def test_responses_gets_its_phase_back_but_no_reasoning_that_it_did_not_keep():
    unsealed = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]}
    body = await replay_of("openai-responses", *finished(unsealed, {**MESSAGE, "phase": "commentary"}), completed())
    assert body["input"][1:-1] == [{"type": "message", "role": "assistant", "content": "Hi", "phase": "commentary"}]


async def test_anthropics_hidden_thinking_goes_back_and_its_cache_writes_are_counted():
    blocks = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    ]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    frames = [
        event("message_start", message={"usage": usage}),
        event("ping"),
        *(event("content_block_start", index=at, content_block=block) for at, block in enumerate(blocks)),
        event("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 7, "input_tokens": None}),
    ]
    assert (await replay_of("anthropic", *frames))["messages"][1]["content"] == blocks
    assert (await completion_of("anthropic", *frames)).usage == Usage(321, 7, 20, 300)


async def test_text_in_a_block_of_another_type_is_kept_as_text():
    completion = await completion_of(
        "anthropic",
        event("content_block_start", index=0, content_block={"type": "tool_use", "id": "1", "name": "f"}),
        event("content_block_delta", index=0, delta={"thinking": "Hm."}),
        event("content_block_delta", index=0, delta={"text": "Look."}),
        event("content_block_delta", index=0, delta={"partial_json": A}),
        event("message_delta", delta={"stop_reason": "tool_use"}),
    )
    assert completion.message.content == (Reasoning("Hm."), Text("Look."), ToolUse("1", "f", A))


async def test_counts_of_tokens_cannot_be_negative_endless_or_less_than_their_parts(api):
    async with serving(api, Reply(["a"], usage=(-100, 10**400), cached=7)) as (client, _):
        usage = (await client.ask()).usage
    assert (usage.input_tokens, usage.cache_read_tokens) == (7, 7)
    assert 0 < usage.output_tokens < 2**53


async def test_opaque_data_that_could_not_be_encoded_again_is_refused():
    details = json.loads('{"a":' * 100 + "0" + "}" * 100)
    frame = chat_chunk({"reasoning_details": [details], "content": "a"}, "stop")
    async with serving("openai-chat", Reply(raw=[frame])) as (client, _):
        assert "nested too deeply" in (await client.failure()).message


async def test_content_as_a_list_of_parts_is_read_and_goes_back_as_one():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    text = {"type": "text", "text": "Yes."}
    frames = (
        chat_chunk({"content": [thinking, {"type": "reference", "text": 1}]}),
        chat_chunk({"content": [text]}, "stop"),
    )
    assert [part.text for part in (await completion_of("openai-chat", *frames)).message.content] == ["Hm.", "Yes."]
    assert (await replay_of("openai-chat", *frames))["messages"][2]["content"] == [thinking, text]


@pytest.mark.parametrize(
    ("written", "thought", "said"),
    [
        ("\n<think>a < b</think>\n\n  Yes.", "a < b", "  Yes."),
        ("<think>never closed </th", "never closed </th", ""),
        ("Use <think> tags.</think>", "", "Use <think> tags.</think>"),
        ("<thin", "", "<thin"),
    ],
)
async def test_think_tags_that_open_a_reply_are_thoughts_however_they_are_cut(written, thought, said):
    for chunks in [written], list(written):
        async with serving("openai-chat", Reply(chunks)) as (client, _):
            completion = await client.ask()
        assert (client.heard.thoughts, client.heard.said, text_of(completion.message.content)) == (thought, said, said)


async def test_think_tags_go_back_to_the_model_that_wrote_them():
    body = await replay_of("openai-chat", chat_chunk({"content": "<think>Hm.</think>\n\nYes."}, "stop"))
    assert body["messages"][2]["content"] == "<think>Hm.</think>\n\nYes."


async def test_an_unknown_item_is_nothing_whatever_its_fields_hold():
    novelty = {"type": "tool_search_call", "arguments": {}, "content": "x"}
    completion = await completion_of("openai-responses", *finished(novelty, MESSAGE), completed(output=[novelty]))
    assert completion.message.content == (Text("Hi"),)


async def test_an_unknown_block_is_nothing_whatever_its_fields_hold():
    completion = await completion_of(
        "anthropic",
        event("content_block_start", index=0, content_block={"type": "novelty", "input": "x", "data": []}),
        event("content_block_delta", index=0, delta={"type": "novelty_delta", "text": {}}),
        event("content_block_start", index=1, content_block={"type": "text", "text": "Hi"}),
        event("message_delta", delta={"stop_reason": "end_turn"}),
    )
    assert completion.message.content == (Text("Hi"),)


async def test_responses_gets_its_items_back_with_their_ids_and_argument_bytes():
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
    content = [{"type": "output_text", "text": "Hi", "annotations": []}]
    message = {**MESSAGE, "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    items = [reasoning, message, {**CALL, "id": "fc_1", "arguments": '{ "b": 1.50, "a": "\\u00e9" }'}]
    assert (await replay_of("openai-responses", *finished(*items), completed()))["input"][1:-1] == items


async def test_the_user_is_told_why_anthropic_refused():
    details = {"type": "refusal", "category": "cyber", "explanation": "It could\nenable harm."}
    frame = event("message_delta", delta={"stop_reason": "refusal", "stop_details": details})
    async with serving("anthropic", Reply(raw=[frame])) as (client, _):
        await client.ask()
    assert client.heard.notices == ["The provider refused the request: It could enable harm."]
