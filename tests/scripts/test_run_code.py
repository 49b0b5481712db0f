"""`run_code`: what a script can do, what the model sees of it, and its limits."""

import json
import subprocess

import pytest

from support import mcp_server
from support.agent import choose, until
from support.model import call, say
from support.rig import KEY


def run(rig, host, session, code):
    """Have the model run a script, and return its result."""
    rig.steps = [call("run_code", code=code)]
    assert host.turn(session)["stopReason"] == "completed"
    return rig.last.results()[-1]


def workers_of(host):
    listed = subprocess.run(["ps", "-A", "-o", "ppid=,stat=,comm="], capture_output=True, text=True, check=True).stdout
    rows = (line.split(None, 2) for line in listed.splitlines())
    return [
        name for parent, state, name in rows if int(parent) == host.process.pid and "monty" in name and state[0] != "Z"
    ]


def test_only_what_it_prints_reaches_the_model(rig, connect):
    for number in range(20):
        rig.file(f"{number}.txt", "needle haystack\n" * number)
    host, session = connect()
    code = """
import asyncio
paths = (await glob(pattern="*.txt")).splitlines()
texts = await asyncio.gather(*[read_file(path=path) for path in paths])
print(sum(text.count("needle") for text in texts))
"""
    assert run(rig, host, session, code) == "190"
    assert len(rig.model.requests) == 2
    assert "haystack" not in rig.last.text
    script, *inner = host.events("ToolCall")
    assert [event["parent"] for event in inner] == [script["call"]] * 21
    assert len(host.log(session, "CallClosed")) == 22
    assert "read_file" in rig.command("trace", session).stdout


def test_each_call_is_validated_and_gated_and_can_be_undone(rig):
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = lambda asked: choose(
        "allow_once" if "yes.txt" in str(asked) else "reject_once"
    )(asked)
    code = """
for arguments in {"path": "yes.txt", "content": "a"}, {"path": "no.txt", "content": "a"}, {"path": 5}:
    try:
        await write_file(**arguments)
    except RuntimeError as error:
        print(error)
"""
    denied, invalid = rig.turn(agent, session, call("run_code", code=code))[0].splitlines()
    assert denied.startswith("Permission denied")
    assert "Call it as write_file" in invalid
    assert [path.name for path in rig.work.iterdir()] == ["yes.txt"]
    assert agent.updates("tool_call")[1]["title"].startswith("↳ ")
    agent.prompt(session, "/undo").result()
    assert not list(rig.work.iterdir())


def test_a_tool_filter_binds_the_script(rig, connect):
    host, session = connect(mode="full", toolFilter={"deny": ["shell"]})
    assert "may not use shell" in run(rig, host, session, "await shell(command='true')")


def test_a_script_may_overwrite_what_it_has_read_but_the_model_may_not(rig, connect):
    rig.file("a.txt", "old")
    other = rig.file("b.txt", "old")
    host, session = connect(mode="full")
    code = "await read_file(path='a.txt')\nawait read_file(path='b.txt')\nawait write_file(path='a.txt', content='new')"
    rig.steps = [call("run_code", code=code), call("write_file", path="b.txt", content="new")]
    host.turn(session)
    assert ((rig.work / "a.txt").read_text(), other.read_text()) == ("new", "old")


def test_results_are_whole_and_screened(rig, connect):
    rig.file("long.txt", "a line of text\n" * 20_000 + "x" * 5000 + f" {KEY}")
    host, session = connect(mode="full")
    code = f"""
for text in await read_file(path="long.txt"), await shell(command="cat long.txt"):
    print(text.count("a line"), "x" * 5000 in text, "{KEY[:12]}" in text)
"""
    assert run(rig, host, session, code) == "20000 True False\n20000 True False"


def test_host_tools_and_typed_subagents_are_functions(rig, connect):
    host, session = connect({"tool/call": lambda asked: {"success": True, "output": str(2 * asked["arguments"]["n"])}})
    tool = {"name": "times-two", "description": "", "inputSchema": {"type": "object"}}
    host.ask("tool/register", sessionId=session, tools=[tool])
    code = """
double = times_two
answer = await subagent(prompt="count", output_schema={"type": "object"})
print(await double(n=answer["count"]))
"""
    rig.steps = [call("run_code", code=code), say('{"count": 21}')]
    host.turn(session)
    assert rig.last.results() == ["42"]


def test_mcp_tools_are_functions(rig, connect):
    rig.configure(f"[mcp.lab]\ncommand = {json.dumps(mcp_server.COMMAND)}")
    assert run(rig, *connect(mode="full"), "print(await mcp__lab__add(a=2, b=3))") == "5"


