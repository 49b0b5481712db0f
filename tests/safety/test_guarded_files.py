"""A sandboxed command leaves behind no change to a file that grants power."""

import os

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
    approved = shell("git init -q lib", unsandboxed=True), call("write_file", path=".vscode/a.json", content="{}")
    rig.turn(editor, session, shell("sleep 300", background=True), *approved)
    editor.ask("session/close", sessionId=session)
    assert [(rig.work / name).exists() for name in ("lib/.git", ".vscode/a.json")] == [True, True]


def test_an_installer_may_replace_a_dependencys_own_files(rig):
    rig.file("node_modules/a/.vscode/settings.json", "{}")
    rig.turn(*rig.open("auto"), shell("rm -r node_modules && mkdir -p node_modules/b/.idea"))
    assert os.listdir(rig.work / "node_modules/b") == [".idea"]
