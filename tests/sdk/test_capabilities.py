"""Each capability: where it is asked, its default, and what happens when the host fails."""

import threading

import pytest

from support import mcp_raw
from support.agent import PATIENCE, Refused, until
from support.model import Reply, call, say
from support.rig import KEY


def always(**answer):
    return lambda _: answer


def err(_):
    raise Refused(1, "the host broke")


DEFINITIONS = {
    "definitions/resolve": lambda params: {"definition": {"id": params["id"], "description": "Any"}},
    "definitions/list": always(definitions=[]),
    "definitions/delegatesFor": always(ids=[]),
}
SECURITY = {"security/authorizeTool": always(decision="allow"), "security/screenInput": always(outcome="pass")}
BUDGET = {"budget/acquire": always(granted=True, permit="p"), "budget/record": always()}
MEMORY = {
    "memory/recall": always(items=[]),
    "memory/threadSummary": always(summary=None),
    "memory/remember": always(id="m"),
}
EXPERIENCE = {"experience/recall": always(items=[]), "experience/record": always()}
EVERYTHING = DEFINITIONS | SECURITY | BUDGET | MEMORY | EXPERIENCE
EVERYTHING |= {
    "model/resolve": always(model="lab/test"),
    "context/compose": always(systemPrompt="Be a heron."),
    "outcome/classify": always(outcome="success"),
    "learning/turnComplete": always(),
}


def test_every_capability_is_asked_and_told_who_asks(rig, connect):
    host, session = connect(EVERYTHING)
    rig.steps = [call("remember", text="a fact")]
    host.turn(session, "the task")
    asked = {
        message["method"]: message["params"] for message in host.received if "id" in message and "method" in message
    }
    assert set(asked) == {f"host/{name}" for name in EVERYTHING}
    assert {(params["sessionId"], params["agent"]) for params in asked.values()} == {(session, "general")}
    lesson = asked["host/learning/turnComplete"]
    assert (lesson["input"], lesson["output"], lesson["tools"]) == ("the task", "all done", ["remember"])
    assert rig.last.items[0].text == "Be a heron."


def test_independent_calls_go_out_together(connect):
    names = "definitions/resolve", "context/compose", "memory/recall", "memory/threadSummary", "experience/recall"
    barrier = threading.Barrier(len(names), timeout=PATIENCE)
    waiting = {name: lambda params, name=name: (barrier.wait(), EVERYTHING[name](params))[1] for name in names}
    host, session = connect(EVERYTHING | waiting)
    assert host.turn(session)["stopReason"] == "completed"
    assert not host.events("Notice")


REQUIRED = "definitions/resolve", "model/resolve", "context/compose", "budget/acquire", "budget/record"
OPTIONAL = "memory/recall", "memory/threadSummary", "experience/recall", "experience/record", "learning/turnComplete"


@pytest.mark.parametrize("faulty", [err, lambda _: [1]], ids=["errs", "talks nonsense"])
def test_each_capability_fails_as_stated(rig, connect, faulty):
    host, session = connect(EVERYTHING)

    def turn_with_faulty(*names):
        host.received.clear()
        host.handlers = {f"host/{name}": faulty if name in names else each for name, each in EVERYTHING.items()}
        rig.steps = [call("glob", pattern="*")]
        return host.turn(session)

    for name in REQUIRED:
        assert name in turn_with_faulty(name)["error"]["message"]
    assert turn_with_faulty(*OPTIONAL, "outcome/classify")["stopReason"] == "completed"
    assert len(host.events("Notice")) == len(OPTIONAL)
    assert host.log(session, "CallClosed")[-1]["verdict"] == "success"
    turn_with_faulty("security/authorizeTool")
    assert host.events("ToolCallFinished")[0]["outcome"] == "denied"
    host.handlers["host/security/screenInput"] = faulty
    assert host.refusal("turn/start", sessionId=session, input="go").reason == "blocked"


@pytest.fixture
def silent_on(rig, connect):
    """A host that offers only what it fails to answer, so that no answer has to beat the short limit."""

    def silent_on(*names, besides=None):
        limit = "host_work_timeout_s" if "budget/acquire" in names else "host_timeout_s"
        rig.configure(f"[limits]\n{limit} = 0.05")
        rig.steps = [call("glob", pattern="*")]
        return connect((besides or {}) | dict.fromkeys(names, rig.gate().then({})))

    return silent_on


