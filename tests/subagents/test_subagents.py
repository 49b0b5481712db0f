"""The `spawn` and `fork` providers, through the model's tools and through `subagent/*`."""

import re
import threading

import pytest

from support.agent import PATIENCE, SERVER, until
from support.model import Reply, call, say
from support.rig import APIS


def is_child(request):
    return "You are a subagent" in request.text


def family(rig, parent, child):
    """Script the parent with a list of steps, and every child with a function or a reply."""

    def script(request):
        step = child if is_child(request) else parent.pop(0) if parent else say("all done")
        return step(request) if callable(step) else step

    rig.otherwise = script


def once(first, then=None):
    return lambda request: (then or say("child done")) if request.results("You are a subagent") else first


def latest_child(request):
    return re.findall(r"sub_\w+", request.text)[-1]


def test_children_run_in_parallel_and_their_usage_is_counted_once(rig, connect):
    barrier = threading.Barrier(3, timeout=PATIENCE)
    tasks = Reply(calls=[("subagent", {"prompt": f"task {n}"}) for n in range(3)])
    family(rig, [tasks], lambda request: (barrier.wait(), say(f"did {request.items[-1].text[-6:]}"))[1])
    host, session = connect()
    assert host.turn(session, "a private heron")["usage"]["inputTokens"] == 500
    assert [result[:10] for result in rig.last.results()] == ["did task 0", "did task 1", "did task 2"]
    assert not any("heron" in request.text for request in rig.model.requests if is_child(request))
    order = [(each["sessionId"], each["event"]) for each in host.params("progress")]
    for started in host.events("SubagentStarted"):
        own = [at for at, (session_id, _) in enumerate(order) if session_id == started["subagent"]]
        assert order.index((session, started)) < own[0]
    assert sorted(event["lastAssistantMessage"] for event in host.events("SubagentFinished"))[0] == "did task 0"
    assert len(host.ask("session/list")["sessions"]) == 1


@pytest.mark.parametrize("api", APIS)
def test_a_fork_repeats_its_parents_request_and_is_filtered_at_execution(rig, connect, api):
    rig.configure(api=api)
    forking = call("subagent", prompt="go on", provider="fork", tools=["glob"])
    family(rig, [say("a heron"), forking], once(call("shell", command="touch made")))
    host, session = connect(mode="full")
    host.turn(session)
    host.turn(session, "an egret")
    parent, child, refused = rig.model.requests[1:4]
    assert child.items[: len(parent.items)] == parent.items
    assert child.body["tools"] == parent.body["tools"]
    assert api == "anthropic" or child.raw.startswith(parent.raw.removesuffix(b"]}"))
    assert "may not use shell" in refused.results()[0]
    assert not (rig.work / "made").exists()


def test_a_start_that_cannot_be_honoured_starts_nothing(rig, connect):
    host, session = connect()
    for params, reason in (
        ({"provider": "pigeon"}, "unknown_provider"),
        ({"agent": "nobody"}, "unknown_agent"),
        ({"toolFilter": {"deny": ["shel"]}}, "unknown_tool"),
        ({"outputSchema": {"type": 1}}, "invalid_schema"),
        ({"maxDepth": 0}, "depth_limit"),
        ({"prompt": ""}, "invalid_input"),
    ):
        assert (
            host.refusal(
                "subagent/start", **{"sessionId": session, "provider": "spawn", "prompt": "go"} | params
            ).reason
            == reason
        )
    explorer = host.ask("session/create", cwd=str(rig.work), agent="explorer")["sessionId"]
    assert (
        host.refusal("subagent/start", sessionId=explorer, provider="spawn", prompt="go").reason == "delegation_denied"
    )
    assert host.ask("subagent/list", sessionId=session) == {"subagents": []}
    assert host.refusal("subagent/wait", subagentId=session).reason == "unknown_session"
    assert [each["name"] for each in host.ask("subagent/providers")["providers"]] == ["spawn", "fork"]


