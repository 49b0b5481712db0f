"""Approved plans: `propose_plan` asks the user, who picks the mode in which the turn goes on."""

import json

import pytest

from support.agent import choose
from support.model import call

PLAN = "1. Add a **heron**."
PROPOSE = call("propose_plan", plan=PLAN)
WRITE = call("write_file", path="heron", content="x")


def test_in_an_editor_the_user_reads_the_plan_and_picks_the_mode(rig):
    agent, session = rig.open("plan")
    agent.handlers["session/request_permission"] = choose("edit")
    rig.turn(agent, session, PROPOSE, WRITE)
    (request,) = agent.params("session/request_permission")
    assert request["toolCall"]["content"][0]["content"]["text"] == PLAN
    assert [each["optionId"] for each in request["options"]] == ["ask", "edit", "auto", "full", "reject_once"]
    assert agent.updates("current_mode_update")[-1]["currentModeId"] == "edit"
    assert ((rig.work / "heron").exists(), "Mode: edit" in rig.last.text) == (True, True)


def test_a_plan_that_is_sent_back_leaves_the_mode(rig, connect):
    host, session = connect({"approval/request": lambda _: {"reason": "use an egret"}}, mode="plan")
    rig.steps = [PROPOSE, WRITE]
    host.turn(session)
    sent_back, write = rig.last.results()
    assert ("use an egret" in sent_back, "Plan mode" in write) == (True, True)


@pytest.mark.parametrize(("answer", "mode"), [({}, "ask"), ({"mode": "full"}, "full"), ({"mode": "plan"}, "plan")])
def test_a_host_picks_the_mode_and_a_plain_yes_is_the_strictest(rig, connect, answer, mode):
    host, session = connect({"approval/request": lambda _: {"approved": True, **answer}}, mode="plan")
    rig.steps = [PROPOSE]
    host.turn(session)
    assert host.ask("session/resume", sessionId=session)["mode"] == mode


def test_with_nobody_to_ask_the_plan_is_the_result(rig):
    rig.steps = [PROPOSE, WRITE]
    done = rig.command("run", "go", "--mode", "plan")
    assert (done.returncode, done.stdout.strip(), len(rig.model.requests)) == (0, PLAN, 1)


def test_a_subagent_reports_its_plan_and_raises_no_mode(rig, connect):
    host, session = connect({"approval/request": lambda _: {"approved": True, "mode": "full"}}, mode="plan")
    rig.steps = [call("subagent", prompt="plan it"), PROPOSE, WRITE]
    host.turn(session)
    report, write = rig.last.results()
    assert (report.startswith(PLAN), "Plan mode" in write, host.params("host/approval/request")) == (True, True, [])


def test_outside_plan_mode_it_is_refused(rig):
    agent, session = rig.open("edit")
    assert "only for plan mode" in rig.turn(agent, session, PROPOSE)[0]
    assert agent.params("session/request_permission") == []


def test_a_deferred_plan_is_approved_later_and_keeps_its_mode_and_goal(rig):
    def waiting():
        return json.loads(rig.command("approvals", "--json").stdout)["approvalId"]

    rig.steps = [PROPOSE, call("shell", command="touch egret"), WRITE]
    assert rig.command("run", "go", "--mode", "plan", "--defer", "--until", "ls egret heron").returncode == 1
    assert rig.command("approvals", "approve", waiting(), "--mode", "edit").returncode == 1
    done = rig.command("approvals", "approve", waiting(), "--json")
    assert json.loads(done.stdout)["goal"]["passed"]
