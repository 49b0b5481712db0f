"""`acp-server demo`: the real server, started as a child, has two subagents fix failing tests in a scratch folder."""

import json
import shlex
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
_TASK = (
    "Two tests fail here. Have two isolated subagents fix one each, at the same time, "
    f"and check with exactly this command: {_TESTS}"
)
_PROJECT = {
    "stats.py": """\
def mean(values):
    return sum(values) // len(values)


def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import mean, median


class Stats(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2]), 1.5)

    def test_median(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
# For each subagent: the text that it replaces, the new text and its report.
_FIXES = {
    "mean": ("sum(values) //", "sum(values) /", "mean() rounded down."),
    "median": ("ordered[middle]", "(ordered[middle] + ordered[~middle]) / 2", "median() took the upper middle value."),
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
            passed = _work(display, flags, project, model or _write_scripts(project))
        except AcpError as error:
            raise Failure("demo_failed", str(error)) from None
    display.line(
        "The tests pass. The runtime ran them itself." if passed else "The tests still fail.",
        "bold green" if passed else "bold red",
    )
    return 0 if passed else 1


def _work(display: Display, flags: Flags, project: Path, model: str) -> bool:
    """Run the task with the tests as its goal, and return whether the runtime saw them pass."""

    def only_the_tests(request: RequestApproval) -> bool:
        return request.tool == "shell" and request.arguments["command"] == _TESTS

    server = [sys.executable, "-P", "-m", "acp_server", *(f"--set={each}" for each in flags.assignments)]
    with Client(command=server, profile=flags.profile, tenant=flags.tenant, approval=only_the_tests) as client:
        session = client.create_session(project, model=model, mode="edit")
        turn = session.start(_TASK, until=_TESTS)
        for event in turn:
            display.show(event.data, event.session_id)
        try:
            return turn.result().stop_reason == "completed"
        finally:
            session.delete()


def _write_scripts(project: Path) -> str:
    """Write the scripted replies, and return the main model's name. Each subagent's definition pins its own script."""

    def call(name: str, **arguments: object) -> dict[str, object]:
        return {"name": name, "arguments": arguments}

    def script(name: str, *replies: dict[str, object]) -> str:
        path = project.parent / f"{name}.json"
        path.write_text(json.dumps([reply | {"pause_s": 0.03} for reply in replies]))
        return f"script/{path}"

    agents = project / ".agents" / "agents"
    agents.mkdir(parents=True)
    for name, (old, new, report) in _FIXES.items():
        read, edit = call("read_file", path="stats.py"), call("edit_file", path="stats.py", old_text=old, new_text=new)
        pin = json.dumps(script(name, {"calls": [read]}, {"calls": [edit]}, {"text": report}))
        (agents / f"{name}.md").write_text(f"---\ndescription: Fixes {name}()\nmodel: {pin}\n---\nFix the cause.\n")
    delegations = [call("subagent", agent=name, prompt=f"Fix test_{name}.", isolated=True) for name in _FIXES]
    return script(
        "main",
        {"text": "First I will see how they fail.", "calls": [call("shell", command=_TESTS)]},
        {"text": "Both faults are in stats.py, so each subagent gets its own copy.", "calls": delegations},
        {"text": "Both fixes are merged into stats.py."},
    )
