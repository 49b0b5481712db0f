"""To each of the three APIs, a stream is a fault or a reply: the same however it is cut, and fit to send back."""

import json

import msgspec

from acp_protocol.values.base import too_deep
from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import text_of
from acp_runtime.models.api import sendable
from acp_runtime.models.apis.anthropic import Messages
from acp_runtime.models.apis.openai_chat import ChatCompletions
from acp_runtime.models.apis.openai_responses import Responses
from acp_runtime.models.errors import Fault
from acp_runtime.models.options import Options
from acp_runtime.models.providers import Provider
from acp_runtime.models.reply import is_complete
from acp_runtime.models.sse import EventParser
from acp_runtime.ports.model import Entry, ModelRequest
from fuzz.inputs import pieces
from support.model_client import Heard
from support.model_streams import STREAMS, Reply, chat_chunk, event

MAX_BYTES = 10_000
_REPLIES = (
    Reply(["a", "é"], thought="b", cached=5),
    Reply(calls=[("f", {"a": "}{"}), ("f", {})]),
    Reply(["a"], [("f", '{"a":')], stop="max_tokens"),
    Reply(["a"], [("f", {})], stop="refusal"),
)
SEEDS = [
    *(b"".join(stream(reply)) for stream in STREAMS.values() for reply in _REPLIES),
    chat_chunk({"reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0}], "content": "a"}, "stop"),
    chat_chunk({"tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}, "extra_content": {"a": 1}}]}, "stop"),
    event("error", error={"code": 429, "message": "slow down", "metadata": {"raw": "a"}}),
]
WORDS = [
    b'"%b"' % word
    for word in b"""error refusal reasoning phase status failed incomplete redacted_thinking data input text thinking
    partial_json signature name id index arguments usage cache_creation_input_tokens response.failed""".split()
]
_APIS = {
    name: kind(Provider(name="lab", api=name, base_url="http://127.0.0.1"), "test")
    for name, kind in (("openai-chat", ChatCompletions), ("openai-responses", Responses), ("anthropic", Messages))
}


def check(data):
    for name, api in _APIS.items():
        outcome, said = _read(api, [data])
        assert (outcome, said) == _read(api, pieces(data))
        if not isinstance(outcome, Completion):
            continue
        message, usage = outcome.message, outcome.usage
        if name != "openai-responses":  # whose finished items may differ from its deltas
            assert sorted(said) == sorted(text_of(message.content, ""))  # blocks may interleave
        assert outcome.stop_reason != "refusal" or not message.calls
        assert outcome.stop_reason != "max_tokens" or all(map(is_complete, message.calls))
        if usage:
            counts = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
            assert all(0 <= count < 2**53 for count in counts)
            assert usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens
        assert not any(too_deep(getattr(part, "opaque", None)) for part in message.content)
        assert msgspec.json.decode(msgspec.json.encode(outcome), type=Completion) == outcome
        if kept := sendable(Entry(message), None, "lab/test"):
            history = [wire for wire in [api.encode_message(kept)] if wire]
            json.loads(api.body(ModelRequest("session", "agent", "", (), ()), Options(), b"", history))


def _read(api, chunks):
    heard, parser = Heard(), EventParser()
    reply = api.reply(heard)
    try:
        for chunk in chunks:
            reply.feed(parser.feed(chunk))
        return reply.completion("lab/test"), heard.said
    except Fault as fault:
        return (fault.reason, fault.retries), heard.said
