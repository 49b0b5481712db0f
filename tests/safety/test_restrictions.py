"""A restriction is understood or refused, and never fails open."""

import resource
import threading

import pytest

from support.model import Reply, call, say
from support.rig import KEY

TOUCH = call("shell", command="touch made")
SKILL = "---\ndescription: Review\ndisallowed-tools: Bash, Write\n---\nReview it."


@pytest.mark.parametrize("name", ["Bash", "bash", "SHELL", "Bash(rm *)", "shell"])
def test_a_filter_denies_a_tool_by_any_of_its_names(rig, connect, name):
    host, session = connect(mode="full", toolFilter={"deny": [name]})
    rig.steps = [TOUCH]
    assert host.turn(session)["stopReason"] == "completed"
    assert not (rig.work / "made").exists()


@pytest.mark.parametrize("tool_filter", [{"deny": ["terminal"]}, {"deny": ["Bash*"]}, {"allow": ["shell", "Read"]}])
def test_a_filter_with_a_name_that_stands_for_no_tool_is_refused(rig, connect, tool_filter):
    host, session = connect(mode="full", toolFilter=tool_filter)
    assert host.turn(session)["error"]["reason"] == "unknown_tool"
    refusal = host.refusal("tool/call", sessionId=session, name="shell", arguments={"command": "touch made"})
    assert (refusal.reason, rig.model.requests) == ("unknown_tool", [])


def test_a_filter_may_name_a_tool_that_comes_or_goes_later(connect):
    host, session = connect(toolFilter={"deny": ["deploy", "ask_user", "mcp__down__delete"]})
    host.ask("tool/register", sessionId=session, tools=[{"name": "deploy", "description": "", "inputSchema": {}}])
    assert host.turn(session)["stopReason"] == "completed"
    host.ask("tool/unregister", sessionId=session, names=["deploy"])
    assert host.turn(session)["stopReason"] == "completed"


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("turn/start", {"input": "go", "mode": "plan"}),
        ("session/resume", {"toolFilter": {"deny": ["shell"]}}),
        ("session/fork", {"maxSteps": 1}),
        ("session/configure", {"disallowedTools": ["shell"]}),
        ("session/configure", {"mcpServers": []}),
        ("subagent/start", {"provider": "spawn", "prompt": "go", "readOnly": True}),
    ],
)
def test_an_unknown_param_that_would_restrict_is_refused(connect, method, params):
    host, session = connect()
    refusal = host.refusal(method, sessionId=session, _meta={}, **params)
    assert f"there is no param `{[*params][-1]}`" in refusal.message


def test_a_loaded_skills_disallowed_tools_bind_its_turn_and_its_subagents(rig, connect):
    rig.file(".claude/skills/review/SKILL.md", SKILL)
    host, session = connect(mode="full")
    rig.steps = [call("skill", name="review"), TOUCH, call("subagent", prompt="help"), TOUCH]
    host.turn(session)
    assert not (rig.work / "made").exists()
    rig.steps = [TOUCH]
    host.turn(session)
    assert (rig.work / "made").exists()


def test_a_skill_that_the_user_calls_binds_too(rig):
    rig.file(".claude/skills/review/SKILL.md", SKILL)
    (result,) = rig.turn(*rig.open("full"), TOUCH, text="/review now")
    assert result == "Permission denied: this session may not use shell"


def test_run_does_not_resume_a_subagent_by_itself(rig, connect):
    host, session = connect(mode="plan")
    child = host.delegate(session)
    host.ask("subagent/wait", subagentId=child)
    rig.steps = [TOUCH]
    resumed = rig.command("run", "--resume", child, "--mode", "full", "go")
    assert (resumed.returncode, (rig.work / "made").exists()) == (1, False)
    assert "subagent" in resumed.stderr


def test_a_title_passes_the_gate(rig):
    editor, session = rig.open()
    assert editor.ask("session/set_title", sessionId=session, title=f"{'x' * 65} {KEY}")["title"].endswith("[redacted]")
    assert KEY[:14].encode() not in rig.stored()


def test_an_output_schema_and_a_host_tools_description_pass_the_gate(rig, connect):
    host, session = connect()
    assert host.refusal("turn/start", sessionId=session, input="go", outputSchema={"title": KEY}).reason == "blocked"
    host.ask("tool/register", sessionId=session, tools=[{"name": "pay", "description": KEY, "inputSchema": {}}])
    host.turn(session)
    assert KEY not in str(rig.last.body)
    assert KEY.encode() not in rig.stored()


def test_children_whose_host_tools_wait_for_other_children_do_not_deadlock(rig, connect):
    rig.configure("[subagents]\nmax_active = 3\n")
    together = threading.Barrier(3)

    def research(_):
        together.wait()
        return {
            "success": True,
            "output": host.ask("subagent/wait", subagentId=host.delegate(session, "LEAF"))["stopReason"],
        }

    def script(request):
        if "LEAF" in request.text or request.results():
            return say("".join(request.results()) or "leaf")
        return call("research") if "MIDDLE" in request.text else Reply(calls=[("subagent", {"prompt": "MIDDLE"})] * 3)

    host, session = connect({"tool/call": research})
    host.ask("tool/register", sessionId=session, tools=[{"name": "research", "description": "", "inputSchema": {}}])
    rig.otherwise = script
    assert host.turn(session)["text"].count("completed") == 3


def test_many_searches_at_once_fit_in_few_descriptors(rig, connect):
    rig.file("a.txt", "hello\n")
    host, session = connect()
    resource.prlimit(host.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    rig.steps = [Reply(calls=[("grep", {"pattern": "hello"})] * 150)]
    host.turn(session)
    assert rig.last.results() == ["a.txt:1:hello"] * 150