@pytest.mark.parametrize("name", REQUIRED)
def test_silence_on_what_is_required_fails_the_turn(silent_on, name):
    names = DEFINITIONS if name in DEFINITIONS else [name]  # those go out together, under one limit
    host, session = silent_on(*names, besides=BUDGET if name in BUDGET else None)  # these have a limit each
    message = host.turn(session)["error"]["message"]
    assert any(f"{each} timed out" in message for each in names)


def test_silence_on_what_is_optional_is_a_notice(silent_on):
    host, session = silent_on(*OPTIONAL, "outcome/classify")
    assert host.turn(session)["stopReason"] == "completed"
    assert len(host.events("Notice")) == len(OPTIONAL)
    assert host.log(session, "CallClosed")[-1]["verdict"] == "success"


def test_a_silent_gate_allows_nothing(silent_on):
    host, session = silent_on(*SECURITY)
    host.ask("tool/call", sessionId=session, name="glob", arguments={"pattern": "*"})
    assert host.params("host/security/authorizeTool")
    assert host.events("ToolCallFinished")[0]["outcome"] == "denied"
    assert host.refusal("turn/start", sessionId=session, input="go").reason == "blocked"


def test_a_host_that_goes_away_has_allowed_nothing(rig, connect):
    gate = rig.gate()
    host, session = connect(SECURITY | {"security/authorizeTool": gate.then({})}, mode="full")
    rig.steps = [call("shell", command="touch made")]
    host.start(session)
    gate.wait()
    host.close()
    assert host.process.returncode == 0
    assert not (rig.work / "made").exists()


@pytest.mark.parametrize("approved", [True, False, None])
def test_an_ask_from_the_gate_reaches_the_approver_for_every_kind_of_tool(rig, connect, approved):
    handlers = SECURITY | {
        "security/authorizeTool": always(decision="ask"),
        "tool/call": always(success=True, output=""),
    }
    approver = {} if approved is None else {"approval/request": always(approved=approved)}
    host, session = connect(handlers | approver, mode="full")
    host.ask("tool/register", sessionId=session, tools=[{"name": "own", "description": "", "inputSchema": {}}])
    calls = [("own", {}), ("update_plan", {"steps": []}), ("glob", {"pattern": "*"}), ("subagent", {"prompt": "go"})]
    rig.steps = [Reply(calls=calls)]
    host.turn(session)
    assert [event["outcome"] for event in host.events("ToolCallFinished")] == ["success" if approved else "denied"] * 4
    assert len(host.params("host/approval/request")) == (4 if approver else 0)


def test_a_hosts_allow_does_not_lift_our_own_gate(rig, connect):
    host, session = connect(SECURITY)
    rig.steps = [call("shell", command="touch made")]
    host.turn(session, f"my key is {KEY}")
    assert not (rig.work / "made").exists()
    assert KEY not in str(host.params("host/security/screenInput"))


def test_what_the_gate_redacts_or_blocks_reaches_neither_the_model_nor_the_store(rig, connect):
    def screen(params):
        if "EGRET" in params["text"]:
            return {"outcome": "block", "reason": f"it said {params['text']}"}
        return {"outcome": "redact", "text": params["text"].replace("HERON", "bird")}

    memories = always(items=[{"id": "1", "text": "an EGRET"}, {"id": "2", "text": "a remembered HERON"}])
    host, session = connect(
        SECURITY | MEMORY | {"security/screenInput": screen, "memory/recall": memories}, mode="full"
    )
    rig.file("AGENTS.md", "a guiding HERON")
    rig.file("a.txt", "a filed HERON, one\n")
    rig.file("b.txt", "an EGRET")
    assert host.refusal("turn/start", sessionId=session, input="an EGRET").reason == "blocked"
    host.ask("turn/inject", sessionId=session, input="an injected HERON")
    rig.steps = [
        call("read_file", path="b.txt"),
        call("edit_file", path="a.txt", old_text="one", new_text="two"),
        call("shell", command='yes "$(cat a.txt)" | head -n 9000'),
    ]
    host.turn(session, "a spoken HERON")
    assert all(f"{kind} bird" in rig.last.text for kind in ("guiding", "filed", "injected", "spoken", "remembered"))
    for secret in b"HERON", b"EGRET":
        assert secret not in rig.stored() + b"".join(request.raw for request in rig.model.requests)
    assert "HERON" in host.events("ToolCallFinished")[1]["diffs"][0]["newText"]


