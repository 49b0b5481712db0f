"""A session whose directory has moved or gone."""

import pytest

from support.agent import choose
from support.host import connect as connect
from support.model import call, say

WRITE = call("write_file", path="sub/a", content="new")
GONE = "was moved or deleted"


def move(rig):
    return rig.work.rename(rig.root / "moved")


@pytest.mark.parametrize("step", [WRITE, call("shell", command="mkdir -p $PWD"), call("read_file", path="a")])
def test_calls_are_refused_without_asking_and_the_directory_is_not_made_again(rig, step):
    agent, session = rig.open("ask")
    move(rig)
    assert GONE in rig.turn(agent, session, step)[-1]
    assert (rig.work.exists(), agent.params("session/request_permission")) == (False, [])


def test_a_move_while_the_user_is_asked_is_noticed(rig):
    agent, session = rig.open("ask")
    agent.handlers["session/request_permission"] = lambda asked: move(rig) and choose("allow_once")(asked)
    assert GONE in rig.turn(agent, session, WRITE)[-1]
    assert not rig.work.exists()


def test_an_additional_directory_is_not_made_again(rig):
    (extra := rig.root / "extra").mkdir()
    agent = rig.editor()
    session = agent.ask("session/new", cwd=str(rig.work), additionalDirectories=[str(extra)], mcpServers=[])[
        "sessionId"
    ]
    extra.rmdir()
    refused, written = rig.turn(agent, session, call("write_file", path=str(extra / "a"), content=""), WRITE)
    assert (GONE in refused, extra.exists(), written) == (True, False, "Created sub/a.")


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
@pytest.mark.parametrize("restart", [False, True])
def test_an_editor_reopens_the_session_at_its_new_place(rig, method, restart):
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="true"))
    moved = move(rig)
    agent = rig.editor() if restart else agent
    agent.ask(method, sessionId=session, cwd=str(moved), mcpServers=[])
    assert rig.turn(agent, session, WRITE, call("shell", command="pwd"))[-1].strip() == str(moved)
    assert ((moved / "sub/a").read_text(), rig.work.exists()) == ("new", False)
    assert f"has moved from {rig.work} to {moved}" in rig.last.text
    assert [each["sessionId"] for each in agent.ask("session/list", cwd=str(moved))["sessions"]] == [session]
    assert not agent.ask("session/list", cwd=str(rig.work))["sessions"]


def test_a_session_stays_where_it_is_while_its_directory_exists(rig, connect):
    host, session = connect()
    assert "works in" in host.refusal("session/resume", sessionId=session, cwd=str(rig.home)).message


def test_the_new_place_must_be_a_directory(rig, connect):
    host, session = connect()
    move(rig)
    assert "not a directory" in host.refusal("session/resume", sessionId=session, cwd=str(rig.root / "no")).message


def test_a_host_resumes_at_the_new_place_and_subagents_come_along(rig, connect):
    host, session = connect(mode="full")
    rig.steps = [call("subagent", prompt="go"), say("ready")]
    host.turn(session)
    (child,) = host.ask("subagent/list", sessionId=session)["subagents"]
    moved = move(rig)
    assert host.ask("session/resume", sessionId=session, cwd=str(moved))["cwd"] == str(moved)
    rig.steps = [WRITE]
    host.ask("subagent/send", subagentId=child["subagentId"], input="write it")
    host.ask("subagent/wait", subagentId=child["subagentId"])
    assert ((moved / "sub/a").exists(), rig.work.exists()) == (True, False)


def test_a_process_that_still_has_the_session_open_follows_when_it_resumes(rig, connect):
    (first, session), (second, _) = connect(mode="full"), connect()
    moved = move(rig)
    second.ask("session/resume", sessionId=session, cwd=str(moved))
    first.ask("session/resume", sessionId=session)
    rig.steps = [WRITE]
    first.turn(session)
    assert (moved / "sub/a").exists()


def test_run_resumes_at_the_new_place(rig):
    _, session = rig.open("full")
    moved = move(rig)
    rig.steps = [WRITE]
    assert rig.command("run", "--resume", session, "--cwd", str(moved), "go", cwd=rig.root).returncode == 0
    assert (moved / "sub/a").exists()


def test_turns_from_before_the_move_are_not_claimed_to_be_undone(rig, connect):
    host, session = connect(mode="full")
    rig.steps = [WRITE]
    host.turn(session)
    host.ask("session/resume", sessionId=session, cwd=str(move(rig)))
    assert host.refusal("session/undo", sessionId=session).reason == "nothing_to_undo"


def test_only_the_model_is_told_to_leave_it_to_the_user(rig):
    agent, session = rig.open("ask")
    move(rig)
    assert "tell the user" in rig.turn(agent, session, WRITE)[-1]
    shown = str(agent.params("session/update"))
    assert (GONE in shown, "tell the user" in shown) == (True, False)
