"""Sessions over ACP v1: storing, loading, listing and sharing them."""

import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.agent import until
from support.model import Reply, call, say
from support.rig import APIS


def test_load_replays_what_was_shown_and_resume_nothing(rig):
    agent, session = rig.open("edit")
    plan = call("update_plan", steps=[{"content": "write", "status": "in_progress"}])
    rig.turn(agent, session, plan, call("write_file", path="a.txt", content="new\n"), Reply(["done"], thought="hm"))
    history = "agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan"
    loaded = rig.editor()
    answer = loaded.ask("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
    assert loaded.updates()[0]["content"] == {"type": "text", "text": "go"}
    assert loaded.updates(*history) == agent.updates(*history)
    assert loaded.updates("usage_update") == agent.updates("usage_update")[-1:]
    assert loaded.received[-1]["result"] == answer
    assert answer["modes"]["currentModeId"] == "edit"
    assert rig.reopen(session, "session/resume").updates("user_message_chunk", *history) == []


@pytest.mark.parametrize("api", APIS)
def test_after_sigkill_each_open_call_says_whether_it_had_started(rig, api):
    rig.configure(api=api)
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    calls = [("shell", {"command": sleeper.command}), ("write_file", {"path": "never", "content": ""})]
    rig.begin(agent, session, Reply(["working"], calls), text="remember egret")
    sleeper.wait()
    agent.kill()
    loaded = rig.reopen(session)
    assert loaded.statuses() == [["pending", "in_progress", "failed"], ["pending", "failed"]]
    assert len(rig.model.requests) == 1
    started, waiting = rig.turn(loaded, session)
    assert "after the tool had started" in started
    assert "before the tool started" in waiting
    assert "egret" in rig.last.text
    assert not (rig.work / "never").exists()


def test_two_processes_take_turns_on_one_session(rig):
    first, session = rig.open()
    second = rig.reopen(session)
    gate = rig.gate()
    running = rig.begin(first, session, gate.then(say("from the first")))
    gate.wait()
    prompt = [{"type": "text", "text": "refused"}]
    assert second.refusal("session/prompt", sessionId=session, prompt=prompt).reason == "session_busy"
    assert second.refusal("session/delete", sessionId=session).reason == "session_busy"
    rig.reopen(session)  # loading must not mistake the live turn for a crash
    gate.open()
    assert running.result()["stopReason"] == "end_turn"
    rig.turn(second, session, say("from the second"))
    rig.turn(first, session)
    assert [item.text for item in rig.last.items if item.kind == "assistant"] == ["from the first", "from the second"]
    assert "refused" not in rig.last.text


def test_processes_that_start_together_share_a_new_store(rig):
    def work(_):
        agent, session = rig.open()
        for _ in range(5):
            assert agent.prompt(session).result()["stopReason"] == "end_turn"
        return session

    with ThreadPoolExecutor(6) as pool:
        sessions = set(pool.map(work, range(6)))
    assert {each["sessionId"] for each in rig.editor().ask("session/list")["sessions"]} == sessions


def test_sessions_run_at_once_each_in_its_own_directory(rig):
    agent, slow = rig.open()
    gate = rig.gate()
    waiting = rig.begin(agent, slow, gate.then(call("read_file", path="a.txt")))
    gate.wait()
    rig.file("a.txt", "outer")
    other = agent.ask("session/new", cwd=str(rig.file("sub/a.txt", "inner").parent), mcpServers=[])["sessionId"]
    assert "inner" in rig.turn(agent, other, call("read_file", path="a.txt"))[0]
    gate.open()
    waiting.result()
    assert "outer" in rig.last.results()[0]


def test_a_burst_of_turns_all_run_at_once_and_a_cancel_reaches_the_last(rig):
    agent, gate = rig.editor(), rig.gate()
    sessions = [agent.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"] for _ in range(40)]
    rig.otherwise = gate.then(say("done"))
    *turns, last = [agent.prompt(session) for session in sessions]
    agent.notify("session/cancel", sessionId=sessions[-1])
    assert last.result()["stopReason"] == "cancelled"
    until(lambda: len(rig.model.requests) >= len(turns))
    gate.open()
    assert {turn.result()["stopReason"] for turn in turns} == {"end_turn"}


def test_the_write_ahead_log_is_emptied_once_it_is_long(rig):
    agent, session = rig.open()
    rig.turn(agent, session, Reply(["word " * 10_000] * 100))
    until(lambda: (rig.home / "store/sessions.db-wal").stat().st_size < 1_000_000)
    assert rig.reopen(session).text() == agent.text() == "word " * 1_000_000


def test_listing_pages_filters_and_puts_the_latest_first(rig):
    agent, oldest = rig.open()
    elsewhere = str(rig.root)
    others = [agent.ask("session/new", cwd=elsewhere, mcpServers=[])["sessionId"] for _ in range(150)]
    rig.turn(agent, oldest, text="\n  Fix the   parser\nIt is broken.")
    first = agent.ask("_session/list")
    rest = agent.ask("_session/list", cursor=first["nextCursor"])
    assert [each["sessionId"] for each in first["sessions"] + rest["sessions"]] == [oldest, *reversed(others)]
    assert "nextCursor" not in rest
    [here] = agent.ask("_session/list", cwd=f"{rig.work}/")["sessions"]
    assert (here["title"], here["cwd"]) == ("Fix the parser", str(rig.work))
    assert agent.refusal("_session/list", cursor="made up").code == -32602
    assert agent.refusal("_session/list", cwd="relative").code == -32602


def test_a_directory_has_the_same_sessions_under_all_its_names(rig):
    (link := rig.root / "link").symlink_to(rig.work)
    agent, direct = rig.open()
    linked = agent.ask("session/new", cwd=str(link), mcpServers=[])["sessionId"]
    export = rig.command("sessions", "export", linked).stdout
    agent.ask("session/delete", sessionId=linked)
    assert rig.command("sessions", "import", stdin=None, input=export).returncode == 0
    newest = agent.ask("session/new", cwd=str(link), mcpServers=[])["sessionId"]

    def listed(**params):
        return {each["sessionId"]: each["cwd"] for each in agent.ask("_session/list", **params)["sessions"]}

    for name in map(str, (link, rig.work)):
        assert listed(cwd=name) == dict.fromkeys((direct, linked, newest), name)
    assert listed() == {direct: str(rig.work), linked: str(link), newest: str(link)}
    assert listed(cwd=str(rig.root)) == {}


def test_closing_cancels_the_turn_and_keeps_the_session(rig):
    agent, session = rig.open()
    gate = rig.gate()
    running = rig.begin(agent, session, gate.then(say("late")), text="heron")
    gate.wait()
    assert agent.ask("session/close", sessionId=session) == {}
    assert running.result()["stopReason"] == "cancelled"
    refusal = agent.prompt(session).exception()
    assert (refusal.code, refusal.data["sessionId"]) == (-32002, session)
    agent.ask("session/resume", sessionId=session, cwd=str(rig.work))
    rig.turn(agent, session)
    assert "heron" in rig.last.text


def test_deleting_erases_every_byte(rig):
    agent, session = rig.open()
    other = rig.reopen(session)
    rig.turn(agent, session, text="a private heron " * 2000)
    assert b"private heron" in rig.stored()
    for _ in range(2):
        assert agent.ask("session/delete", sessionId=session) == {}
    assert b"private heron" not in rig.stored()
    assert agent.ask("session/list") == {"sessions": []}
    assert agent.refusal("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[]).code == -32002
    assert other.prompt(session).exception().code == -32002


def test_wrong_places_and_modes_are_refused(rig):
    agent, session = rig.open()
    for cwd in "relative", str(rig.work / "missing"), "/\0":
        assert agent.refusal("session/new", cwd=cwd, mcpServers=[]).code == -32602
    assert str(rig.work) in rig.editor().refusal("session/load", sessionId=session, cwd=str(rig.root)).message
    assert agent.refusal("session/set_mode", sessionId=session, modeId="wild").code == -32602
    assert agent.refusal("session/prompt", sessionId=session, prompt=[]).code == -32602


def test_only_its_owner_can_read_the_store(rig):
    rig.turn(*rig.open())
    paths = [rig.home / "store", *(rig.home / "store").iterdir()]
    assert len(paths) > 3
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_a_store_from_a_later_release_is_refused_untouched(rig):
    rig.open()[0].close()
    with closing(sqlite3.connect(rig.home / "store" / "sessions.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = rig.stored()
    assert "upgrade acp-server" in rig.editor().refusal("session/list").message
    assert rig.stored() == before


def test_a_store_that_is_no_database_is_named(rig):
    (rig.home / "store").mkdir()
    (rig.home / "store" / "sessions.db").write_text("not a database " * 100)
    assert "sessions.db" in rig.editor().refusal("session/list").message


def test_a_store_that_fails_in_a_turn_ends_it_and_the_session_recovers(rig):
    agent, session = rig.open("full")
    running = rig.begin(agent, session, call("shell", command="until [ -e go ]; do sleep 0.01; done"))
    until(lambda: agent.statuses() == [["pending", "in_progress"]])
    with closing(sqlite3.connect(rig.home / "store" / "sessions.db")) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
        rig.file("go", "")
        assert "disk is full" in running.exception().message
        database.execute("DROP TRIGGER full")
    assert agent.statuses() == [["pending", "in_progress", "completed"]]
    assert len(rig.turn(agent, session)) == 1


def test_an_editor_learns_what_another_process_did_to_its_session(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.steps = [call("write_file", path="theirs", content="x")]
    assert rig.command("run", "go", "--resume", session, "--mode", "full").returncode == 0
    assert agent.prompt(session, "/undo").exception().reason == "undo_conflict"
    assert (rig.work / "theirs").exists()
    rig.command("run", "go", "--resume", session)
    for _ in range(2):
        rig.turn(agent, session)
    assert str(agent.updates()).count("went on in another process") == 1
