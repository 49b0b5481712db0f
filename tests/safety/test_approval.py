"""The user sees all of what they approve."""

import pytest

from support.agent import choose
from support.model import call


def titles(editor):
    return [question["toolCall"]["title"] for question in editor.params("session/request_permission")]


@pytest.fixture
def editor(rig):
    editor, editor.session = rig.open()
    editor.handlers["session/request_permission"] = choose("reject_once")
    return editor


def test_the_title_is_the_whole_command_with_its_controls_spelled_out(rig, editor):
    line = f"# List the files\nls {'a' * 300}\nrm -f x"
    rig.turn(editor, editor.session, call("shell", command=line), call("shell", command="rm x #\r\x1b[2Kls"))
    assert titles(editor) == [line, "rm x #\\r\\x1b[2Kls"]


def test_the_title_is_the_whole_url(rig, editor):
    url = f"http://127.0.0.1:1/{'a' * 300}?data=1"
    rig.turn(editor, editor.session, call("web_fetch", url=url))
    assert titles(editor) == [f"Fetch {url}"]


def test_a_request_to_leave_the_sandbox_says_so_first_also_for_a_subagent(rig, editor):
    editor.ask("session/set_mode", sessionId=editor.session, modeId="auto")
    leaving = call("shell", command="ls", unsandboxed=True)
    rig.turn(editor, editor.session, leaving, call("subagent", prompt="look"), leaving)
    assert titles(editor) == ["Outside the sandbox: ls", "Outside the sandbox: Subagent “look”: ls"]


def test_the_request_says_why_it_asks(rig, editor):
    rig.file(".env", "A=1")
    rig.turn(editor, editor.session, call("read_file", path=".env"))
    (question,) = editor.params("session/request_permission")
    assert "may hold secrets" in question["toolCall"]["content"][0]["content"]["text"]
