"""What a model call is charged, and which work shares a budget."""

import pytest

from support.agent import until
from support.model import APIS, Reply, call, chat_chunk, sse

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


def paid(rig, extra="", api="openai-chat"):
    """A provider that is not free, with a model that no price list knows."""
    rig.configure(extra, api, model="lab/brand-new")


def cost(host):
    used = host.events("ContextUsed")[-1]
    return pytest.approx(used["costUsd"]), used.get("costEstimated", False)


def test_an_unpriced_model_is_stopped_at_a_cautious_estimate(rig, connect):
    paid(rig)
    rig.otherwise = lambda _: Reply(calls=[("glob", {"pattern": f"*{len(rig.model.requests)}"})], usage=(600_000, 0))
    host, session = connect()
    result = host.turn(session)
    assert (result["stopReason"], len(rig.model.requests), cost(host)) == ("budget", 7, (21, True))
    assert "estimate" in result["error"]["message"]
    assert "~$21.00" in rig.command("trace", session).stdout


def test_an_editor_is_told_that_a_cost_is_an_estimate(rig):
    paid(rig)
    agent, session = rig.open()
    rig.turn(agent, session)
    assert agent.heard("usage_update")["cost"]["_meta"] == {"costEstimated": True}


def test_the_price_setting_wins_over_the_list(rig, connect):
    rig.configure("price = { input = 100, output = 1000, cache_read = 10 }\n", model="lab/gpt-4o")
    rig.steps = [Reply(["done"], usage=(3000, 100), cached=1000)]
    host, session = connect()
    host.turn(session)
    assert cost(host) == (0.2 + 0.01 + 0.1, False)


@pytest.mark.parametrize(
    ("reported", "dollars"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}, "is_byok": False}, 0.25),
        ({"cost": 0.05, "cost_details": {"upstream_inference_cost": 1}, "is_byok": True}, 1.05),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": -3}, 2),
        ({"cost": "cheap"}, 2),
    ],
)
def test_a_believable_reported_cost_wins_over_the_price_setting(rig, connect, reported, dollars):
    paid(rig, "price = { input = 2, output = 2 }\n")
    usage = sse({"choices": [], "usage": {"prompt_tokens": 500_000, "completion_tokens": 500_000, **reported}})
    rig.steps = [Reply(raw=[chat_chunk({"content": "done"}, "stop"), usage, sse("[DONE]")])]
    host, session = connect()
    host.turn(session)
    assert cost(host) == (dollars, False)


@pytest.mark.parametrize(("reported", "charged"), [({}, (5, True)), ({"costUsd": 0}, (0, False))])
def test_a_hosts_model_costs_what_the_host_says_or_else_an_estimate(rig, connect, reported, charged):
    message = {"role": "assistant", "content": [{"type": "text", "text": "done"}]}
    model = {
        "model/resolve": lambda _: {"model": "host/mine", "contextWindow": 10**7},
        "model/complete": lambda _: {"message": message, "usage": {"inputTokens": 10**6}, **reported},
    }
    host, session = connect(model)
    host.turn(session)
    assert cost(host) == charged


@pytest.mark.parametrize("api", APIS)
def test_a_cancelled_reply_is_charged_an_estimate(rig, connect, api):
    paid(rig, "price = { input = 1, output = 1 }\n", api)
    rig.steps = [Reply(["word " * 400] * 1000, pause=0.01)]
    host, session = connect(GENEROUS)
    waiting = host.start(session)
    until(lambda: host.events("Token"))
    host.ask("turn/cancel", sessionId=session)
    usage = waiting.result()["usage"]
    assert usage["inputTokens"] >= 100
    assert usage["outputTokens"] >= 500
    dollars = (usage["inputTokens"] + usage["outputTokens"]) / 1e6
    for each in (*host.params("host/budget/record"), *host.log(session, "Charged"), host.events("ContextUsed")[-1]):
        assert (each["costUsd"], each["costEstimated"]) == (pytest.approx(dollars), True)


def test_an_attempt_that_broke_off_is_charged_and_a_refused_one_is_not(rig, connect):
    paid(rig, "retry_delay_s = 0\n")
    rig.steps = [Reply(["busy"], status=503), Reply(raw=[chat_chunk({"content": "word" * 100})], drop=True)]
    host, session = connect()
    assert host.turn(session)["usage"]["outputTokens"] == 100 + 10
    assert [each["usage"]["outputTokens"] for each in host.log(session, "Charged")] == [100]


def test_a_failed_summary_is_charged(rig, connect):
    paid(rig, "price = { input = 1, output = 1 }\n")
    host, session = connect()
    for text in "a heron " * 2000, "an egret":
        host.turn(session, text)
    rig.steps = [Reply(["half a summ"], stop="max_tokens", usage=(500_000, 0))] * 2  # the second is of a transcript
    assert host.refusal("session/compact", sessionId=session).reason == "compaction_failed"
    assert cost(host) == (1.00022, False)


def test_a_turns_cost_limit_covers_its_subagents_and_no_later_turn(rig, connect):
    rig.configure("price = { input = 1000, output = 0 }", model="lab/priced")
    rig.steps = [call("subagent", prompt="go"), call("glob", pattern="*")]
    host, session = connect()
    turn = host.ask("turn/start", sessionId=session, input="go", maxCostUsd=0.15)["turnId"]
    result = host.ask("turn/wait", sessionId=session, turnId=turn)
    assert (result["stopReason"], result["costUsd"]) == ("budget", pytest.approx(0.2))
    assert host.turn(session)["stopReason"] == "completed"


def test_a_subagents_result_has_its_cost_and_denials(rig, connect):
    rig.configure("price = { input = 1000, output = 0 }", model="lab/priced")
    rig.steps = [call("shell", command="touch made")]
    host, session = connect(mode="plan")
    result = host.ask("subagent/wait", subagentId=host.delegate(session))
    assert (result["costUsd"], result["denied"], result["notices"]) == (pytest.approx(0.2), ["touch made"], [])
