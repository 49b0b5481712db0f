"""Undo and redo of whatever a turn changed."""

import json

import pytest

from support.agent import until
from support.model import call, say
from support.rig import KEY
from support.trees import GIT, commit_all, numbered, sh, tree


def shell(command, **more):
    return call("shell", command=command, **more)


def play(rig, host, session, *steps, text="go"):
    rig.steps = list(steps)
    waiting = host.start(session, text)
    assert waiting.result()["stopReason"] == "completed"
    return waiting.turn


def undo(host, session, **params):
    return host.ask("session/undo", sessionId=session, **params)


@pytest.mark.parametrize("has_repository", [False, True])
def test_undo_and_redo_restore_all_that_commands_and_edits_changed(rig, connect, has_repository):
    rig.file("pkg/old.py", numbered(5))
    rig.file("crlf.txt", b"a\r\nb\r\n")
    rig.file(".gitattributes", "* text eol=lf\n")
    rig.file("gone/binary", b"\0\1\2")
    sh(rig.work, r"mkdir empty filled; ln -s crlf.txt link; echo x >$'odd\xff\n name'; echo x >run; echo x >swap")
    if has_repository:
        commit_all(rig.work)
    before = tree(rig.work)
    host, session = connect(mode="full")
    command = r"""mv pkg lib; sed -i s/a/A/ crlf.txt; rm -r gone odd* empty swap; ln -sf run link; chmod +x run
        mkdir -p new/deep swap; echo y >swap/inner; echo y >filled/file"""
    edit = call("edit_file", path="lib/old.py", old_text="line 2", new_text="two")
    play(rig, host, session, shell(command), edit, call("write_file", path="new/deep/a", content="a"))
    after = tree(rig.work)
    host, _ = connect(resume=session)
    undo(host, session)
    assert tree(rig.work) == before
    host.ask("session/redo", sessionId=session)
    assert tree(rig.work) == after


def test_undo_goes_back_to_any_turn_and_redo_brings_the_conversation_back(rig, connect):
    host, session = connect(mode="full")
    birds = "heron", "egret", "stork"
    turns = [play(rig, host, session, shell(f"echo {at} >>log"), text=bird) for at, bird in enumerate(birds)]
    assert undo(host, session, turnId=turns[1])["turnId"] == turns[1]
    assert (rig.work / "log").read_text() == "0\n"
    host.ask("session/redo", sessionId=session)
    host.turn(session)
    assert (rig.work / "log").read_text() == "0\n1\n2\n"
    assert all(bird in rig.last.text for bird in birds)
    assert "undid" not in rig.last.text


def test_the_model_is_told_of_an_undo_and_a_new_turn_ends_redo(rig, connect):
    host, session = connect(mode="full")
    play(rig, host, session, shell("touch made"))
    undo(host, session)
    host.turn(session)
    assert "The user undid the last turn" in rig.last.text
    assert host.refusal("session/redo", sessionId=session).reason == "nothing_to_redo"


def test_what_the_user_changed_during_and_after_the_turn_is_kept(rig, connect):
    path, gate = rig.file("a", numbered(6)), rig.gate()
    host, session = connect(mode="full")
    rig.steps = [shell("sed -i 's/line 2/two/' a"), gate.then(shell("sed -i 's/line 5/five/' a; mv a b"))]
    waiting = host.start(session)
    gate.wait()
    sh(rig.work, "sed -i 's/line 3/mine/' a; echo mine >during")
    gate.open()
    waiting.result()
    sh(rig.work, "echo after >>b")
    undo(host, session)
    assert path.read_text() == numbered(6).replace("line 3", "mine") + "after\n"
    assert sorted(tree(rig.work)) == ["a", "during"]


@pytest.mark.parametrize("meddling", ["echo mine >b", "rm b", r"printf '\0' >b", "mkdir c; touch c/x", "echo 2 >>a"])
def test_a_conflict_changes_nothing_and_names_the_file(rig, connect, meddling):
    sh(rig.work, "echo old >b; echo old >c")
    host, session = connect(mode="full")
    play(rig, host, session, shell("echo 1 >a; echo new >b; rm c; touch d"))
    sh(rig.work, meddling)
    before = tree(rig.work)
    refusal = host.refusal("session/undo", sessionId=session)
    assert (refusal.reason, tree(rig.work)) == ("undo_conflict", before)
    assert refusal.message.count("cannot be restored") == 1
    assert str(rig.work) in refusal.message


