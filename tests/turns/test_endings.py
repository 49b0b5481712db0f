"""A turn that did not succeed says how it ended: with its goal unmet, or interrupted by a shutdown."""

import json
import signal
import subprocess

import pytest

from support.agent import PATIENCE, SERVER, until
from support.model import call, say


def objecting(rig, event):
    hook = 'hooks = [{ type = "command", command = "echo the tests fail >&2; exit 2" }]'
    rig.configure(f"[[hooks.{event}]]\n{hook}\n")


def test_a_stop_hook_that_keeps_objecting_leaves_the_goal_unmet(rig, connect):
    objecting(rig, "Stop")
    host, session = connect({"experience/recall": lambda _: {"items": []}, "experience/record": lambda _: {}})
    result = host.turn(session)
    assert (result["stopReason"], result["error"]["reason"]) == ("goal_unmet", "goal_unmet")
    assert "the tests fail" in result["error"]["message"]
    assert [each["success"] for each in host.params("host/experience/record")] == [False]


def test_a_subagent_whose_goal_is_unmet_is_reported_as_a_failure(rig, connect):
    objecting(rig, "SubagentStop")
    rig.steps = [call("subagent", prompt="work")]
    host, session = connect()
    host.turn(session)
    assert "did not finish (goal_unmet)" in rig.last.results()[0]
    assert host.events("ToolCallFinished")[0]["outcome"] == "failure"


def test_run_fails_when_the_goal_is_unmet(rig):
    objecting(rig, "Stop")
    done = rig.command("run", "--json", "go")
    assert (done.returncode, json.loads(done.stdout)["stopReason"]) == (1, "goal_unmet")
    assert "the tests fail" in done.stderr


def test_an_editor_is_told_why_the_goal_is_unmet(rig):
    objecting(rig, "Stop")
    agent, session = rig.open()
    assert rig.begin(agent, session).result()["stopReason"] == "max_turn_requests"
    assert "Stopped: a Stop hook still objects" in json.dumps(agent.params("session/update"))


@pytest.mark.parametrize("ending", ["eof", "sigterm", "shutdown"])
def test_a_shutdown_interrupts_the_turn_its_calls_and_its_subagents(rig, connect, ending):
    sleeper = rig.sleeper()
    rig.steps = [call("subagent", prompt="work"), call("shell", command=sleeper.command)]
    host, session = connect(mode="full")
    turn = host.start(session).turn
    sleeper.wait()
    if ending == "eof":
        host.process.stdin.close()
    elif ending == "sigterm":
        host.process.terminate()
    else:
        host.ask("shutdown")
    host.process.wait(PATIENCE)

    host, _ = connect(resume=session)
    result = host.ask("turn/wait", sessionId=session, turnId=turn)
    assert (result["stopReason"], result["error"]["reason"]) == ("error", "interrupted")
    child = host.log(session, "SubagentFinished")[0]["subagent"]
    assert host.ask("subagent/wait", subagentId=child)["error"]["reason"] == "interrupted"
    assert [each["outcome"] for one in (session, child) for each in host.log(one, "CallClosed")] == ["interrupted"] * 2
    host.turn(session)
    assert f"{child} was interrupted" in rig.last.text
    assert "cancelled" not in rig.last.text


def test_a_call_that_awaits_approval_at_a_shutdown_was_not_denied(rig, connect):
    gate = rig.gate()
    rig.steps = [call("shell", command="touch a")]
    host, session = connect({"approval/request": gate.then({"approved": True})})
    host.start(session)
    gate.wait()
    host.process.terminate()
    host.process.wait(PATIENCE)
    assert connect(resume=session)[0].log(session, "CallClosed")[0]["outcome"] == "interrupted"


@pytest.mark.parametrize(("number", "stop_reason"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "error")])
def test_only_ctrl_c_is_the_users_cancel_of_a_run(rig, number, stop_reason):
    rig.steps = [rig.gate().then(say("late"))]
    command = [SERVER, "run", "--json", "go"]
    with subprocess.Popen(command, env=rig.env, cwd=rig.work, stdout=subprocess.PIPE) as process:
        until(lambda: rig.model.requests)
        process.send_signal(number)
        assert json.loads(process.communicate(timeout=PATIENCE)[0])["stopReason"] == stop_reason
