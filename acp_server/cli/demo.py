"""`acp-server demo`: the real server, started as a child, fixes a failing test in a scratch folder."""

import json
import shlex
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from acp_client import AcpError, Client
from acp_protocol.values.capabilities import RequestApproval
from acp_runtime.base.errors import Failure
from acp_server.cli.display import Display, writer
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags

_TESTS = shlex.join([sys.executable, "-B", "-m", "unittest", "-q"])
_TASK = f"A test fails here. Have a subagent find the cause, fix it, and check with exactly this command: {_TESTS}"
_PROJECT = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([5, 1, 3]), 3)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
_FIX = {
    "path": "stats.py",
    "old_text": "    return ordered[middle]\n",
    "new_text": "    return (ordered[middle] + ordered[~middle]) / 2\n",
}
_SCRIPTS: dict[str, list[dict[str, object]]] = {
    "main": [
        {"text": "First I will see how it fails.", "calls": [{"name": "shell", "arguments": {"command": _TESTS}}]},
        {"calls": [{"name": "subagent", "arguments": {"agent": "scout", "prompt": "Why does test_even fail?"}}]},
        {"text": "It must average the two middle values.", "calls": [{"name": "edit_file", "arguments": _FIX}]},
        {"calls": [{"name": "shell", "arguments": {"command": _TESTS}}]},
        {"text": "median() now averages the two middle values of an even count, and both tests pass."},
    ],
    "scout": [
        {"calls": [{"name": "read_file", "arguments": {"path": name}} for name in _PROJECT]},
        {"text": "For an even count, median() returns the upper middle value."},
    ],
}


def demo(arguments: Namespace, flags: Flags) -> int:
    display, model = Display(writer(sys.stdout)), Settings(flags).model
    with tempfile.TemporaryDirectory(prefix="acp-server-demo-") as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        for name, text in _PROJECT.items():
            (project / name).write_text(text)
        if model is None:
            display.line("No model is configured, so the `script` provider replays a model's replies.", "yellow")
        else:
            display.line(f"The model is {model}.", "yellow")
        display.line(f"Task: {_TASK}", "bold")
        try:
            _work(display, flags, project, model or _write_scripts(project))
        except AcpError as error:
            raise Failure("demo_failed", str(error)) from None
        passed = subprocess.run(shlex.split(_TESTS), cwd=project, capture_output=True, check=False).returncode == 0
    display.line("The tests pass." if passed else "The tests still fail.", "bold green" if passed else "bold red")
    return 0 if passed else 1


def _work(display: Display, flags: Flags, project: Path, model: str) -> None:
    def only_the_tests(request: RequestApproval) -> bool:
        return request.tool == "shell" and request.arguments["command"] == _TESTS

    server = [sys.executable, "-P", "-m", "acp_server", *(f"--set={each}" for each in flags.assignments)]
    with Client(command=server, profile=flags.profile, tenant=flags.tenant, approval=only_the_tests) as client:
        session = client.create_session(project, model=model, mode="edit")
        turn = session.start(_TASK)
        for event in turn:
            display.show(event.data, event.session_id)
        try:
            turn.result()
        finally:
            session.delete()


def _write_scripts(project: Path) -> str:
    """Write the scripted replies, and return the main model's name. The scout's definition pins its own script."""
    for name, replies in _SCRIPTS.items():
        (project.parent / f"{name}.json").write_text(json.dumps([reply | {"pause_s": 0.03} for reply in replies]))
    scout = project / ".agents" / "agents" / "scout.md"
    scout.parent.mkdir(parents=True)
    pin = json.dumps(f"script/{project.parent / 'scout.json'}")
    scout.write_text(f"---\ndescription: Finds causes\ntools: read_file\nmodel: {pin}\n---\nFind the cause.\n")
    return f"script/{project.parent / 'main.json'}"