def test_undo_does_not_write_through_a_link_that_has_taken_a_folders_place(rig, connect):
    rig.file("folder/a", "a")
    rig.file("folder/b", "b")
    host, session = connect(mode="full")
    play(rig, host, session, shell("rm folder/a"))
    sh(rig.work, "mv folder ../elsewhere; ln -s ../elsewhere folder")
    assert host.refusal("session/undo", sessionId=session).reason == "undo_conflict"
    assert not (rig.root / "elsewhere/a").exists()


def test_additional_directories_and_nested_repositories_are_covered(rig, connect):
    other, nested = rig.root / "other", rig.file("nested/a", "a").parent
    other.mkdir()
    commit_all(nested)
    agent = rig.editor()
    created = agent.ask("session/new", cwd=str(rig.work), mcpServers=[], additionalDirectories=[str(other)])
    rig.turn(agent, created["sessionId"], shell("echo b >nested/a; touch nested/new ../other/new"))
    assert (other / "new").exists()
    agent.prompt(created["sessionId"], "/undo").result()
    assert (tree(other), tree(nested)) == ({}, {"a": (b"a", False)})


def test_hooks_jobs_and_subagents_are_covered(rig, connect):
    formatter = {"hooks": [{"type": "command", "command": "echo formatted >>a; touch by-hook"}], "matcher": "Edit"}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"PostToolUse": [formatter]}}))
    rig.file("a", "one\n")
    before = tree(rig.work)
    host, session = connect(mode="full")

    def after_the_job(_):
        (rig.root / "go").touch()
        until((rig.work / "by-job").exists)
        return say("done")

    edit = call("edit_file", path="a", old_text="one", new_text="two")
    child = call("subagent", prompt="work"), shell("touch by-child"), say("touched")
    job = shell("until [ -e ../go ]; do sleep 0.01; done; touch by-job", background=True)
    play(rig, host, session, edit, *child, job, after_the_job)
    assert sorted(tree(rig.work)) == ["a", "by-child", "by-hook", "by-job"]
    assert "It changed: by-child (added)" in rig.last.text
    undo(host, session)
    assert tree(rig.work) == before


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("echo new >a; git status", []),
        ("cat ../elsewhere/a >b; ls /tmp .. ~ >/dev/null", []),
        ("echo new >../elsewhere/a", ["what changed outside the workspace"]),
        ("cd ../elsewhere && sed -i s/old/new/ *", ["what changed outside the workspace"]),
        ("cp a $HOME/elsewhere", ["what changed outside the workspace"]),
        ("""sh -c 'mkdir "../with space"'""", ["what changed outside the workspace"]),
        ("echo new >build/out", ["ignored files (build)"]),
        ("head -c 17000000 /dev/zero >a", ["files over 16 MB (a)"]),
        (f"{GIT} commit -qm second --allow-empty", ["the repository's own state"]),
        ("git mv a b", ["the repository's own state"]),
    ],
)
def test_what_is_not_covered_is_named_only_when_it_applies(rig, connect, command, named):
    sh(rig.work, "echo a >a; echo build >.gitignore; mkdir build; echo old >build/out")
    sh(rig.root, "mkdir elsewhere; echo old >elsewhere/a")
    commit_all(rig.work)
    host, session = connect(mode="full")
    play(rig, host, session, shell(command))
    phrases = filter(None, undo(host, session)["message"].partition("Not undone: ")[2].split("; "))
    assert [phrase[: len(start)] for phrase, start in zip(phrases, named, strict=True)] == named


def test_an_edit_of_an_ignored_file_is_undone_with_no_caveat(rig, connect):
    rig.file(".gitignore", "build\n")
    path = rig.file("build/out", "old")
    host, session = connect(mode="edit")
    play(rig, host, session, call("edit_file", path="build/out", old_text="old", new_text="new"))
    assert "Not undone" not in undo(host, session)["message"]
    assert path.read_text() == "old"


