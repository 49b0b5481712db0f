"""Approvals that carry a reason or other arguments, and those that a host answers later."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agent import Refused, until
from support.host import Host
from support.model import Reply, call, say
from support.rig import APIS

DEFER = {"approval/request": lambda _: {"defer": True}}
TOUCH = call("shell", command="echo ran >> log")


def fresh(rig):
    host = rig.spawn(kind=Host)
    host.handlers = {"host/approval/request": DEFER["approval/request"]}
    host.ask("initialize", sdkVersion=1, capabilities=["approval"])
    return host


def pause(rig, connect, *steps, **options):
    """Run a turn until it stops for approval, end its process, and return the session and the request."""
    host, session = connect(DEFER, **options)
    rig.steps = list(steps)
    assert host.turn(session)["stopReason"] == "awaiting_approval"
    host.kill()
    return session, host.params("host/approval/request")[0]


def answer(host, request, **params):
    turn = host.ask("approval/answer", approvalId=request["approvalId"], **params)["turnId"]
    return host.ask("turn/wait", sessionId=request["rootSessionId"], turnId=turn)


@pytest.mark.parametrize("api", APIS)
def test_another_process_goes_on_from_the_call(rig, connect, api):
    rig.configure(api=api)
    read = ("read_file", {"path": str(rig.file("a", "a heron"))})
    session, request = pause(rig, connect, Reply(calls=[read, *TOUCH.calls, ("read_file", {"path": "log"})]))
    assert (request["rootSessionId"], (rig.work / "log").exists()) == (session, False)
    host = fresh(rig)
    assert host.ask("approval/list")["approvals"] == [request]
    assert answer(host, request, approved=True)["stopReason"] == "completed"
    first, _, last = rig.last.results()
    assert ("a heron" in first, "ran" in last, len(rig.model.requests)) == (True, True, 2)
    assert host.ask("approval/list")["approvals"] == []


def test_of_racing_answers_one_counts(rig, connect, any_store):
    _, request = pause(rig, connect, TOUCH)

    def attempt(host):
        try:
            return answer(host, request, approved=True)["stopReason"]
        except Refused as refusal:
            return refusal.reason

    with ThreadPoolExecutor() as pool:
        outcomes = sorted(pool.map(attempt, [fresh(rig) for _ in range(3)]))
    assert outcomes == ["completed", "unknown_approval", "unknown_approval"]
    assert (rig.work / "log").read_text() == "ran\n"


def test_a_rejection_gives_its_reason_even_if_the_mode_now_allows_the_call(rig, connect):
    session, request = pause(rig, connect, TOUCH)
    host, _ = connect(resume=session)
    host.ask("session/configure", sessionId=session, mode="full")
    answer(host, request, approved=False, reason="use the staging log")
    assert "use the staging log" in rig.last.results()[0]
    assert not (rig.work / "log").exists()


def test_the_gate_is_asked_again(rig, connect):
    session, request = pause(rig, connect, TOUCH)
    host, _ = connect(resume=session)
    host.ask("session/configure", sessionId=session, mode="plan")
    answer(host, request, approved=True)
    assert not (rig.work / "log").exists()


def test_a_file_that_changed_meanwhile_is_not_overwritten(rig, connect):
    path = rig.file("a", "old")
    _, request = pause(rig, connect, call("read_file", path="a"), call("write_file", path="a", content="new"))
    path.write_text("typed since")
    answer(fresh(rig), request, approved=True)
    assert path.read_text() == "typed since"


def test_an_approval_does_not_cover_a_path_that_now_leads_elsewhere(rig, connect):
    _, request = pause(rig, connect, call("write_file", path="out/a", content="new"))
    (rig.root / "elsewhere").mkdir()
    (rig.work / "out").symlink_to(rig.root / "elsewhere")
    assert answer(fresh(rig), request, approved=True)["stopReason"] == "awaiting_approval"
    assert not (rig.root / "elsewhere/a").exists()


@pytest.mark.parametrize("deferred", [True, False])
@pytest.mark.parametrize(("path", "is_written"), [("b", True), ("denied", False)])
def test_changed_arguments_pass_the_gate_and_the_model_is_told(rig, connect, deferred, path, is_written):
    rig.configure('[permissions]\ndeny = ["edit: denied"]\n')
    changed = {"approved": True, "arguments": {"path": path, "content": "mine"}}
    write = call("write_file", path="a", content="theirs")
    if deferred:
        _, request = pause(rig, connect, write)
        answer(fresh(rig), request, **changed)
    else:
        host, session = connect({"approval/request": lambda _: changed})
        rig.steps = [write]
        host.turn(session)
        assert host.log(session, "ApprovalAnswered")[0]["approval"] == changed
    assert [each.name for each in rig.work.iterdir()] == [path] * is_written
    assert ("changed the arguments" in rig.last.results()[0]) == is_written


def test_calls_that_overlap_are_answered_one_by_one(rig, connect):
    paths = [rig.root / "one", rig.root / "two"]
    for path in paths:
        path.write_text(f"text of {path.name}")
    session, _ = pause(rig, connect, Reply(calls=[("read_file", {"path": str(path)}) for path in paths]))
    host = fresh(rig)
    one, two = host.ask("approval/list", sessionId=session)["approvals"]
    assert answer(host, two, approved=True)["stopReason"] == "awaiting_approval"
    assert answer(host, one, approved=True)["stopReason"] == "completed"
    assert ["text of one" in rig.last.results()[0], "text of two" in rig.last.results()[1]] == [True, True]
    assert not host.params("host/approval/request")


@pytest.mark.parametrize("method", ["turn/start", "turn/cancel", "session/undo"])
def test_going_on_without_an_answer_withdraws_the_request(rig, connect, method):
    session, request = pause(rig, connect, TOUCH)
    host, _ = connect(resume=session)
    host.ask(method, sessionId=session, **({"input": "never mind"} if method == "turn/start" else {}))
    assert host.turn(session)["stopReason"] == "completed"
    assert host.refusal("approval/answer", approvalId=request["approvalId"], approved=True).reason == "unknown_approval"
    assert (host.ask("approval/list")["approvals"], (rig.work / "log").exists()) == ([], False)


def test_a_typed_turn_stays_typed(rig, connect):
    host, session = connect(DEFER)
    rig.steps = [TOUCH, say('{"n": 1}')]
    host.turn(session, outputSchema={"type": "object"})
    assert answer(host, host.params("host/approval/request")[0], approved=True)["structured"] == {"n": 1}


def answer_all(rig, session):
    """Approve each request from a new process, and return their tools and the last result."""
    tools = []
    while waiting := (host := fresh(rig)).ask("approval/list", sessionId=session)["approvals"]:
        tools.append(waiting[-1]["tool"])
        result = answer(host, waiting[-1], approved=True)
        host.kill()
    return tools, result


@pytest.mark.parametrize("isolated", [False, True])
def test_a_subagent_stops_with_its_parent_and_goes_on_in_another_process(rig, connect, isolated):
    write = call("write_file", path="a", content="a")
    session, request = pause(rig, connect, call("subagent", prompt="work", isolated=isolated), write, TOUCH)
    assert request["rootSessionId"] == session != request["sessionId"]
    tools, result = answer_all(rig, session)
    assert tools == ["write_file", "shell", *["merge_subagent"] * isolated]
    assert (result["stopReason"], len(result["changes"]), len(rig.model.requests)) == ("completed", 2, 5)
    assert "It changed: a (added), log (added)" in rig.last.results()[0]
    assert (rig.work / "log").read_text() == "ran\n"
    connect(resume=session)[0].ask("session/undo", sessionId=session)
    assert list(rig.work.iterdir()) == []


def test_a_script_stops_at_the_call_and_repeats_none_when_it_goes_on(rig, connect):
    code = """
