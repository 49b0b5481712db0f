"""The published OpenRPC document, held against the real process."""

import json
import re

import jsonschema_rs
import pytest

from support.host import Host
from support.model import call, say


@pytest.fixture
def document(rig):
    return json.loads(rig.command("schema").stdout)


def test_every_reference_resolves_and_every_method_is_described_once(document):
    references = set(re.findall(r'"#/components/schemas/([^"]*)"', json.dumps(document)))
    assert references
    assert references <= set(document["components"]["schemas"])
    methods = {method["name"]: method for method in document["methods"]}
    assert len(methods) == len(document["methods"])
    assert all(method["summary"] for method in methods.values())
    about = {name: (each["x-sender"], each.get("x-capability"), "result" in each) for name, each in methods.items()}
    assert about["turn/start"] == ("client", None, True)
    assert about["progress"] == ("server", None, False)
    assert about["model/delta"] == ("client", "model", False)
    assert about["host/tool/call"] == ("server", None, True)
    assert about["host/security/screenInput"] == ("server", "security", True)


def test_every_type_has_a_description_and_a_plain_name(document):
    schemas = document["components"]["schemas"]
    assert [name for name, schema in schemas.items() if not (name.isalpha() and schema.get("description"))] == []
    assert schemas["Usage"]["properties"]["outputTokens"]["description"] == "Reasoning included."


def test_a_field_that_is_always_sent_is_required(document):
    schemas = document["components"]["schemas"]
    assert set(schemas["Usage"]["required"]) == set(schemas["Usage"]["properties"])
    assert "changes" in schemas["TurnResult"]["required"]
    assert "error" not in schemas["TurnResult"]["required"]


@pytest.mark.parametrize("params", [{"sessionId": "ses_none"}, {"sessionId": 7}])
def test_it_lists_the_errors_that_the_server_gives(rig, document, params):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1)
    error = host.refusal("tool/list", **params)
    components = document["components"]
    assert components["schemas"]["ErrorReason"]["x-codes"][error.reason] == error.code
    assert error.code in [each["code"] for each in components["errors"].values()]


def test_the_messages_of_a_real_session_fit_it(rig, document):
    methods = {method["name"]: method for method in document["methods"]}

    def fits(schema, value):
        return jsonschema_rs.Draft7Validator({"allOf": [schema], "components": document["components"]}).is_valid(value)

    def params_fit(name, params):
        declared = methods[name]["params"]
        properties = {each["name"]: each["schema"] for each in declared}
        required = [each["name"] for each in declared if each["required"]]
        return fits({"properties": properties, "required": required, "additionalProperties": False}, params)

    class CheckedHost(Host):
        def prepare(self, method, /, **params):
            assert params_fit(method, params), method
            return super().prepare(method, **params)

    host = rig.spawn(kind=CheckedHost)
    answers = {
        "host/approval/request": {"approved": True},
        "host/tool/call": {"success": True, "output": "pong"},
        "host/budget/acquire": {"granted": True},
        "host/budget/record": {},
        "host/learning/turnComplete": {},
    }
    host.handlers = {name: lambda _, answer=answer: answer for name, answer in answers.items()}
    host.ask("initialize", sdkVersion=1, capabilities=["approval", "budget", "learning"])
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    host.ask("tool/register", sessionId=session, tools=[{"name": "ping", "description": "", "inputSchema": {}}])
    rig.steps = [call("write_file", path="a", content="x"), call("ping"), call("subagent", prompt="p"), say("child")]
    host.turn(session, [{"type": "text", "text": "go"}])
    for method in ("session/resume", "session/events", "tool/list", "subagent/list", "session/fork", "session/undo"):
        host.ask(method, sessionId=session)
    for method in ("session/list", "subagent/providers", "shutdown"):
        host.ask(method)

    for message in host.received:
        if "method" in message:
            assert methods[message["method"]]["x-sender"] == "server"
            assert params_fit(message["method"], message["params"]), message
        else:
            assert fits(methods[host.asked[message["id"]].method]["result"]["schema"], message["result"]), message
    for name, answer in answers.items():
        assert host.params(name)
        assert fits(methods[name]["result"]["schema"], answer)
    assert not params_fit("progress", {"sessionId": session, "event": {"type": "Token"}})
