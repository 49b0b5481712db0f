"""`initialize`, `session/*` and `turn/*`."""

import json

import pytest

from support import mcp_raw
from support.agent import PATIENCE, until
from support.host import Host
from support.model import Reply, call, say
from support.rig import APIS

POINT = {"type": "object", "required": ["x"], "properties": {"x": {"type": "integer"}}}


def said(request):
    return [item.text for item in request.items if item.kind == "assistant"]


def test_a_turn_streams_and_finishes_before_its_wait_answers(rig, connect):
    host, session = connect()
    rig.steps = [call("glob", pattern="*"), Reply(["It is ", "empty."], thought="hm")]
    result = host.turn(session, [{"type": "text", "text": "look"}])
    usage = {"inputTokens": 200, "outputTokens": 20, "cacheReadTokens": 0, "cacheWriteTokens": 0}
    nothing_else = {"changes": [], "denied": [], "notices": []}
    assert result == {"stopReason": "completed", "text": "It is empty.", "usage": usage, **nothing_else}
    kinds = ["Started", "ToolCall", "ToolCallFinished", "Thought", "Token", "Finished"]
    assert list(dict.fromkeys(event["type"] for event in host.events(*kinds))) == kinds
    assert len({event["run"] for event in host.events(*kinds)}) == 1
    assert "".join(event["text"] for event in host.events("Token")) == "It is empty."


def test_a_failed_turn_names_its_cause(rig, connect):
    host, session = connect()
    rig.steps = [Reply(["no such model"], status=404)]
    result = host.turn(session)
    assert result["stopReason"] == "error"
    assert "no such model" in result["error"]["message"] == host.events("Error")[0]["message"]


def test_bad_requests_name_their_cause_and_change_nothing(rig):
    host = rig.spawn(kind=Host)
    refusal = host.refusal("initialize", sdkVersion=1, capabilities=["memory", "telepathy"])
    assert (refusal.code, refusal.reason) == (-32602, "unknown_capability")
    assert "telepathy" in refusal.message
    assert host.ask("initialize", sdkVersion=7)["sdkVersion"] == 1
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    assert host.refusal("turn/start", sessionId="nobody", input="go").reason == "unknown_session"
    assert host.refusal("turn/wait", sessionId=session, turnId="never").reason == "unknown_turn"
    assert host.refusal("turn/start", sessionId=session, input=" ").reason == "invalid_input"
    for schema in {"type": "nope"}, {"$ref": rig.file("schema.json", "{}").as_uri()}:
        assert host.refusal("turn/start", sessionId=session, input="go", outputSchema=schema).reason == "invalid_schema"
    assert [event["type"] for event in host.log(session)] == ["Configured"]


def test_queued_turns_and_keys_survive_sigkill_and_run_only_when_asked(rig, connect):
    host, session = connect()
    done = host.start(session, "first", idempotencyKey="a")
    done.result()
    gate = rig.gate()
    rig.steps = [gate.then(say("lost"))]
    running, queued = host.start(session, "second"), host.start(session, "third", idempotencyKey="c")
    assert host.start(session, "third", idempotencyKey="c").turn == queued.turn
    gate.wait()
    host.kill()
    host, _ = connect(resume=session)
    assert host.ask("session/resume", sessionId=session)["queuedTurns"] == [queued.turn]
    assert host.ask("turn/wait", sessionId=session, turnId=running.turn)["error"]["reason"] == "interrupted"
    assert len(rig.model.requests) == 2
    assert host.ask("turn/wait", sessionId=session, turnId=queued.turn)["stopReason"] == "completed"
    for key, earlier in ("a", done), ("c", queued):
        again = host.start(session, "again", idempotencyKey=key)
        assert (again.turn, again.result()["text"]) == (earlier.turn, "all done")
    assert len(rig.model.requests) == 3


def test_shutdown_interrupts_the_running_turn_and_keeps_the_queued_one(rig, connect):
    host, session = connect()
    gate = rig.gate()
    rig.steps = [gate.then(say("lost"))]
    running, queued = host.start(session), host.start(session, "later")
    gate.wait()
    assert host.ask("shutdown") == {}
    assert host.process.wait(PATIENCE) == 0
    assert running.result()["error"]["reason"] == "interrupted"
    host, _ = connect(resume=session)
    host.ask("turn/cancel", sessionId=session)
    assert host.ask("turn/wait", sessionId=session, turnId=queued.turn)["stopReason"] == "cancelled"
    assert len(rig.model.requests) == 1