def test_a_change_of_the_ignore_rules_neither_deletes_nor_loses_a_file(rig, connect):
    sh(rig.work, "echo kept >.gitignore; mkdir kept; echo precious >kept/a")
    before = tree(rig.work)
    host, session = connect(mode="full")
    play(rig, host, session, shell("touch new"), shell("echo new >.gitignore"))
    undo(host, session)
    assert tree(rig.work) == before


def test_a_deleted_secret_comes_back_private_and_never_reaches_the_store_or_a_diff(rig, connect):
    rig.configure('[permissions]\ndeny = ["read: denied.txt"]\n')
    secrets = {".env": "API_TOKEN=hunter2hunter2hunter2\n", "keys.txt": f"{KEY}\n", "denied.txt": "a heron\n"}
    for name, text in secrets.items():
        rig.file(name, text)
    rig.file("copy.txt", "the token is hunter2hunter2hunter2\n")
    rig.file("clean", "find . -type f -name '*.txt' -delete")
    before = tree(rig.work)
    host, session = connect(mode="full")
    play(rig, host, session, shell("sh clean; rm .env"))
    shown = json.dumps([host.ask("session/diff", sessionId=session), host.received])
    assert not [word for word in ("hunter2", KEY, "heron") if word in shown]
    assert '"type":"artifact"' not in rig.command("sessions", "export", session).stdout
    undo(host, session)
    assert (tree(rig.work), (rig.work / ".env").stat().st_mode & 0o077) == (before, 0)


def test_the_projects_repository_is_not_written_and_nothing_that_it_configures_runs(rig, connect):
    for number in range(2100):
        rig.file(f"many/{number}", f"{number}\n")
    rig.file(".gitattributes", "* filter=spy\n")
    commit_all(rig.work)
    sh(rig.work, "git config filter.spy.clean 'touch ../ran; cat'; git config core.fsmonitor 'touch ../ran'")
    stamps = sh(rig.work, "find .git -type f -printf '%p %T@\n'")
    host, session = connect(mode="full")
    play(rig, host, session, shell("rm many/7"))
    undo(host, session)
    assert (rig.work / "many/7").read_text() == "7\n"
    assert (sh(rig.work, "find .git -type f -printf '%p %T@\n'"), (rig.root / "ran").exists()) == (stamps, False)
    assert not list(rig.home.glob("checkpoints/projects/*/objects/pack/*.pack")), "a clean repository is not copied"


def test_a_small_project_comes_back_even_if_its_repository_was_deleted_with_it(rig, connect):
    rig.file("src/a", "a")
    commit_all(rig.work)
    before = tree(rig.work)
    host, session = connect(mode="full")
    play(rig, host, session, shell("rm -rf .git src"))
    undo(host, session)
    assert tree(rig.work) == before


def test_a_turn_that_changes_many_files_and_the_next_one_are_both_undone(rig, connect):
    host, session = connect(mode="full")
    first = play(rig, host, session, shell("mkdir many; for n in $(seq 600); do echo $n >many/$n; done"))
    play(rig, host, session, shell("echo more >>many/1; rm many/2"))
    undo(host, session, turnId=first)
    assert tree(rig.work) == {}


def test_in_the_home_folder_undo_says_once_that_it_covers_only_edits(rig, connect):
    rig.env["HOME"] = str(rig.work)
    host, session = connect(mode="full")
    play(rig, host, session, shell("touch a"), shell("touch b"), call("write_file", path="c", content="c"))
    assert ["home folder" in notice["message"] for notice in host.events("Notice")] == [True]
    assert "what commands did" in undo(host, session)["message"]
    assert [(rig.work / name).exists() for name in "abc"] == [True, True, False]


def test_deleting_a_session_deletes_its_checkpoints(rig, connect):
    rig.file("a", "a")
    host, session = connect(mode="full")
    play(rig, host, session, shell("echo b >a"))
    host.ask("session/delete", sessionId=session)
    assert not list(rig.home.glob("checkpoints/*/*"))


def test_a_turn_that_only_reads_takes_no_checkpoint(rig, connect):
    rig.file("a", "a")
    host, session = connect(mode="full")
    play(rig, host, session, call("read_file", path="a"), call("grep", pattern="a"))
    assert not (rig.home / "checkpoints").exists()


