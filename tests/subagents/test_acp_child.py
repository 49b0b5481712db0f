"""ACP agents as subagents: acp-server itself, one on the official SDK, and one that misbehaves to order."""

import json
import os
import sys
from pathlib import Path

import pytest

from support.agent import SERVER, until
from support.host import Host
from support.model import call, say
from support.rig import KEY

SUPPORT = Path(__file__).parents[1] / "support"
END = {"result": {"stopReason": "end_turn"}}
OURSELVES = 'pass_env = ["LAB_KEY"]\nresume = true\n'
RESUMABLE = [{"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}}]


def configure(rig, command, extra=""):
    rig.configure(f"[subagents.acp.kid]\ncommand = {json.dumps(command)}\n{extra}")


def connect(rig, **hello):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1, capabilities=["approval"], **hello)
    host.handlers["host/approval/request"] = lambda _: {"approved": True, "remember": True}
    return host


def start(rig, command, extra="", **options):
    configure(rig, command, extra)
    host = connect(rig)
    return host, host.ask("session/create", cwd=str(rig.work), **options)["sessionId"]


def scripted(rig, script, extra="", **options):
    (rig.root / "script").write_text(json.dumps(script))
    return start(rig, [sys.executable, str(SUPPORT / "foreign_raw.py"), str(rig.root / "script")], extra, **options)


def heard(rig, method):
    file = rig.root / "script.heard"
    messages = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else ())
    return [each.get("params", each.get("result")) for each in messages if each.get("method", "answer") == method]


def run(host, session, **params):
    child = host.delegate(session, provider="acp:kid", **params)
    return child, host.ask("subagent/wait", subagentId=child)


def follow_up(host, child, text="more"):
    host.ask("subagent/send", subagentId=child, input=text)
    return host.ask("subagent/wait", subagentId=child)


def update(kind, /, **fields):
    return {"update": {"sessionUpdate": kind, **fields}}


def words(text):
    return update("agent_message_chunk", content={"type": "text", "text": text})


def permission(*kinds):
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": "s", "toolCall": {"toolCallId": "c", "title": "Do it"}, "options": options}
    return {"id": "p", "method": "session/request_permission", "params": params}


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_an_agent_on_the_official_sdk_is_relayed_and_kept_until_its_parent_closes(rig):
    host, session = start(rig, [sys.executable, str(SUPPORT / "foreign_sdk.py")])
    child, first = run(host, session)
    pid = int(first["lastAssistantMessage"].removeprefix("prompt 1 in "))
    assert host.events("Thought", session=child)[0]["text"] == "hmm"
    assert host.events("PlanUpdated", session=child)[0]["steps"] == [{"content": "count", "status": "in_progress"}]
    assert "has no `ask` mode" in host.events("Notice")[0]["message"]
    [asked] = host.params("host/approval/request")
    assert (asked["sessionId"], asked["arguments"], asked["view"]["kind"]) == (child, {"path": "a"}, "edit")

    host.handlers["host/approval/request"] = lambda _: {"approved": False}
    assert follow_up(host, child)["lastAssistantMessage"] == f"prompt 2 in {pid}"
    host.ask("session/configure", sessionId=session, mode="full")
    follow_up(host, child)
    assert len(host.params("host/approval/request")) == 2
    outcomes = [(each["outcome"], each["output"]) for each in host.events("ToolCallFinished") if each["output"]]
    assert outcomes == [("success", "my_allow_once"), ("denied", "my_reject_once"), ("success", "my_allow_once")]
    host.check_pairs()

    host.ask("session/close", sessionId=session)
    assert is_gone(pid)
    host.ask("session/resume", sessionId=session)
    assert follow_up(host, child)["error"]["reason"] == "child_lost"
    assert host.refusal("subagent/resume", subagentId=child).reason == "unsupported_capability"


def test_acp_server_as_a_child_asks_the_user_and_is_resumed_after_a_restart(rig):
    configure(rig, [SERVER], OURSELVES)
    host = connect(rig, tenant="acme")
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    rig.steps = [call("write_file", path="a.txt", content="hello"), say("written")]
    child, result = run(host, session, prompt="remember heron")
    assert (result["stopReason"], result["lastAssistantMessage"]) == ("completed", "written")
    assert (rig.work / "a.txt").read_text() == "hello"
    assert host.params("host/approval/request")[0]["diffs"][0]["newText"] == "hello"
    assert result["usage"]["inputTokens"] == 200
    assert len(host.ask("session/list")["sessions"]) == 2, "the child keeps its own session under the same tenant"
    host.kill()

    host = connect(rig, tenant="acme")
    host.ask("subagent/resume", subagentId=child)
    assert follow_up(host, child)["lastAssistantMessage"] == "all done"
    assert "remember heron" in rig.last.text


