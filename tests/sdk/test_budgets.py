"""What a model call is charged, and which work shares a budget."""

from support.model import call

GENEROUS = {"budget/acquire": lambda _: {"granted": True}, "budget/record": lambda _: {}}


def child_ending(host, session):
    return host.ask("subagent/wait", subagentId=host.delegate(session))["stopReason"]


def test_children_started_between_two_turns_share_one_budget(rig, connect):
    rig.configure("[limits]\nmax_tokens = 200\n")
    host, session = connect()
    assert [child_ending(host, session) for _ in range(3)] == ["completed", "completed", "budget"]
    assert host.turn(session)["stopReason"] == "completed"
    assert child_ending(host, session) == "completed"


def test_messages_to_a_child_and_its_own_children_share_that_budget(rig, connect):
    rig.configure("[limits]\nmax_tokens = 200\n")
    host, session = connect()
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    assert child_ending(host, child) == "completed"
    host.ask("subagent/send", subagentId=child, input="more")
    assert host.ask("subagent/wait", subagentId=child)["stopReason"] == "budget"


def test_children_started_between_two_turns_share_one_quota(rig, connect):
    rig.configure("[subagents]\nmax_total = 2\n")
    host, session = connect()
    child_ending(host, session)
    assert host.ask("tool/call", sessionId=session, name="subagent", arguments={"prompt": "work"})["success"]
    assert host.refusal("subagent/start", sessionId=session, provider="spawn", prompt="work").reason == "total_limit"


def test_a_child_started_during_a_turn_counts_against_it(rig, connect):
    rig.configure("[limits]\nmax_tokens = 200\n")
    gate = rig.gate()
    rig.steps = [gate.then(call("glob", pattern="*"))]
    host, session = connect()
    waiting = host.start(session)
    gate.wait()
    child_ending(host, session)
    gate.open()
    assert (waiting.result()["stopReason"], waiting.result()["usage"]["inputTokens"]) == ("budget", 200)


def test_a_hosts_budget_adds_to_the_configured_limits(rig, connect):
    rig.configure("[limits]\nmax_tokens = 200\n")
    rig.steps = [call("glob", pattern=f"*{n}") for n in range(5)]
    host, session = connect(GENEROUS)
    assert host.turn(session)["stopReason"] == "budget"
    assert len(host.params("host/budget/acquire")) == len(host.params("host/budget/record")) == 2