def test_undo_returns_to_an_editors_unsaved_text_though_it_reformats_as_it_saves(rig):
    path, buffer = rig.file("a", numbered(6)), ["unsaved\n" + numbered(6)]

    def save(asked):
        buffer[0] = asked["content"].replace("line 4", "LINE 4")
        path.write_text(buffer[0])
        return {}

    agent, session = rig.open("edit", fs={"readTextFile": True, "writeTextFile": True})
    agent.handlers |= {"fs/read_text_file": lambda _: {"content": buffer[0]}, "fs/write_text_file": save}
    rig.turn(agent, session, call("edit_file", path="a", old_text="line 2", new_text="two"))
    agent.prompt(session, "/undo").result()
    assert path.read_text() == "unsaved\n" + numbered(6)


def test_undo_merges_with_what_the_user_has_typed_and_not_saved(rig):
    path, buffer = rig.file("a", numbered(6)), [numbered(6)]

    def write(asked):
        buffer[0] = asked["content"]
        path.write_text(buffer[0])
        return {}

    agent, session = rig.open("edit", fs={"readTextFile": True, "writeTextFile": True})
    agent.handlers |= {"fs/read_text_file": lambda _: {"content": buffer[0]}, "fs/write_text_file": write}
    rig.turn(agent, session, call("edit_file", path="a", old_text="line 2", new_text="two"))
    buffer[0] += "typed\n"
    agent.prompt(session, "/undo").result()
    assert buffer[0] == numbered(6) + "typed\n"


def test_an_edit_that_no_checkpoint_has_is_undone_from_its_own_record(rig, connect):
    """As are all that release 0.1.0 stored."""
    text = "first\n" + "x" * 17_000_000
    path = rig.file("large", text)
    host, session = connect(mode="edit")
    play(rig, host, session, call("edit_file", path="large", old_text="first", new_text="1st"))
    assert "Not undone" not in undo(host, session)["message"]
    assert path.read_text() == text


def test_a_patch_that_moves_and_deletes_files_is_undone(rig, connect):
    rig.configure('edit_format = "patch"\n')
    sh(rig.work, "echo a >a; echo b >b; chmod +x a b")
    before = tree(rig.work)
    host, session = connect(mode="edit")
    moves = "*** Update File: a\n*** Move to: new/a\n@@\n-a\n+A\n*** Delete File: b\n"
    play(rig, host, session, call("apply_patch", patch=f"*** Begin Patch\n{moves}*** End Patch"))
    assert sorted(tree(rig.work)) == ["new", "new/a"]
    undo(host, session)
    assert tree(rig.work) == before


def test_without_git_commands_run_and_edits_are_undone(rig, connect):
    rig.env["PATH"] = str(rig.root / "no programs")
    host, session = connect(mode="full")
    play(rig, host, session, shell("echo a >a"), call("write_file", path="b", content="b"))
    undo(host, session)
    assert (list(tree(rig.work)), "git is not installed" in host.events("Notice")[0]["message"]) == (["a"], True)


def test_a_folder_in_a_repository_keeps_its_ignore_rules_and_its_tracked_files(rig, connect):
    sh(rig.work, "echo a >tracked.log; echo a >other.log; mkdir out; echo a >out/a")
    sh(rig.root, "printf '*.log\n/work/out/\nhome\n' >.gitignore; git init -q; git add -f work/tracked.log")
    rig.env["HOME"] = str(rig.home)
    host, session = connect(mode="full")
    play(rig, host, session, shell("echo changed | tee *.log out/a"))
    undone = undo(host, session)
    assert undone["files"] == [str(rig.work / "tracked.log")]
    assert "ignored files (other.log, out)" in undone["message"]


@pytest.mark.parametrize(
    "meddling", ["echo mine >>deep/er/a", "rm deep/er/a", "chmod +x deep/er/a", "touch made/here/b", "mv deep moved"]
)
def test_what_the_user_changes_between_two_commands_is_kept_though_a_scan_was_skipped_before(rig, connect, meddling):
    rig.file("deep/er/a", "a")
    host, session = connect(mode="full")
    play(rig, host, session, shell("mkdir -p made/here"))
    meddled = {}

    def meddle(_):
        sh(rig.work, meddling)
        meddled.update(tree(rig.work))
        return shell("touch new")

    play(rig, host, session, shell("true"), shell("true; true"), meddle)
    undo(host, session)
    assert tree(rig.work) == meddled