def delegate_for_ever(request):
    return say(request.results()[-1]) if request.results() else call("subagent", prompt="deeper", provider="acp:kid")


def test_the_depth_limit_stops_a_model_that_delegates_for_ever_across_processes(rig):
    host, session = start(rig, [SERVER], OURSELVES, maxDepth=2)
    rig.otherwise = delegate_for_ever
    assert "at depth 3, and the depth limit is 2" in host.turn(session)["text"]
    assert len(rig.model.requests) == 2 * 3


def test_the_total_limit_holds_across_processes(rig):
    host, session = start(rig, [SERVER], f"{OURSELVES}[subagents]\nmax_total = 2\n")
    delegating = call("subagent", prompt="go on", provider="acp:kid")
    rig.steps = [delegating, *[call("subagent", prompt="one"), say("a"), call("subagent", prompt="two"), say("b")]]
    rig.steps.append(delegating)
    host.turn(session)
    assert "the limit of 1 subagents" in rig.model.requests[4].results()[-1]
    assert "the limit of 2 subagents" in rig.last.results()[-1]


def test_the_environment_holds_the_limits_and_only_the_keys_that_are_passed(rig):
    rig.env |= {"THEIR_KEY": "their-key-0123456789", "OPENAI_API_KEY": "sk-other-0123456789"}
    leak = f"their-key-0123456789 {KEY}"
    tool = update("tool_call", toolCallId="c", title=leak, rawInput={"a": [leak]}, rawOutput=leak, status="completed")
    script = {"initialize": RESUMABLE, "session/prompt": [tool, words(leak), END]}
    host, session = scripted(rig, script, 'pass_env = ["THEIR_KEY", "UNSET_KEY"]')
    rig.steps = [call("subagent", prompt="go", provider="acp:kid")] * 2
    host.turn(session)
    run(host, session, maxDepth=1)
    starts = heard(rig, "started")
    assert all(is_gone(each["pid"]) for each in starts)
    assert [each["env"]["ACP_SERVER_MAX_TOTAL"] for each in starts] == ["25", "25", "0"]
    env = starts[0]["env"]
    assert (env["ACP_SERVER_DEPTH"], env["ACP_SERVER_MAX_DEPTH"], env["ACP_SERVER_HOME"]) == ("1", "3", str(rig.home))
    assert [name for name in env if name.endswith("_KEY")] == ["THEIR_KEY"]
    assert rig.last.results()[0].startswith("[redacted] [redacted]")
    assert b"0123456789" not in rig.stored()


def test_a_misfit_and_a_steer_are_further_prompts_of_the_same_turn(rig):
    go = rig.root / "go"
    first = [{"shell": f"until [ -e {go} ]; do sleep 0.01; done"}, words("first"), END]
    script = {"session/prompt 1": first, "session/prompt 2": [words("no JSON"), END]}
    host, session = scripted(rig, script | {"session/prompt 3": [words('{"n": 1}'), END]})
    child = host.delegate(session, provider="acp:kid", outputSchema={"type": "object", "required": ["n"]})
    until(lambda: heard(rig, "session/prompt"))
    host.ask("subagent/send", subagentId=child, input="also this")
    go.touch()
    assert host.ask("subagent/wait", subagentId=child)["structured"] == {"n": 1}
    task, steer, correction = (each["prompt"] for each in heard(rig, "session/prompt"))
    assert task[0]["text"] == "child task"
    assert '"required":["n"]' in task[1]["text"]
    assert steer == [{"type": "text", "text": "also this"}]
    assert "does not fit" in correction[0]["text"]


@pytest.mark.parametrize(
    ("setting", "cost"), [("", 5), ("price = { input = 2, output = 2 }", 2), ("free = true", None)]
)
def test_an_agent_that_reports_no_cost_is_charged_for_its_tokens(rig, setting, cost):
    usage = {"totalTokens": 10**6, "inputTokens": 10**6, "outputTokens": 0}
    script = {"session/prompt": [words("x"), {"result": {"stopReason": "end_turn", "usage": usage}}]}
    host, session = scripted(rig, script, f"{setting}\n")
    run(host, session)
    finished = host.log(session, "SubagentFinished")[0]
    assert (finished.get("costUsd"), finished.get("costEstimated", False)) == (cost, not setting)


