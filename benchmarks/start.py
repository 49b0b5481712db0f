"""The cold start in the set-ups that people have, beside what Python and our libraries take by themselves."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks.interfaces import AcpV1
from benchmarks.rig import bench, medians, megabytes, milliseconds
from support.agent import SERVER

RUNS = 15
FLOORS = {
    "Python alone": "pass",
    "with asyncio": "import asyncio",
    "with anyio running": "import anyio; anyio.run(anyio.sleep, 0)",
    "with all our libraries": "import anyio, msgspec, pycurl, sqlite3, tomllib; anyio.run(anyio.sleep, 0)",
}


def measure():
    runs = defaultdict(list)
    with ExitStack() as stack:
        rigs = {row: stack.enter_context(bench()) for row in SETUPS}
        for row, rig in rigs.items():
            SETUPS[row](rig)
            _start(rig)  # makes the store, and looks the price up
        for _ in range(RUNS):
            for row, code in FLOORS.items():
                runs[row].append({"ms": _run(code)})
            for row, rig in rigs.items():
                runs[row].append(_start(rig))
    return {row: medians(figures) for row, figures in runs.items()}


def usual_folders(rig):
    (folder := rig.home.parent / ".config/acp-server").mkdir(parents=True)
    (rig.home / "config.toml").rename(folder / "config.toml")
    del rig.env["ACP_SERVER_HOME"]


def priced_model(rig):
    rig.env["ACP_SERVER_MODEL"] = "lab/gpt-4o"


def trusted_hooks(rig):
    hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "true"}]}]}
    (rig.work / ".claude").mkdir()
    (rig.work / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    subprocess.run([SERVER, "trust"], cwd=rig.work, env=rig.env, capture_output=True, check=True)


SETUPS = {
    "the first token": lambda _: None,
    "the same without `ACP_SERVER_HOME`": usual_folders,
    "the same with a model whose price is known": priced_model,
    "the same in a project with hooks": trusted_hooks,
}


def _start(rig):
    begun = time.perf_counter()
    with AcpV1(rig) as client:
        [session] = client.open()
        client.turn(session, "@@say 1")
        ended = (time.perf_counter() - begun) * 1000
        assert client.text == "word ", client.text
        return {"ms": client.first_text.result(), "to the turn's end, ms": ended, "MB": megabytes(client)}


def _run(code):
    """Like the server, it collects no garbage while it imports, and its exit is not timed."""
    command = [sys.executable, "-c", f"import gc, os; gc.disable(); {code}; os._exit(0)"]
    return milliseconds(lambda: subprocess.run(command, check=True))
