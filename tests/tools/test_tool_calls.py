"""The tool pipeline and permissions over ACP v1."""

import os

import pytest

from support.agent import Refused, choose, until
from support.model import Reply, call
from support.rig import APIS, KEY

ASKING = "session/request_permission"


def refuse(_):
    raise Refused(-32603)


def test_a_call_is_pending_until_allowed_and_the_request_carries_the_diff(rig):
    agent, session = rig.open()
    path, gate = rig.file("a.txt", "one\ntwo\n"), rig.gate()
    agent.handlers[ASKING] = gate.then(choose("allow_once")(None))
    arguments = {"path": "a.txt", "old_text": "two", "new_text": "dos"}
    running = rig.begin(agent, session, call("edit_file", **arguments))
    gate.wait()
    [asked] = agent.params(ASKING)
    diff = {"type": "diff", "path": str(path), "oldText": "one\ntwo\n", "newText": "one\ndos\n"}
    assert (asked["toolCall"]["content"], asked["toolCall"]["rawInput"]) == ([diff], arguments)
    assert (asked["toolCall"]["kind"], asked["toolCall"]["locations"][0]["path"]) == ("edit", str(path))
    assert [option["kind"] for option in asked["options"]] == ["allow_once", "allow_always", "reject_once"]
    assert agent.statuses() == [["pending"]]
    path.write_text("typed meanwhile\none\ntwo\n")
    gate.open()
    running.result()
    assert path.read_text() == "typed meanwhile\none\ndos\n"
    assert agent.statuses() == [["pending", "in_progress", "completed"]]


def test_anything_short_of_a_yes_is_a_denial(rig):
    agent, session = rig.open()
    for answer in (
        choose("reject_once"),
        choose("unoffered"),
        lambda _: {"outcome": {"outcome": "cancelled"}},
        str,
        refuse,
    ):
        agent.handlers[ASKING] = answer
        assert "denied" in rig.turn(agent, session, call("shell", command="touch made"))[-1]
    assert agent.statuses() == [["pending", "failed"]] * 5
    assert not (rig.work / "made").exists()


@pytest.mark.parametrize(
    ("mode", "asked", "made"),
    [
        ("plan", ["read_file"], []),
        ("ask", ["write_file", "shell", "read_file"], ["ran", "written"]),
        ("edit", ["shell", "read_file"], ["ran", "written"]),
        ("full", [], ["ran", "written"]),
    ],
)
def test_modes(rig, mode, asked, made):
    agent, session = rig.open(mode)
    (rig.root / "outside").write_text("text")
    steps = call("write_file", path="written", content=""), call("shell", command="touch ran")
    rig.turn(agent, session, call("glob", pattern="*"), *steps, call("read_file", path="../outside"))
    assert [each["toolCall"]["name"] for each in agent.params(ASKING)] == asked
    assert sorted(os.listdir(rig.work)) == made


def test_a_move_to_plan_mode_binds_a_call_that_is_waiting(rig):
    agent, session = rig.open()
    gate = rig.gate()
    agent.handlers[ASKING] = gate.then(choose("allow_once")(None))
    running = rig.begin(agent, session, call("shell", command="touch made"))
    gate.wait()
    agent.ask("session/set_mode", sessionId=session, modeId="plan")
    gate.open()
    running.result()
    assert not (rig.work / "made").exists()


