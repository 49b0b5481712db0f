import re
from pathlib import Path

import pytest

from support.model import Reply, call, chat_chunk, say

MANUAL = (Path(__file__).parents[2] / "docs" / "sdk.md").read_text()
SNIPPETS = re.findall(r"(?s)```python\n(.*?)```", MANUAL)
SCRIPTS = [
    ([], "all done\n"),
    ([call("glob", pattern="*"), Reply(raw=[chat_chunk({"content": "Lost"})])], "[glob]\nall done Usage("),
    ([call("price", part="bolt"), say('{"total": 10}')], "10.0\n"),
    ([say('["f"]')] * 2, "[['f'], ['f']]\n"),
    ([], "completed\n"),
    ([], "You said: Hello\n"),
]


@pytest.mark.parametrize(("snippet", "script"), list(zip(SNIPPETS, SCRIPTS, strict=True)), ids=range(len(SCRIPTS)))
def test_the_snippets_run(rig, monkeypatch, capsys, snippet, script):
    rig.steps[:], expected = script
    monkeypatch.chdir(rig.work)
    monkeypatch.setattr("os.environ", rig.env)
    exec(snippet, {"__name__": "snippet"})
    assert capsys.readouterr().out.startswith(expected)