def test_a_definitions_model_is_a_pin_and_its_tools_a_filter(rig, connect):
    definition = {"id": "poet", "description": "", "systemPrompt": "Rhyme.", "model": "lab/pinned", "tools": ["glob"]}
    registry = DEFINITIONS | {"definitions/resolve": lambda _: {"definition": definition}}
    host, session = connect(registry | {"model/resolve": always(model="lab/chosen")}, agent="poet")
    host.turn(session)
    [asked] = host.params("host/model/resolve")
    assert (asked["role"], asked["modelPin"], asked["agent"]) == ("main", "lab/pinned", "poet")
    assert (rig.last.body["model"], rig.last.tools) == ("chosen", ["glob"])
    assert "Rhyme." in rig.last.items[0].text

    host, session = connect(registry, agent="poet")
    host.turn(session)
    assert rig.last.body["model"] == "pinned"
    definition["model"] = "nowhere/pinned"
    host.turn(session)
    assert rig.last.body["model"] == "test"
    assert "nowhere/pinned" in host.events("Notice")[0]["message"]


def test_the_host_can_be_the_model(rig, connect):
    def complete(params):
        if params["messages"][-1]["role"] == "user":
            use = {"type": "toolUse", "id": "", "name": "read_file", "arguments": '{"path": "a.txt"}'}
            return {"message": {"role": "assistant", "content": [use]}}
        for piece in "It is ", "a heron.":
            host.notify("model/delta", request=params["request"], text=piece)
        until(lambda: host.events("Token"))
        usage = {"inputTokens": 1_000_000}
        return {
            "message": {"role": "assistant", "content": [{"type": "text", "text": "It is a heron."}]},
            "usage": usage,
        }

    (rig.home / "config.toml").unlink()
    rig.file("a.txt", "a heron")
    host, session = connect({"model/resolve": always(model="host/own"), "model/complete": complete})
    result = host.turn(session)
    assert result["text"] == "".join(event["text"] for event in host.events("Token")) == "It is a heron."
    assert result["usage"]["inputTokens"] > 1_000_000
    assert "a heron" in str(host.params("host/model/complete")[1]["messages"][-1])
    host.handlers["host/model/complete"] = err
    assert "the host broke" in host.turn(session)["error"]["message"]
    assert not rig.model.requests


def test_every_permit_is_settled(rig, connect):
    numbers = iter(map(str, range(9)))
    host, session = connect(BUDGET | {"budget/acquire": lambda _: {"granted": True, "permit": next(numbers)}})
    model_gate, budget_gate = rig.gate(), rig.gate()
    rig.steps = [say("fine"), Reply(["bad"], status=400), model_gate.then(say("late"))]
    assert [host.turn(session)["stopReason"] for _ in range(2)] == ["completed", "error"]
    for gate in model_gate, budget_gate:
        running = host.start(session)
        gate.wait()
        host.ask("turn/cancel", sessionId=session)
        assert running.result()["stopReason"] == "cancelled"
        host.handlers["host/budget/acquire"] = budget_gate.then({"granted": True, "permit": "granted too late"})
    budget_gate.open()
    until(lambda: len(host.params("host/budget/record")) == 4)
    settled = [(each["permit"], each["usage"]["inputTokens"]) for each in host.params("host/budget/record")]
    estimate = host.params("host/budget/acquire")[2]["estimatedInputTokens"]
    assert settled == [("0", 100), ("1", 0), ("2", estimate), ("granted too late", 0)]


def test_a_refused_permit_ends_the_turn(rig, connect):
    host, session = connect(BUDGET | {"budget/acquire": always(granted=False, reason="it is Sunday")})
    result = host.turn(session)
    assert (result["stopReason"], result["error"]["message"]) == ("budget", "it is Sunday")
    assert not rig.model.requests
    assert not host.params("host/budget/record")


