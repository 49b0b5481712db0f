"""What a prompt may hold, and what comes of it, in both versions."""

import base64
import json

import pytest

from support.agent import Refused, until
from support.model import Reply, call, say

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
PDF = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 30>>stream
BT /F 9 Tf (herons wade) Tj ET
endstream endobj
trailer<</Root 1 0 R>>
startxref
0
%%EOF"""


def blob(name, data, mime_type=None):
    resource = {"uri": f"file:///{name}", "blob": base64.b64encode(data).decode(), "mimeType": mime_type}
    return {"type": "resource", "resource": resource}


def test_attachments_reach_the_model_and_are_replayed_as_they_were_sent(rig, connect):
    prompt = [
        {"type": "text", "text": "Compare"},
        {"type": "resource_link", "uri": rig.file("a b.py", "").as_uri() + "#L1:2", "name": "a b.py"},
        {"type": "resource", "resource": {"uri": "file:///notes.md", "text": "unsaved\nwords"}},
        {"type": "image", "data": PNG, "mimeType": "image/png"},
    ]
    client = connect()
    session = client.new()
    client.run(session, prompt=[*prompt, blob("paper.pdf", PDF), blob("table.csv", b"\xef\xbb\xbfa,b")])
    for expected in (f"{rig.work}/a b.py", "unsaved\\nwords", PNG, "herons wade", "\\na,b"):
        assert expected in rig.last.raw.decode()
    assert not client.updates("notice")
    later = connect()
    later.load(session)
    assert later.said_by_user()[:4] == prompt


def test_what_cannot_be_attached_is_named_and_the_session_goes_on(rig, connect):
    client = connect()
    session = client.new()
    for block, named in [
        (blob("fake.png", b"words", "image/png"), "/fake.png"),
        (blob("a.zip", b"PK\0\0"), "/a.zip"),
        (blob("torn.pdf", PDF[:40]), "/torn.pdf"),
        ({"type": "image", "data": "%", "mimeType": "image/png"}, "image"),
        ({"type": "audio", "data": "", "mimeType": "audio/wav"}, "audio"),
    ]:
        refusal = client.prompt(session, block).exception()
        assert (refusal.code, named in refusal.message) == (-32602, True)
    assert client.refusal("session/prompt", sessionId=session, prompt=[]).code == -32602
    assert not client.updates("user_message", "state_update")
    gone = rig.work / "gone.py"
    assert client.run(session, prompt=[{"type": "resource_link", "uri": gone.as_uri(), "name": "x"}]) == "end_turn"
    assert str(gone) in client.heard("notice")["title"]
    assert "no such file" in rig.last.text


def test_a_users_command_is_listed_expanded_and_shown_as_typed(rig, connect):
    rig.file(
        ".claude/commands/review.md", "---\ndescription: Review\nargument-hint: file\n---\nLook hard at $ARGUMENTS"
    )
    broken = rig.file(".claude/commands/empty.md", "")
    client = connect()
    session = client.new()
    listed = {command["name"]: command for command in client.commands()}
    assert {"compact", "undo"} < listed.keys()
    assert listed["review"]["input"]["hint"] == "file"
    assert str(broken) in client.heard("notice")["title"]
    client.run(session, prompt=["/review a.py"])
    assert "Look hard at a.py" in rig.last.text
    client.run(session, prompt=["/etc/hosts is odd"])
    later = connect()
    later.load(session)
    assert [block["text"] for block in later.said_by_user()] == ["/review a.py", "/etc/hosts is odd"]


def test_our_commands_act_on_the_session(rig, connect):
    client = connect()
    session = client.new("edit")
    assert client.run(session, prompt=["/undo"]) == "end_turn"
    client.run(session, say("heron " * 500))
    client.run(session, call("write_file", path="a", content="x"), prompt=["egret"])
    client.run(session, prompt=["/undo that"])
    assert (rig.work / "a").exists()
    client.run(session, prompt=[" /undo\n"])
    assert not (rig.work / "a").exists()
    client.run(session)
    client.run(session, say("A summary."), prompt=["/compact"])
    assert [update["status"] for update in client.updates("compaction_update")] == ["in_progress", "completed"]
    client.run(session, prompt=["/model lab/larger"])
    with pytest.raises(Refused, match="nowhere"):
        client.run(session, prompt=["/model nowhere/x"])
    client.run(session)
    assert rig.last.body["model"] == "larger"
    assert "A summary." in rig.last.text
    assert not [word for word in ("egret", "heron", "/undo", "/compact") if word in rig.last.text]

    gate = rig.gate()
    rig.steps = [gate.then(say("late"))]
    compacting = client.start(session, "/compact")
    gate.wait()
    client.notify("session/cancel", sessionId=session)
    assert compacting() == "cancelled"


def test_a_question_is_a_form_for_a_client_that_has_them(rig, connect):
    plain = connect()
    plain.run(plain.new())
    assert "ask_user" not in rig.last.tools
    client, ask = connect(forms=True), call("ask_user", question="Which?", options=["red", "blue"])
    replies = [{"action": "accept", "content": {"answer": "blue"}}, {"action": "decline", "content": {"answer": "red"}}]
    client.handlers["elicitation/create"] = lambda _: replies.pop(0)
    client.run(client.new(), ask, ask)
    assert rig.last.results() == ["blue", "The user declined to answer."]
    form = client.params("elicitation/create")[0]
    assert (form["message"], form["requestedSchema"]["properties"]["answer"]["enum"]) == ("Which?", ["red", "blue"])


def test_only_an_offered_option_allows(rig, connect):
    client = connect()
    session = client.new()
    for outcome in ({"outcome": "selected", "optionId": "yes"}, {"outcome": "cancelled"}, {"outcome": "_later"}):
        client.handlers["session/request_permission"] = lambda _, outcome=outcome: {"outcome": outcome}
        assert client.run(session, call("write_file", path="a", content="x")) == "end_turn"
    assert client.statuses() == [["pending", "failed"]] * 3


def test_closing_withdraws_the_question_and_nothing_follows(rig, connect):
    client, gate = connect(), rig.gate()
    client.handlers["session/request_permission"] = gate.then({"outcome": {"outcome": "selected", "optionId": "x"}})
    session, rig.steps = client.new(), [call("shell", command="true")]
    stop_reason = client.start(session)
    gate.wait()
    closing = client.begin("session/close", sessionId=session)
    closing.result()
    assert stop_reason() == "cancelled"
    gate.open()
    client.ask("session/list")
    closed = next(at for at, each in enumerate(client.received) if each.get("id") == closing.id and "result" in each)
    assert "$/cancel_request" in [each.get("method") for each in client.received[:closed]]
    assert not [each for each in client.received[closed:] if "method" in each]


def test_a_prompts_trace_context_goes_with_its_turn(connect):
    client, trace = connect(), "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    session, prompt = client.new(), [{"type": "text", "text": "go"}]
    client.ask("session/prompt", sessionId=session, prompt=prompt, _meta={"traceparent": trace})
    assert trace in [event.get("traceparent") for event in client.ask("_session/events", sessionId=session)["events"]]


def test_usage_has_its_cost_where_the_price_is_known(rig, connect):
    rig.env |= {"OPENAI_API_KEY": "sk-test-9876543210", "OPENAI_BASE_URL": rig.model.url}
    client = connect("--model", "openai/gpt-4o")
    client.run(client.new())
    usage = client.heard("usage_update")
    assert (usage["size"], usage["cost"]["currency"]) == (128_000, "USD")
    assert usage["cost"]["amount"] > 0
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    later = connect("--model", "openai/gpt-4o")
    later.run(later.new())
    assert later.heard("usage_update")["cost"] == usage["cost"]
    assert "genai_prices" not in later.stderr


def test_a_plain_v1_client_gets_nothing_that_it_did_not_ask_for(rig):
    agent, session = rig.open()
    plan = call("update_plan", steps=[{"content": "read", "status": "pending"}])
    rig.turn(agent, session, Reply(["busy"], status=503), plan, call("subagent", prompt="look"))
    assert agent.prompt(session).result()["usage"]["totalTokens"] > 0
    rig.turn(agent, session, text="/compact")
    for client in (agent, rig.reopen(session)):
        until(lambda client=client: client.updates("plan"))
        gated = "notice", "compaction_update", "cursor_update", "plan_update", "subagent_update", "session_message"
        assert not client.updates(*gated)
        assert '"type": "session"' not in json.dumps(client.received)