def test_a_model_that_delegates_forever_is_stopped_by_the_default_limits(rig, connect):
    many = Reply(calls=[("subagent", {"prompt": "more"})] * 6)
    rig.otherwise = lambda request: say("done") if request.results() else many
    host, session = connect()
    assert host.turn(session)["stopReason"] == "completed"
    started = host.events("SubagentStarted")
    assert (len(started), max(event["depth"] for event in started)) == (100, 3)
    refusals = " ".join(event["output"] for event in host.events("ToolCallFinished"))
    assert "depth limit is 3" in refusals
    assert "max_total" in refusals
    rig.otherwise = say("done")
    rig.steps = [call("subagent", prompt="counted anew")]
    host.turn(session)
    assert len(host.events("SubagentStarted")) == 101


def test_children_wait_for_a_place_which_a_waiting_parent_does_not_hold(rig, connect):
    rig.configure("[subagents]\nmax_active = 1\nmax_depth = 2")
    two = Reply(calls=[("subagent", {"prompt": "more"})] * 2)
    alone = "mkdir busy && sleep 0.02 && rmdir busy"
    rig.otherwise = lambda request: [two, call("shell", command=alone), say("done")][max(len(request.results()) - 1, 0)]
    host, session = connect(mode="full")
    host.turn(session)
    assert len(host.events("SubagentFinished")) == 6
    assert [event["exitCode"] for event in host.events("ToolCallFinished") if "exitCode" in event] == [0] * 7


def test_one_budget_covers_the_tree(rig, connect):
    rig.configure("[limits]\nmax_tokens = 300")
    family(rig, [call("subagent", prompt="work")], lambda request: call("glob", pattern=f"*.{len(request.items)}"))
    host, session = connect()
    assert host.turn(session)["stopReason"] == "budget"
    assert host.events("SubagentFinished")[0]["stopReason"] == "budget"
    assert len(rig.model.requests) == 3


def test_depth_and_filter_are_stored_and_bind_all_descendants(rig, connect):
    host, session = connect(mode="full")
    child = host.delegate(session, maxDepth=2, toolFilter={"deny": ["shell"]})
    host.ask("subagent/wait", subagentId=child)
    host, _ = connect()
    assert host.ask("subagent/resume", subagentId=child)["depth"] == 1
    rig.steps = [call("shell", command="touch made")]
    grandchild = host.delegate(child, maxDepth=9, toolFilter={"allow": ["shell", "glob"]})
    host.ask("subagent/wait", subagentId=grandchild)
    assert rig.last.tools == ["glob"]
    assert not (rig.work / "made").exists()
    assert host.refusal("subagent/start", sessionId=grandchild, provider="fork", prompt="go").reason == "depth_limit"
    assert host.refusal("session/delete", sessionId=child).code == -32602
    host.ask("session/delete", sessionId=session)
    assert b"child task" not in rig.stored()


def test_limits_bind_a_server_that_the_shell_starts(rig, connect):
    rig.configure("[subagents]\nmax_depth = 1")
    rig.env["ACP_SERVER_MODEL"] = "lab/test"
    (rig.home / "config.toml").write_text((rig.home / "config.toml").read_text().replace('api_key_env = "LAB_KEY"', ""))
    recurse = call("shell", command=f"{SERVER} run again --mode full")
    rig.otherwise = lambda request: say(request.results()[0]) if request.results() else recurse
    host, session = connect(mode="full")
    assert "at depth 2, and the depth limit is 1" in host.turn(session)["text"]
    assert len(rig.model.requests) == 4


