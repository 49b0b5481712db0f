"""Goals: the runtime runs a command whenever the model would finish."""

import json

import pytest

from support.model import Reply, call, say
from support.sandbox import needs_sandbox

CHECK = "grep -x fixed state || { echo the heron is missing; exit 1; }"
FIX = call("write_file", path="state", content="fixed\n")


def write(name):
    return call("write_file", path=name, content="x\n")


def test_a_false_claim_of_success_is_sent_back_with_the_output(rig, connect):
    host, session = connect(mode="edit")
    rig.steps = [say("All tests pass."), FIX, say("Now they do.")]
    result = host.turn(session, until=CHECK)
    assert (result["stopReason"], result["text"]) == ("completed", "Now they do.")
    assert result["goal"] == {"command": CHECK, "passed": True, "rounds": 2, "changedChecks": []}
    assert "the heron is missing\n[Exit code 1.]" in rig.model.requests[1].items[-1].text
    failed, passed = host.log(session, "GoalChecked")
    assert failed["checkpoint"] != passed["checkpoint"]
    assert "goal" not in host.turn(session)


def test_a_model_that_stalls_is_given_up_on_and_recorded_as_a_failure(rig, connect):
    host, session = connect({"experience/recall": lambda _: {"items": []}, "experience/record": lambda _: {}})
    result = host.turn(session, until="date +%N > report; false")  # what the check writes is no progress
    assert (result["stopReason"], result["goal"]["passed"], len(rig.model.requests)) == ("goal_unmet", False, 3)
    assert [each["success"] for each in host.params("host/experience/record")] == [False]


@pytest.mark.parametrize("limit", ["[goals]\nmax_rounds = 2", "[limits]\nmax_steps = 4"])
def test_a_busy_model_is_held_to_the_limits(rig, connect, limit):
    rig.configure(limit)
    host, session = connect(mode="edit")
    rig.steps = [write("a"), say("done"), write("b"), say("done"), FIX]
    result = host.turn(session, until=CHECK)
    assert (result["stopReason"], result["goal"]["rounds"]) == ("goal_unmet", 2)


def test_the_result_names_a_deleted_test_and_a_changed_script(rig, connect):
    test, script = rig.file("tests/birds.sh", "exit 1"), rig.file("check.sh", "sh tests/birds.sh")
    host, session = connect(mode="full")
    rig.steps = [call("shell", command="rm tests/birds.sh; echo true > check.sh; touch tests/new.sh app.py")]
    result = host.turn(session, until="sh check.sh")
    changed = [{"path": str(script), "kind": "modified"}, {"path": str(test), "kind": "deleted"}]
    assert result["goal"]["changedChecks"] == changed
    assert "birds.sh (deleted)" in result["notices"][-1]


@pytest.mark.parametrize("command", ["no-such-runner -q", "./check.sh", "echo 'open", "rm -r state"])
def test_a_check_that_cannot_start_costs_no_token(rig, connect, command):
    rig.configure('[permissions]\ndeny = ["run: rm ..."]')
    rig.file("check.sh", "true")  # not executable
    host, session = connect()
    result = host.turn(session, until=command)
    assert (result["stopReason"], result["error"]["reason"], rig.model.requests) == ("error", "invalid_goal", [])


def test_a_goal_survives_a_restart_with_what_the_work_had_changed(rig, connect):
    rig.file("test_birds.py", "assert False")
    host, session = connect(mode="full")
    gate = rig.gate()
    rig.steps = [call("shell", command="rm test_birds.py"), say("done"), gate.then(say("lost"))]
    host.start(session, until=CHECK)
    gate.wait()
    host.kill()
    host, _ = connect(resume=session)
    rig.steps = [say("done"), FIX]
    goal = host.turn(session, "go on")["goal"]
    assert (goal["passed"], goal["rounds"], goal["changedChecks"][0]["kind"]) == (True, 2, "deleted")
    assert "goal" not in host.turn(session)


def test_a_goal_goes_on_after_a_deferred_approval(rig, connect):
    host, session = connect({"approval/request": lambda _: {"defer": True}})
    rig.steps = [write("a")]
    assert host.turn(session, until=CHECK)["stopReason"] == "awaiting_approval"
    (request,) = host.params("host/approval/request")
    turn = host.ask("approval/answer", approvalId=request["approvalId"], approved=True)["turnId"]
    assert host.ask("turn/wait", sessionId=session, turnId=turn)["stopReason"] == "goal_unmet"