def test_interrupting_cancels_what_is_ahead_and_one_turn_can_be_cancelled_alone(rig, connect):
    host, session = connect()
    gate = rig.gate()
    rig.steps = [gate.then(say("lost"))]
    first, second = host.start(session), host.start(session)
    gate.wait()
    host.ask("turn/cancel", sessionId=session, turnId=second.turn)
    assert not host.events("Finished")
    third = host.start(session, ifBusy="interrupt")
    assert [each.result()["stopReason"] for each in (first, second, third)] == ["cancelled", "cancelled", "completed"]


@pytest.mark.parametrize(("method", "steps"), [("turn/steer", 2), ("turn/inject", 1)])
@pytest.mark.parametrize("from_another_process", [False, True])
def test_a_steer_keeps_the_turn_going_and_an_injection_waits(rig, connect, method, steps, from_another_process):
    host, session = connect()
    sender = connect(resume=session)[0] if from_another_process else host
    gate = rig.gate()
    rig.steps = [gate.then(say("first"))]
    running = host.start(session)
    gate.wait()
    sender.ask(method, sessionId=session, input="a heron")
    gate.open()
    running.result()
    assert len(rig.model.requests) == steps
    host.turn(session)
    assert rig.last.text.count("a heron") == 1


def test_a_steer_starts_a_turn_in_an_idle_session(rig, connect):
    host, session = connect()
    turn = host.ask("turn/steer", sessionId=session, input="a heron")["turnId"]
    assert host.ask("turn/wait", sessionId=session, turnId=turn)["stopReason"] == "completed"
    assert "a heron" in rig.last.text


def test_output_is_corrected_twice_at_most(rig, connect):
    host, session = connect()
    rig.steps = [say("not JSON"), say('{"x": "one"}'), say('```json\n{"x": 1}\n```')]
    assert host.turn(session, outputSchema=POINT)["structured"] == {"x": 1}
    assert json.dumps(POINT, separators=(",", ":")) in rig.model.requests[0].text
    assert "$.x" in rig.last.items[-1].text
    rig.otherwise = say("{}")
    result = host.turn(session, outputSchema={"required": ["y"]})
    assert (result["stopReason"], result["error"]["reason"]) == ("error", "invalid_output")
    assert "structured" not in result
    assert len(rig.model.requests) == 6


def test_options_are_kept_and_can_be_changed(rig, connect):
    host, session = connect(
        model="lab/other", systemPrompt="You are a heron.", toolFilter={"allow": ["glob"]}, maxSteps=1
    )
    rig.steps = [call("glob", pattern="*")]
    assert host.turn(session)["stopReason"] == "max_steps"
    assert (rig.last.body["model"], rig.last.tools) == ("other", ["glob"])
    assert rig.last.items[0].text.startswith("You are a heron.")
    assert "coding agent" not in rig.last.text
    assert host.ask("session/configure", sessionId=session, model=None, mode="plan", title="Birds")["mode"] == "plan"
    host, _ = connect(resume=session)
    host.turn(session)
    assert (rig.last.body["model"], rig.last.tools) == ("test", ["glob"])
    assert [each["title"] for each in host.ask("session/list")["sessions"]] == ["Birds"]


def test_events_come_in_pages(connect):
    host, session = connect()
    host.turn(session)
    whole = host.log(session)
    assert [event["seq"] for event in whole] == list(range(1, len(whole) + 1))
    assert host.ask("session/events", sessionId=session, afterSeq=2, limit=3)["events"] == whole[2:5]


@pytest.mark.parametrize("api", APIS)
def test_a_fork_shares_history_and_outlives_its_source(rig, connect, api):
    rig.configure(api=api)
    host, source = connect()
    rig.steps = [say("shared heron"), say("private egret")]
    first = host.start(source)
    host.turn(source)
    before = len(rig.stored())
    fork = host.ask("session/fork", sessionId=source, afterTurn=first.turn)["sessionId"]
    assert rig.stored()[before:].count(b"shared heron") <= 1  # a page may be written again, but nothing is copied
    host.ask("session/delete", sessionId=source)
    assert b"private egret" not in rig.stored()
    host, _ = connect(resume=fork)
    host.turn(fork)
    assert said(rig.last) == ["shared heron"]
    host.ask("session/delete", sessionId=fork)
    assert b"shared heron" not in rig.stored()


