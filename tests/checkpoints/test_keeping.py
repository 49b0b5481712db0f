"""Where checkpoints go with their session, and the limits on what is kept."""

import os
import shutil
import time

from acp_runtime.workspace.checkpoints.storage import DAY_S, KEPT_DAYS, MAX_TOTAL_BYTES
from support.host import Host
from support.model import call
from support.postgres import store_table
from support.trees import sh, tree


def run(rig, host, session, *commands):
    rig.steps = [call("shell", command=command) for command in commands]
    assert host.turn(session)["stopReason"] == "completed"


def test_a_fork_undoes_the_turns_that_it_inherits_and_its_source_still_can(rig, connect):
    sh(rig.work, "echo one >a; echo API_TOKEN=hunter2hunter2hunter2 >.env")
    before = tree(rig.work)
    host, session = connect(mode="full")
    run(rig, host, session, "echo heron >a; rm .env")
    fork = host.ask("session/fork", sessionId=session)["sessionId"]
    host.ask("session/undo", sessionId=fork)
    host.turn(fork)
    assert (tree(rig.work), "heron" in rig.last.text) == (before, False)
    assert host.ask("session/undo", sessionId=session)["files"] == []


def test_a_session_that_was_copied_to_postgresql_is_undone_without_its_machines_checkpoints(
    rig, connect, postgres, database
):
    path = rig.file("a", "one\n")
    host, session = connect(mode="full")
    run(rig, host, session, "echo two >a; touch b")
    rig.configure(store_table(postgres.url(database)))
    rig.command("sessions", "copy", "--from", "local").check_returncode()
    shutil.rmtree(rig.home / "checkpoints")
    host, _ = connect(resume=session)
    host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == {path.name: (b"one\n", False)}


def test_tenants_in_one_directory_keep_their_checkpoints_apart(rig):
    path, hosts = rig.file("a", "one\n"), []
    for tenant in "blue", "green":
        host = rig.spawn(kind=Host)
        host.ask("initialize", sdkVersion=1, tenant=tenant)
        hosts.append((host, session := host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]))
        run(rig, host, session, f"echo {tenant} >a")
    (blue, blues), (green, greens) = hosts
    assert green.refusal("session/diff", sessionId=blues).reason == "unknown_session"
    assert len(list(rig.home.glob("checkpoints/projects/*"))) == 2
    blue.ask("session/delete", sessionId=blues)
    assert len(list(rig.home.glob("checkpoints/projects/*"))) == 1
    green.ask("session/undo", sessionId=greens)
    assert path.read_text() == "blue\n"


def test_past_the_limit_on_files_undo_says_so_once_and_covers_edits(rig, connect):
    lowered = "from acp_runtime.workspace.checkpoints import baseline\nbaseline.MAX_FILES = 10"
    (rig.root / "sitecustomize.py").write_text(lowered)
    rig.env["PYTHONPATH"] = str(rig.root)
    sh(rig.work, "touch $(seq 11)")
    host, session = connect(mode="full")
    rig.steps = [
        call("shell", command="touch a"),
        call("shell", command="rm 1"),
        call("write_file", path="b", content=""),
    ]
    host.turn(session)
    assert ["more than 10 files" in notice["message"] for notice in host.events("Notice")] == [True]
    assert host.ask("session/undo", sessionId=session)["files"] == [str(rig.work / "b")]


def test_past_the_limit_on_uncommitted_bytes_nothing_is_copied(rig, connect):
    sh(rig.work, "truncate -s 16M $(seq 65)")
    host, session = connect(mode="full")
    run(rig, host, session, "touch a", "touch b")
    assert ["over 1 GB" in notice["message"] for notice in host.events("Notice")] == [True]
    assert not list(rig.home.glob("checkpoints/projects/*/*/*/*.pack"))


def test_what_is_too_old_or_does_not_fit_is_removed_and_the_store_still_serves_undo(rig, connect):
    path, top = rig.file("a", "one\n"), rig.home / "checkpoints"
    host, session = connect(mode="full")
    run(rig, host, session, "echo two >a")
    host.ask("shutdown")
    old = list(top.glob("*/*"))
    sh(
        top,
        f"mkdir sessions/recent sessions/earlier; truncate -s {MAX_TOTAL_BYTES // 2 + 1} sessions/{{recent,earlier}}/a",
    )
    ages = dict.fromkeys([*old, top / "collected"], KEPT_DAYS + 1) | {top / "sessions/earlier": 1}
    for folder, days in ages.items():
        os.utime(folder, (time.time() - days * DAY_S,) * 2)
    (rig.root / "other").mkdir()
    host, _ = connect(resume=session)
    run(rig, host, host.ask("session/create", cwd=str(rig.root / "other"), mode="full")["sessionId"], "touch a")
    assert [each.name for each in (*old, *top.glob("sessions/[re]*[tr]")) if each.exists()] == ["recent"]
    host.ask("session/undo", sessionId=session)
    assert path.read_text() == "one\n"
