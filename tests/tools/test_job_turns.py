"""Background jobs in a real session."""

import re

import pytest

from acp_runtime.core.loop import MAX_POLLS
from support.agent import until
from support.model import call


def test_a_job_outlives_its_turn_may_be_polled_and_ends_with_the_agent(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    (started,) = rig.turn(agent, session, call("shell", command=sleeper.command, background=True))
    sleeper.wait()
    look = call("job", id=re.search(r"job_\w+", started)[0])
    assert rig.turn(agent, session, *[look] * 8)[1:] == ["[Still running.]"] * 8
    agent.close()
    until(sleeper.gone)


def test_the_model_hears_of_an_end_that_it_did_not_see(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="exit 7", background=True))

    def has_heard():
        rig.turn(agent, session)
        return "ended with exit code 7" in rig.last.text

    until(has_heard)


def test_deny_rules_see_what_is_typed_into_a_shell(rig):
    rig.configure('[permissions]\ndeny = ["run: touch ..."]\n')
    agent, session = rig.open("full")
    (started,) = rig.turn(agent, session, call("shell", command="bash --norc", terminal=True))
    job = re.search(r"job_\w+", started)[0]
    steps = call("job", id=job, input="touch a\n"), call("job", id=job, input="echo $((6*7))\n", wait_for="42")
    _, denied, allowed = rig.turn(agent, session, *steps)
    assert "`run: touch ...` forbids" in denied
    assert allowed.startswith("42\n")
    assert not (rig.work / "a").exists()


def test_typing_asks_as_a_command_does(rig):
    agent, session = rig.open("full")
    (started,) = rig.turn(agent, session, call("shell", command="echo up; cat", terminal=True))
    agent.ask("session/set_mode", sessionId=session, modeId="ask")
    rig.turn(agent, session, call("job", id=re.search(r"job_\w+", started)[0], input="hello\n"))
    (asked,) = agent.params("session/request_permission")
    assert "hello" in asked["toolCall"]["title"]


def test_sleeping_and_looking_again_is_no_loop(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session, *[call("shell", command="sleep 1; echo queued")] * 3)
    assert "repeating" not in rig.last.text


def test_polling_that_never_sees_a_change_is_stopped(rig):
    agent, session = rig.open("full")
    (started,) = rig.turn(agent, session, call("shell", command=rig.sleeper().command, background=True))
    rig.otherwise = call("job", id=re.search(r"job_\w+", started)[0])
    with pytest.raises(Exception, match="kept repeating"):
        rig.begin(agent, session).result()
    assert len(rig.last.results()) > MAX_POLLS
