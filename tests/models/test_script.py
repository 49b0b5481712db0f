import json

import pytest

from acp_protocol.values.messages import Reasoning, Text, ToolUse
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.providers import PRESETS, Network
from support.model_client import Client, user

pytestmark = pytest.mark.anyio


def player(path):
    return Client(ModelCatalog(PRESETS, {}, Network()), f"script/{path}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_history_picks_the_reply(tmp_path, encoding):
    calls = [{"name": "read_file", "arguments": {"path": "é"}}, {"name": "glob", "arguments": "{"}]
    replies = [{"thought": "Hm.", "text": "One two", "calls": calls}, {"text": "Cut", "stop_reason": "max_tokens"}]
    path = tmp_path / "script.json"
    path.write_text(json.dumps(replies, ensure_ascii=False), encoding)

    client, pieces = player(path), []
    client.heard.text = pieces.append
    first = (await client.ask()).message
    uses = ToolUse("", "read_file", '{"path":"é"}'), ToolUse("", "glob", "{")
    assert first.content == (Reasoning("Hm."), Text("One two"), *uses)
    assert (client.heard.thoughts, pieces) == ("Hm.", ["One ", "two"])

    second = await player(path).ask(user("a"), first, user("b"))
    assert (second.message.content, second.stop_reason) == ((Text("Cut"),), "max_tokens")


async def test_an_error_can_be_scripted(tmp_path):
    path = tmp_path / "script.json"
    path.write_text('[{"text": "So far", "error": {"reason": "model_auth", "message": "No."}}]')
    client = player(path)
    failure = await client.failure()
    assert (client.heard.said, failure.reason, failure.message) == ("So far", "model_auth", "No.")


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (None, "cannot be read"),
        (b"[]", "reply 1 is needed and it has 0"),
        (b'[\n{"text": }]', "line 2 column 10"),
        (b'[{}, {"txet": "a"}]', "`txet` - at `$[1]`"),
        (b'{"text": "a"}', "Expected `array`"),
        (b'["\xe9"]', "position 2"),
        (b"[" * 1_000_000, "while decoding a JSON array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_script_names_the_file_and_the_place(tmp_path, content, place):
    path = tmp_path / "script.json"
    if content is not None:
        path.write_bytes(content)
    message = (await player(path).failure()).message
    assert str(path) in message
    assert place in message
