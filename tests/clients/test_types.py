"""What pyright, and so most editors, makes of users' programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYRIGHT = Path(sys.prefix, "node", "node_modules", ".bin", "pyright")
PROGRAM = """
from typing import assert_type, override

from acp_client import AsyncClient, Client, Event, SecurityProvider, tool
from acp_protocol.values.capabilities import Authorization, AuthorizeTool

class Policy(SecurityProvider):
    @override
    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        return Authorization("deny")

@tool(needs_approval=True)
def double(number: int) -> int:
    return 2 * number

assert_type(double(1), int)
Client(security=Policy(), approval=lambda request: request.tool == "shell")
Client(security=object())  # pyright: ignore[reportArgumentType]

with Client() as client:
    session = client.create_session(tools=[double])
    assert_type(session.run("").output, str)
    assert_type(session.run("", output=list[int]).output, list[int])
    assert_type(session.start("").result().output, str)
    assert_type(session.start_subagent("", output=int).wait().output, int)
    assert_type(session.fork().run("").output, str)
    assert_type(list(session.follow()), list[Event])

async def main() -> None:
    session = await (await AsyncClient().open()).create_session()
    assert_type((await session.run("")).output, str)
    assert_type((await (await session.start("", output=list[int])).result()).output, list[int])
"""


@pytest.mark.skipif(not PYRIGHT.exists() and "CI" not in os.environ, reason="run `make node-clients` to get pyright")
def test_the_examples_and_the_manuals_programs_pass(tmp_path):
    # jsonrpcserver's host is plain JSON, without the client.
    shutil.copytree(ROOT / "clients" / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("jsonrpc*"))
    for page in (ROOT / "README.md", ROOT / "docs" / "sdk.md"):
        for number, snippet in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text())):
            (tmp_path / f"{page.stem}_{number}.py").write_text(snippet)
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "pyrightconfig.json").write_text('{"reportUnnecessaryTypeIgnoreComment": "error"}')
    done = subprocess.run([PYRIGHT, "--pythonpath", sys.executable], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout.decode()
