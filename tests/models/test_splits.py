"""A stream means the same wherever the network cuts it."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.messages import text_of
from acp_runtime.models import sse
from acp_runtime.models.apis.anthropic import MessagesReply
from acp_runtime.models.apis.openai_chat import ChatReply
from acp_runtime.models.apis.openai_responses import ResponsesReply
from acp_runtime.models.errors import Fault
from support.model import APIS, Reply, chat_chunk
from support.model_client import Heard
from support.model_streams import STREAMS

READERS = {
    "openai-chat": ChatReply,
    "openai-responses": lambda listener: ResponsesReply(listener, None),
    "anthropic": MessagesReply,
}
lines = st.text("a :é😀\u2028\x85\ufeff", max_size=4)
words = st.text('a "\\\né😀{}', min_size=1, max_size=5)


def split(data, stream):
    cuts = data.draw(st.sets(st.integers(0, len(stream))) | st.just(range(len(stream))))
    return [stream[start:end] for start, end in pairwise(sorted({0, *cuts, len(stream)}))]


@given(
    st.lists(st.lists(lines, min_size=1, max_size=3)), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.data()
)
def test_events_survive_any_split(events, newline, bom, data):
    frames = ("".join(f"data: {line}\n: note\nid: 1\n" for line in event) + "\n\n" for event in events)
    stream = ("\ufeff" * bom + "".join(frames) + "data: unended\n").replace("\n", newline).encode()
    parser = sse.EventParser()
    assert [event for chunk in split(data, stream) for event in parser.feed(chunk)] == list(map("\n".join, events))


@pytest.mark.parametrize("stream", [b"data: " + b"x" * 200, b"data: x\n" * 200])
def test_an_event_has_a_bound(monkeypatch, stream):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 100)
    parser = sse.EventParser()
    assert len(parser.feed(b"data: x\n\n" * 200)) == 200
    with pytest.raises(Fault, match="longer than"):
        parser.feed(stream)


@pytest.mark.parametrize("api", APIS)
@given(st.lists(words, max_size=3), st.lists(st.tuples(st.just("f"), words), max_size=3), words, st.data())
def test_replies_survive_any_split(api, chunks, calls, thought, data):
    heard, parser = Heard(), sse.EventParser()
    reply = READERS[api](heard)
    for chunk in split(data, b"".join(STREAMS[api](Reply(chunks, calls, thought=thought)))):
        reply.feed(parser.feed(chunk))
    message = reply.completion("origin").message
    assert heard.said == text_of(message.content) == "".join(chunks)
    assert heard.thoughts == message.content[0].text == thought
    assert [(call.name, call.arguments) for call in message.calls] == calls


def test_a_stream_that_stops_before_its_stop_reason_is_never_an_answer(api):
    frames = list(STREAMS[api](Reply(["a"], [("f", {"path": "a"})], thought="b")))
    last = next(at for at, frame in enumerate(frames) if b'reason": "tool' in frame or b"response.completed" in frame)
    for count in range(last + 1):
        reply = READERS[api](Heard())
        reply.feed(sse.EventParser().feed(b"".join(frames[:count]) + frames[count][:-3] + b"\n"))
        with pytest.raises(Fault, match="stopped"):
            reply.completion("origin")


def test_a_data_line_needs_no_colon():
    assert sse.EventParser().feed(b"data: 1\ndata\ndatabase\ndata:2\n\n") == ["1\n\n2"]


@given(st.lists(st.dictionaries(words, words | st.dictionaries(words, words), max_size=2), max_size=3), st.data())
def test_calls_that_are_named_in_every_piece_are_told_apart_by_their_braces(arguments, data):
    texts, reply = [json.dumps(each) for each in arguments], ChatReply(Heard())
    for piece in (piece for text in texts for piece in split(data, text)):
        chunk = chat_chunk({"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": piece}}]}, "stop")
        reply.feed(sse.EventParser().feed(chunk))
    reply.feed(["[DONE]"])
    assert [call.arguments for call in reply.completion("origin").message.calls] == texts
