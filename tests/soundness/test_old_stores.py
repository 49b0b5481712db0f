"""Stores and exports of each format, which must open whole on SQLite and PostgreSQL. `make_store.py` writes them."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from acp_runtime.store.schema import FORMAT_VERSION
from soundness.work import start
from support.postgres import store_table

STORES = Path(__file__).with_name("stores")


def open_store(rig, version, url):
    """Return a server for the store of a format, or for its copy at `url`, and its sessions by title."""
    (rig.home / "store").mkdir()
    store = shutil.copy(STORES / f"format-{version}.db", rig.home / "store" / "sessions.db")
    rig.configure(f"[memory]\nenabled = true\n{store_table(url)}", api="anthropic")
    if url:
        rig.command("sessions", "copy", "--from", "local").check_returncode()
    host = start(rig)
    sessions = {each["title"]: each["sessionId"] for each in host.ask("session/list")["sessions"]}
    with closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(FORMAT_VERSION,)]
    return host, sessions


@pytest.mark.parametrize("version", [1, 2])
def test_it_opens_and_goes_on(rig, version, store_url):
    host, sessions = open_store(rig, version, store_url)
    source, fork = sessions["the source"], sessions["the fork"]

    [queued] = host.ask("session/resume", sessionId=source)["queuedTurns"]
    assert host.ask("turn/wait", sessionId=source, turnId=queued)["stopReason"] == "completed"
    history = rig.last.text
    for words in "a summary of herons", "seven egrets", "after the tool had started", "a queued request", "an aside":
        assert words in history
    assert not re.search("an undone request(?! =>)", history)  # but as a recalled experience
    assert host.turn(source, "again", idempotencyKey="kept")["structured"] == {"n": 7}

    [child] = host.ask("subagent/list", sessionId=source)["subagents"]
    assert host.ask("subagent/wait", subagentId=child["subagentId"])["lastAssistantMessage"] == "seven egrets"

    host.ask("session/resume", sessionId=fork)
    artifact = {"id": re.search(r'id="(\w+)"', history)[1]}
    assert "\n5000\n" in host.ask("tool/call", sessionId=fork, name="read_artifact", arguments=artifact)["output"]
    host.turn(fork, "where do herons nest?")
    assert "a kept request" in rig.last.text
    assert "Herons nest in colonies." in rig.last.text
    assert "an interrupted request" not in rig.last.text


def test_format_3_keeps_its_changes_its_merge_and_its_waiting_approval(rig, store_url):
    host, sessions = open_store(rig, 3, store_url)
    session = host.ask("session/resume", sessionId=sessions["format 3"], cwd=str(rig.work))["sessionId"]
    changes = host.ask("session/diff", sessionId=session)["changes"]
    assert [Path(each["path"]).name for each in changes] == ["a", "b", "log"]
    merged, *_ = host.ask("subagent/list", sessionId=session)["subagents"]
    assert len(host.ask("subagent/wait", subagentId=merged["subagentId"])["changes"]) == 2

    [request] = host.ask("approval/list")["approvals"]
    turn = host.ask("approval/answer", approvalId=request["approvalId"], approved=True)["turnId"]
    assert host.ask("turn/wait", sessionId=session, turnId=turn)["goal"]["passed"]
    assert (rig.work / "answer").read_text() == "approved\n"
    for words in "a summary", "an interrupted script", "after the tool had started", "a waiting request":
        assert words in rig.last.text
    assert not re.search("do a refusal|do a fork", rig.last.text)


@pytest.mark.parametrize("export", sorted(STORES.glob("*.jsonl")), ids=lambda path: path.stem)
def test_an_export_imports_whole(rig, any_store, export):
    imported = rig.command("sessions", "import", export)
    assert imported.returncode == 0, imported.stderr
    session = imported.stdout.strip()
    kept = [line for line in export.read_text().splitlines() if json.loads(line)["type"] in ("event", "artifact")]
    assert set(rig.command("sessions", "export", session).stdout.splitlines()) >= set(kept) > set()
    host = start(rig)
    host.ask("session/resume", sessionId=session, cwd=str(rig.work))
    assert host.turn(session)["stopReason"] == "completed"
    assert "a summary" in rig.last.text
