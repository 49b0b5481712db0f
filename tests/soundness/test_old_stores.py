"""Stores and exports of each earlier format, which must open whole. Never write one anew."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from acp_runtime.store.schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
def test_it_opens_and_goes_on(rig, connect, version):
    (rig.home / "store").mkdir()
    shutil.copy(Path(__file__).with_name("stores") / f"format-{version}.db", rig.home / "store" / "sessions.db")
    rig.configure("[memory]\nenabled = true", api="anthropic")
    host, _ = connect()
    sessions = {each["title"]: each["sessionId"] for each in host.ask("session/list", cwd="/tmp/project")["sessions"]}
    source, fork = sessions["the source"], sessions["the fork"]
    with closing(sqlite3.connect(rig.home / "store" / "sessions.db")) as database:
        assert database.execute("PRAGMA user_version").fetchall() == [(FORMAT_VERSION,)]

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
