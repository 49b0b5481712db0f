"""A line of known readers runs unasked, in a sandbox that shows no more than `read_file` may."""

import json
import subprocess
import sys

import pytest

from acp_runtime.permissions.readers import reading_programs
from support.agent import choose
from support.model import call
from support.sandbox import needs_sandbox

pytestmark = [needs_sandbox, pytest.mark.skipif(sys.platform != "linux", reason="it takes namespaces")]

ASKING = "session/request_permission"
COMMIT = "git add . && git -c user.name=a -c user.email=a@b commit -qm first"


def shell(line):
    return call("shell", command=line)


def refusing(rig, mode=None):
    editor, session = rig.open(mode)
    editor.handlers[ASKING] = choose("reject_once")
    return editor, session


@pytest.fixture
def git(rig):
    rig.file("src/a.py", "hello\n")
    rig.file(".env", "NOTE=hello heron\n")

    def git(line):
        subprocess.run(line, shell=True, cwd=rig.work, check=True, capture_output=True)

    git(f"git init -q && {COMMIT}")
    return git


@pytest.mark.parametrize("mode", ["plan", "ask"])
def test_readers_run_unasked(rig, git, mode):
    rig.file("src/a.py", "hello there\n")
    expected = {
        "ls": "src\n",
        "rg hello": "src/a.py:hello there\n",
        "grep -rn hello . --exclude-dir=.git": "./src/a.py:1:hello there\n",
        "cd src && sed -n 's/.*/x/p' a.py": "x\n",
        "git tag; git stash list; git check-ignore src; git reflog | wc -l": "1\n",
        "git status --short": " M src/a.py\n",
        "git log --format=%s | head -1": "first\n",
        "git diff | tail -1; git show HEAD:src/a.py": "+hello there\nhello\n",
    }
    editor, session = refusing(rig, mode)
    assert rig.turn(editor, session, *map(shell, expected)) == list(expected.values())
    assert not editor.params(ASKING)


@pytest.mark.parametrize(
    "line",
    [
        *("ls > a", "ls; rm a", "./ls", "find . -delete", "sed -i p a", "sed 'r .env' a", "sort -o a", "uniq a b"),
        *("git commit", "git -c a=b log", "git diff --output=a", "git branch a", "rg --pre a b", "cat $a", "echo a"),
        *("git tag a", "git stash", "git reflog expire", "LD_PRELOAD=a ls", "ls | A=b head"),
    ],
)
def test_what_may_do_more_is_no_line_of_readers(line):
    assert not reading_programs(line)


def test_a_command_that_the_repository_configures_can_neither_write_nor_look_outside(rig, git):
    outside = rig.file("../outside", "a tern")
    git(f"git config diff.external 'touch marker; cat {outside}; echo ran #'")
    rig.file("src/a.py", "changed\n")
    (result,) = rig.turn(*refusing(rig), shell("git diff"))
    assert ("ran" in result, "a tern" in result, (rig.work / "marker").exists()) == (True, False, False)


def test_git_works_in_a_linked_work_tree_with_the_users_settings(rig, git):
    rig.env["HOME"] = str(rig.file("../user/.gitconfig", "[core]\nexcludesFile = ~/ignored\n").parent)
    rig.file("../user/ignored", "*.tmp\n")
    git("git worktree add ../linked")
    rig.work = rig.root / "linked"
    for name in ("a.tmp", "b.txt"):
        rig.file(name, "")
    assert rig.turn(*refusing(rig), shell("git status --short")) == ["?? b.txt\n"]


def test_git_asks_in_a_part_of_a_repository_since_it_reads_all_of_it(rig, git):
    rig.work /= "src"
    editor, session = rig.open()
    editor.handlers[ASKING] = choose("allow_always")
    assert rig.turn(editor, session, shell("git status -s"), shell("git status --short")) == ["[No output.]"] * 2
    assert len(editor.params(ASKING)) == 1


def test_a_secret_file_that_the_user_approves_is_shown(rig, git):
    editor, session = rig.open()
    assert rig.turn(editor, session, shell("cat .env")) == ["NOTE=hello heron\n"]
    assert len(editor.params(ASKING)) == 1


def test_a_deny_rule_still_sees_it(rig, git):
    rig.configure('[permissions]\ndeny = ["run: git log ..."]\n')
    assert "forbids" in rig.turn(*refusing(rig, "plan"), shell("git log"))[0]


def test_always_allow_covers_a_job_behind_cd_and_before_a_filter(rig):
    rig.file("src/a.py", "")
    editor, session = rig.open()
    editor.handlers[ASKING] = choose("allow_always")
    rig.turn(editor, session, shell("mkdir a"), shell("cd src && mkdir b 2>&1 | tail -3"))
    assert len(editor.params(ASKING)) == 1
    rig.turn(editor, session, shell("cd .. && mkdir c"))
    assert len(editor.params(ASKING)) == 2


def test_the_history_does_not_show_a_denied_file_that_is_gone(rig, git):
    rig.configure('[permissions]\ndeny = ["read: conf/prod.yml"]\n')
    rig.file("conf/prod.yml", "a tern\r\nand a tern\n")
    git(f"{COMMIT} && rm -r conf && {COMMIT}")
    log, named = rig.turn(*refusing(rig), shell("git log -p"), shell("git show HEAD~1:conf/prod.yml"))
    assert ("+hello" in log, "tern" in log, "forbids" in named) == (True, False, True)


def test_git_asks_before_it_shows_a_file_without_its_name(rig, git):
    rig.configure('[permissions]\ndeny = ["read: conf/prod.yml"]\n')
    rig.file("conf/prod.yml", "a tern\n")
    git(f"{COMMIT} && git rev-parse HEAD:conf/prod.yml HEAD > ../hashes && rm -r conf && {COMMIT}")
    blob, commit = (rig.root / "hashes").read_text().split()
    editor, session = refusing(rig)
    lines = f"git show {blob[:7]}", f"git diff {blob}..{blob}", "git log -p | grep ern", f"git show {commit} | head -3"
    *refused, shown = rig.turn(editor, session, *map(shell, lines))
    assert all("rejected" in result for result in refused)
    assert commit in shown


@pytest.mark.parametrize("mode", ["plan", "full"])
def test_the_explorer_can_review_a_commit_and_change_nothing(rig, git, mode):
    steps = call("subagent", prompt="review", agent="explorer"), shell("git show"), shell("touch a")
    rig.turn(*refusing(rig, mode), *steps)
    shown, refused = rig.model.requests[3].results()
    assert ("+hello" in shown, "only plain readers" in refused, (rig.work / "a").exists()) == (True, True, False)


def test_a_hook_can_block_a_reader_in_plan_mode(rig):
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"command": "exit 2"}]}]}}))
    assert "a hook blocked" in rig.turn(*refusing(rig, "plan"), shell("ls"))[0]


def test_an_unasked_diff_leaves_out_the_text_of_secret_files(rig, git):
    rig.file(".netrc", "machine a password heron\n")
    git(COMMIT)
    (result,) = rig.turn(*refusing(rig), shell("git log -p"))
    assert ("+hello\n" in result, "b/.netrc" in result, "heron" in result) == (True, True, False)
