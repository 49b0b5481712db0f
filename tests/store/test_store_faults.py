"""The embedded store when it is locked, read from outside, damaged, removed, or on a full disk."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from support.agent import Refused, until
from support.model import call, say


@contextmanager
def outside(rig, *statements):
    """Another program's open transaction."""
    with closing(sqlite3.connect(rig.home / "store/sessions.db", isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement).fetchall()
        yield database


def write_lock(rig):
    return outside(rig, "BEGIN IMMEDIATE")


def reader(rig):
    return outside(rig, "BEGIN", "SELECT count(*) FROM events")


def is_stored(rig, text):
    """Searches from another process, because closing a file would drop this process's locks on it."""
    return text in subprocess.run(["cat", *(rig.home / "store").iterdir()], capture_output=True, check=False).stdout


def new_session(rig, agent):
    return agent.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"]


def listed(agent):
    return [each["sessionId"] for each in agent.ask("session/list")["sessions"]]


def test_only_the_work_that_needs_the_write_lock_waits_for_it(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    with write_lock(rig):
        waiting = agent.prompt(session)
        assert listed(agent) == [session]
        assert listed(rig.editor()) == [session]
        assert not waiting.done()
        assert len(rig.model.requests) == 1
    assert waiting.result()["stopReason"] == "end_turn"


def test_a_cancel_is_answered_while_the_store_is_locked_and_stored_afterwards(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    running = rig.begin(agent, session, call("shell", command=sleeper.command))
    sleeper.wait()
    with write_lock(rig):
        agent.notify("session/cancel", sessionId=session)
        assert running.result()["stopReason"] == "cancelled"
        assert sleeper.gone()
        assert "ended" not in rig.command("sessions", "show", session).stdout
    until(lambda: "The turn ended (cancelled)" in rig.command("sessions", "show", session).stdout)
    rig.turn(rig.reopen(session), session)


def test_prompts_that_wait_for_the_lock_can_be_cancelled_and_are_kept_in_order(rig):
    agent, session = rig.open()
    with write_lock(rig):
        for text in "a heron", "an egret":
            waiting = agent.prompt(session, text)
            listed(agent)
            agent.notify("session/cancel", sessionId=session)
            assert waiting.result()["stopReason"] == "cancelled"
        agent.ask("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
        assert agent.text("user_message_chunk") == "a heronan egret"
        agent.process.stdin.close()
    agent.close()
    assert rig.reopen(session).text("user_message_chunk") == "a heronan egret"
    assert "a heron" in rig.command("sessions").stdout


def test_a_cancel_ends_a_subagent_while_the_store_is_locked(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    running = rig.begin(agent, session, call("subagent", prompt="sleep"), call("shell", command=sleeper.command))
    sleeper.wait()
    with write_lock(rig):
        agent.notify("session/cancel", sessionId=session)
        assert running.result()["stopReason"] == "cancelled"
    rig.turn(agent, session)
    assert "ended (cancelled)" in rig.command("sessions", "show", session).stdout


def test_a_deletion_that_meets_a_reader_is_finished_when_the_reader_leaves(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="a secret heron")
    with reader(rig) as database:
        agent.ask("session/delete", sessionId=session)
        rig.turn(agent, new_session(rig, agent))
        assert is_stored(rig, b"secret heron")
        database.execute("COMMIT")
        until(lambda: not is_stored(rig, b"secret heron"))


@pytest.mark.parametrize("by", ["a running server", "a later command"])
def test_another_process_finishes_an_erasure(rig, by):
    agent, session = rig.open()
    rig.turn(agent, session, text="a secret heron")
    with reader(rig) as database:
        if by == "a later command":
            agent.close()
        deleted = rig.command("sessions", "delete", session)
        assert (deleted.returncode, "text is still in" in deleted.stderr) == (0, True)
        assert is_stored(rig, b"secret heron")
        database.execute("COMMIT")  # but it stays connected, so SQLite itself leaves the log as it is
        if by == "a later command":
            rig.command("sessions")
        until(lambda: not is_stored(rig, b"secret heron"))


DAMAGE = {
    "header": lambda data: b"garbage " * 20 + data[160:],
    "truncated": lambda data: data[:6000],
    "pages": lambda data: data[:4096] + b"\xa5" * (len(data) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("moved", ["store", "store/sessions.db"])
def test_a_damaged_store_names_a_remedy_that_works_without_a_restart(rig, damage, moved):
    agent, session = rig.open()
    rig.turn(agent, session)
    agent.close()
    path = rig.home / "store/sessions.db"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))

    agent = rig.editor()
    message = agent.refusal("session/new", cwd=str(rig.work), mcpServers=[]).message
    assert f"{path} is damaged" in message
    assert f"Move the folder {path.parent} away" in message
    (rig.home / moved).rename(rig.home / "damaged")
    rig.turn(agent, session := new_session(rig, agent))
    assert listed(rig.editor()) == [session]


def test_a_damaged_event_names_the_store_and_a_remedy(rig):
    agent, session = rig.open()
    with outside(rig, "UPDATE events SET body = x'7b'"):
        said = rig.command("sessions", "show", session).stderr
    assert "sessions.db" in said
    assert f"sessions delete {session}" in said
    assert rig.command("sessions", "delete", session).returncode == 0
    assert listed(agent) == []


def test_a_store_that_is_truncated_under_a_server_is_an_error(rig):
    agent, session = rig.open()
    with outside(rig, "PRAGMA wal_checkpoint(TRUNCATE)"):
        rig.turn(agent, session)
    os.truncate(rig.home / "store/sessions.db", 4096)
    assert "is damaged" in agent.prompt(session).exception().message


def test_a_vacuum_under_a_server_is_no_damage(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="many words " * 20_000)
    agent.ask("session/delete", sessionId=session)
    rig.turn(agent, session := new_session(rig, agent))
    with outside(rig, "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
        rig.turn(agent, session)


@pytest.mark.parametrize("removed", ["store", "store/sessions.db", "store/sessions.db-wal"])
def test_a_store_that_is_removed_fails_its_sessions_and_takes_new_ones(rig, removed):
    agent, old = rig.open()
    rig.turn(agent, old)
    (shutil.rmtree if removed == "store" else os.unlink)(rig.home / removed)
    assert "was removed or replaced" in agent.prompt(old).exception().message

    rig.turn(agent, new := new_session(rig, agent), text="a heron")
    assert "was removed or replaced" in agent.prompt(old, "an egret").exception().message
    agent.kill()
    assert rig.reopen(new).text("user_message_chunk") == "a heron"


def test_a_store_that_is_removed_during_a_turn_fails_that_turn(rig):
    agent, session = rig.open()
    gate = rig.gate()
    running = rig.begin(agent, session, gate.then(say("unstored")))
    gate.wait()
    shutil.rmtree(rig.home / "store")
    gate.open()
    assert "was removed or replaced" in running.exception().message


def test_a_backup_that_replaces_the_store_is_not_mixed_with_the_old_log(rig):
    agent, session = rig.open()
    rig.turn(agent, session, text="a heron")
    with outside(rig, f"VACUUM INTO '{rig.home}/backup.db'"):
        rig.turn(agent, session, text="an egret")
    (rig.home / "backup.db").replace(rig.home / "store/sessions.db")
    assert "was removed or replaced" in agent.prompt(session).exception().message

    agent.ask("session/close", sessionId=session)
    agent.ask("session/load", sessionId=session, cwd=str(rig.work), mcpServers=[])
    rig.turn(agent, session)
    assert ("heron" in rig.last.text, "egret" in rig.last.text) == (True, False)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.fixture
def small_disk(rig, request):
    """A 16 MB data folder. Outside a private mount namespace it is None, and the test is run again inside one."""
    if "IN_PRIVATE_MOUNTS" in os.environ:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", rig.home], check=True)
        rig.configure()
        yield rig.home
        subprocess.run(["umount", "--lazy", rig.home], check=True)
        return
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs a mount namespace")
    test = f"{Path(__file__)}::{request.node.name}"
    again = [*unshare, sys.executable, "-m", "pytest", "-q", f"--basetemp={rig.root}/inner", test]
    done = subprocess.run(again, env=os.environ | {"IN_PRIVATE_MOUNTS": "1"}, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout.decode()
    yield None


def fill_the_store(rig, agent):
    """Store sessions until a request fails, which may be a prompt or the making of a session."""
    while True:
        agent.prompt(new_session(rig, agent), "many words " * 40_000).result()


@pytest.mark.parametrize("server", ["closed", "killed", "filled the disk"])
def test_a_session_can_be_deleted_on_a_full_disk(rig, small_disk, server):
    if small_disk is None:
        return
    agent, kept = rig.open()
    rig.turn(agent, kept, text="an egret")
    session = new_session(rig, agent)
    for words in 80_000, 5000, 5000, 5000:
        rig.turn(agent, session, text="secret heron " * words)
    if server == "filled the disk":
        with pytest.raises(Refused) as refusal:
            fill_the_store(rig, agent)
        error = refusal.value
        assert "Free some space" in error.message
    else:
        agent.close() if server == "closed" else agent.kill()
    fill(small_disk)

    deleted = rig.command("sessions", "delete", session)
    assert (deleted.returncode, deleted.stderr) == (0, "")
    assert not is_stored(rig, b"secret heron")
    assert "an egret" in rig.command("sessions", "show", kept).stdout
