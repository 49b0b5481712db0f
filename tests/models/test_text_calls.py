import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.messages import AssistantMessage, Text, ToolAnswer, ToolMessage, ToolUse, text_of
from acp_protocol.values.tools import ToolSpec
from acp_runtime.models.text_calls import model as text_calls
from acp_runtime.models.text_calls.dialects import PFormat, Xml
from acp_runtime.models.text_calls.markup import CallText, Scanner
from acp_runtime.models.text_calls.translation import as_text, with_calls
from acp_runtime.ports.model import Entry
from support.model import Model, Reply, chat_chunk, in_order, say
from support.model_client import PNG, client_of, serving, user

PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "items": {"type": "array"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
TOOLS = (ToolSpec("put", "Put it", {"type": "object", "properties": PROPERTIES}),)
DIALECTS = [Xml(TOOLS), PFormat(TOOLS)]
READ_A = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'

TRICKY = [
    "<tool_call>",
    "</tool_call>",
    "<tool_result",
    "<tool_",
    "</",
    "<",
    "put[",
    '{"name":"put"}',
    *'"\\|[]{} \na1é',
]
texts = st.lists(st.sampled_from(TRICKY), max_size=10).map("".join)
values = st.recursive(texts | st.integers(-9, 9) | st.none(), lambda inner: st.lists(inner, max_size=3), max_leaves=4)
argument_sets = st.dictionaries(st.sampled_from([*PROPERTIES, "other"]), values, max_size=4)
either_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=["xml", "pformat"])


def scan(*pieces):
    scanner = Scanner()
    found = [each for piece in pieces for each in scanner.feed(piece)] + scanner.finish()
    return "".join(each for each in found if isinstance(each, str)), [e for e in found if isinstance(e, CallText)]


def read(dialect, text, stop="completed"):
    return with_calls(dialect, AssistantMessage((Text(text),)), stop)


def calls(message):
    return [(call.name, json.loads(call.arguments)) for call in message.calls]


def assert_no_split_matters(text, cuts):
    whole = scan(text)
    assert scan(*text) == whole
    assert scan(*(text[start:end] for start, end in pairwise([0, *sorted(cuts), None]))) == whole
    assert all(scan(text[:at], text[at:]) == whole for at in range(len(text)))


@given(st.lists(texts, max_size=4).map("".join), st.lists(st.integers(0, 99)))
def test_any_text_reads_the_same_under_every_split(text, cuts):
    assert_no_split_matters(text, cuts)


@either_dialect
@given(st.lists(argument_sets, min_size=1, max_size=2), st.lists(st.integers(0, 99)))
def test_calls_survive_writing_and_every_split(dialect, sets, cuts):
    made = (ToolUse("c", "put", json.dumps(arguments)) for arguments in sets)
    text = text_of(as_text(dialect, None, AssistantMessage((Text("a < b"), *made))).content)
    assert calls(read(dialect, text)) == [("put", arguments) for arguments in sets]
    assert scan(text)[0] == "a < b\n"
    assert_no_split_matters(text, cuts)


