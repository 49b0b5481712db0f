"""`tool/*`, and tools that the client runs."""

import jsonschema_rs
import pytest

from support.agent import Refused
from support.model import Reply, call
from support.rig import KEY

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def tool(name="double", **fields):
    return {"name": name, "description": "Doubles n", "inputSchema": SCHEMA} | fields


def double(params):
    return {"success": True, "output": str(2 * params["arguments"]["n"])}


def fail(_):
    raise Refused(1, "the abacus broke")


def test_each_call_is_finished_once_with_its_true_outcome(rig, connect):
    answers = [double, lambda _: {"success": False, "output": "odd"}, fail, lambda _: "nonsense"]
    host, session = connect({"tool/call": lambda params: answers[params["arguments"]["n"]](params)})
    host.ask("tool/register", sessionId=session, tools=[tool()])
    calls = [("double", {"n": n}) for n in (0, 1, 2, 3, "four")]
    rig.steps = [Reply(calls=[*calls, ("shell", {"command": "true"})])]
    assert host.turn(session)["stopReason"] == "completed"
    outcomes = [event["outcome"] for event in host.events("ToolCallFinished")]
    assert outcomes == ["success", "failure", "failure", "failure", "failure", "denied"]
    words = ["0", "odd", "abacus", "not valid", "$.n", "nobody to ask"]
    assert all(word in result for word, result in zip(words, rig.last.results(), strict=True))
    assert not host.params("$/cancel_request")


def test_a_call_that_is_never_answered_times_out_and_is_withdrawn(rig, connect):
    rig.configure("[limits]\nhost_work_timeout_s = 0.05")
    host, session = connect({"tool/call": rig.gate().then({})})
    host.ask("tool/register", sessionId=session, tools=[tool()])
    rig.steps = [Reply(calls=[("double", {"n": 1}), ("glob", {"pattern": "*"})])]
    assert host.turn(session)["stopReason"] == "completed"
    assert [event["outcome"] for event in host.events("ToolCallFinished")] == ["timeout", "success"]
    assert "timed out" in rig.last.results()[0]
    assert len(host.params("$/cancel_request")) == 1


@pytest.mark.parametrize("ending", ["turn/cancel", "session/close"])
def test_a_cancelled_call_is_withdrawn(rig, connect, ending):
    gate = rig.gate()
    host, session = connect({"tool/call": gate.then({})})
    host.ask("tool/register", sessionId=session, tools=[tool()])
    rig.steps = [call("double", n=1)]
    running = host.start(session)
    gate.wait()
    host.ask(ending, sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    assert [event["outcome"] for event in host.events("ToolCallFinished")] == ["cancelled"]
    assert len(host.params("$/cancel_request")) == 1


def test_a_refused_registration_changes_nothing(connect):
    host, session = connect()
    before = host.ask("tool/list", sessionId=session)
    for bad, reason in (
        (tool("shell"), "tool_name_clash"),
        (tool(), "tool_name_clash"),
        (tool("two words"), "invalid_tool_name"),
        (tool("other", inputSchema={"type": "nope"}), "invalid_schema"),
        (tool("other", inputSchema={"type": "string"}), "invalid_schema"),
    ):
        refusal = host.refusal("tool/register", sessionId=session, tools=[tool(), bad])
        assert (refusal.reason, bad["name"] in refusal.message) == (reason, True)
    assert host.refusal("tool/unregister", sessionId=session, names=["shell"]).reason == "unknown_tool"
    assert host.ask("tool/list", sessionId=session) == before


def test_a_handler_may_call_back_and_a_withdrawal_binds_the_next_call(rig, connect):
    def read(_):
        host.ask("tool/unregister", sessionId=session, names=["double"])
        return host.ask("tool/call", sessionId=session, name="read_file", arguments={"path": "a.txt"})

    host, session = connect({"tool/call": read})
    host.ask("tool/register", sessionId=session, tools=[tool()])
    rig.file("a.txt", "a heron")
    rig.steps = [call("double", n=1), call("double", n=2)]
    host.turn(session)
    first, second = rig.last.results()
    assert "a heron" in first
    assert "no tool called 'double'" in second
    assert ["run" in event for event in host.events("ToolCall")] == [True, False, True]


def test_direct_calls_pass_the_mode_and_the_filter(connect):
    host, session = connect({"tool/call": double}, mode="plan", toolFilter={"deny": ["glob"]})
    host.ask("tool/register", sessionId=session, tools=[tool(), tool("safe", readOnly=True)])

    def outcome(name, **arguments):
        return host.ask("tool/call", sessionId=session, name=name, arguments=arguments)

    assert outcome("safe", n=21) == {"success": True, "output": "42"}
    assert not outcome("double", n=1)["success"]
    assert not outcome("glob", pattern="*")["success"]
    assert host.refusal("tool/call", sessionId=session, name="missing").reason == "unknown_tool"
    assert "glob" not in [each["name"] for each in host.ask("tool/list", sessionId=session)["tools"]]


def test_a_large_result_is_stored_and_read_in_parts(rig, connect):
    text = "".join(f"line {number} é\n" for number in range(12_000))
    host, session = connect({"tool/call": lambda _: {"success": True, "output": text}})
    host.ask("tool/register", sessionId=session, tools=[tool()])
    rig.steps = [call("double", n=1)]
    host.turn(session)
    [shown] = rig.last.results()
    assert shown.startswith("line 0 ")
    assert shown.endswith("line 11999 é\n")
    assert f"{len(text.encode())} bytes" in shown
    name, offset, whole = shown.partition('id="')[2].partition('"')[0], 0, ""
    while offset is not None:
        part = host.ask("tool/call", sessionId=session, name="read_artifact", arguments={"id": name, "offset": offset})
        piece, _, rest = part["output"].partition("\n[Go on with offset=")
        whole, offset = whole + piece, int(rest[:-2]) if rest else None
    assert whole == text
    other = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    assert not host.ask("tool/call", sessionId=other, name="read_artifact", arguments={"id": name})["success"]
    host.ask("session/delete", sessionId=session)
    assert b"line 6000" not in rig.stored()


def test_a_key_in_a_direct_calls_arguments_is_used_and_not_stored(rig, connect):
    host, session = connect(mode="full")
    host.ask("tool/call", sessionId=session, name="shell", arguments={"command": f"echo {KEY} > key.txt"})
    assert (rig.work / "key.txt").read_text() == f"{KEY}\n"
    assert KEY.encode() not in rig.stored()


def test_a_schema_with_alternatives_is_offered_flat_and_still_enforced(rig, connect):
    by_id = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": {"type": "string"}}, "required": ["name"]}
    schema = {"type": "object", "oneOf": [by_id, {"allOf": [{"$ref": "#/$defs/named"}]}], "$defs": {"named": by_name}}
    by_id["properties"]["other"] = {"$ref": "#/oneOf/0/properties/id"}
    host, session = connect({"tool/call": lambda _: {"success": True, "output": "found"}})
    host.ask("tool/register", sessionId=session, tools=[{"name": "find", "description": "d", "inputSchema": schema}])
    rig.steps = [call("find", kind="id"), call("find", name="heron")]
    assert host.turn(session)["stopReason"] == "completed"
    offered = rig.last.body["tools"][-1]["function"]
    assert list(offered["parameters"]["properties"]) == ["kind", "id", "other", "name"]
    assert not jsonschema_rs.is_valid(offered["parameters"], {"other": "no number"})
    assert offered["parameters"]["properties"]["kind"] == {"anyOf": [{"const": "id"}, {"const": "name"}]}
    assert ["do not fit" in rig.last.results()[0], rig.last.results()[1]] == [True, "found"]
