"""SIGKILL at exact moments of forks, merges, compactions and the like, which random timing rarely hits.

Each story is killed at its most delicate moments. With CRASH_POINTS=all, as in `make soak`, it is killed at every one.
"""

import contextlib
import itertools
import os
import sys
from pathlib import Path

import pytest

from soundness.work import GOAL, Follower, answer_all, check_closed, start, worker
from support.trees import tree

DYING_SERVER = sys.executable, str(Path(__file__).with_name("dying_server.py"))


def early_calls(host, session):
    host.turn(session, "do commands")


def refusal(host, session):
    host.turn(session, "do a refusal")


def forks(host, session):
    host.turn(session, "do a fork")
    host.ask("session/fork", sessionId=session)


def merge(host, session):
    host.turn(session, "do a merge")


def compaction(host, session):
    host.turn(session, "do edits")
    host.ask("session/compact", sessionId=session)


def deferred_approvals(host, session):
    host.ask("session/configure", sessionId=session, mode="edit")
    host.turn(session, "do commands", until=GOAL)
    answer_all(host, session)


def deferred_in_a_subagent(host, session):
    host.ask("session/configure", sessionId=session, mode="edit")
    host.turn(session, "do a delegation")
    answer_all(host, session)


def deferred_merge(host, session):
    host.ask("session/configure", sessionId=session, mode="ask")
    host.handlers["host/approval/request"] = lambda asked: (
        {"defer": True} if asked["tool"] == "merge_subagent" else {"approved": True}
    )
    host.turn(session, "do a merge")
    answer_all(host, session)


def deferred_script(host, session):
    host.ask("session/configure", sessionId=session, mode="ask")
    host.turn(session, "do a script")
    answer_all(host, session)


def goal(host, session):
    host.turn(session, "do rounds", until=GOAL)


def attempts(host, session):
    host.turn(session, "do edits", until=GOAL, attempts=2)


def script(host, session):
    host.turn(session, "do a script")


def undo_and_redo(host, session):
    host.turn(session, "do commands")
    host.ask("session/undo", sessionId=session)
    host.ask("session/redo", sessionId=session)


DELICATE_MOMENTS = {
    early_calls: "CallRunning:2",
    refusal: "Replied",
    forks: "Forked",
    merge: "replacing:2",
    compaction: "Compacted",
    deferred_approvals: "ApprovalDeferred:2",
    deferred_in_a_subagent: "ApprovalDeferred",
    deferred_merge: "ApprovalDeferred",
    deferred_script: "ApprovalDeferred:2",
    goal: "replacing",
    attempts: "RewriteEnded",
    script: "SubagentStarted",
    undo_and_redo: "Rewriting",
}


def is_killed(rig, story, session, work, moment):
    """Play a story in a process that dies at a moment, and return whether that moment came."""
    rig.env |= {"DIE_AT": moment, "WORKSPACE": str(work)}
    host = start(rig, DYING_SERVER)
    with contextlib.suppress(EOFError, BrokenPipeError):
        host.ask("session/resume", sessionId=session)
        story(host, session)
        return False
    assert host.process.wait() == -9
    host.close()
    return True


def check_recovery(host, session, work, story):
    """Check that a merge is whole or absent and that the session goes on, and return the id of its new last turn."""
    queued = host.ask("session/resume", sessionId=session).get("queuedTurns", [])
    if story in (merge, deferred_merge, attempts) and tree(work):
        assert sorted(tree(work)) == ["a", "b"]
        assert any(event.get("merged", {}).get("changes") for event in host.log(session, "SubagentFinished"))
    host.ask("session/configure", sessionId=session, mode="full")
    for turn in queued:
        host.ask("turn/wait", sessionId=session, turnId=turn)
    answer_all(host, session)
    assert not host.ask("approval/list", sessionId=session)["approvals"]
    if story is script:
        resume_script(host, session, work)
    last = host.start(session, "do nothing")
    assert last.result()["stopReason"] in ("completed", "goal_unmet"), last.result()
    children = [each["subagentId"] for each in host.ask("subagent/list", sessionId=session)["subagents"]]
    for each in session, *children:
        host.ask("session/resume", sessionId=each)
        check_closed(host.log(each))
    return last.turn


def resume_script(host, session, work):
    """Finish a script that was cut off, unless its command was running: that is meant to start again."""
    log = host.log(session)
    tools = {event["call"]: event["tool"] for event in log if event["type"] == "CallOpened"}
    cut_off = {tools[event["call"]] for event in log if event.get("outcome") == "interrupted"}
    if "run_code" in cut_off and "shell" not in cut_off and any(event["type"] == "ScriptStarted" for event in log):
        host.turn(session, "do the rest")
        assert host.log(session, "CallClosed")[-1]["outcome"] == "success", host.log(session, "CallClosed")[-1]
        assert sorted(tree(work)) == ["a", "log"]


def check_undo(host, session, work):
    """Check that no command has run twice, and that undo and redo give the right files."""
    files = tree(work)
    lines = files.get("log", [b""])[0].split()
    assert len(lines) == len(set(lines)), "a command ran again by itself"
    undos = 0
    while (error := host.begin("session/undo", sessionId=session).exception()) is None:
        undos += 1
    assert (error.reason, tree(work)) == ("nothing_to_undo", {})
    assert host.ask("session/diff", sessionId=session)["patch"] == ""
    for _ in range(undos):
        host.ask("session/redo", sessionId=session)
    assert tree(work) == files


@pytest.mark.parametrize("story", DELICATE_MOMENTS)
def test_a_session_is_whole_after_a_kill(rig, story):
    rig.otherwise = worker
    survivor = start(rig)
    is_thorough = os.environ.get("CRASH_POINTS") == "all"
    moments = (f"any:{n}" for n in itertools.count(1)) if is_thorough else [DELICATE_MOMENTS[story]]
    for moment in moments:
        print("killing at", moment)
        (work := rig.work / moment).mkdir()
        session = survivor.ask("session/create", cwd=str(work), mode="full")["sessionId"]
        follower = Follower(survivor, session)
        if not is_killed(rig, story, session, work, moment):
            assert is_thorough, "the moment never came"
            break
        follower.check(check_recovery(survivor, session, work, story))
        if any(event["stopReason"] == "refusal" for event in survivor.log(session, "Replied")):
            assert "do a refusal" not in rig.last.text
        check_undo(survivor, session, work)
        for each in survivor.ask("session/list", cwd=str(work))["sessions"]:  # and any fork that was being made
            survivor.ask("session/resume", sessionId=each["sessionId"])
            assert survivor.turn(each["sessionId"], "do nothing")["stopReason"] == "completed"
            survivor.ask("session/delete", sessionId=each["sessionId"])
        survivor.received.clear()
