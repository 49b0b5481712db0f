"""What only version 2 has: insertion, states, keys, terminals, patches and its own replay."""

import base64
import subprocess

import pytest

from support.agent import choose, until
from support.model import Reply, call, say


@pytest.fixture
def client(connect_v2):
    return connect_v2()


def keyed(client, session, key, text="go"):
    return client.begin(
        "session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}], idempotencyKey=key
    )


def busy(rig, client, session, reply):
    """Starts a turn, and returns the gate that holds up its first reply."""
    gate = rig.gate()
    rig.steps = [gate.then(reply)]
    client.prompt(session, "first").result()
    gate.wait()
    return gate


def waiting(rig, client, session, text, key=None):
    """A prompt that the server has stored, but not yet inserted."""
    pending = keyed(client, session, key, text)
    until(lambda: text.encode() in rig.stored())
    assert not pending.done()
    return pending


def screen(client, terminal):
    data = b""
    for update in client.updates("terminal_update", "terminal_output_chunk"):
        if update["terminalId"] == terminal:
            data = base64.b64decode(update["output"]["data"]) if "output" in update else data
            data += base64.b64decode(update.get("data", ""))
    return data.decode()


def test_a_prompt_is_answered_at_insertion_and_states_tell_the_rest(rig, client):
    session, gate = client.new(), rig.gate()
    rig.steps = [gate.then(call("shell", command="true")), Reply(["no"], status=400)]
    message = client.prompt(session).result()["messageId"]
    assert client.heard("user_message")["messageId"] == message
    gate.open()
    [ending] = until(lambda: client.endings(session))
    assert client.states(session) == ["running", "requires_action", "running", "idle"]
    assert (ending["stopReason"], ending["error"]["data"]["reason"]) == ("error", "model_rejected")
    assert client.run(session) == "end_turn"


def test_prompts_during_work_join_the_next_step_in_order(rig, client):
    session = client.new()
    gate = busy(rig, client, session, say("one"))
    pending = [waiting(rig, client, session, text) for text in ("heron", "egret")]
    gate.open()
    until(lambda: client.endings(session))
    assert [each.result()["messageId"] for each in pending] == [
        u["messageId"] for u in client.updates("user_message")[1:]
    ]
    assert rig.last.text.index("heron") < rig.last.text.index("egret")
    assert client.states(session) == ["running", "idle"]


def test_a_prompt_that_a_failed_turn_never_took_starts_the_next(rig, client):
    session = client.new()
    gate = busy(rig, client, session, Reply(["no"], status=400))
    pending = waiting(rig, client, session, "heron")
    gate.open()
    until(lambda: len(client.endings(session)) == 2)
    assert client.updates("user_message")[-1]["messageId"] == pending.result()["messageId"]
    assert rig.last.text.count("heron") == 1


