"""Hooks that run in the background."""

from acp_runtime.core.hooks import MAX_WAKES
from support.agent import until
from support.hooks import answer, group, install
from support.model import call

AFTER_GO = "until [ -e go ]; do sleep 0.01; done"


def test_an_async_hook_is_not_waited_for_and_its_text_joins_a_later_turn(rig):
    said = answer({"additionalContext": "a heron"}, systemMessage="a gull", decision="block")
    install(rig, PreToolUse=group(f"{AFTER_GO}; echo testing; {said}", **{"async": True}))
    agent, session = rig.open("full")
    assert rig.turn(agent, session, call("shell", command="echo ran")) == ["ran\n"]
    rig.file("go", "")
    until(lambda: b"a heron" in rig.stored())
    assert len(rig.model.requests) == 2
    rig.turn(agent, session)
    assert "A background hook says: a heron\na gull" in rig.last.text


def test_a_rewake_hook_that_exits_with_2_wakes_an_idle_session(rig):
    install(rig, PostToolUse=group(f"{AFTER_GO}; echo 'tests fail' >&2; exit 2", asyncRewake=True))
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="true"))
    rig.file("go", "")
    until(lambda: agent.text().count("all done") == 2)
    assert "A background hook says: tests fail" in rig.last.text


def test_a_rewake_hook_that_always_fails_wakes_a_limited_number_of_times(rig):
    install(rig, Stop=group("exit 2", asyncRewake=True))
    agent, session = rig.open()
    rig.turn(agent, session)
    until(lambda: "with your next prompt" in agent.text("agent_thought_chunk"))
    assert len(rig.model.requests) == 1 + MAX_WAKES


def test_a_cancelled_session_is_not_woken(rig):
    install(rig, Stop=group(f"{AFTER_GO}; exit 2", asyncRewake=True))
    agent, session = rig.open()
    rig.turn(agent, session)
    agent.notify("session/cancel", sessionId=session)
    agent.ask("session/set_mode", sessionId=session, modeId="plan")  # the cancel has been read once this is answered
    rig.file("go", "")
    until(lambda: "with your next prompt" in agent.text("agent_thought_chunk"))
    assert len(rig.model.requests) == 1


def test_when_a_run_ends_a_short_hook_finishes_and_a_long_one_is_ended(rig):
    sleeper = rig.sleeper()
    install(rig, SessionStart=group(sleeper.command, **{"async": True}), Stop=group("touch made", **{"async": True}))
    assert rig.command("run", "go").returncode == 0
    assert ((rig.work / "made").exists(), bool(sleeper.pid), sleeper.gone()) == (True, True, True)