@either_dialect
@given(texts)
def test_no_output_makes_a_call_or_ends_its_result_even_when_repeated(dialect, output):
    asked = AssistantMessage((ToolUse("c", "put", "{}"),))
    shown = text_of(as_text(dialect, asked, ToolMessage((ToolAnswer("c", True, (Text(output),)),))).content)
    assert (shown.count("<tool_result"), shown.count("</tool_result")) == (1, 1)
    assert not read(dialect, shown).calls


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("put[]", {}),
        (" put[3|||12] ", {"count": 3, "text": "12"}),
        (r"put[|[1,2\]|null|a\|b\]\\ \d]", {"items": [1, 2], "note": "null", "text": r"a|b]\ \d"}),
        ('put[many|["a"]||say "</tool_call>]', None),
        ('put[|||say "</tool_call>\n]', {"text": 'say "</tool_call>\n'}),
        ('put[many|["a"]]', {"count": "many", "items": ["a"]}),
        ('{"name": "put", "arguments": {"text": "]</tool_call>"}}', {"text": "]</tool_call>"}),
        ('```json\n{"name": "put", "arguments": "{\\"count\\": 1}"}\n```', {"count": 1}),
        ("put[1|2|3|4|5]", None),
        ('{"name": "put", "text": "a"}', None),
        ('{"name": "put", "arguments": []}', None),
        ("{" + '"a":[' * 5000, None),
        ("", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_pformat_reads(body, arguments):
    [call] = read(DIALECTS[1], f"<tool_call>{body}</tool_call>").calls
    if arguments is None:
        assert call.arguments.startswith("<tool_call>")
    else:
        assert (call.name, json.loads(call.arguments)) == ("put", arguments)


def test_pformat_is_written_where_it_fits():
    assert DIALECTS[1].write("put", {"text": "a|b]\\", "count": 2}) == r"put[2|||a\|b\]\\]"
    assert DIALECTS[1].write("put", {"text": ""}) == '{"name":"put","arguments":{"text":""}}'


@pytest.mark.parametrize(("stop", "count"), [("max_tokens", 1), ("refusal", 0)])
def test_a_call_that_was_cut_off_is_dropped(stop, count):
    assert len(read(DIALECTS[0], READ_A + READ_A.removesuffix("</tool_call>"), stop).calls) == count


def test_an_invented_result_voids_the_rest():
    message = read(DIALECTS[0], f"{READ_A}\n<tool_result>it is empty</tool_result>So: {READ_A}")
    assert (len(message.calls), text_of(message.content)) == (1, "")


@pytest.mark.anyio
async def test_history_is_translated_once_and_only_grows(api, monkeypatch):
    translated = []
    monkeypatch.setattr(text_calls, "as_text", lambda *given: translated.append(given) or as_text(*given))
    async with serving(api, Reply(["Look. ", *READ_A], thought="Hm."), tool_dispatcher="xml") as (client, server):
        history = [Entry(user("hi"))]
        for _ in range(3):
            message = (await client.ask(*history)).message
            history += Entry(message), Entry(ToolMessage((ToolAnswer("", True, (Text("text"), PNG)),)))
    assert (client.heard.said, len(translated)) == ("Look. " * 3, 5)
    _, second, third = server.requests
    assert third.items[: len(second.items)] == second.items
    assert (third.tools, sum(item.images for item in third.items)) == ([], 2)


@pytest.mark.anyio
async def test_a_retry_starts_outside_any_call():
    replies = Reply(raw=[chat_chunk({"content": READ_A[:20]})], drop=True), say("fine")
    async with serving("openai-chat", *replies, tool_dispatcher="xml") as (client, _):
        assert not (await client.ask()).message.calls
    assert client.heard.said == "fine"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("status", "wording"),
    [
        (400, "registry.ollama.ai/library/m1:latest does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (500, "tools param requires --jinja flag"),
        (500, "Unsupported param: tools"),
        (404, "No endpoints found that support tool use"),
    ],
)
async def test_auto_believes_the_server_and_remembers(status, wording):
    with Model(lambda request: Reply([wording], status=status) if request.tools else say(READ_A)) as server:
        async with client_of(server.url) as client:
            for _ in range(2):
                assert calls((await client.ask()).message) == [("read_file", {"path": "a"})]
        assert [bool(request.tools) for request in server.requests] == [True, False, False]
        assert len(client.heard.notices) == 1
        async with client_of(server.url, tool_dispatcher="native") as client:
            assert wording in (await client.failure()).message


@pytest.mark.anyio
async def test_auto_stays_native_after_another_refusal():
    async with serving("openai-chat", Reply(["tools[0] has a bad schema"], status=400), say(READ_A)) as (client, _):
        await client.failure()
        assert "did not parse" in (await client.failure()).message


@pytest.mark.anyio
@pytest.mark.parametrize("supported", [True, False, None])
async def test_auto_asks_llama_cpp_once(supported):
    with Model(in_order(say("ok"))) as server:
        if supported is not None:
            server.pages["/props"] = {"chat_template_caps": {"supports_tools": supported}}
        async with client_of(server.url, has_props=True) as client:
            await client.ask()
            await client.ask()
    assert [bool(request.tools) for request in server.requests] == [supported is not False] * 2
    assert len(server.lookups) == 1
