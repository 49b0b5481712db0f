import os

import anyio
import pytest

from acp_runtime.base.errors import Failure
from acp_runtime.system.isolated import run_isolated
from support.agent import PATIENCE

pytestmark = pytest.mark.anyio


async def test_a_cancel_ends_the_process(tmp_path):
    pid_file = tmp_path / "pid"
    spin = f"import os, pathlib\npathlib.Path({str(pid_file)!r}).write_text(str(os.getpid()))\nwhile True: pass"
    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: run_isolated("builtins:exec", spin, timeout_s=PATIENCE))
            while not (pid_file.exists() and pid_file.read_text()):
                await anyio.sleep(0.005)
            tasks.cancel_scope.cancel()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


async def test_a_crash_is_a_failure():
    with pytest.raises(Failure, match="no result"):
        await run_isolated("os:_exit", 1, timeout_s=PATIENCE)


async def test_nothing_is_imported_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "msgspec.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert await run_isolated("string:capwords", "a b", timeout_s=PATIENCE) == "A B"