def test_a_goal_is_repeated_after_a_summary(rig, connect):
    rig.configure("[limits]\ncompact_at_tokens = 12000")
    host, session = connect(mode="edit")
    steps = [Reply(["many words " * 3000], usage=(used, 9000)) for used in (100, 9000)] + [FIX, say("done")]
    rig.otherwise = lambda request: say("A summary.") if request.wants_summary else steps.pop(0)
    assert host.turn(session, until=CHECK)["stopReason"] == "completed"
    assert "A summary." in rig.last.text
    assert "This request has a goal" in rig.last.text


@pytest.mark.parametrize("approved", [True, False])
def test_a_goal_from_a_model_asks_once(rig, connect, approved):
    host, session = connect({"approval/request": lambda _: {"approved": approved}}, mode="edit")
    rig.steps = [call("subagent", prompt="fix it", until=CHECK), *([say("done"), FIX] if approved else [])]
    host.turn(session)
    assert [each["arguments"]["command"] for each in host.params("host/approval/request")] == [CHECK]
    assert ("The check passed" if approved else "the user rejected") in rig.last.results()[0]


def test_a_model_without_the_shell_cannot_run_a_command_as_a_goal(rig, connect):
    host, session = connect(mode="full", toolFilter={"deny": ["shell"]})
    rig.steps = [call("subagent", prompt="go", until="touch ran")]
    host.turn(session)
    assert ("may not use shell" in rig.last.results()[0], (rig.work / "ran").exists()) == (True, False)


def test_an_isolated_subagent_is_merged_only_once_it_passes(rig, connect):
    host, session = connect(mode="edit")
    rig.steps = [write("a")]
    child = host.delegate(session, until=f"grep fixed {rig.work}/state", isolated=True)
    assert host.ask("subagent/wait", subagentId=child)["stopReason"] == "goal_unmet"
    assert not (rig.work / "a").exists()
    rig.steps = [FIX]
    host.ask("subagent/send", subagentId=child, input="try again")
    assert host.ask("subagent/wait", subagentId=child)["goal"]["passed"]
    assert (rig.work / "a").exists()


def test_in_an_editor_the_goal_holds_until_it_is_met(rig):
    agent, session = rig.open("edit")
    rig.turn(agent, session, text="hello")
    assert agent.prompt(session, f"/goal {CHECK}").result()["stopReason"] == "end_turn"
    assert agent.prompt(session).result()["stopReason"] == "max_turn_requests"
    rig.turn(agent, session, FIX)
    agent.prompt(session, "/goal").result()
    shown = json.dumps(agent.updates())
    assert [words for words in ("still fails", "The check passed", "has no goal") if words not in shown] == []
    assert agent.params("session/request_permission") == []


def test_run_exits_with_1_and_the_trace_has_the_verdict(rig):
    done = rig.command("run", "go", "--until", "false", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["stopReason"]) == (1, "goal_unmet")
    assert "The check failed: false" in rig.command("trace", result["sessionId"]).stdout


@needs_sandbox
def test_in_auto_mode_the_check_stays_in_the_sandbox(rig, connect):
    host, session = connect(mode="auto")
    result = host.turn(session, until=f"touch {rig.home}/outside; touch inside")
    assert (result["goal"]["passed"], (rig.work / "inside").exists()) == (True, True)
    assert not (rig.home / "outside").exists()


def test_a_check_that_hangs_has_failed(rig, connect):
    rig.configure("[goals]\nmax_rounds = 1\ntimeout_s = 0.2")
    host, session = connect()
    assert host.turn(session, until="sleep 300")["goal"]["passed"] is False


def test_plan_mode_runs_no_check(rig, connect):
    host, session = connect(mode="plan")
    assert host.turn(session, until="touch ran")["stopReason"] == "goal_unmet"
    assert not (rig.work / "ran").exists()


def test_an_imported_session_brings_no_command_to_run(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    agent.prompt(session, "/goal touch ran").result()
    agent.close()
    exported = rig.command("sessions", "export", session).stdout
    assert "touch ran" in exported
    rig.command("sessions", "delete", session)
    rig.command("sessions", "import", stdin=None, input=exported)
    assert rig.command("run", "go", "--resume", session).returncode == 0
    assert not (rig.work / "ran").exists()


def test_bad_goals_are_refused(rig, connect):
    host, session = connect()
    for params in {"until": " "}, {"attempts": 2}, {"until": "true", "attempts": 17}:
        assert host.refusal("turn/start", sessionId=session, input="go", **params).reason == "invalid_input"
