"""`run --defer` and `acp-server approvals`."""

import json
import os

from support.model import call


def waiting(rig):
    return [json.loads(line) for line in rig.command("approvals", "--json").stdout.splitlines()]


def deferred(rig, *steps, options=()):
    """Run until the first request, and return its id."""
    rig.steps = list(steps)
    done = rig.command("run", "go", "--defer", "--json", *options)
    assert (done.returncode, json.loads(done.stdout)["stopReason"]) == (1, "awaiting_approval")
    [request] = waiting(rig)
    assert request["approvalId"] in done.stderr
    return request["approvalId"]


def test_the_list_shows_what_a_call_would_do(rig):
    approval = deferred(rig, call("write_file", path="a", content="heron\x1b[2J\n"))
    listed = rig.command("approvals").stdout
    assert listed.startswith(approval)
    assert "+heron\\x1b[2J" in listed


def test_an_approved_call_runs_once_and_its_turn_goes_on(rig):
    approval = deferred(rig, call("shell", command="echo x >> made"))
    assert os.listdir(rig.work) == []
    done = rig.command("approvals", "approve", approval[:6])
    assert (done.returncode, done.stdout) == (0, "all done\n")
    assert rig.command("approvals", "approve", approval).returncode == 1
    assert ((rig.work / "made").read_text(), waiting(rig)) == ("x\n", [])


def test_a_rejection_gives_the_model_its_reason(rig):
    approval = deferred(rig, call("shell", command="touch made"))
    done = rig.command("approvals", "reject", approval, "--reason", "use herons", "--json")
    assert (json.loads(done.stdout)["denied"], os.listdir(rig.work)) == (["touch made"], [])
    assert "use herons" in rig.last.results()[0]


def test_the_work_goes_on_in_its_runs_mode_and_defers_again(rig):
    steps = call("shell", command="touch a"), call("write_file", path="b", content=""), call("shell", command="touch c")
    assert rig.command("approvals", "approve", deferred(rig, *steps, options=["--mode", "edit"])).returncode == 1
    assert sorted(os.listdir(rig.work)) == ["a", "b"]
    assert [each["view"]["title"] for each in waiting(rig)] == ["touch c"]


def test_a_cost_limit_covers_the_work_before_and_after(rig):
    rig.configure("price = { input = 1000, output = 0 }", model="lab/priced")
    approval = deferred(rig, call("shell", command="touch a"), call("glob", pattern="*"), options=["--max-cost", ".15"])
    assert json.loads(rig.command("approvals", "approve", approval, "--json").stdout)["stopReason"] == "budget"
    assert len(rig.model.requests) == 2


def test_a_subagents_request_is_put_off_too(rig):
    approval = deferred(rig, call("subagent", prompt="make it"), call("shell", command="touch made"))
    done = rig.command("approvals", "approve", approval)
    assert (done.returncode, done.stdout, os.listdir(rig.work)) == (0, "all done\n", ["made"])
