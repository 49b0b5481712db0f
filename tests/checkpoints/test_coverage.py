"""Undo of what a host's tools, hooks and jobs change."""

import json

import pytest

from support.agent import until
from support.model import call
from support.trees import sh, tree

WAIT = "until [ -e $GO ]; do sleep 0.01; done"


@pytest.fixture(autouse=True)
def go_signal(rig):
    """Jobs wait for this file, whose name is kept out of their lines."""
    rig.env["GO"] = str(rig.root / "go")


def hook(rig, event, command):
    (rig.home / "hooks.json").write_text(
        json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})
    )


def undo(host, session):
    return host.ask("session/undo", sessionId=session)["message"]


@pytest.mark.parametrize("calls_back", [False, True])
def test_what_a_hosts_tool_changes_is_undone(rig, connect, calls_back):
    def run(_):
        if calls_back:
            host.ask("tool/call", sessionId=session, name="write_file", arguments={"path": "a", "content": "a"})
        else:
            rig.file("a", "a")
        return {"success": True, "output": "made"}

    host, session = connect({"tool/call": run}, mode="full")
    host.ask("tool/register", sessionId=session, tools=[{"name": "make", "description": "Makes", "inputSchema": {}}])
    rig.steps = [call("make")]
    assert len(host.turn(session)["changes"]) == 1
    undo(host, session)
    assert tree(rig.work) == {}


@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"])
def test_what_a_hook_changes_before_a_turn_or_around_a_read_is_undone(rig, connect, event):
    hook(rig, event, "echo hook >>a")
    path = rig.file("a", "one\n")
    host, session = connect(mode="full")
    rig.steps = [call("read_file", path="a")]
    waiting = host.start(session, idempotencyKey="renames the turn")
    assert waiting.result()["changes"] == [{"path": str(path), "kind": "modified"}]
    assert "+hook" in host.ask("session/diff", sessionId=session, turnId=waiting.turn)["patch"]
    host, _ = connect(resume=session)
    undo(host, session)
    assert path.read_text() == "one\n"


def test_the_hook_of_a_queued_prompt_goes_with_that_prompts_turn(rig, connect):
    hook(rig, "UserPromptSubmit", "echo hook >>a")
    gate = rig.gate()
    host, session = connect(mode="full")
    rig.steps = [gate.then(call("read_file", path="a"))]
    host.start(session)
    gate.wait()
    second = host.start(session)
    gate.open()
    second.result()
    undo(host, session)
    assert (rig.work / "a").read_text() == "hook\n"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_jobs_outputs_after_its_turn_are_undone_and_what_may_be_the_users_is_named(rig, connect, restarts):
    sh(rig.work, "echo old >log; echo old >input")
    host, session = connect(mode="full")
    rig.steps = [call("shell", command=f"{WAIT}; cat input >>log; mkdir out; cp input out", background=True)]
    host.turn(session)
    sh(rig.work, "echo mine >input; touch ../go")
    until(lambda: host.events("JobFinished"))
    if restarts:
        host.close()
        host, _ = connect(resume=session)
    assert undo(host, session).endswith("while a background job ran (input).")
    assert tree(rig.work) == {"log": (b"old\n", False), "input": (b"mine\n", False)}


def test_a_job_that_changes_nothing_after_its_turn_is_not_named_once_it_has_ended(rig, connect):
    host, session = connect(mode="full")
    rig.steps = [call("shell", command=WAIT, background=True)]
    host.turn(session)
    assert "whatever background jobs go on to do" in undo(host, session)
    host.ask("session/redo", sessionId=session)
    (rig.root / "go").touch()
    until(lambda: host.events("JobFinished"))
    assert "Not undone" not in undo(host, session)
