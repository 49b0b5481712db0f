"""The example that opens each page, run as written. The clients' and plugins' tests run those of their pages."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from acp_runtime.models.providers import PRESETS
from support import mcp_server
from support.agent import PATIENCE, SERVER, Editor
from support.host import Host
from support.listener import TOKEN, Listener
from support.manual import examples
from support.model import Reply, call, say
from support.postgres import store_table
from support.rig import KEY
from support.temporal import Worker

WRITE = call("write_file", path="new.txt", content="a heron\n")


@pytest.fixture(autouse=True)
def programs(rig):
    """Put the server on the PATH, with a folder for the programs that an example expects."""
    (rig.root / "bin").mkdir()
    rig.env["PATH"] = f"{rig.root / 'bin'}:{Path(SERVER).parent}:{rig.env['PATH']}"


def install(rig, name, command):
    (rig.root / "bin" / name).write_text(f"#!/bin/sh\nexec {command}\n")
    (rig.root / "bin" / name).chmod(0o755)


def execute(rig, *command):
    done = subprocess.run(
        command, env=rig.env, cwd=rig.work, input="", capture_output=True, text=True, timeout=3 * PATIENCE, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(rig, script, id_="ID"):
    """Run shell lines, with `id_` in place of ID, and return what they print."""
    return execute(rig, "bash", "-ec", re.sub(r"\bID\b", id_, script))


def add_settings(rig, text):
    """Make an example the settings file, and name the rig's model in a variable."""
    (rig.home / "config.toml").write_text(text)
    provider = {"api": "openai-chat", "base_url": rig.model.url, "free": True}
    rig.env["ACP_SERVER_SETTINGS"] = json.dumps({"model": "lab/test", "providers": {"lab": provider}})


def stored_session(rig):
    return json.loads(rig.command("run", "remember the heron", "--json").stdout)["sessionId"]


def outcomes(host):
    return [event["outcome"] for event in host.events("ToolCallFinished")]


@pytest.mark.parametrize("page", ["README", "harness"])
def test_a_python_program_prints_the_answer(rig, page):
    assert execute(rig, sys.executable, "-c", examples(page, "python")[0]) == "all done\n"