def test_a_cancel_takes_earlier_prompts_with_it_and_spares_later_ones(rig, client):
    session = client.new()
    client.notify("session/cancel", sessionId=session)
    busy(rig, client, session, say("late"))
    withdrawn, earlier = waiting(rig, client, session, "heron"), waiting(rig, client, session, "egret", key="k")
    client.notify("$/cancel_request", requestId=withdrawn.id)
    assert withdrawn.exception().code == -32800
    message, later = client.prepare("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "stork"}])
    client.send({"method": "session/cancel", "params": {"sessionId": session}}, message)
    assert earlier.exception().code == -32800
    later.result()
    until(lambda: len(client.endings(session)) == 2)
    assert [each["stopReason"] for each in client.endings(session)] == ["cancelled", "end_turn"]
    assert client.states(session) == ["running", "idle"] * 2
    assert not [word for word in ("heron", "egret") if word in rig.last.text]
    keyed(client, session, "k", "crane").result()
    assert [block["text"] for block in client.said_by_user()] == ["first", "stork", "crane"]


def test_a_key_inserts_once_also_across_a_crash(rig, client, connect_v2):
    session = client.new()
    for wrong in ("", "k" * 256, 7):
        assert keyed(client, session, wrong).exception().code == -32602
    twins = [keyed(client, session, "secret-key", text) for text in ("heron", "heron", "other")]
    [message] = {each.result()["messageId"] for each in twins}
    until(lambda: client.endings(session))
    assert keyed(client, session, "u", "/compact").result() == keyed(client, session, "u", "/compact").result()
    assert keyed(client, client.new(), "secret-key").result()["messageId"] != message
    until(lambda: len(client.endings(None)) == 3)
    busy(rig, client, session, say("late"))
    waiting(rig, client, session, "egret", key="lost")
    client.kill()

    later = connect_v2()
    later.load(session)
    assert keyed(later, session, "secret-key", "heron").result()["messageId"] == message
    keyed(later, session, "lost", "egret").result()
    until(lambda: later.endings(session))
    assert [block["text"] for block in later.said_by_user()] == ["heron", "first", "egret"]
    assert "secret-key" not in str(client.received + later.received)


def test_replay_is_history_then_its_end_then_the_state(rig, client, connect_v2):
    session, empty = client.new("full"), client.new()
    client.run(session, call("shell", command="echo héron; exit 3"), Reply(["do", "ne"], thought="hm"))
    later = connect_v2()
    for wrong in ({"type": "middle"}, "start", {}):
        assert later.refusal("session/resume", sessionId=session, cwd=str(rig.work), replayFrom=wrong).code == -32602
    later.load(session, replayFrom=None)
    assert [update["sessionUpdate"] for update in later.updates()] == [
        "state_update",
        "session_info_update",
        "usage_update",
    ]
    later.load(session)
    told = [update["sessionUpdate"] for update in later.updates()[3:]]
    assert told[told.index("agent_thought") :] == [
        *("agent_thought", "agent_thought_chunk", "agent_message", "agent_message_chunk", "cursor_update"),
        *("replay_complete", "state_update", "session_info_update", "usage_update"),
    ]
    assert later.updates("user_message") == client.updates("user_message")
    assert later.states(session) == ["idle", "idle"]
    for each in (client, later):
        terminal = each.heard("terminal_update", command="echo héron; exit 3", cwd=str(rig.work))["terminalId"]
        assert screen(each, terminal).startswith("héron\n")
        assert each.updates("terminal_update")[-1]["exitStatus"] == {"exitCode": 3}
    later.load(empty)
    assert [update["sessionUpdate"] for update in later.updates(session=empty)] == ["replay_complete", "state_update"]


def test_a_session_at_work_in_another_process_is_not_called_idle(rig, client, connect_v2):
    session, other = client.new(), connect_v2()
    gate = busy(rig, client, session, say("done"))
    other.load(session)
    gate.open()
    until(lambda: client.endings(session))
    until(lambda: other.endings(session))
    client.ask("session/close", sessionId=session)
    other.run(session)
    assert other.states(session) == ["unknown", "idle", "running", "idle"]


def test_live_updates_wait_for_a_replay(rig, client):
    session, gate = client.new(), rig.gate()
    for _ in range(3):
        client.run(session, say("x" * 800_000))
    client.handlers["session/request_permission"] = gate.then(choose("allow_once")(None))
    rig.steps = [call("write_file", path="a", content="x")]
    client.prompt(session)
    gate.wait()
    before = len(client.updates())
    client.reading.clear()  # so that the replay stalls
    resuming = client.begin("session/resume", sessionId=session, cwd=str(rig.work), replayFrom={"type": "start"})
    gate.open()
    until((rig.work / "a").exists)
    client.reading.set()
    resuming.result()
    until(lambda: client.states(session)[-1] == "idle")
    told = [each.get("status") or each.get("state") or each["sessionUpdate"] for each in client.updates()[before:]]
    order = "pending", "replay_complete", "running", "in_progress", "completed", "idle"
    assert tuple(word for word in told if word in order) == order


@pytest.mark.parametrize(("method", "field"), [("tool_call/cancel", "toolCallId"), ("terminal/cancel", "terminalId")])
def test_one_command_is_stopped_and_the_turn_goes_on(rig, client, method, field):
    session, sleeper = client.new("full"), rig.sleeper()
    rig.steps = [call("shell", command=sleeper.command)]
    stop_reason = client.start(session)
    sleeper.wait()
    kind = method.replace("/cancel", "_update")
    about = {"sessionId": session, field: client.heard(kind, capabilities={"cancel": {}})[field]}
    assert client.ask(method, **about) == {}
    assert stop_reason() == "end_turn"
    assert sleeper.gone()
    assert client.statuses() == [["pending", "in_progress", "cancelled"]]
    assert client.updates(kind)[-1]["capabilities"] is None
    assert client.refusal(method, **about).code == client.refusal(method, **about | {field: "?"}).code == -32602


def test_a_job_is_listed_until_it_is_stopped(rig, client):
    session, sleeper = client.new("full"), rig.sleeper()
    client.run(session, call("shell", command=f"echo up; {sleeper.command}", background=True))
    [listed] = client.endings(session)[0]["background"]
    until(lambda: screen(client, listed["terminalId"]) == "up\n")
    client.notify("session/cancel", sessionId=session)
    before = len(client.updates())
    client.load(session, replayFrom=None)
    terminal, state, *_ = client.updates()[before:]
    assert (terminal["terminalId"], state["background"]) == (listed["terminalId"], [listed])
    client.ask("terminal/cancel", sessionId=session, terminalId=listed["terminalId"])
    assert "stopReason" not in client.heard("state_update", state="idle", background=[])
    assert "exitStatus" in client.updates("terminal_update")[-1]


LONG = "".join(f"line {number}\n" for number in range(20_000))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((None, "one\n"), ("a\r\nb\x0c\r\n", "a\r\nc"), ("no end", "no end\n"), ("all\n", "")),
        *((LONG, LONG.replace("line 9000\n", "a heron\nand an egret\n")), (LONG, LONG + "no end")),
        (LONG[:90_000], LONG[:90_000].replace("5\n", "five\n")),
        ("a\nb\n" * 15_000, "b\nc\nb\n" * 9_000),
    ],
    ids=lambda text: str(len(text or "")),
)
def test_a_patch_applies(rig, client, old, new):
    path = rig.work / "a.txt" if old is None else rig.file("a.txt", old)
    client.run(client.new(), call("read_file", path="a.txt"), call("write_file", path="a.txt", content=new))
    [diff], written = client.updates("tool_call_update")[-1]["content"], path.read_bytes()
    assert client.params("session/request_permission")[0]["subject"]["toolCall"]["content"] == [diff]
    assert diff["changes"] == [{"operation": "add" if old is None else "modify", "path": str(path), "fileType": "text"}]
    assert diff["patch"]["text"].startswith(f"diff --git {path} {path}\n")
    assert "a heron" not in new or "@@ -8998,7 +8998,8 @@" in diff["patch"]["text"]
    path.unlink() if old is None else path.write_bytes(old.encode())
    subprocess.run(
        ["git", "apply", f"-p{len(path.parts) - 1}"], input=diff["patch"]["text"].encode(), cwd=rig.work, check=True
    )
    assert path.read_bytes() == written
