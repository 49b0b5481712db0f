"""What the process holds over time, and what it does when the disk gives out. SOAK_TURNS sets the soak's length."""

import os
import resource
import sys
from pathlib import Path

import pytest

from soundness.work import answer_all, note_in_log, start, write
from support.agent import until
from support.host import set_window
from support.model import Reply, call, say

TURNS = int(os.environ.get("SOAK_TURNS", "80"))
TURNS_PER_SESSION = 20
# In the second half. SQLite's cache and the allocator take some 5,000 turns to reach their high-water marks.
ALLOWED_GROWTH_MB = 1.5 if TURNS >= 10_000 else 3

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def megabytes(host):
    return int(Path(f"/proc/{host.process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def holdings(host):
    """Descriptors other than the model's connections, which are pooled, and child processes."""
    process = Path(f"/proc/{host.process.pid}")
    descriptors = [path for path in (process / "fd").iterdir() if not path.is_socket()]
    return len(descriptors), "".join(path.read_text() for path in process.glob("task/*/children"))


def busy_session(rig, host, follower):
    """Take a new session through each kind of work, while another process follows it, and delete it."""
    steps = [
        [say("plain")],
        [Reply(calls=[note_in_log("one"), note_in_log("two")], pause=0.001)],
        [call("subagent", prompt="say it")],
        [Reply(calls=[("grep", {"pattern": "a"}), write("a")])],
        [Reply(["refused"], status=400)],
    ] * 3
    steps += [
        [call("subagent", prompt="write it", isolated=True), Reply(calls=[note_in_log("merged")])],
        [call("run_code", code="print(await glob(pattern='*'))")],
    ]
    session = host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]
    follower.ask("session/follow", sessionId=session)
    for each in steps:
        rig.steps = list(each)
        host.turn(session, "some words " * 500)
    for method in "session/undo", "session/redo", "session/compact":
        host.ask(method, sessionId=session)
    assert host.turn(session, until="true", attempts=2)["goal"]["passed"]
    host.ask("session/configure", sessionId=session, mode="edit")
    rig.steps = [Reply(calls=[note_in_log("approved")])]
    assert host.turn(session)["stopReason"] == "awaiting_approval"
    answer_all(host, session)
    follower.ask("session/close", sessionId=session)
    host.ask("session/delete", sessionId=session)
    (rig.work / "log").unlink()


def test_a_soak_leaks_nothing(rig):
    rig.model.keep = False
    rig.otherwise = say("done")
    rig.configure("[limits]\nidle_s = 86400")  # an idle session trims the heap, and the dip would pass for the baseline
    processes = host, follower = start(rig), start(rig)
    samples = []
    for _ in range(TURNS // TURNS_PER_SESSION):
        busy_session(rig, host, follower)
        host.check_pairs()
        for each in processes:
            each.received.clear()
            each.asked.clear()
        samples.append([(megabytes(each), holdings(each)) for each in processes])
    for (settled_memory, settled_holdings), (memory, held) in zip(samples[len(samples) // 2], samples[-1], strict=True):
        assert memory < settled_memory + ALLOWED_GROWTH_MB
        assert held == settled_holdings


def test_an_idle_session_gives_its_memory_back_and_goes_on(rig, connect):
    rig.configure("[limits]\nidle_s = 0.3")
    set_window(rig, 100_000_000)
    host, session = connect()
    first = host.start(session, "a heron")
    first.result()
    before = megabytes(host)
    host.turn(session, "many words " * 3_000_000)
    host.turn(session)
    until(lambda: megabytes(host) < before + 15)
    assert host.ask("turn/wait", sessionId=session, turnId=first.turn)["text"] == "all done"
    host.turn(session)
    assert rig.last.raw.startswith(rig.model.requests[1].raw.removesuffix(b"]}"))


def test_a_full_disk_is_a_clear_error_and_damages_nothing(rig, connect):
    host, session = connect()
    host.turn(session, "a heron")
    unlimited = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (1_000_000, unlimited[1]))
    refusal = host.refusal("turn/start", sessionId=session, input="words " * 500_000)
    assert (refusal.reason, "sessions.db" in refusal.message) == ("store_failed", True)
    rig.steps = [say("words " * 500_000)]
    assert host.turn(session)["error"]["reason"] == "store_failed"
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert host.turn(session)["stopReason"] == "completed"
    assert "a heron" in rig.last.text


def test_a_data_folder_that_cannot_be_written_is_named(rig):
    rig.env["ACP_SERVER_HOME"] = "/proc/acp-server"
    done = rig.command("run", "go")
    assert done.returncode == 1
    assert "/proc/acp-server" in done.stderr
    assert "Traceback" not in done.stderr
