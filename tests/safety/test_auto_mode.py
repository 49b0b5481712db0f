"""`auto` mode, as the real process puts it together."""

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
