"""How an editor is told of the tokens that a session uses."""

from support.model import Reply, call, say


def totals(updates, field="usage"):
    return [update[field]["totalTokens"] for update in updates]


def test_a_client_that_asks_gets_each_call_and_a_hidden_subagents_too(rig):
    agent, session = rig.open(session={"tokenUsage": {}})
    answer = rig.begin(agent, session, call("subagent", prompt="help"), say("helped"), say("done")).result()
    calls = agent.updates("token_usage")
    assert (totals(calls), calls[0]["model"], "usage" in answer) == ([110] * 3, "test", False)
    assert totals(agent.updates("usage_update"), "cumulativeUsage")[-1] == 330


def test_another_client_gets_the_turns_tokens_in_its_response(rig):
    agent, session = rig.open()
    answer = rig.begin(agent, session, say("done")).result()
    assert (answer["usage"]["totalTokens"], agent.updates("token_usage")) == (110, [])


def test_an_estimate_is_not_reported_as_a_calls_tokens(rig):
    agent, session = rig.open(session={"tokenUsage": {}})
    rig.turn(agent, session, Reply(["done"], usage=(0, 0)))
    assert agent.updates("token_usage") == []