def test_a_process_never_raises_the_limits_that_it_was_given(rig, connect):
    rig.env |= {"ACP_SERVER_DEPTH": "1", "ACP_SERVER_MAX_DEPTH": "2", "ACP_SERVER_MAX_TOTAL": "1"}
    host, session = connect(maxDepth=9)
    child = host.delegate(session)
    assert host.events("SubagentStarted")[0]["depth"] == 2
    assert host.refusal("subagent/start", sessionId=child, provider="spawn", prompt="go").reason == "depth_limit"
    assert host.refusal("subagent/start", sessionId=session, provider="spawn", prompt="go").reason == "total_limit"


def test_a_child_has_its_parents_tools_approver_and_current_mode(rig, connect):
    def approve(_):
        host.ask("session/configure", sessionId=session, mode="plan")
        return {"approved": True}

    host, session = connect({"approval/request": approve, "tool/call": lambda _: {"success": True, "output": "own"}})
    host.ask("tool/register", sessionId=session, tools=[{"name": "own", "description": "", "inputSchema": {}}])
    rig.steps = [Reply(calls=[("own", {}), ("shell", {"command": "touch made"})])]
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    assert [event["outcome"] for event in host.events("ToolCallFinished")] == ["success", "denied"]
    assert host.params("host/approval/request")[0]["sessionId"] == child


def test_a_result_can_be_structured(rig, connect):
    host, session = connect()
    rig.steps = [say("seven"), say('{"n": 7}')]
    child = host.delegate(session, outputSchema={"required": ["n"]})
    assert host.ask("subagent/wait", subagentId=child)["structured"] == {"n": 7}
    host, _ = connect(resume=session)
    assert host.ask("subagent/wait", subagentId=child)["structured"] == {"n": 7}
    rig.steps = [say("[8]")]
    host.ask("subagent/send", subagentId=child, input="more", outputSchema={"type": "array"})
    assert host.ask("subagent/wait", subagentId=child)["structured"] == [8]


def test_a_failed_child_is_a_failure_with_its_partial_text(rig, connect):
    looking = Reply(["I had looked."], [("glob", {"pattern": "*"})])
    family(rig, [call("subagent", prompt="work")], once(looking, Reply(["no such model"], status=404)))
    host, session = connect()
    host.turn(session)
    assert not host.events("ToolCallFinished", session=session)[0]["success"]
    assert all(words in rig.last.results()[0] for words in ("no such model", "I had looked."))


def test_a_message_steers_a_busy_child_and_wakes_one_after_a_crash(rig, connect):
    host, session = connect()
    first, second = rig.gate(), rig.gate()
    rig.steps = [first.then(say("first")), second.then(say("lost"))]
    child = host.delegate(session)
    first.wait()
    host.ask("subagent/send", subagentId=child, input="a heron")
    first.open()
    second.wait()
    host.kill()
    host, _ = connect()
    assert host.ask("subagent/resume", subagentId=child)["stopReason"] == "error"
    host.ask("subagent/send", subagentId=child, input="an egret")
    assert host.ask("subagent/wait", subagentId=child)["lastAssistantMessage"] == "all done"
    assert all(words in rig.last.text for words in ("child task", "first", "a heron", "an egret"))


def test_the_parent_is_told_once_of_a_background_child_and_never_in_a_finished_turn(rig, connect):
    gate = rig.gate()
    family(rig, [call("subagent", prompt="work", background=True)], gate.then(say("a heron")))
    host, session = connect()
    assert host.turn(session)["stopReason"] == "completed"
    assert "still working" in host.events("Notice")[0]["message"]
    gate.open()
    [finished] = until(lambda: host.events("SubagentFinished"))
    assert "run" not in finished
    for _ in range(2):
        host.turn(session)
        assert rig.last.text.count("a heron") == 1


