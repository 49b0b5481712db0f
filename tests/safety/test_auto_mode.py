"""`auto` mode, as the real process puts it together."""

import os
import sys

import pytest

from support.agent import choose
from support.model import call
from support.sandbox import needs_sandbox

ASKING = "session/request_permission"


@needs_sandbox
def test_commands_run_unasked_in_the_sandbox_and_ask_to_leave_it(rig):
    agent, session = rig.open("auto", terminal=True)
    agent.handlers[ASKING] = choose("reject_once")
    script = rig.file("../home/skills/a/run.sh", "echo a skill ran")
    command = f"touch inside ../outside; cat {rig.home}/config.toml; sh {script}; echo >{script}"
    confined, leaving = rig.turn(
        agent, session, call("shell", command=command), call("shell", command=command, unsandboxed=True)
    )
    assert ((rig.work / "inside").exists(), (rig.root / "outside").exists()) == (True, False)
    assert "LAB_KEY" not in confined
    assert ("a skill ran" in confined, script.read_text()) == (True, "echo a skill ran")
    assert "Permission denied: the user" in leaving
    assert (len(agent.params(ASKING)), agent.params("terminal/create")) == (1, [])


@needs_sandbox
@pytest.mark.skipif(sys.platform != "linux", reason="it takes namespaces")
def test_the_file_tools_share_the_commands_tmp(rig):
    name = f"/tmp/{rig.root.name}-{os.getpid()}"
    agent, session = rig.open("auto")
    steps = (
        call("write_file", path=f"{name}/a.sh", content=f"echo a heron > {name}/out"),
        call("shell", command=f"sh {name}/a.sh"),
        call("read_file", path=f"{name}/out"),
    )
    assert "a heron" in rig.turn(agent, session, *steps)[-1]
    assert (agent.params(ASKING), os.path.exists(name)) == ([], False)


@needs_sandbox
def test_the_settings_can_make_a_folder_writable(rig):
    rig.configure(f'[sandbox]\nwritable = ["{rig.root}/cache"]\n')
    rig.turn(*rig.open("auto"), call("shell", command="touch ../cache/a ../a"))
    assert [(rig.root / name).exists() for name in ("cache/a", "a")] == [True, False]
