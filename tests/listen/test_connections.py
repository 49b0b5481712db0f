"""Sessions on a listener, as clients come and go."""

import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse, TextContentBlock
from acp.ws.client import create_websocket_stream

import acp
from support.agent import until
from support.listener import TOKEN
from support.model import Reply, call, say

TOUCH = call("shell", command="echo ran >> log")
LOOKUP = {"name": "lookup", "description": "Look it up", "inputSchema": {"type": "object"}, "readOnly": True}


def create(rig, host, **options):
    return host.ask("session/create", cwd=str(rig.work), **options)["sessionId"]


def new(rig, editor):
    return editor.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"]


def load(rig, editor, session):
    editor.ask("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
    return editor


def endings(listener, session, count=1):
    """Wait for turns to end, without opening the session, and return their stop reasons."""
    host = listener.host()
    until(lambda: len(host.log(session, "TurnFinished")) >= count)
    return [event["stopReason"] for event in host.log(session, "TurnFinished")]


def leave(listener, client):
    """Cut a connection, and wait until the listener has served another."""
    client.cut()
    listener.host().ask("session/list")


@pytest.mark.anyio
async def test_the_official_client_runs_a_turn_with_an_approval(rig, listen):
    class Client:
        text = ""

        async def session_update(self, session_id, update, **_):
            if update.session_update == "agent_message_chunk":
                self.text += update.content.text

        async def request_permission(self, session_id, tool_call, options, **_):
            return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id="allow_once"))

    rig.steps, client = [TOUCH, say("It ran.")], Client()
    stream = await create_websocket_stream(listen().url, headers={"Authorization": f"Bearer {TOKEN}"})
    agent = acp.connect_to_agent(client, stream)
    await agent.initialize(protocol_version=1)
    session = (await agent.new_session(cwd=str(rig.work), mcp_servers=[])).session_id
    answer = await agent.prompt(session_id=session, prompt=[TextContentBlock(text="go")])
    await agent.close()
    assert (answer.stop_reason, client.text, (rig.work / "log").read_text()) == ("end_turn", "It ran.", "ran\n")


def test_a_turn_outlives_its_socket(rig, listen):
    listener, gate = listen(), rig.gate()
    editor = listener.editor()
    session = new(rig, editor)
    rig.begin(editor, session, gate.then(say("still here")))
    gate.wait()
    leave(listener, editor)
    gate.open()
    assert endings(listener, session) == ["completed"]
    assert load(rig, listener.editor(), session).text() == "still here"


def test_several_clients_watch_one_session(rig, listen):
    listener = listen()
    owner, follower = listener.host(), listener.host()
    session = create(rig, owner)
    follower.ask("session/follow", sessionId=session)
    editor = load(rig, listener.editor(), session)
    rig.steps = [Reply(["one ", "two"])]
    owner.turn(session)
    until(lambda: follower.events("Finished") and editor.text() == "one two")
    assert ["".join(each["text"] for each in host.events("Token")) for host in (owner, follower)] == ["one two"] * 2


def test_whoever_starts_a_turn_is_asked_and_a_follower_is_not(rig, listen):
    listener, approve = listen(), {"approval/request": lambda _: {"approved": True}}
    owner, follower, gate = listener.host(approve), listener.host(approve), rig.gate()
    session = create(rig, owner)
    editor = load(rig, listener.editor(), session)
    rig.steps = [gate.then(TOUCH)]
    turn = owner.start(session)
    follower.ask("session/follow", sessionId=session)
    gate.open()
    turn.result()
    asked = owner.params("host/approval/request"), follower.params("host/approval/request")
    assert (*map(len, asked), editor.params("session/request_permission")) == (1, 0, [])


def test_a_client_that_does_not_read_is_dropped_and_holds_up_nobody(rig, listen):
    listener = listen()
    owner, slow = listener.host(), listener.host(max_queue=1)
    session = create(rig, owner)
    for number in range(400):
        slow.ask("session/follow", sessionId=session, followId=str(number))
    slow.reading.clear()
    rig.steps = [Reply(["word " * 2000] * 20, pause=0.01)]
    assert owner.turn(session)["stopReason"] == "completed"
    slow.reading.set()
    slow.wait_until_closed()
    assert len(slow.events("Finished")) < 400


@pytest.mark.parametrize("moment", ["before the request", "during the request"])
def test_an_approval_waits_for_the_next_editor(rig, listen, moment):
    listener, gate = listen(), rig.gate()
    editor = listener.editor()
    editor.handlers["session/request_permission"] = gate.then({})
    session = new(rig, editor)
    rig.begin(editor, session, gate.then(TOUCH) if moment == "before the request" else TOUCH)
    gate.wait()
    leave(listener, editor)
    gate.open()
    assert (endings(listener, session), (rig.work / "log").exists()) == (["awaiting_approval"], False)
    editor = load(rig, listener.editor(), session)
    until(lambda: editor.text() == "all done")
    assert ((rig.work / "log").read_text(), len(editor.params("session/request_permission"))) == ("ran\n", 1)


