"""Modules that the settings name: their tools, capabilities, models and subagents."""

import json
import re
from pathlib import Path

import pytest

from support.agent import choose
from support.model import call
from support.rig import KEY

TOOLS = '''
from acp_client import tool

def double(n: int):
    """Double a number."""
    print("doubling")
    return {"twice": 2 * n}

@tool(read_only=True)
async def broken():
    raise ValueError("the abacus broke")

print("importing")
tools = [double, broken]
'''


def write(rig, **modules):
    folder = rig.root / "modules"
    folder.mkdir(exist_ok=True)
    rig.env["PYTHONPATH"] = str(folder)
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)


def install(rig, **modules):
    write(rig, **modules)
    config = rig.home / "config.toml"
    config.write_text(f"plugins = {json.dumps(list(modules))}\n{config.read_text()}")


def test_tools_work_in_an_editor_and_pass_the_gate(rig):
    install(rig, team=TOOLS)
    agent, session = rig.open()
    steps = call("double", n=2), call("double", n="two"), call("broken")
    doubled, invalid, broken = rig.turn(agent, session, *steps)
    assert (doubled, broken) == ('{"twice":4}', "ValueError: the abacus broke")
    assert "$.n" in invalid
    assert len(agent.params("session/request_permission")) == 1
    agent.handlers["session/request_permission"] = choose("reject_once")
    assert "Permission denied" in rig.turn(agent, session, call("double", n=3))[-1]
    agent.ask("session/set_mode", sessionId=session, modeId="plan")
    assert "Permission denied" in rig.turn(agent, session, call("double", n=4))[-1]
    assert len(agent.params("session/request_permission")) == 2


def test_what_a_plugin_prints_stays_out_of_the_result(rig):
    install(rig, team=TOOLS)
    rig.steps = [call("double", n=2)]
    done = rig.command("run", "--json", "--mode", "full", "go")
    assert json.loads(done.stdout)["text"] == "all done"
    assert "importing" in done.stderr
    assert "doubling" in done.stderr


def test_the_manuals_plugin_and_every_other_gate_are_asked(rig, connect):
    manual = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    strict = "class G:\n def authorize_tool(_, r): return 'deny' if r.tool == 'glob' else 'allow'\nsecurity = G()"
    install(rig, manual=re.search(r"(?s)```python\n(.*?)```", manual)[1], strict=strict)
    handlers = {
        "security/authorizeTool": lambda asked: {"decision": "deny" if asked["tool"] == "grep" else "allow"},
        "security/screenInput": lambda _: {"outcome": "pass"},
    }
    host, session = connect(handlers, mode="full")
    rig.steps = [call("ticket", number=7), call("shell", command="echo terraform")]
    rig.steps += [call("glob", pattern="*"), call("grep", pattern="x")]
    host.turn(session)
    assert [event["outcome"] for event in host.events("ToolCallFinished")] == ["success", *["denied"] * 3]


def test_a_gate_that_fails_denies_and_shows_no_key(rig):
    gate = "import os\nclass G:\n def authorize_tool(_, r): raise KeyError(os.environ['LAB_KEY'])\nsecurity = G()"
    install(rig, team=gate)
    (result,) = rig.turn(*rig.open("full"), call("glob", pattern="*"))
    assert re.match("Permission denied: .* failed in the plugin team: KeyError", result)
    assert KEY.encode() not in rig.stored()


def test_capabilities_give_the_prompt_the_key_and_approvals_unless_the_client_does(rig, connect):
    install(rig, team="context = lambda r: 'Be brief.'\ncredentials = lambda r: 'sk-team'\napproval = lambda r: True")
    for handlers, outcome in ({}, "success"), ({"approval/request": lambda _: {"approved": False}}, "denied"):
        host, session = connect(handlers)
        rig.steps = [call("write_file", path=f"{outcome}.txt", content="a")]
        host.turn(session)
        assert host.events("ToolCallFinished")[0]["outcome"] == outcome
    assert b"Be brief." in rig.last.raw
    assert rig.last.headers["authorization"] == "Bearer sk-team"


def test_a_model_provider_streams(rig, connect):
    rig.configure(model="acme/parrot")
    install(rig, team="def complete(r):\n  yield r.model\n  yield ' here'\nmodels = {'acme': complete}")
    host, session = connect()
    assert host.turn(session)["text"] == "acme/parrot here"
    assert "".join(event["text"] for event in host.events("Token")) == "acme/parrot here"


def test_a_subagent_provider_reports_and_can_be_undone(rig, connect):
    source = """
from pathlib import Path
from acp_server.subagents.function import Task

def work(task: Task):
    Path(task.cwd, "made.txt").write_text(task.prompt)
    return {"messages": len(task.messages)}

subagents = {"clerk": work}
"""
    install(rig, team=source)
    host, session = connect()
    rig.steps = [call("subagent", provider="clerk", prompt="file this")]
    host.turn(session)
    assert rig.last.results()[0].startswith('{"messages":1}')
    assert (rig.work / "made.txt").read_text() == "file this"
    host.ask("session/undo", sessionId=session)
    assert not (rig.work / "made.txt").exists()


def test_a_project_names_a_plugin_only_once_it_is_trusted(rig):
    mark = rig.root / "imported"
    write(rig, team=f"open({str(mark)!r}, 'w').close()\n{TOOLS}")
    rig.file(".acp-server.toml", 'plugins = ["team"]')
    rig.turn(*rig.open())
    assert not mark.exists()
    assert 'plugins = ["team"]' in rig.command("trust").stdout
    rig.turn(*rig.open())
    assert "double" in rig.last.tools


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (None, "there is no such module"),
        ("import sys\nsys.exit(3)", r"SystemExit: 3 \(.*team.py, line 2\)"),
        ("x = 1", "it has none of: tools"),
        ("def shell(): ...\ntools = [shell]", "shell belongs to a built-in"),
        ("def a(): ...\ntools = [a, a]", "the tool a comes from both"),
        ("security = 5", "security= needs a method"),
        ("models = {'lab': print}", "already a provider"),
    ],
)
def test_a_broken_plugin_is_a_clear_error(rig, source, problem):
    install(rig, team=source or "")
    if source is None:
        (rig.root / "modules/team.py").unlink()
    refusal = rig.editor().refusal("session/new", cwd=str(rig.work), mcpServers=[])
    assert re.search(rf"config\.toml.*plugins.*{problem}", refusal.message)
    assert "team" in refusal.message


def test_doctor_names_a_broken_plugin(rig):
    install(rig, team="import no_such_library")
    done = rig.command("doctor")
    assert re.search("FAIL +plugins .*no_such_library", done.stdout)