@pytest.mark.parametrize("also", [{}, {"usage": {"totalTokens": 24, "inputTokens": 20, "outputTokens": 4}}])
def test_the_tokens_of_each_call_are_added_up_once(rig, also):
    used = update("token_usage", usage={"totalTokens": 12, "inputTokens": 10, "outputTokens": 2})
    script = {"session/prompt 1": [used, words("x"), used, {"result": {"stopReason": "end_turn", **also}}]}
    _, result = run(*scripted(rig, script))
    assert (result["usage"]["inputTokens"], result["usage"]["outputTokens"]) == (20, 4)


def test_a_reported_cost_is_charged_once_and_an_exhausted_budget_starts_nothing(rig):
    def costing(total):
        usage = {"totalTokens": 35, "inputTokens": 10, "outputTokens": 5, "cachedReadTokens": 20}
        cost = update("usage_update", used=1, size=9, cost={"amount": total, "currency": "USD"})
        return [cost, words("x"), {"result": {"stopReason": "end_turn", "usage": usage}}]

    script = {"session/prompt 1": costing(0.4), "session/prompt 2": costing(0.7)}
    host, session = scripted(rig, script, "[limits]\nmax_cost_usd = 0.3\n")
    child, first = run(host, session)
    assert first["usage"] == {"inputTokens": 30, "outputTokens": 5, "cacheReadTokens": 20, "cacheWriteTokens": 0}
    host.turn(session)  # after which the program has a new budget
    follow_up(host, child)
    assert [each["costUsd"] for each in host.log(child, "Replied")] == pytest.approx([0.4, 0.3])
    rig.steps = [call("subagent", prompt="go", provider="acp:kid")]
    rig.steps[0].calls += [("write_file", {"path": "a", "content": ""}), *rig.steps[0].calls]  # in turn, not at once
    assert host.turn(session)["stopReason"] == "budget"
    assert [each["stopReason"] for each in host.events("SubagentFinished")[2:]] == ["completed", "budget"]
    assert len(heard(rig, "started")) == 2


def test_a_replayed_history_is_not_logged_again(rig):
    script = {"initialize": RESUMABLE, "session/load": [words("old"), {"result": None}]}
    host, session = scripted(rig, script | {"session/prompt": [words("new"), END]})
    child, _ = run(host, session)
    assert follow_up(host, child)["lastAssistantMessage"] == "new"
    assert [each["sessionId"] for each in heard(rig, "session/load")] == ["s"]


def test_the_mode_follows_the_sessions_and_is_never_left_freer(rig):
    modes = {"currentModeId": "full", "availableModes": [{"id": name} for name in ("ask", "auto", "full")]}
    script = {"session/new": [{"result": {"sessionId": "s", "modes": modes}}], "session/cancel": [END]}
    host, session = scripted(rig, script | {"session/prompt": [update("current_mode_update", currentModeId="full")]})
    child = host.delegate(session, provider="acp:kid")
    until(lambda: len(heard(rig, "session/set_mode")) == 2)
    for mode in ("auto", "edit", "plan"):
        host.ask("session/configure", sessionId=session, mode=mode)
    assert host.ask("subagent/wait", subagentId=child)["stopReason"] == "cancelled"
    assert [each["modeId"] for each in heard(rig, "session/set_mode")] == ["ask", "ask", "auto", "ask"]


def test_what_bends_the_schema_is_salvaged_and_every_call_is_closed_once(rig):
    steps = [
        {"shell": "echo a banner; echo '{\"level\": 30}'"},
        {"update": 7},
        update("from_the_future"),
        update("agent_message_chunk", content=None),
        {"id": "f", "method": "fs/read_text_file", "params": {}},
        update(
            "tool_call", toolCallId="late", title="bash", status="pending", rawInput={"a": 1}, kind=5, locations="here"
        ),
        update("tool_call_update", toolCallId="late", status="in_progress", rawInput={"command": "ls"}),
        *[update("tool_call_update", toolCallId="late", status="completed", rawOutput={"n": 1})] * 2,
        update("tool_call", toolCallId="late", title="again", status="failed"),
        update("tool_call_update", toolCallId="unannounced", status="in_progress"),
        permission("allow_always", "reject_always"),
    ]
    script = {"session/prompt": steps, "session/cancel": [END]}
    host, session = scripted(rig, script, mode="full")
    child = host.delegate(session, provider="acp:kid")
    until(lambda: {"outcome": {"outcome": "cancelled"}} in heard(rig, "answer"))
    host.ask("subagent/cancel", subagentId=child)
    assert [each["arguments"] for each in host.events("ToolCall")] == [{"command": "ls"}, {}, {}, {}]
    finished = host.events("ToolCallFinished")
    assert [each["outcome"] for each in finished] == ["success", "failure", "cancelled", "denied"]
    assert finished[0]["output"] == '{"n":1}'
    host.check_pairs()