import asyncio
await shell(command="echo ran >> log")
print(await asyncio.gather(subagent(prompt="one"), subagent(prompt="two")))
"""
    rig.otherwise = lambda request: say("finished") if request.results() else TOUCH
    session, _ = pause(rig, connect, call("run_code", code=code))
    tools, result = answer_all(rig, session)
    assert (tools, result["stopReason"], (rig.work / "log").read_text()) == (["shell"] * 3, "completed", "ran\n" * 3)
    assert (rig.last.results()[0].count("has finished"), len(rig.model.requests)) == (2, 6)


def test_the_model_is_told_that_an_abandoned_script_ran_in_part(rig, connect):
    session, _ = pause(rig, connect, call("run_code", code="await shell(command='touch a')"))
    host, _ = connect(resume=session)
    host.turn(session)
    assert ("ran only in part" in rig.last.results()[0], host.ask("approval/list")["approvals"]) == (True, [])


def test_a_hosts_subagent_says_that_it_waits_for_an_answer_from_any_process(rig, connect):
    host, session = connect(DEFER)
    rig.steps = [TOUCH]
    child, other = host.delegate(session, "work"), fresh(rig)
    assert "waits here" in until(lambda: host.events("Notice"))[0]["message"]
    [request] = other.ask("approval/list")["approvals"]
    other.ask("approval/answer", approvalId=request["approvalId"], approved=True)
    assert host.ask("subagent/wait", subagentId=child)["stopReason"] == "completed"
    assert (rig.work / "log").read_text() == "ran\n"


def test_a_hosts_tool_can_need_approval_in_every_mode(rig, connect):
    handlers = {"approval/request": lambda _: {"approved": False}, "tool/call": lambda _: {"success": True}}
    host, session = connect(handlers, mode="full")
    tool = {"name": "refund", "description": "Refund", "inputSchema": {"type": "object"}, "needsApproval": True}
    host.ask("tool/register", sessionId=session, tools=[tool])
    rig.steps = [call("refund")]
    host.turn(session)
    assert (len(host.params("host/approval/request")), host.params("host/tool/call")) == (1, [])


def test_the_lines_around_an_edit_of_a_secret_file_are_never_stored(rig, connect):
    before = "DB_PASSWORD=heron-4kT9vB2x\nDEBUG=1\n"
    path = rig.file(".env", before)
    session, _ = pause(rig, connect, call("edit_file", path=".env", old_text="DEBUG=1", new_text="DEBUG=0"))
    host = fresh(rig)
    [request] = host.ask("approval/list")["approvals"]
    assert "DEBUG=0" in request["reason"]
    answer(host, request, approved=True)
    assert ("DEBUG=0" in path.read_text(), b"heron" in rig.stored()) == (True, False)
    host.ask("session/undo", sessionId=session)
    assert path.read_text() == before
