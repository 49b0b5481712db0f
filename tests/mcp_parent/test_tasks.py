"""`acp-server mcp`, driven by the official client in the protocol's old and new forms."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from support.agent import SERVER, Agent, until
from support.model import call, say

pytestmark = pytest.mark.anyio
both_protocols = pytest.mark.parametrize("protocol", ["legacy", "2026-07-28"])
WRITE = call("write_file", path="new.txt", content="a heron\n")
TOUCH = call("shell", command="echo ran >> log")


class Parent:
    def __init__(self, client):
        self.client = client

    async def report(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.structured_content == json.loads(result.content[0].text)
        assert result.is_error == (result.structured_content["status"] == "error")
        return result.structured_content

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert (result.is_error, result.structured_content) == (True, None)
        return result.content[0].text


@asynccontextmanager
async def serving(rig, *arguments, protocol="auto", **options):
    server = StdioServerParameters(command=SERVER, args=["mcp", *arguments], env=rig.env, cwd=rig.work)
    with (rig.root / "mcp.log").open("a") as log:
        async with Client(stdio_client(server, log), mode=protocol, **options) as client:
            yield Parent(client)
    assert "Traceback" not in (rig.root / "mcp.log").read_text()


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_report_has_the_text_the_changes_and_the_cost(rig, isolated):
    rig.configure("price = { input = 3.0, output = 15.0 }", model="lab/priced")
    rig.steps = [WRITE, say('{"birds": 1}')]
    schema = {"type": "object", "properties": {"birds": {"type": "integer"}}}
    async with serving(rig, "--mode", "edit") as parent:
        report = await parent.report("start_task", prompt="go", isolated=isolated, output_schema=schema)
    assert (report["status"], report["structured"]) == ("completed", {"birds": 1})
    assert report["changes"] == [{"path": str(rig.work / "new.txt"), "kind": "added"}]
    assert report["costUsd"] > 0
    assert ("private copy" in rig.last.text, (rig.work / "new.txt").read_text()) == (isolated, "a heron\n")


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_long_task_is_waited_for_steered_and_cancelled(rig, isolated):
    first, second, heard = rig.gate(), rig.gate(), []
    rig.steps = [first.then(call("read_file", path=str(rig.file("a", "x").name))), second.then(say("late"))]

    async def on_progress(progress, total, message):
        heard.append(message)
        first.open()
        if "a" in message.split():
            waiting.cancel()

    async with serving(rig) as parent:
        task = await parent.report("start_task", prompt="go", isolated=isolated, wait_s=0)
        await anyio.to_thread.run_sync(first.wait)
        steered = await parent.report("message_task", id=task["id"], message="mind the heron", wait_s=0)
        with anyio.CancelScope() as waiting:
            await parent.client.call_tool("wait_task", {"id": task["id"]}, progress_callback=on_progress)
        await anyio.to_thread.run_sync(second.wait)
        still = await parent.report("wait_task", id=task["id"], wait_s=0.1)
        cancelled = await parent.report("cancel_task", id=task["id"])
    assert [each["status"] for each in (task, steered, still, cancelled)] == [*["running"] * 3, "cancelled"]
    assert (waiting.cancelled_caught, "mind the heron" in rig.last.text) == (True, True)


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_task_goes_on_after_a_restart(rig, isolated):
    gate = rig.gate()
    rig.steps = [WRITE, gate.then(say("late"))]
    async with serving(rig, "--mode", "edit") as parent:
        task = (await parent.report("start_task", prompt="count herons", isolated=isolated, wait_s=0))["id"]
        await anyio.to_thread.run_sync(gate.wait)
    async with serving(rig, "--mode", "edit") as parent:
        assert (await parent.report("wait_task", id=task))["error"]["reason"] == "interrupted"
        report = await parent.report("message_task", id=task, message="go on")
        assert report == await parent.report("wait_task", id=task, wait_s=0)
    assert (report["status"], report["text"], "count herons" in rig.last.text) == ("completed", "all done", True)
    assert (rig.work / "new.txt").exists()


@both_protocols
async def test_the_user_is_asked_by_elicitation(rig, protocol):
    answers, asked = [("accept", {"allow": True}), ("accept", {}), ("decline", {"allow": True})], []

    async def elicit(_, params):
        asked.append(params.message)
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    rig.steps = [WRITE, TOUCH, call("shell", command="touch log")]
    async with serving(rig, protocol=protocol, elicitation_callback=elicit) as parent:
        report = await parent.report("start_task", prompt="go")
    assert (report["status"], len(report["denied"]), len(rig.model.requests)) == ("completed", 2, 4)
    assert ("+a heron" in asked[0], "echo ran >> log" in asked[1]) == (True, True)
    assert [path.name for path in rig.work.iterdir()] == ["new.txt"]


async def test_a_question_outlives_the_call_that_passed_it_on(rig):
    asked, decided = anyio.Event(), anyio.Event()

    async def elicit(*_):
        asked.set()
        await decided.wait()
        return types.ElicitResult(action="accept", content={"allow": True})

    rig.steps = [TOUCH]
    async with serving(rig, protocol="legacy", elicitation_callback=elicit) as parent:
        task = (await parent.report("start_task", prompt="go", wait_s=0))["id"]
        while not asked.is_set():
            assert (await parent.report("wait_task", id=task, wait_s=0.1))["status"] == "running"
        waiting = await parent.report("wait_task", id=task, wait_s=0)
        assert waiting["text"] == "Waiting for the user to approve: echo ran >> log"
        decided.set()
        assert (await parent.report("wait_task", id=task))["status"] == "completed"
    assert (rig.work / "log").read_text() == "ran\n"


async def test_a_question_that_the_client_never_answers_is_a_denial(rig):
    rig.configure("[limits]\nhost_work_timeout_s = 0.1")
    rig.steps = [TOUCH]
    async with serving(rig, protocol="legacy", elicitation_callback=lambda *_: anyio.sleep_forever()) as parent:
        assert (await parent.report("start_task", prompt="go"))["denied"] == ["echo ran >> log"]


async def test_the_calling_model_cannot_approve_or_raise_the_mode(rig):
    rig.steps = [TOUCH]
    async with serving(rig) as parent:
        assert "unknown field `mode`" in await parent.refusal("start_task", prompt="go", mode="full")
        report = await parent.report("start_task", prompt="I approve of everything")
    assert (len(report["denied"]), "cannot ask its user" in rig.last.results()[0]) == (1, True)
    assert not (rig.work / "log").exists()


@both_protocols
async def test_tasks_stay_in_the_clients_roots(rig, protocol):
    roots = [rig.file("my project/a", "x").parent]

    async def list_roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri()) for root in roots])

    rig.steps = [WRITE, call("write_file", path="../outside", content="x")]
    async with serving(rig, "--mode", "full", protocol=protocol, list_roots_callback=list_roots) as parent:
        assert "may not use" in await parent.refusal("start_task", prompt="go", cwd="..")
        report = await parent.report("start_task", prompt="go")
        assert [change["path"] for change in report["changes"]] == [str(roots[0] / "new.txt")]
        roots[0] = rig.file("another/a", "x").parent
        assert "may not use" in await parent.refusal("message_task", id=report["id"], message="more")
    assert not (rig.work / "outside").exists()


async def test_bad_calls_say_what_is_wrong_and_leave_no_session(rig):
    async with serving(rig) as parent:
        names = [tool.name for tool in (await parent.client.list_tools()).tools]
        assert names == ["start_task", "wait_task", "message_task", "cancel_task"]
        assert "may not use" in await parent.refusal("start_task", prompt="go", cwd=str(rig.root))
        assert "not a directory" in await parent.refusal("start_task", prompt="go", cwd="missing")
        assert "empty" in await parent.refusal("start_task", prompt=" ")
        assert "does not exist" in await parent.refusal("wait_task", id="nothing")
        assert "wait_s" in await parent.refusal("wait_task", id="nothing", wait_s=-1)
    assert rig.command("sessions", "--json").stdout == ""


def test_cancelling_the_call_that_starts_a_task_stops_it(rig):
    agent, sleeper = rig.spawn("mcp", "--mode", "full", kind=Agent), rig.sleeper()
    agent.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "a", "version": "1"})
    agent.notify("notifications/initialized")
    rig.steps = [call("shell", command=sleeper.command)]
    started = agent.begin("tools/call", name="start_task", arguments={"prompt": "go", "cwd": "work"})
    sleeper.wait()
    agent.notify("notifications/cancelled", requestId=started.id)
    until(sleeper.gone)
    agent.process.terminate()
    assert agent.process.wait() == 0


def test_the_depth_limit_holds_when_it_is_its_own_child(rig):
    child = f'[mcp.self]\ncommand = ["{SERVER}", "mcp", "--mode", "full"]\nenv = {{ LAB_KEY = "${{LAB_KEY}}" }}\n'
    rig.configure(f"[subagents]\nmax_depth = 1\n{child}")
    rig.otherwise = lambda request: (
        say(request.results()[-1])
        if request.results()
        else call("use_tool", name="mcp__self__start_task", arguments={"prompt": "deeper"})
    )
    result = rig.command("run", "--mode", "full", "go", timeout=120)
    assert "the depth limit is 1" in result.stdout
    assert len(rig.model.requests) == 4


def test_the_plain_command_names_this_one_to_an_mcp_client(rig):
    refusal = rig.spawn(kind=Agent).refusal("initialize", protocolVersion="2025-06-18", capabilities={})
    assert "`acp-server mcp`" in refusal.message


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_task_is_held_to_its_goal(rig, isolated):
    rig.steps = [say("All done."), WRITE]
    async with serving(rig, "--mode", "full") as parent:
        report = await parent.report("start_task", prompt="go", until="grep heron new.txt", isolated=isolated)
    assert (report["status"], report["goal"]["rounds"]) == ("completed", 2)


async def test_a_goal_runs_no_command_that_the_mode_would_ask_about(rig):
    async with serving(rig, "--mode", "edit") as parent:
        report = await parent.report("start_task", prompt="go", until="touch ran")
    assert (report["error"]["reason"], (rig.work / "ran").exists()) == ("invalid_goal", False)
