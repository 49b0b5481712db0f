"""Seeing what a call, a turn or a session changed."""

import random
import shutil

from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.base.merge import merge
from support.model import call
from support.trees import numbered, sh, tree


def test_a_result_lists_its_changes_and_its_patch_applies_with_git(rig, connect):
    sh(rig.work, "seq 20 >edited; echo x >deleted; echo x >run; printf old >'no end'")
    original = shutil.copytree(rig.work, rig.root / "original")
    host, session = connect(mode="full")
    command = (
        "sed -i s/7/seven/ edited; rm deleted; chmod +x run; printf new >'no end'; ln -s run link; touch é t; rm t"
    )
    rig.steps = [call("shell", command=command)]
    changes = host.turn(session)["changes"]
    kinds = {"deleted": "deleted", "link": "added", "é": "added"} | dict.fromkeys(
        ["edited", "no end", "run"], "modified"
    )
    assert changes == [{"path": str(rig.work / name), "kind": kind} for name, kind in sorted(kinds.items())]
    diff = host.ask("session/diff", sessionId=session)
    (rig.root / "patch").write_text(diff["patch"])
    sh(original, "git apply ../patch")
    assert (tree(original), diff["changes"]) == (tree(rig.work), changes)


def test_a_diff_is_of_one_turn_or_of_all_that_is_not_undone_and_leaves_out_the_users_changes(rig, connect):
    rig.file("a", numbered(30))
    host, session = connect(mode="full")
    turns = []
    for number, word in (2, "heron"), (12, "egret"), (22, "stork"):
        rig.steps = [call("shell", command=f"sed -i '{number}s/.*/{word}/' a")]
        turns.append(host.start(session))
        turns[-1].result()
        sh(rig.work, "echo mine >>a")
    host.ask("session/undo", sessionId=session)

    def added(**params):
        patch = host.ask("session/diff", sessionId=session, **params)["patch"]
        return [line for line in patch.splitlines() if line[0] == "+" and line[1] != "+"]

    assert (added(), added(turnId=turns[1].turn)) == (["+heron", "+egret"], ["+egret"])
    assert host.refusal("session/diff", sessionId=session, turnId="none").reason == "unknown_turn"


def test_an_editor_sees_a_commands_output_and_its_diffs_and_can_ask_for_the_patch(rig):
    rig.file("a", "one\n")
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="echo two >a; echo printed"))
    output, diff = agent.heard("tool_call_update", status="completed")["content"]
    assert "printed" in output["content"]["text"]
    assert diff == {"type": "diff", "path": str(rig.work / "a"), "oldText": "one\n", "newText": "two\n"}
    agent.prompt(session, "/diff last").result()
    assert "-one\n+two" in agent.text()


def test_a_fork_and_an_import_on_another_machine_have_the_diff(rig, connect):
    rig.file("a", "one\n")
    host, session = connect(mode="full")
    rig.steps = [call("shell", command="echo two >a")]
    host.turn(session)
    patch = host.ask("session/diff", sessionId=session)["patch"]
    fork = host.ask("session/fork", sessionId=session)["sessionId"]
    (rig.root / "export").write_text(rig.command("sessions", "export", session).stdout)
    host.ask("session/delete", sessionId=session)
    assert host.ask("session/diff", sessionId=fork)["patch"] == patch
    host.ask("session/delete", sessionId=fork)
    assert rig.command("sessions", "import", str(rig.root / "export")).returncode == 0
    host.ask("session/resume", sessionId=session)
    assert host.ask("session/diff", sessionId=session)["patch"] == patch
    assert "-one\n+two" in patch


def test_many_small_edits_of_a_large_file_take_little_room_and_are_all_undone(rig, connect):
    noise = random.Random(1)
    text = "".join(f"{number:04} {noise.randbytes(22).hex()}\n" for number in range(2000))
    path = rig.file("large", text)
    host, session = connect(mode="edit")
    rig.steps = [
        call("edit_file", path="large", old_text=f"\n{n:04} ", new_text=f"\n{n}: ") for n in range(1, 2000, 40)
    ]
    host.turn(session)
    assert len(rig.command("sessions", "export", session).stdout) < 3 * len(text)
    host.ask("session/undo", sessionId=session)
    assert path.read_text() == text


lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "d\r\n"]), max_size=8).map("".join)


@given(lines, lines)
def test_a_change_that_one_side_or_both_make_merges_cleanly(base, changed):
    assert merge(base, base, changed) == merge(base, changed, base) == merge(base, changed, changed) == (changed, True)


@given(st.sets(st.integers(0, 11)), st.sets(st.integers(0, 11)))
def test_changes_to_different_lines_merge_and_those_to_one_line_conflict(ours, theirs):
    def text(*sides):
        return "".join(next((f"{name} {n}\n" for name, side in sides if n in side), f"{n}\n") for n in range(12))

    merged = merge(text(), text(("ours", ours)), text(("theirs", theirs)))
    assert merged.is_clean == ours.isdisjoint(theirs)
    assert "<<<<<<<" in merged.text if ours & theirs else merged.text == text(("ours", ours), ("theirs", theirs))


def test_thousands_of_changes_in_a_long_text_merge_with_a_move_between_them():
    lines = [f"line {number}\n" for number in range(30_000)]

    def renamed(text):
        return text.replace("5\n", "five\n")

    base, moved = "".join(lines), "".join([*lines[:1], *lines[2:20_001], lines[1], *lines[20_001:]])
    assert merge(base, moved, renamed(base)) == (renamed(moved), True)