def test_a_subagents_approval_waits_for_the_next_editor(rig, listen):
    listener, gate = listen(), rig.gate()
    editor = listener.editor()
    session = new(rig, editor)
    rig.begin(editor, session, call("subagent", prompt="run it"), gate.then(TOUCH))
    gate.wait()
    leave(listener, editor)
    gate.open()
    host = listener.host()
    until(lambda: host.ask("approval/list")["approvals"])
    load(rig, listener.editor(), session)
    assert endings(listener, session, 2) == ["awaiting_approval", "completed"]
    assert (rig.work / "log").read_text() == "ran\n"


def test_a_dismissed_approval_goes_on_waiting(rig, listen):
    listener = listen()
    host, editor = listener.host({"approval/request": lambda _: {"defer": True}}), listener.editor()
    session, rig.steps = create(rig, host), [TOUCH]
    host.turn(session)
    editor.handlers["session/request_permission"] = lambda _: {"outcome": {"outcome": "cancelled"}}
    until(lambda: load(rig, editor, session).params("session/request_permission")[1:])
    assert len(host.ask("approval/list")["approvals"]) == 1


def test_an_open_question_passes_to_another_editor(rig, listen):
    listener, gate = listen(), rig.gate()
    first, second = listener.editor(), listener.editor()
    first.handlers["session/request_permission"] = gate.then({})
    session = new(rig, first)
    rig.begin(first, session, TOUCH)
    gate.wait()
    load(rig, second, session)
    first.cut()
    assert (endings(listener, session), (rig.work / "log").read_text()) == (["completed"], "ran\n")


def test_the_disk_takes_over_from_an_editor_that_left(rig, listen):
    listener, gate, path = listen(), rig.gate(), rig.file("a", "on disk")
    editor = listener.editor(fs={"readTextFile": True})
    editor.handlers["fs/read_text_file"] = lambda _: {"content": "unsaved"}
    session = new(rig, editor)
    rig.begin(editor, session, call("read_file", path="a"), gate.then(call("read_file", path=str(path))))
    gate.wait()
    leave(listener, editor)
    gate.open()
    assert endings(listener, session) == ["completed"]
    first, second = rig.last.results()
    assert ("unsaved" in first, "on disk" in second) == (True, True)


def test_a_hosts_tools_leave_with_it(rig, listen):
    listener = listen()
    first, second = listener.host(), listener.host()
    session = create(rig, first)
    first.ask("tool/register", sessionId=session, tools=[LOOKUP])
    second.ask("session/resume", sessionId=session)

    def has_lookup():
        return "lookup" in [tool["name"] for tool in second.ask("tool/list", sessionId=session)["tools"]]

    assert has_lookup()
    first.cut()
    until(lambda: not has_lookup())


def test_a_host_that_reconnects_takes_its_tools_over(rig, listen):
    listener = listen()
    old, again = (listener.host({"tool/call": lambda _, said=said: {"success": True, "output": said}}) for said in "ab")
    session = create(rig, old)
    again.ask("session/resume", sessionId=session)
    for host in old, again:
        host.ask("tool/register", sessionId=session, tools=[LOOKUP])
    leave(listener, old)
    assert again.ask("tool/call", sessionId=session, name="lookup", arguments={})["output"] == "b"


def test_work_does_not_go_on_without_its_hosts_gate(rig, listen):
    listener, gate = listen(), rig.gate()
    passing = {"security/screenInput": lambda _: {"outcome": "pass"}}
    host = listener.host(passing)
    session = create(rig, host, mode="full")
    rig.steps = [gate.then(TOUCH)]
    host.start(session)
    gate.wait()
    load(rig, listener.editor(), session)
    host.cut()
    assert (endings(listener, session), (rig.work / "log").exists()) == (["cancelled"], False)


@pytest.mark.parametrize("method", ["shutdown", "session/close"])
def test_one_client_does_not_end_anothers_work(rig, listen, method):
    listener, gate = listen(), rig.gate()
    owner, other = listener.host(), listener.host()
    session, rig.steps = create(rig, owner), [gate.then(say("done"))]
    turn = owner.start(session)
    other.ask("session/resume", sessionId=session)
    other.ask(method, sessionId=session)
    gate.open()
    assert turn.result()["stopReason"] == "completed"


def test_a_session_that_nobody_has_is_closed_with_its_jobs(rig, listen):
    host, sleeper = listen("[limits]\nidle_s = 0.1\n").host(), rig.sleeper()
    session = create(rig, host, mode="full")
    host.ask("tool/call", sessionId=session, name="shell", arguments={"command": sleeper.command, "background": True})
    sleeper.wait()
    host.cut()
    until(sleeper.gone)


def test_a_signal_interrupts_turns_and_tells_their_clients(rig, listen):
    listener, gate = listen(), rig.gate()
    host = listener.host()
    session, rig.steps = create(rig, host), [gate.then(say("late"))]
    turn = host.start(session)
    gate.wait()
    listener.process.terminate()
    assert turn.result()["error"]["reason"] == "interrupted"
    host.wait_until_closed()
    assert (host.socket.close_code, listener.process.wait()) == (1001, 0)
