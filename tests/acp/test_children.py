"""Subagents: as sessions of their own, and folded into a tool call for a v1 client that has no such thing."""

import json

import pytest

from support.agent import until
from support.model import Reply, call, say
from support.model_streams import chat_chunk, sse

LOOK = call("subagent", prompt="Look around", description="Scout")


def by_task(**replies):
    """Parents and children run at once, so each gets its replies by a word of its first message."""

    def reply(request):
        queue = next(queue for word, queue in replies.items() if request.since(word))
        step = queue.pop(0) if len(queue) > 1 else queue[0]
        return step(request) if callable(step) else step

    return reply


def states_of(client, child):
    return [u["state"] for u in client.updates("subagent_update") if u["sessionId"] == child and "state" in u]


def test_a_child_is_a_session_live_and_in_replay(rig, connect):
    client = connect()
    root = client.new()
    nested = call("subagent", prompt="Go deeper")
    client.run(root, LOOK, nested, call("shell", command="true"), say("deep"), say("found"))
    child = client.heard("subagent_update", session=root, title="Scout")["sessionId"]
    grandchild = client.heard("subagent_update", session=child)["sessionId"]
    assert client.params("session/request_permission")[0]["sessionId"] == grandchild
    assert [each["state"] for each in states_of(client, grandchild)] == [
        "running",
        "requires_action",
        "running",
        "idle",
    ]
    later = connect()
    later.load(root)
    for each in (client, later):
        [task] = each.updates("session_message", session=child)
        assert (task["senderSessionId"], task["content"][0]["text"]) == (root, "Look around")
        assert (each.text(session=child), each.text(session=grandchild)) == ("found", "deep")
        assert not each.updates("user_message", "user_message_chunk", session=child)
        assert {"type": "session", "sessionId": child} in each.updates("tool_call_update", session=root)[-1]["content"]
        assert states_of(each, child)[-1]["stopReason"] == "end_turn"
    if client.version == 2:
        assert later.states(child) == ["idle"]
        assert [len(later.updates("replay_complete", session=each)) for each in (root, child, grandchild)] == [1, 1, 1]

    about = {"sessionId": child, "cwd": str(rig.work), "title": "x", "configId": "mode", "value": "full"}
    for method in ("close", "delete", "resume", "fork", "set_title", "set_config_option"):
        assert later.refusal(f"session/{method}", **about).code == -32602
    assert later.prompt(child).exception().code == -32602
    assert [each["sessionId"] for each in later.ask("session/list")["sessions"]] == [root]


def test_cancelling_a_child_spares_its_parent_and_its_sibling(rig, connect):
    stuck, slow = rig.gate(), rig.gate()
    both = Reply(calls=[("subagent", {"prompt": "stuck"}), ("subagent", {"prompt": "slow"})])
    rig.otherwise = by_task(stuck=[stuck.then(say("late"))], slow=[slow.then(say("fine"))], lead=[both, say("done")])
    client = connect()
    stop_reason = client.start(client.new(), "lead")
    stuck.wait()
    slow.wait()
    first, second = (client.heard("subagent_update", title=title)["sessionId"] for title in ("stuck", "slow"))
    client.notify("session/cancel", sessionId=first)
    until(lambda: states_of(client, first)[-1].get("stopReason") == "cancelled")
    slow.open()
    assert stop_reason() == "end_turn"
    assert states_of(client, second)[-1]["stopReason"] == "end_turn"


def test_v2_lists_a_background_child_and_a_cancel_spares_it(rig, connect_v2):
    child_gate, root_gate = rig.gate(), rig.gate()
    start = call("subagent", prompt="aside", background=True)
    rig.otherwise = by_task(aside=[child_gate.then(say("fine"))], lead=[start, root_gate.then(say("late"))])
    client = connect_v2()
    root = client.new()
    stop_reason = client.start(root, "lead")
    root_gate.wait()
    child_gate.wait()
    client.notify("session/cancel", sessionId=root)
    assert stop_reason() == "cancelled"
    child = client.heard("subagent_update")["sessionId"]
    listed = [{"type": "subagent", "sessionId": child}]
    assert client.endings(root)[0]["background"] == listed

    before = len(client.updates())
    client.load(root)
    told = [update["sessionUpdate"] for update in client.updates()[before:]]
    assert "subagent_update" in told[told.index("replay_complete") :]
    assert (client.states(child)[-1], client.updates("state_update", session=root)[-1]["background"]) == (
        "running",
        listed,
    )
    child_gate.open()
    until(lambda: client.updates("state_update", session=root)[-1]["background"] == [])
    assert client.endings(child)[-1]["stopReason"] == "end_turn"
    assert len(client.endings(root)) == 2  # the turn's end, and the snapshot


def test_a_plain_client_sees_the_child_on_the_call_and_is_asked_on_the_root(rig):
    rig.file("a.txt", "x")
    agent, root = rig.open(elicitation={"form": {}})
    agent.handlers["elicitation/create"] = lambda _: {"action": "accept", "content": {"answer": "yes"}}
    reads = Reply(["word " * 50] * 100, [("read_file", {"path": "a.txt", "limit": n + 1}) for n in range(30)])
    rig.turn(
        agent, root, LOOK, reads, call("shell", command="echo hi"), call("ask_user", question="Sure?"), say("found")
    )
    assert {each["params"]["sessionId"] for each in agent.received if "method" in each} == {root}
    assert agent.text() == "all done"
    [permission], [question] = agent.params("session/request_permission"), agent.params("elicitation/create")
    assert (permission["toolCall"]["title"], question["message"]) == (
        "Subagent “Scout”: echo hi",
        "Subagent “Scout”: Sure?",
    )
    assert agent.statuses() == [["pending", "in_progress", "completed"]] * 2 + [["pending", "completed"]]
    delegation = agent.heard("tool_call")["toolCallId"]
    shown = [json.dumps(u, ensure_ascii=False) for u in agent.updates() if u.get("toolCallId") == delegation]
    assert any("✓ echo hi" in each for each in shown)
    assert max(map(len, shown)) < 4000
    assert "found" in shown[-1]


def test_a_child_that_no_call_waits_for_gets_a_call_of_its_own(rig):
    agent, root = rig.open()
    rig.steps = [call("glob", pattern="*"), say("found")]
    child = agent.ask("_subagent/start", sessionId=root, provider="spawn", prompt="Look")["subagentId"]
    agent.ask("_subagent/wait", subagentId=child)
    agent.ask("_subagent/send", subagentId=child, input="Again")
    agent.ask("_subagent/wait", subagentId=child)
    for client in (agent, rig.reopen(root)):
        assert client.statuses() == [["in_progress", "completed"]] * 2
        assert "found" in json.dumps(client.heard("tool_call_update", status="completed"))
        assert {each["sessionId"] for each in client.params("session/update")} == {root}


@pytest.mark.parametrize("speaker", ["root", "child"])
def test_a_replay_has_the_start_of_a_reply_that_is_streaming(rig, connect, speaker):
    def frames():
        yield chat_chunk({"content": "The start"})
        gate.then(None)(None)
        yield chat_chunk({"content": " and the end."}, "stop") + sse("[DONE]")

    client, gate = connect(), rig.gate()
    root = client.new()
    step = LOOK if speaker == "child" else call("glob", pattern="*")
    rig.steps = [Reply(["Logged. "], step.calls), Reply(raw=frames())]
    finish = client.start(root)
    until(lambda: "The start" in client.text())
    before = len(client.text())
    client.load(root)
    gate.open()
    assert finish() == "end_turn"
    assert client.text()[before:].removesuffix("all done") == "Logged. The start and the end."