def test_the_model_can_wait_for_message_and_cancel_a_child(rig, connect):
    def control(action, **arguments):
        return lambda request: call("subagent_control", id=latest_child(request), action=action, **arguments)

    stuck = rig.gate().then(say("late"))
    steps = [call("subagent", prompt="one", background=True), control("wait"), control("send", message="two")]
    steps += [control("send", message="hang", background=True), control("cancel")]
    family(
        rig,
        steps,
        lambda request: (
            stuck(request) if "hang" in request.items[-1].text else say(f"got {request.items[-1].text[-3:]}")
        ),
    )
    host, session = connect()
    host.turn(session)
    assert rig.last.text.count("got one") == rig.last.text.count("got two") == 1
    assert [event["stopReason"] for event in host.events("SubagentFinished")] == ["completed", "completed", "cancelled"]


@pytest.mark.parametrize("background", [False, True])
def test_a_cancel_reaches_every_descendant(rig, connect, background):
    sleeper, gate = rig.sleeper(), rig.gate()

    def script(request):
        if "leaf" in request.text and not request.results():
            return call("shell", command=sleeper.command)
        if request.results():
            return gate.then(say("late"))(request)
        return call("subagent", prompt="leaf" if is_child(request) else "branch", background=background)

    rig.otherwise = script
    host, session = connect(mode="full")
    running = host.start(session)
    sleeper.wait()
    host.ask("turn/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    until(lambda: [event["stopReason"] for event in host.events("SubagentFinished")] == ["cancelled"] * 2)
    until(sleeper.gone)


def test_cancelling_one_child_spares_its_sibling(rig, connect):
    gate = rig.gate()
    rig.otherwise = gate.then(say("done"))
    host, session = connect()
    doomed, spared = host.delegate(session), host.delegate(session)
    host.ask("subagent/cancel", subagentId=doomed)
    assert [each["running"] for each in host.ask("subagent/list", sessionId=session)["subagents"]] == [False, True]
    gate.open()
    assert [host.ask("subagent/wait", subagentId=each)["stopReason"] for each in (doomed, spared)] == [
        "cancelled",
        "completed",
    ]


def test_what_restricts_a_parent_later_binds_the_child_that_it_already_has(rig, connect):
    host, session = connect(mode="full")
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    host.ask("session/configure", sessionId=session, agent="explorer", maxDepth=1)
    rig.steps = [call("write_file", path="made", content="")]
    host.turn(child)
    assert not (rig.work / "made").exists()
    assert len(host.events("SubagentStarted")) == 2
    assert host.refusal("subagent/start", sessionId=child, provider="spawn", prompt="go").reason == "depth_limit"


def test_a_fork_follows_a_change_of_model(rig, connect):
    host, session = connect()
    host.turn(session)
    host.ask("session/configure", sessionId=session, model="lab/other")
    host.ask("subagent/wait", subagentId=host.delegate(session, provider="fork"))
    assert rig.last.body["model"] == "other"


def test_a_blocked_message_is_refused_and_starts_nothing(connect):
    host, session = connect(
        {"security/screenInput": lambda asked: {"outcome": "block" if "EGRET" in asked["text"] else "pass"}}
    )
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    assert host.refusal("subagent/send", subagentId=child, input="EGRET").reason == "blocked"
    assert host.refusal("subagent/start", sessionId=session, provider="spawn", prompt="EGRET").reason == "blocked"
    assert host.refusal("session/configure", sessionId=session, systemPrompt="EGRET").reason == "blocked"
    assert len(host.events("SubagentStarted")) == 1


def test_each_run_of_a_background_child_is_reported_even_a_cancelled_one(rig, connect):
    def follow_up(request):
        gate.open()
        until(lambda: host.events("SubagentFinished"))
        return call("subagent_control", id=latest_child(request), action="send", message="STALL", background=True)

    gate, stuck = rig.gate(), rig.gate().then(say("late"))
    child = lambda request: (stuck if "STALL" in request.text else gate.then(say("a heron")))(request)  # noqa: E731
    family(rig, [call("subagent", prompt="work", background=True), follow_up], child)
    host, session = connect()
    host.turn(session)
    host.ask("subagent/cancel", subagentId=host.events("SubagentStarted")[0]["subagent"])
    host.turn(session)
    assert rig.last.text.count("a heron") == rig.last.text.count("was cancelled") == 1


def test_a_child_that_says_nothing_has_failed(rig, connect):
    host, session = connect()
    rig.steps = [call("glob", pattern="*"), Reply(), Reply()]
    assert host.ask("subagent/wait", subagentId=host.delegate(session))["error"]["reason"] == "empty_reply"


def test_a_childs_earlier_words_are_not_taken_for_its_report(rig, connect):
    host, session = connect()
    rig.steps = [Reply(["Let me look."], calls=[("glob", {"pattern": "*"})]), Reply(), say("There is nothing.")]
    assert host.ask("subagent/wait", subagentId=host.delegate(session))["lastAssistantMessage"] == "There is nothing."
    assert "Write your whole report" in rig.last.text


def test_a_message_to_a_child_that_is_being_closed_starts_its_next_turn(rig, connect):
    host, session = connect(mode="full")
    ready, closing = rig.work / "ready", rig.work / "closing"
    lingering = call("shell", command="trap 'touch closing' TERM; touch ready; sleep 9; sleep 9", background=True)
    rig.steps = [lingering, lambda _: until(ready.exists) and say("first"), say("second")]
    child = host.delegate(session)
    until(closing.exists)
    host.ask("subagent/send", subagentId=child, input="one more thing")
    assert host.ask("subagent/wait", subagentId=child)["lastAssistantMessage"] == "second"


def test_a_child_is_pointed_to_the_rest_of_a_result_only_if_it_may_read_it(rig, connect):
    rig.file(".claude/agents/tester.md", "---\ndescription: Runs tests.\ntools: Bash\n---\n")
    host, session = connect(mode="full")
    for options, may in ({"agent": "tester"}, True), ({"toolFilter": {"allow": ["shell"]}}, False):
        rig.steps = [call("shell", command="seq 30000")]
        host.ask("subagent/wait", subagentId=host.delegate(session, **options))
        assert "[Cut from" in rig.last.results()[0]
        assert ("read_artifact" in rig.last.results()[0]) == ("read_artifact" in rig.last.tools) == may


def test_cancelling_an_idle_child_reaches_its_descendants(rig, connect):
    host, session = connect()
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    rig.otherwise = rig.gate().then(say("late"))
    grandchild = host.delegate(child)
    host.ask("subagent/cancel", subagentId=child)
    assert host.ask("subagent/wait", subagentId=grandchild)["stopReason"] == "cancelled"


def test_a_report_that_waits_is_shown_and_goes_with_a_fork(rig, connect):
    gate = rig.gate()
    family(rig, [call("subagent", prompt="work", background=True)], gate.then(say("a heron")))
    host, session = connect()
    host.turn(session)
    gate.open()
    until(lambda: host.events("SubagentFinished"))
    assert "Waiting (note)\n    a heron" in rig.command("sessions", "show", session).stdout
    for each in host.ask("session/fork", sessionId=session)["sessionId"], session:
        host.turn(each)
        assert rig.last.text.count("a heron") == 1


def test_a_child_keeps_a_lower_mode_when_its_parents_changes(rig, connect):
    host, session = connect(mode="edit")
    gate = rig.gate()
    rig.steps = [gate.then(call("write_file", path="a", content="x"))]
    child = host.delegate(session, mode="plan")
    gate.wait()
    host.ask("session/configure", sessionId=session, mode="full")
    gate.open()
    host.ask("subagent/wait", subagentId=child)
    assert "Plan mode" in rig.last.results()[0]
    assert not (rig.work / "a").exists()


def test_a_child_cannot_have_a_higher_mode_than_its_parent(connect):
    host, session = connect(mode="edit")
    refusal = host.refusal("subagent/start", sessionId=session, provider="spawn", prompt="go", mode="full")
    assert refusal.reason == "denied"
