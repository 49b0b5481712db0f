"""What the server started ends when it is killed."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from support.agent import until
from support.model import call
from support.sandbox import needs_sandbox


def children_of(agent):
    """Their command lines, by process id."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "ppid=,pid=,args="], text=True)
    rows = (line.split(maxsplit=2) for line in listing.splitlines())
    return {int(row[1]): row[2] for row in rows if row[0] == str(agent.process.pid)}


@pytest.mark.parametrize(
    ("line", "background"),
    [
        ("{}", False),
        ("{}", True),
        ("trap '' TERM; {}", False),
        pytest.param("set -m; {} & wait", False, marks=pytest.mark.skipif(sys.platform != "linux", reason="no /proc")),
    ],
    ids=["a command", "a job", "one that ignores SIGTERM", "another process group"],
)
def test_a_running_command_ends(rig, line, background):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    rig.begin(agent, session, call("shell", command=line.format(sleeper.command), background=background))
    sleeper.wait()
    agent.ask("session/list")  # by now it has told the watchdog of the command
    agent.kill()
    until(sleeper.gone)


def test_what_a_finished_command_left_in_the_background_ends(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    leave = call("shell", command=f"{sleeper.command} >/dev/null 2>&1 & {sleeper.wait_command}")
    rig.turn(agent, session, call("shell", command="true"), leave, call("shell", command="true"))
    assert not sleeper.gone()
    agent.kill()
    until(sleeper.gone)


@needs_sandbox
@pytest.mark.parametrize("line", ["{}", "trap '' TERM; setsid {} & wait"], ids=["a command", "a daemon"])
@pytest.mark.skipif(sys.platform != "linux", reason="it uses util-linux")
def test_a_sandboxed_command_ends(rig, line):
    """Its process ids mean nothing out here, so it shows that it lives by holding a lock."""
    agent, session = rig.open("auto")
    rig.begin(agent, session, call("shell", command=line.format("flock lock sh -c ': >started; sleep 60'")))
    until((rig.work / "started").exists)
    agent.kill()

    def is_free():
        with (rig.work / "lock").open() as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True

    until(is_free)


def test_a_hook_ends(rig):
    sleeper = rig.sleeper()
    hooks = {"UserPromptSubmit": [{"hooks": [{"command": sleeper.command}]}]}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    agent, session = rig.open()
    rig.begin(agent, session)
    sleeper.wait()
    agent.kill()
    until(sleeper.gone)


def test_a_command_is_asked_to_end_first(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    rig.begin(agent, session, call("shell", command=f"trap ': >cleaned' TERM; {sleeper.command} & wait"))
    sleeper.wait()
    agent.kill()
    until((rig.work / "cleaned").exists)


def test_the_watchdog_starts_with_the_first_child_and_is_replaced_if_it_dies(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session)
    assert not children_of(agent)
    sleeper = rig.sleeper()
    rig.turn(agent, session, call("shell", command=sleeper.command, background=True))
    sleeper.wait()
    (watchdog,) = (pid for pid, line in children_of(agent).items() if "sessions=" in line)
    os.kill(watchdog, signal.SIGKILL)
    until(lambda: "sessions=" not in children_of(agent).get(watchdog, ""))
    rig.turn(agent, session, call("shell", command="true"))
    agent.kill()
    until(sleeper.gone)