def test_a_fork_in_mid_step_leaves_that_step_out(rig, connect):
    host, source = connect(mode="full")
    rig.steps = [Reply(["sleeping"], [("shell", {"command": rig.sleeper().command})])]
    host.start(source, "a heron")
    until(lambda: host.events("ToolCallRunning"))
    fork = host.ask("session/fork", sessionId=source)["sessionId"]
    host.turn(fork, "an egret")
    live = rig.last
    assert "sleeping" not in live.text
    assert "a heron" in live.text
    other, _ = connect(resume=fork)
    other.turn(fork)
    assert rig.last.body["messages"][: len(live.body["messages"])] == live.body["messages"]


@pytest.mark.parametrize("ending", ["shutdown", "kill"])
def test_a_queued_turn_that_was_cancelled_stays_cancelled(rig, connect, ending):
    host, session = connect()
    gate = rig.gate()
    rig.steps = [gate.then(say("lost"))]
    _, doomed = host.start(session), host.start(session)
    gate.wait()
    host.ask("turn/cancel", sessionId=session, turnId=doomed.turn)
    host.kill() if ending == "kill" else host.ask("shutdown")
    host.close()
    host, _ = connect(resume=session)
    assert host.ask("session/resume", sessionId=session)["queuedTurns"] == []
    host.turn(session)
    assert host.ask("turn/wait", sessionId=session, turnId=doomed.turn)["stopReason"] == "cancelled"
    assert len(rig.model.requests) == 2


@pytest.mark.parametrize("method", ["turn/start", "turn/steer", "turn/inject", "subagent/start"])
def test_closing_ends_input_that_the_gate_still_holds(rig, connect, method):
    gate = rig.gate()
    host, session = connect({"security/screenInput": gate.then({"outcome": "pass"})})
    held = host.begin(method, sessionId=session, input="go", prompt="go", provider="spawn")
    gate.wait()
    host.ask("session/close", sessionId=session)
    assert held.exception().reason == "cancelled"
    assert len(host.params("$/cancel_request")) == 1
    assert len(host.log(session)) == 1


def test_a_steer_that_missed_its_turn_comes_before_the_next_prompt(rig, connect):
    host, session = connect()
    gate = rig.gate()
    rig.steps = [gate.then(say("lost"))]
    host.start(session)
    gate.wait()
    host.ask("turn/steer", sessionId=session, input="a heron")
    host.turn(session, "an egret", ifBusy="interrupt")
    assert rig.last.text.index("a heron") < rig.last.text.index("an egret")


def test_a_fork_has_its_sources_latest_restrictions_and_its_tools(rig, connect):
    host, session = connect(mode="full")
    host.ask("tool/register", sessionId=session, tools=[{"name": "own", "description": "", "inputSchema": {}}])
    first = host.start(session)
    first.result()
    host.ask("session/configure", sessionId=session, mode="plan")
    fork = host.ask("session/fork", sessionId=session, afterTurn=first.turn)["sessionId"]
    assert host.ask("session/resume", sessionId=fork)["mode"] == "plan"
    host.turn(fork)
    assert rig.last.body["tools"] == rig.model.requests[0].body["tools"]


def test_a_job_that_ends_in_a_deleted_session_harms_nothing(rig, connect):
    host, session = connect(mode="full")
    waiting = {"command": "until [ -e go ]; do sleep 0.01; done", "background": True}
    host.ask("tool/call", sessionId=session, name="shell", arguments=waiting)
    other, own = connect()
    other.ask("session/delete", sessionId=session)
    rig.file("go", "")
    until(lambda: host.events("JobFinished"))
    assert host.ask("session/resume", sessionId=own)["sessionId"] == own


def test_a_restriction_under_its_python_name_is_refused_and_other_unknown_params_are_not(rig, connect):
    host, session = connect(fromTheFuture=True)
    for method, params in (
        ("session/create", {"cwd": str(rig.work)}),
        ("session/configure", {"sessionId": session}),
        ("subagent/start", {"sessionId": session, "provider": "spawn", "prompt": "go"}),
    ):
        assert "`toolFilter`" in host.refusal(method, tool_filter={"deny": ["shell"]}, **params).message


def test_a_fork_keeps_the_mcp_servers_and_other_ones_for_an_open_session_get_a_notice(rig, connect):
    program, *arguments = mcp_raw.command("echo")
    server = {"name": "raw", "command": program, "args": arguments}
    host, session = connect(mcpServers=[server])
    fork = host.ask("session/fork", sessionId=session)["sessionId"]
    until(lambda: "mcp__raw__echo" in str(host.ask("tool/list", sessionId=fork)))
    for name in "raw", "other":
        host.ask("session/resume", sessionId=fork, mcpServers=[server | {"name": name}])
    assert sum("other MCP servers" in event["message"] for event in host.events("Notice")) == 1