@pytest.mark.parametrize("page", ["README", "editors"])
def test_an_editor_starts_the_server(rig, page):
    entry = json.loads(examples(page, "json")[0].replace("/path/to/acp-server", SERVER))["agent_servers"]["acp-server"]
    editor = Editor(rig.env, rig.root, entry.get("args", ()), command=[entry["command"]])
    rig.stack.callback(editor.close)
    editor.initialize()
    rig.turn(editor, editor.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"])
    assert editor.text() == "all done"


@pytest.mark.anyio
async def test_a_parent_hands_over_a_task(rig):
    (line,) = {line.partition(" -- ")[2] for line in examples("parents", "sh")[0].splitlines()}
    entry = json.loads(examples("parents", "json")[0])["mcpServers"]["acp-server"]
    assert line.split() == [entry["command"], *entry["args"]]
    rig.steps = [WRITE]
    async with Client(StdioServerParameters(**entry, env=rig.env, cwd=rig.work)) as client:
        report = (await client.call_tool("start_task", {"prompt": "go"})).structured_content
    assert (report["status"], report["text"]) == ("completed", "all done")
    assert (rig.work / "new.txt").exists()


def test_a_diff_is_reviewed_and_then_fixed(rig):
    rig.file("a.txt", "heron\n")
    shell(rig, "git init -q && git add . && echo egret > a.txt")
    rig.steps = [say("One problem."), WRITE]
    assert shell(rig, examples("terminal", "sh")[0]) == "One problem.\nall done\n"
    assert "+egret" in rig.last.text
    assert (rig.work / "new.txt").exists()


def test_an_approval_is_given_later(rig):
    start, listing, approve = examples("terminal", "sh")[1].splitlines()
    rig.steps = [WRITE]
    shell(rig, f"! {start}")
    waiting = json.loads(rig.command("approvals", "--json").stdout)["approvalId"]
    assert "new.txt" in shell(rig, listing)
    assert shell(rig, approve, waiting) == "all done\n"
    assert (rig.work / "new.txt").exists()


def test_a_profile_changes_the_settings(rig):
    add_settings(rig, examples("configuration", "toml")[0])
    assert re.search(r"mode.*plan.*careful", shell(rig, examples("configuration", "sh")[0]))


def test_a_piped_key_is_stored_and_works(rig):
    (rig.home / "config.toml").unlink()
    rig.env |= {preset.base_url_env: f"{rig.model.url}/absent" for preset in PRESETS.values() if preset.base_url_env}
    rig.env["ANTHROPIC_BASE_URL"] = rig.model.url.removesuffix("/v1")
    rig.file("key.txt", KEY)
    shell(rig, examples("models", "sh")[0])
    assert rig.last.headers["x-api-key"] == KEY


def test_scripted_replies_need_no_key(rig):
    rig.file("README.md", "# Hello\n")
    rig.file("replies.json", examples("models", "json")[0])
    assert rig.command("run", "What is it?", "--model", "script/replies.json").stdout == "It is a coding agent.\n"


def test_rules_allow_ask_and_deny(rig, connect):
    add_settings(rig, examples("safety", "toml")[0])
    host, session = connect({"approval/request": lambda _: {"approved": False}})
    rig.steps = [WRITE, *(call("shell", command=line) for line in ("make -v", "npm publish", "git push"))]
    host.turn(session)
    assert outcomes(host) == ["success", "success", "denied", "denied"]
    assert [asked["arguments"]["command"] for asked in host.params("host/approval/request")] == ["npm publish"]


def test_a_turn_is_shown_undone_and_redone(rig):
    turn, diff, undo, redo = examples("checkpoints", "sh")[0].splitlines()
    rig.steps = [WRITE]
    assert "+a heron" in shell(rig, f"{turn}\n{diff}\n{undo}")
    assert not (rig.work / "new.txt").exists()
    shell(rig, redo)
    assert (rig.work / "new.txt").exists()


def test_a_goal_sends_the_model_back_to_work(rig):
    rig.file("Makefile", "test:\n\ttest -f new.txt\n")
    rig.steps = [say("All tests pass."), WRITE]
    shell(rig, examples("goals", "sh")[0])
    assert (rig.work / "new.txt").exists()


def test_only_the_named_tools_are_offered(rig):
    shell(rig, examples("tools", "sh")[0])
    assert set(rig.last.tools) == {"read_file", "glob", "grep"}


def test_a_limit_is_raised_for_one_run(rig):
    rig.configure("[limits]\nmax_steps = 1\n")
    rig.steps = [call("glob", pattern="*")]
    assert shell(rig, examples("limits", "sh")[0]) == "all done\n"


def test_an_isolated_subagents_work_is_merged(rig):
    rig.steps = [call("subagent", prompt="Fix the tax test", isolated=True), WRITE]
    shell(rig, examples("subagents", "sh")[0])
    assert (rig.work / "new.txt").exists()


def test_a_script_and_a_workflow_call_tools(rig):
    script, workflow = examples("scripts", "python")
    rig.file("src/a.py", "# TODO\n# TODO\n")
    rig.file(".agents/workflows/review.py", workflow)
    rig.steps = [call("run_code", code=script)]
    rig.command("run", "go")
    assert rig.last.results() == ["2"]
    rig.steps = [say("Two things to do.")]
    rig.command("run", "/review src/*.py")
    assert "Two things to do." in rig.last.text


def test_an_mcp_servers_tools_are_offered(rig):
    add_settings(rig, examples("mcp", "toml")[0])
    install(rig, "docs-server", shlex.join(mcp_server.COMMAND))
    rig.env["DOCS_TOKEN"] = "a-token-for-the-docs"
    rig.command("run", "go")
    assert any(name.startswith("mcp__docs__") for name in rig.last.tools)


def test_a_hook_blocks_a_push(rig):
    (rig.home / "hooks.json").write_text(examples("hooks", "json")[0])
    rig.steps = [Reply(calls=[("shell", {"command": "git push"}), ("shell", {"command": "echo fine"})])]
    rig.command("run", "go", "--mode", "full")
    blocked, allowed = rig.last.results()
    assert "Leave pushing to me." in blocked
    assert "fine" in allowed


def test_a_command_a_skill_and_an_agent_are_found(rig):
    paths = "commands/fix.md", "skills/release/SKILL.md", "agents/reviewer.md"
    for path, text in zip(paths, examples("customizing", "markdown"), strict=True):
        rig.file(f".agents/{path}", text)
    rig.command("run", "/fix 12 high")
    assert "Fix issue 12, at priority high." in rig.last.text
    assert b"Cut a release." in rig.last.raw
    rig.command("run", "go", "--agent", "reviewer")
    assert b"You review code." in rig.last.raw


def test_a_session_is_continued_exported_and_imported(rig):
    session = stored_session(rig)
    assert "remember the heron" in shell(rig, examples("sessions", "sh")[0], session)
    assert "Now add a test" in rig.command("sessions", "show", session).stdout


def test_a_trace_is_printed_and_written(rig):
    session = stored_session(rig)
    assert "remember the heron" in shell(rig, examples("tracing", "sh")[0], session)
    assert (rig.work / f"{session}.html").exists()


def test_a_client_connects_to_a_listener(rig):
    rig.env["ACP_SERVER_TOKEN"] = TOKEN
    with Listener(rig.env, rig.root) as listener:
        program = examples("listening", "python")[0].replace("ws://127.0.0.1:8700/acp", listener.url)
        assert execute(rig, sys.executable, "-c", program) == "all done\n"


def test_the_protocols_dialogue_holds(rig):
    host, values = rig.spawn(kind=Host), {"/home/me/project": str(rig.work)}
    rig.steps = [say("Hi")]
    for line in examples("protocol", "text")[0].splitlines():
        message = json.loads(line[2:])
        if line.startswith(">"):
            answer = host.ask(message["method"], **{k: values.get(v, v) for k, v in message["params"].items()})
            continue
        for name, shown in message["result"].items():
            assert name.endswith("Id") or answer[name] == shown
            values[shown] = answer[name]


def test_a_worker_runs_a_subagent(rig, connect, temporal, postgres, database):
    text = examples("scaling", "toml")[0].replace("127.0.0.1:7233", temporal.address)
    text = re.sub(r"\[store]\n.*\n", store_table(postgres.url(database)), text)
    rig.configure(text)
    worker = Worker(rig.env, rig.root)
    rig.stack.callback(worker.kill)
    host, session = connect()
    child = host.delegate(session, provider="temporal")
    assert host.ask("subagent/wait", subagentId=child)["lastAssistantMessage"] == "all done"
