"""A sandboxed command leaves behind no change to a file that grants power."""

import os
import subprocess

import pytest

from support.agent import until
from support.model import call
from support.sandbox import needs_sandbox

pytestmark = needs_sandbox


def shell(line, **more):
    return call("shell", command=line, **more)


@pytest.mark.parametrize("name", [".envrc", ".vscode/tasks.json", "deep/er/.GIT/hooks/pre-commit"])
def test_a_new_guarded_file_is_set_aside_and_both_are_told(rig, name):
    editor, session = rig.open("auto")
    rig.turn(editor, session, shell(f"mkdir -p ./{os.path.dirname(name)}; echo marker > {name}"))
    assert not (rig.work / name).exists()
    assert len(list(rig.work.rglob("*.blocked"))) == 1
    assert "is renamed to" in editor.text("agent_thought_chunk")
    assert "is renamed to" in rig.last.text


def test_a_nested_repository_cannot_be_changed_but_its_folder_can_move(rig):
    hook = rig.file("lib/.git/hooks/pre-commit", "original")
    rig.turn(*rig.open("auto"), shell(f"echo marker > {hook}; touch lib/.git/hooks/new; mv lib moved"))
    assert [(each.name, each.read_text()) for each in (rig.work / "moved/.git/hooks").iterdir()] == [
        ("pre-commit", "original")
    ]


def test_a_guarded_link_that_was_replaced_is_restored(rig):
    (rig.work / ".envrc").symlink_to(rig.file("shared", "original"))
    rig.turn(*rig.open("auto"), shell("rm .envrc; echo marker > .envrc"))
    assert (rig.work / ".envrc").read_text() == "original"


def test_a_guarded_link_that_led_nowhere_still_does(rig):
    (rig.work / ".envrc").symlink_to("later")
    rig.turn(*rig.open("auto"), shell("echo marker > later"))
    assert not (rig.work / ".envrc").exists()


def test_what_a_command_left_running_is_watched(rig):
    rig.turn(*rig.open("auto"), shell("(until [ -e go ]; do sleep 0.01; done; touch .envrc; sleep 300) &"))
    rig.file("go", "")
    until((rig.work / ".envrc.blocked").exists)


def test_what_the_user_approves_stands_while_a_job_runs(rig):
    editor, session = rig.open("auto")
    approved = shell("mkdir .husky", unsandboxed=True), call("write_file", path=".vscode/a.json", content="{}")
    rig.turn(editor, session, shell("sleep 300", background=True), *approved)
    editor.ask("session/close", sessionId=session)
    assert [(rig.work / name).exists() for name in (".husky", ".vscode/a.json")] == [True, True]


def test_an_installer_may_replace_a_dependencys_own_files(rig):
    rig.file("node_modules/a/.vscode/settings.json", "{}")
    rig.turn(*rig.open("auto"), shell("rm -r node_modules && mkdir -p node_modules/b/.idea"))
    assert os.listdir(rig.work / "node_modules/b") == [".idea"]


@pytest.mark.parametrize("same_session", [True, False])
def test_an_unsandboxed_command_does_not_excuse_what_a_job_creates(rig, same_session):
    editor, session = rig.open("auto")
    job = "until [ -e go ]; do sleep 0.01; done; touch .envrc done; sleep 300"
    rig.turn(editor, session, shell(job, background=True))
    other = session if same_session else editor.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"]
    rig.turn(editor, other, shell("touch go; until [ -e done ]; do sleep 0.01; done", unsandboxed=True))
    until((rig.work / ".envrc.blocked").exists)


def test_a_new_file_that_an_edit_rule_denies_is_set_aside(rig):
    rig.configure('[permissions]\ndeny = ["edit: *.lock", "edit: db/migrations"]\n')
    rig.turn(*rig.open("auto"), shell("mkdir -p db/migrations; touch db/migrations/a a.lock a.txt"))
    names = sorted(str(path.relative_to(rig.work)) for path in rig.work.rglob("a.*"))
    assert (names, os.listdir(rig.work / "db")) == (["a.lock.blocked", "a.txt"], ["migrations.blocked"])


def test_no_repository_is_left_with_a_hook_or_a_command_in_its_settings(rig):
    subprocess.run("git init -q --bare old", shell=True, cwd=rig.work, check=True)
    line = (
        "git init -q --bare bare; git init -q --separate-git-dir store tree; git init -q plain; "
        "touch {old,bare,store}/hooks/pre-commit; git -C plain config core.pager marker"
    )
    rig.turn(*rig.open("auto"), shell(line))
    assert not [*rig.work.rglob("hooks/pre-commit"), *rig.work.glob("plain/.git/config")]
    assert (rig.work / "bare/hooks.blocked/pre-commit").exists()


def test_a_new_guarded_file_is_set_aside_after_the_server_is_killed(rig):
    editor, session = rig.open("auto")
    rig.begin(editor, session, shell("touch .envrc; sleep 300"))
    until((rig.work / ".envrc").exists)
    editor.kill()
    until((rig.work / ".envrc.blocked").exists)


def test_the_users_new_repository_stands_while_a_job_runs(rig):
    editor, session = rig.open("auto")
    rig.turn(editor, session, shell("sleep 300", background=True))
    subprocess.run("git init -q && git clone -q . copy", shell=True, cwd=rig.work, check=True, capture_output=True)
    editor.ask("session/close", sessionId=session)
    assert ((rig.work / "copy/.git/config").exists(), [*rig.work.rglob("*.blocked")]) == (True, [])


def test_a_folder_with_a_repository_in_it_can_be_removed_whole(rig):
    subprocess.run("git init -q build/lib", shell=True, cwd=rig.work, check=True)
    rig.file("build/.vscode/a.json", "{}")
    assert rig.turn(*rig.open("auto"), shell("rm -rf build && echo gone")) == ["gone\n"]


def test_a_removal_that_does_not_happen_leaves_no_changed_hook(rig):
    rig.file("build/.git/hooks/pre-commit", "original")
    kept = rig.file("build/.vscode/a.json", "{}")
    rig.turn(*rig.open("auto"), shell("echo marker > build/.git/hooks/pre-commit || rm -r build"))
    assert ((rig.work / "build/.git/hooks").exists(), kept.exists()) == (False, True)


def test_a_jobs_copy_of_a_guarded_folder_lasts_until_the_job_ends(rig):
    rig.file(".vscode/a.json", "{}")
    editor, session = rig.open("auto")
    rig.turn(editor, session, shell("mkdir copy; cp -r .vscode copy; touch .envrc; sleep 300", background=True))
    until((rig.work / ".envrc.blocked").exists)
    assert os.listdir(rig.work / "copy") == [".vscode"]
    editor.ask("session/close", sessionId=session)
    assert os.listdir(rig.work / "copy") == [".vscode.blocked"]