def test_a_cancel_withdraws_the_question_and_a_late_yes_runs_nothing(rig):
    agent, session = rig.open()
    gate = rig.gate()
    agent.handlers[ASKING] = gate.then(choose("allow_once")(None))
    running = rig.begin(agent, session, call("shell", command="touch made"))
    gate.wait()
    agent.notify("session/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    [question] = [message["id"] for message in agent.received if message.get("method") == ASKING]
    assert agent.params("$/cancel_request") == [{"requestId": question}]
    gate.open()
    assert "before the tool started" in rig.turn(agent, session)[0]
    assert not (rig.work / "made").exists()


def test_always_holds_for_the_workspace_until_it_is_revoked(rig):
    def asks(command):
        agent, session = rig.open()
        agent.handlers[ASKING] = choose("allow_always" if command == "echo one" else "reject_once")
        rig.turn(agent, session, call("shell", command=command))
        return bool(agent.params(ASKING))

    assert asks("echo one")
    assert not asks("echo two && echo three")
    assert asks("echo two && touch made")
    [(workspace, rule)] = [line.split("\t") for line in rig.command("permissions").stdout.splitlines()]
    assert workspace == str(rig.work)
    assert rig.command("permissions", "--revoke", rule).returncode == 0
    assert asks("echo two")
    assert os.listdir(rig.work) == []


@pytest.mark.parametrize("api", APIS)
def test_wrong_calls_go_back_to_the_model_as_failures_in_order(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    deep = {"path": "a"}
    for _ in range(100):
        deep = {"path": deep}
    calls = [("no_such", {}), ("read_file", {}), ("read_file", deep), ("read_file", {"path": "missing"})]
    results = rig.turn(agent, session, Reply(calls=calls))
    assert all(word in result for word, result in zip(["read_file", "path", "nested", "missing"], results, strict=True))
    assert [each[-1] for each in agent.statuses()] == ["failed"] * 4


def test_safe_calls_overlap_and_results_keep_the_models_order(rig):
    agent, session = rig.open()
    (rig.root / "outside").write_text("first")
    rig.file("inside", "second")
    gate = rig.gate()
    agent.handlers[ASKING] = gate.then(choose("allow_once")(None))
    calls = [("read_file", {"path": "../outside"}), ("read_file", {"path": "inside"}), ("shell", {"command": "true"})]
    running = rig.begin(agent, session, Reply(calls=calls))
    until(lambda: agent.statuses() == [["pending"], ["pending", "in_progress", "completed"]])
    gate.open()
    running.result()
    assert "first" in rig.last.results()[0]
    assert "second" in rig.last.results()[1]


def test_output_is_live_and_stays_text(rig):
    agent, session = rig.open("full")
    running = rig.begin(agent, session, call("shell", command="echo '```'; until [ -e go ]; do sleep 0.01; done"))
    [live] = until(lambda: [update for update in agent.updates("tool_call_update") if "content" in update])
    assert live["content"][0]["content"]["text"] == "````\n```\n````"
    rig.file("go", "")
    running.result()


def test_our_key_reaches_no_command_model_or_log(rig):
    rig.env["COPY"] = KEY
    agent, session = rig.open("full")
    rig.file(".env", f"KEY={KEY}\nDEBUG=0\n")
    edit = call("edit_file", path=".env", old_text="DEBUG=0", new_text="DEBUG=1")
    rig.turn(agent, session, call("shell", command="env > env.txt; cat .env"), edit, text=f"my key is {KEY}")
    assert KEY not in (rig.work / "env.txt").read_text()
    assert (rig.work / ".env").read_text() == f"KEY={KEY}\nDEBUG=1\n"
    assert KEY.encode() not in rig.last.raw + rig.stored()


def test_a_plan_is_sent_in_the_form_that_the_client_takes(rig):
    steps = [{"content": "read", "status": "completed"}]
    entries = [{"content": "read", "priority": "medium", "status": "completed"}]
    old, new = rig.open(), rig.open(plan={})
    for agent, session in old, new:
        rig.turn(agent, session, call("update_plan", steps=steps))
    assert old[0].updates("plan", "plan_update") == [{"sessionUpdate": "plan", "entries": entries}]
    assert [update["plan"]["entries"] for update in new[0].updates("plan", "plan_update")] == [entries]


@pytest.mark.parametrize("mode", ["ask", "full"])
def test_a_key_is_not_overwritten_with_the_mark_that_hid_it(rig, mode):
    path = rig.file("settings.py", f'KEY = "{KEY}"\nDEBUG = True\n')
    agent, session = rig.open(mode)
    _, rewritten, edited, around, mentioned = rig.turn(
        agent,
        session,
        call("read_file", path="settings.py"),
        call("write_file", path="settings.py", content='KEY = "[redacted]"\nDEBUG = False\n'),
        call("edit_file", path="settings.py", old_text='"[redacted]"\nDEBUG = True', new_text="x"),
        call("edit_file", path="settings.py", old_text="True", new_text="False"),
        call("edit_file", path="settings.py", old_text="False", new_text="False  # logs say [redacted]"),
    )
    assert "would destroy a secret" in rewritten
    assert "text that you are not shown" in edited
    assert around == mentioned == "Edited settings.py."
    assert path.read_text() == f'KEY = "{KEY}"\nDEBUG = False  # logs say [redacted]\n'


@pytest.mark.parametrize("first", ["Café".encode("cp1252"), "联通 这是中文注释".encode("gbk")])
def test_a_file_in_another_encoding_is_not_damaged(rig, first):
    path = rig.file("a.txt", first + b"\ncount=1\n")
    agent, session = rig.open("edit")
    _, rewritten, mixed, plain = rig.turn(
        agent,
        session,
        call("read_file", path="a.txt"),
        call("write_file", path="a.txt", content="Caf\ufffd\ncount=2\n"),
        call("edit_file", path="a.txt", old_text="count", new_text="Müller"),
        call("edit_file", path="a.txt", old_text="=1", new_text="=2"),
    )
    assert ("shown as U+FFFD" in rewritten, "is not UTF-8" in mixed, plain) == (True, True, "Edited a.txt.")
    assert path.read_bytes() == first + b"\ncount=2\n"


def test_neither_a_write_nor_an_undo_claims_more_than_it_did(rig):
    rig.file("run.sh", "true\r\n")
    agent, session = rig.open("edit")
    writes = [call("write_file", path=name, content="true\n") for name in ("run.sh", "new")]
    assert "Nothing changed: run.sh keeps its line ends" in rig.turn(agent, session, *writes)[0]
    agent.prompt(session, "/undo").result()
    assert f"{rig.work / 'new'} (deleted)" in agent.text()