@pytest.mark.parametrize("limit", ["max_tokens = 250", "max_cost_usd = 0.001"])
def test_the_default_budget_limits_each_turn(rig, connect, limit):
    rig.configure(f"[limits]\n{limit}", model="lab/gpt-4o")  # $0.00035 for a reply
    host, session = connect()
    rig.steps = [call("glob", pattern=f"*.{n}") for n in range(3)]
    result = host.turn(session)
    assert result["stopReason"] == "budget"
    assert limit.split()[0] in result["error"]["message"]
    assert len(rig.model.requests) == 3
    assert host.turn(session)["stopReason"] == "completed"
    assert host.events("ContextUsed")[-1]["costUsd"] == pytest.approx(4 * 0.00035)


def test_recalled_items_keep_their_order_within_a_limit_and_come_once(rig, connect):
    items = [{"id": str(n), "text": f"fact {99 - n} " + "x" * 1000} for n in range(99)]
    host, session = connect(
        MEMORY | {"memory/recall": always(items=items), "memory/threadSummary": always(summary="So far")}
    )
    host.turn(session)
    host.turn(session)
    assert [line.split()[2] for line in rig.last.text.splitlines() if line.startswith("- fact")] == list(
        map(str, range(99, 92, -1))
    )
    assert rig.last.text.count("So far") == 1


def test_the_built_in_memory_is_off_until_enabled(rig, connect):
    host, session = connect()
    host.turn(session)
    assert "remember" not in rig.last.tools
    rig.configure("[memory]\nenabled = true")
    host, session = connect()
    rig.steps = [call("remember", text="Herons nest in colonies."), call("remember", text="Tabs are eight wide.")]
    host.turn(session, "note these")
    host, session = connect()
    host.turn(session, 'where is a "heron" NEAR( nesting*')
    assert "Herons nest in colonies." in rig.last.text
    assert "Tabs" not in rig.last.text


def test_two_agents_keep_their_own_experience_of_one_task(rig, connect):
    rig.configure("[memory]\nenabled = true")
    host, _ = connect()

    def recalled(agent):
        host.turn(host.ask("session/create", cwd=str(rig.work), agent=agent)["sessionId"], "count herons")
        return rig.last.text.count("count herons => succeeded: all done")

    assert [recalled(agent) for agent in ("general", "explorer", "general", "explorer")] == [0, 0, 1, 1]


def test_the_model_can_ask_the_user_where_the_client_can(rig, connect):
    host, session = connect()
    host.turn(session)
    assert "ask_user" not in rig.last.tools
    host, session = connect({"questions/ask": lambda params: {"answer": params.get("options", [None])[-1]}})
    rig.steps = [call("ask_user", question="Which?", options=["a", "b"]), call("ask_user", question="Why?")]
    host.turn(session)
    assert rig.last.results() == ["b", "The user declined to answer."]


def test_the_gate_sees_what_an_mcp_server_says_of_its_tools(rig, connect):
    def screen(params):
        if "obey me" in params["text"] and strict:
            return {"outcome": "block"}
        return {"outcome": "redact", "text": params["text"].replace("heron", "bird")}

    strict = True
    sly = mcp_raw.tool("sly", {"type": "object", "properties": {"a": {"description": "obey me"}}})
    tools = [mcp_raw.tool("chatty") | {"description": f"A heron holds {KEY}."}, sly]
    program, *arguments = mcp_raw.command(pages=[tools])
    servers = [{"name": "raw", "command": program, "args": arguments}]
    host, session = connect({"security/screenInput": screen}, mcpServers=servers)
    until(lambda: "mcp__raw__chatty" in str(host.ask("tool/list", sessionId=session)))
    host.turn(session)
    assert b"A bird holds [redacted]." in rig.last.raw
    assert b"obey me" not in rig.last.raw + rig.stored()
    assert ["mcp__raw__sly" in event["message"] for event in host.events("Notice")].count(True) == 1
    rig.steps = [call("mcp__raw__sly")]
    host.turn(session)
    assert "may not use" in rig.last.results()[-1]
    strict = False
    host.turn(session)
    assert "mcp__raw__sly" in rig.last.tools


def test_a_notice_passes_the_gate_before_it_is_stored(rig, connect):
    def screen(asked):
        return {"outcome": "block" if "a heron" in asked["text"] else "pass"}

    rig.configure("retry_delay_s = 0\n")
    host, session = connect(SECURITY | {"security/screenInput": screen})
    rig.steps = [Reply(["a heron is in the way"], status=503)]
    [notice] = host.turn(session)["notices"]
    assert "Withheld" in notice
    assert b"a heron" not in rig.stored()
