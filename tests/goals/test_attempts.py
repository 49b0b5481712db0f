"""Attempts: isolated subagents race to pass a goal."""

import itertools
import json

from support.model import call, say

CHECK = "grep -x fixed state"


def attempts_that_write(rig, *contents):
    """Have each attempt write the next content and finish. One that gets None never answers."""
    remaining, gate = iter(contents), rig.gate()

    def step(request):
        if request.results():
            return say("I wrote it.")
        content = next(remaining)
        return gate.then(say("late"))(request) if content is None else call("write_file", path="state", content=content)

    rig.otherwise = step


def test_the_first_to_pass_is_merged_and_checked_again_and_the_others_are_cancelled(rig, connect):
    host, session = connect(mode="edit")
    attempts_that_write(rig, None, "wrong\n", "fixed\n")
    result = host.turn(session, until=CHECK, attempts=3)
    assert (result["stopReason"], result["text"], result["goal"]["passed"]) == ("completed", "I wrote it.", True)
    assert result["changes"] == [{"path": str(rig.work / "state"), "kind": "added"}]
    assert (rig.work / "state").read_text() == "fixed\n"
    ended = [each["stopReason"] for each in host.events("SubagentFinished")]
    assert (len(ended), ended.count("completed"), "cancelled" in ended) == (3, 1, True)
    host.ask("session/undo", sessionId=session)
    assert not (rig.work / "state").exists()


def test_of_several_that_pass_only_one_is_merged(rig, connect):
    host, session = connect(mode="edit")
    names = itertools.count()
    rig.otherwise = lambda request: (
        say('{"n": 1}') if request.results() else call("write_file", path=f"made-{next(names)}", content="x")
    )
    result = host.turn(session, until="ls made-*", attempts=3, outputSchema={"type": "object"})
    assert (result["structured"], len(list(rig.work.glob("made-*")))) == ({"n": 1}, 1)


def test_if_none_passes_nothing_is_merged_and_the_patches_can_be_had(rig):
    attempts_that_write(rig, "wrong\n", "wrong\n")
    done = rig.command("run", "go", "--mode", "edit", "--until", CHECK, "--attempts", "2", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["stopReason"], list(rig.work.iterdir())) == (1, "goal_unmet", [])
    subagent = result["error"]["message"].split()[-1]
    assert "+wrong" in rig.command("run", f"/diff {subagent}", "--continue").stdout


def test_a_check_that_fails_on_the_merged_files_goes_back_to_the_model(rig, connect):
    host, session = connect(mode="edit")

    def step(request):
        rig.file("added-meanwhile", "")
        return say("done")

    rig.otherwise = step
    result = host.turn(session, until="test ! -e added-meanwhile", attempts=2)
    assert (result["stopReason"], result["goal"]["passed"]) == ("goal_unmet", False)


def test_attempts_share_one_budget(rig, connect):
    rig.configure("[limits]\nmax_tokens = 1")
    host, session = connect(mode="edit")
    result = host.turn(session, until=CHECK, attempts=3)
    assert result["stopReason"] in ("budget", "goal_unmet")
    assert len(rig.model.requests) <= 3


def test_a_cancel_ends_every_attempt(rig, connect):
    host, session = connect(mode="edit")
    gate = rig.gate()
    rig.otherwise = gate.then(say("late"))
    running = host.start(session, until=CHECK, attempts=2)
    gate.wait()
    host.ask("turn/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    assert not any(each["running"] for each in host.ask("subagent/list", sessionId=session)["subagents"])


def test_attempts_in_an_editor_know_the_conversation(rig):
    agent, session = rig.open("edit")
    rig.turn(agent, session, text="the bird is a heron")
    agent.prompt(session, f"/goal --attempts 2 {CHECK}").result()
    attempts_that_write(rig, "fixed\n", "fixed\n")
    rig.turn(agent, session)
    assert "the bird is a heron" in rig.last.text
    assert "I wrote it." in agent.text()


def test_after_a_crash_no_attempt_is_merged_and_the_goal_remains(rig, connect):
    host, session = connect(mode="edit")
    gate = rig.gate()
    write = call("write_file", path="state", content="fixed\n")
    rig.otherwise = lambda request: gate.then(say("lost"))(request) if request.results() else write
    host.start(session, until=CHECK, attempts=2)
    gate.wait()
    host.kill()
    rig.otherwise = say("done")
    host, _ = connect(resume=session)
    assert host.turn(session, "go on")["stopReason"] == "goal_unmet"
    assert (host.events("SubagentStarted"), list(rig.work.iterdir())) == ([], [])


def test_an_attempt_that_conflicts_with_the_users_edit_is_not_merged(rig, connect):
    rig.file("state", "broken\n")
    host, session = connect(mode="edit")

    def step(request):
        if not request.results():
            return call("edit_file", path="state", old_text="broken", new_text="fixed")
        rig.file("state", "broken, says the user\n")
        return say("done")

    rig.otherwise = step
    result = host.turn(session, until=CHECK, attempts=2)
    assert (result["stopReason"], "conflict" in result["error"]["message"]) == ("goal_unmet", True)
    assert (rig.work / "state").read_text() == "broken, says the user\n"
