"""Cases in which two features meet, and which the random tests reach rarely or never."""

import pytest

from soundness.work import answer_all, note_in_log, start, write
from support.agent import until
from support.hooks import group, install
from support.model import Reply, call, say
from support.trees import tree


@pytest.fixture
def opened(rig):
    host = start(rig)
    return host, host.ask("session/create", cwd=str(rig.work), mode="edit")["sessionId"]


@pytest.mark.parametrize("which", [0, 1])
def test_a_turn_and_the_one_that_goes_on_from_its_approval_are_undone_as_one(rig, opened, which):
    host, session = opened
    rig.steps = [Reply(calls=[write("a"), note_in_log("one")])]
    host.turn(session)
    answer_all(host, session)
    turns = [event["turn"] for event in host.log(session, "TurnStarted")]
    assert len(host.ask("session/diff", sessionId=session, turnId=turns[0])["changes"]) == 2
    assert "The last turn is undone" in host.ask("session/undo", sessionId=session, turnId=turns[which])["message"]
    assert tree(rig.work) == {}


def test_undo_takes_back_a_subagents_edit_that_came_after_a_later_turns(rig, opened):
    host, session = opened
    path, gate = rig.file("a", "one\n"), rig.gate()
    parent = [call("subagent", prompt="edit", background=True), say("started")]
    parent += [call("edit_file", path="a", old_text="one", new_text="two"), say("edited")]
    child = [gate.then(call("edit_file", path="a", old_text="two", new_text="three")), lambda _: say("edited")]
    rig.otherwise = lambda request: child.pop(0)(request) if "You are a subagent" in request.text else parent.pop(0)
    first = host.start(session)
    host.turn(session)
    gate.open()
    host.ask("subagent/wait", subagentId=host.events("SubagentStarted")[0]["subagent"])
    assert path.read_text() == "three\n"
    host.ask("session/undo", sessionId=session, turnId=first.turn)
    assert path.read_text() == "one\n"


def test_undo_takes_back_an_interrupted_turns_goal(rig, opened):
    host, session = opened
    rig.steps = [(gate := rig.gate()).then(say("too late"))]
    host.start(session, until="false")
    gate.wait()
    host.kill()
    host = start(rig)
    host.ask("session/resume", sessionId=session)
    host.ask("session/undo", sessionId=session)
    assert host.turn(session)["stopReason"] == "completed"


def test_a_background_hook_does_not_withdraw_a_deferred_approval(rig):
    hook = "until [ -e go ]; do sleep 0.01; done; echo 'tests fail' >&2; exit 2"
    install(rig, UserPromptSubmit=group(hook, asyncRewake=True))
    host = start(rig)
    session = host.ask("session/create", cwd=str(rig.work), mode="edit")["sessionId"]
    rig.steps = [Reply(calls=[note_in_log("one")])]
    assert host.turn(session)["stopReason"] == "awaiting_approval"
    rig.file("go", "")
    until(lambda: b"A background hook says" in rig.stored())
    answer_all(host, session)
    assert (rig.work / "log").exists()
    assert "tests fail" in rig.last.text
    assert len(host.log(session, "Said")) == 1


@pytest.mark.parametrize("is_open", [True, False])
def test_a_fork_does_not_keep_the_mode_of_one_turn(rig, opened, is_open):
    host, session = opened
    forks = []

    def fork_meanwhile(_):
        host.ask("session/configure", sessionId=session, effort="low")
        forks.append((host if is_open else start(rig)).ask("session/fork", sessionId=session)["sessionId"])
        return say("done")

    rig.steps = [fork_meanwhile]
    rig.command("run", "go", "--resume", session, "--mode", "full").check_returncode()
    assert host.log(forks[0], "Configured")[-1]["options"]["mode"] == "edit"