def test_cancel_withdraws_the_question_and_ends_an_agent_that_will_not_listen(rig):
    sleeper, gate = rig.sleeper(), rig.gate()
    steps = [words("so far"), permission("allow_once"), {"shell": f"trap '' TERM; {sleeper.command}"}]
    host, session = scripted(rig, {"session/prompt": steps})
    host.handlers["host/approval/request"] = gate.then({"approved": True})
    child = host.delegate(session, provider="acp:kid")
    gate.wait()
    sleeper.wait()
    host.ask("subagent/cancel", subagentId=child)
    result = host.ask("subagent/wait", subagentId=child)
    assert (result["stopReason"], result["lastAssistantMessage"]) == ("cancelled", "so far")
    assert host.params("$/cancel_request")
    assert is_gone(heard(rig, "started")[0]["pid"])
    until(sleeper.gone)
    host.check_pairs()


def test_a_crash_is_noticed_even_if_a_process_of_the_agents_holds_its_output(rig):
    sleeper = rig.sleeper()
    dying = {"shell": f'{sleeper.command} & {sleeper.wait_command}; echo "bad key $LAB_KEY" >&2'}
    steps = [update("tool_call", toolCallId="c", title="t", status="in_progress"), words("half"), dying, {"exit": 3}]
    host, session = scripted(rig, {"session/prompt": steps}, 'pass_env = ["LAB_KEY"]')
    _, result = run(host, session)
    assert (result["stopReason"], result["lastAssistantMessage"]) == ("error", "half")
    assert result["error"]["message"] == "acp:kid exited with status 3. Its stderr ends: bad key [redacted]"
    until(sleeper.gone)
    host.check_pairs()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"initialize": [{"result": {"protocolVersion": 2}}]}, "does not speak version 1"),
        ({"session/new": [{"error": {"code": -32000, "message": "Who are you?"}}]}, "needs a login (Who are you?)"),
        ({"session/new": [{"result": []}]}, "without a sessionId"),
        ({"session/prompt": [{"error": {"code": -32603, "message": "Oops", "data": "no credit"}}]}, "no credit"),
        ({"session/prompt": [{"result": {"stopReason": "bored"}}]}, "unknown reason: 'bored'"),
        ({"session/prompt": [END]}, "without a word"),
    ],
)
def test_a_wrong_answer_is_a_failure_that_names_it(rig, script, cause):
    _, result = run(*scripted(rig, script))
    assert result["stopReason"] == "error"
    assert cause in result["error"]["message"]
    assert is_gone(heard(rig, "started")[0]["pid"])


@pytest.mark.parametrize(
    ("command", "seconds", "cause"),
    [
        (["no-such-agent"], 30, "cannot run no-such-agent: No such file"),
        (["sh", "-c", "printf 'usage: sh'; exit 2"], 30, "exited with status 2. Its output was not ACP: usage: sh"),
        (["sh", "-c", "cat > /dev/null"], 0.1, "did not answer initialize within 0.1 s"),
        (["yes", "rubbish"], 30, "does not speak ACP"),
    ],
)
def test_a_program_that_is_no_agent_is_a_failure_that_names_the_cause(rig, command, seconds, cause):
    _, result = run(*start(rig, command, f"handshake_timeout_s = {seconds}"))
    assert result["stopReason"] == "error"
    assert cause in result["error"]["message"]


def test_a_key_that_an_agent_says_in_pieces_is_not_streamed(rig):
    pieces = ["it is ", KEY[:3], KEY[3:15], f"{KEY[15:]}, yes"]
    script = {"session/prompt": [*map(words, pieces), END]}
    host, session = scripted(rig, script, 'pass_env = ["LAB_KEY"]')
    host.ask("subagent/wait", subagentId=host.delegate(session, provider="acp:kid"))
    assert "".join(event["text"] for event in host.events("Token")) == "it is [redacted], yes"


def test_another_agent_is_held_to_a_goal(rig):
    host, session = start(rig, [SERVER], OURSELVES, mode="full")
    rig.steps = [say("All done."), call("write_file", path="heron", content="x")]
    _, result = run(host, session, until="ls heron")
    assert (result["stopReason"], result["goal"]["rounds"]) == ("completed", 2)