def test_what_a_hook_says_goes_to_the_model_and_not_into_the_scripts_data(rig, connect):
    hook = {"type": "command", "command": "echo mind the gap >&2; exit 2"}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"PostToolUse": [{"matcher": "Glob", "hooks": [hook]}]}}))
    rig.file("a.txt", "")
    result = run(rig, *connect(), "print([await glob(pattern='*') for _ in range(2)])")
    assert result == "['a.txt', 'a.txt']\n[A hook says: mind the gap]"


def test_mistakes_and_limits_end_the_script_with_the_cause(rig, connect):
    rig.file("a.txt", "secret")
    host, session = connect()
    for code, words in {
        "print('before')\n1 / 0": "before\nTraceback",
        "def (": "SyntaxError",
        f"open('{rig.work}/a.txt').read()": "PermissionError",
        "import os\nos.environ": "not supported",
        "import socket": "ModuleNotFoundError",
        "await run_code(code='1')": "NameError",
        "await read_file('a.txt')": "only keyword arguments",
        "await read_file(path=print)": "must be JSON",
        "read_file(path='absent.txt')": "not awaited failed",
        "await read_file(path='x' * 5_000_000)": "may have 4 MiB",
        "x = 'x' * 300_000_000": "MemoryError",
        "while True: print('x' * 1000)": "may print only",
        "import time\ntime.sleep(4000)": "may sleep for",
        "": "Give `code`",
    }.items():
        assert words in run(rig, host, session, code), code


def test_the_number_of_calls_is_limited(rig, connect):
    code = "shell(command='sleep 300')\nfor _ in range(5000): glob(pattern='*')"  # these wait behind the command
    assert "may make 5,000 calls" in run(rig, *connect(mode="full"), code)


@pytest.mark.parametrize("waiting", ["while True: pass", "await shell(command='sleep 300')"])
def test_a_script_holds_up_no_other_session_and_a_cancel_ends_it(rig, connect, waiting):
    host, session = connect(mode="full")
    rig.steps = [call("run_code", code=f"print('begun')\nawait glob(pattern='*')\n{waiting}")]
    running = host.start(session)
    until(lambda: host.events("ToolCallFinished"))
    assert workers_of(host)
    other = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    assert run(rig, host, other, "print(1 + 1)") == "2"
    host.ask("turn/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    assert host.events("ToolCallFinished", session=session)[-1]["output"].startswith("begun\n")
    until(lambda: not workers_of(host))


def test_a_saved_script_is_a_slash_command(rig):
    rig.file("a.txt", "")
    rig.file(".agents/workflows/find.py", "# List some files\nprint('found', await glob(pattern=arguments))\n")
    agent, session = rig.open()
    listed = agent.heard("available_commands_update")["availableCommands"]
    assert {each["name"]: each["description"] for each in listed}["find"] == "List some files"
    rig.turn(agent, session, text="/find *.txt")
    assert "found a.txt" in rig.last.text
    assert len(rig.model.requests) == 1


def test_the_tool_adds_little_to_each_request(rig):
    rig.turn(*rig.open())
    assert len(json.dumps(rig.last.body["tools"][rig.last.tools.index("run_code")])) <= 600


def test_without_the_extra_there_is_no_tool_and_a_workflow_says_what_to_install(rig):
    rig.uninstall("pydantic_monty")
    rig.file(".agents/workflows/one.py", "print(1)")
    agent, session = rig.open()
    rig.turn(agent, session)
    assert "run_code" not in rig.last.tools
    assert "[code]" in agent.prompt(session, "/one").exception().message


def test_the_guides_for_what_it_reads_reach_the_model(rig, connect):
    rig.file("lib/AGENTS.md", "Name things after herons.")
    rig.file("lib/a.txt", "a")
    run(rig, *connect(), "await read_file(path='lib/a.txt')")
    assert "after herons" in rig.last.text


def test_a_busy_interpreter_ends_when_the_server_is_killed(rig, connect):
    host, session = connect()
    rig.steps = [call("run_code", code="print('x' * 20_000)\nwhile True: pass")]
    host.start(session)
    until(lambda: host.events("ToolOutput"))
    found = ["pgrep", "-P", str(host.process.pid), "monty"]
    worker = subprocess.run(found, capture_output=True, text=True, check=True).stdout.strip()
    host.process.kill()
    state = ["ps", "-o", "stat=", "-p", worker]
    until(lambda: subprocess.run(state, capture_output=True, check=False).stdout.strip()[:1] in (b"", b"Z"))
