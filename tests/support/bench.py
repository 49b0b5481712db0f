import os
from functools import partial

import anyio
import msgspec
import pytest

from acp_runtime.base.output import KEPT_BYTES, MAX_OUTPUT_BYTES
from acp_runtime.core.jobs import Jobs
from acp_runtime.core.screening import Screen
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.gate import BuiltinGate
from acp_runtime.permissions.grants import Grants
from acp_runtime.ports.tool import ToolContext
from acp_runtime.tools.builtin import BUILTIN_TOOLS
from acp_runtime.workspace.local import LocalWorkspace
from support.agent import PATIENCE


class Bench:
    """The built-in tools on a real folder."""

    def __init__(self, root, tasks):
        self.root, self.tasks = root, tasks
        self.mode, self.roots, self.tools = "full", [root], list(BUILTIN_TOOLS)
        self.shown = []
        self.env = {"PATH": os.defpath, "HOME": str(root.parent), "RIPGREP_CONFIG_PATH": str(root.parent / "rgrc")}
        self.bounds = Bounds()
        self.workspace = LocalWorkspace(str(root), self.env, [str(root / "store")], tasks, lambda: self.bounds)
        self.screen = Screen(BuiltinGate(Grants(os.devnull), self.bounds, []), "session", "main")
        self.events, self.notes = [], []
        self.jobs = Jobs(tasks, self.events.append, anyio.lowlevel.checkpoint, self.note)

    async def until(self, condition):
        with anyio.fail_after(PATIENCE):
            while not condition():
                await anyio.sleep(0.005)

    async def note(self, text):
        self.notes.append(text)

    async def show(self, text):
        self.shown.append(text)

    def file(self, name, data=b""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def prepare(self, name, /, **arguments):
        tool = next(tool for tool in self.tools if tool.spec.name == name)
        call, cwd = ("session", "main", "turn", "call", self.mode), str(self.root)
        roots = tuple(map(str, self.roots))
        context = ToolContext(
            *call,
            cwd,
            roots,
            {"ADDED": "by the session"},
            self.workspace,
            self.show,
            self.jobs,
            partial(self.screen.passes, origin="diff"),
            None,  # as for a host, whose calls may replace any file
            self.note,
            self.notes.extend,
        )
        return tool.prepare(arguments, context)

    async def call(self, name, /, **arguments):
        action = self.prepare(name, **arguments)
        result = await action.run()
        msgspec.json.encode([action.view, action.access, result])  # refuses lone surrogates
        assert len(result.text.encode()) <= MAX_OUTPUT_BYTES + (KEPT_BYTES if name in ("shell", "job") else 0)
        return result

    async def text(self, name, /, **arguments):
        return (await self.call(name, **arguments)).text


@pytest.fixture
def time_to_clean_up(monkeypatch):
    """A command that is stopped is not killed in the middle of its trap, however slow the machine is."""
    monkeypatch.setattr("acp_runtime.system.processes.GRACE_S", PATIENCE / 3)


@pytest.fixture
async def bench(tmp_path):
    root = tmp_path.resolve() / "work"
    root.mkdir()
    async with anyio.create_task_group() as tasks:
        bench = Bench(root, tasks)
        yield bench
        await bench.jobs.aclose()
        await bench.workspace.aclose()
