"""A reply's thoughts are told from its text in the same way however it is cut, and the JSON found in it is valid."""

import json

from acp_protocol.values.base import too_deep
from acp_runtime.base.embedded_json import json_in
from acp_runtime.models.think_tags import ThinkTags
from fuzz.inputs import pieces

MAX_BYTES = 3000
SEEDS = [b' <think>a < b</think>\n\nIt is {"a": [1, "}"]}, or [2].', b'<thought>a</thought>```json\n{"a": 1}\n```']
WORDS = [b"<think>", b"</think>", b"</thought>", b"<", b"```", b"{", b"[", b'"', b"\\", b"\n", b" " * 60, b"NaN"]


def check(data):
    text = data.decode(errors="replace")
    assert _separated(pieces(text)) == _separated([text])
    for value in json_in(text):
        assert too_deep(value) or json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


def _separated(parts):
    tags = ThinkTags()
    runs = [*(run for part in parts for run in tags.feed(part)), *tags.finish()]
    return ["".join(text for text, is_thought in runs if is_thought == wanted) for wanted in (True, False)]
