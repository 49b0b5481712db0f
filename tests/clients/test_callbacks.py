import asyncio
import contextvars
import sqlite3
import sys
import threading
from types import SimpleNamespace

import anyio
import pytest

from acp_client import (
    AsyncClient,
    Blocked,
    CallHostTool,
    Client,
    Image,
    RequestFailed,
    Thought,
    Token,
    TurnFailed,
    tool,
)
from acp_protocol.values.capabilities import Definition, Experience, Memory
from acp_protocol.values.messages import Reasoning, Text, ToolUse, Usage
from support.agent import PATIENCE
from support.model import Reply, call, say
from support.rig import KEY


@tool(read_only=True)
def double(number: int) -> int:
    return number * 2


def fifty(name):
    return Reply(calls=[(name, {"number": number}) for number in range(50)])


def test_a_tool_that_goes_wrong_is_a_failed_result(rig, connect):
    def misbehave(how: str):
        if how == "exit":
            sys.exit("bye")
        return {"surrogate": "a\udcffb", "huge": "x" * (how == "huge") * 2**26}[how]

    session = connect().create_session(rig.work, tools=[misbehave])
    rig.steps = [call("misbehave", how=how) for how in ("raise", "exit", "huge", "surrogate")]
    assert session.run("go").stop_reason == "completed"
    for result, expected in zip(
        rig.last.results(), ["KeyError: 'raise'", "SystemExit: bye", "64 MiB", "a?b"], strict=True
    ):
        assert expected in result
    with pytest.raises(RequestFailed, match="64 MiB"):
        session.run("x" * 2**26)


def test_a_tool_whose_own_task_is_cancelled_does_not_end_the_connection(rig, connect):
    async def stumble():
        task = asyncio.create_task(asyncio.sleep(300))
        task.cancel()
        await task

    session = connect().create_session(rig.work, tools=[stumble, double])
    assert not session.call_tool("stumble").success
    assert session.call_tool("double", number=1).output == "2"


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_no_exception_of_a_plain_callback_ends_the_connection(rig, connect, error):
    def approve(request):
        raise error

    session = connect(approval=approve).create_session(rig.work, tools=[double])
    assert not session.call_tool("write_file", path="a", content="").success
    assert session.call_tool("double", number=1).output == "2"


def test_a_subagents_tool_can_wait_for_a_child_when_all_places_are_taken(rig, connect):
    def delegate(about: CallHostTool):
        return client.resume_session(about.session_id).start_subagent("deeper").wait().output

    rig.configure("[subagents]\nmax_active = 1\n[limits]\nhost_work_timeout_s = 20")
    client, rig.steps = connect(), [call("delegate"), say("deep answer")]
    client.create_session(rig.work, tools=[delegate]).start_subagent("go").wait()
    assert rig.last.results() == ["deep answer"]


def test_waiting_from_outside_frees_no_place(rig, connect):
    rig.configure("[subagents]\nmax_active = 1")
    client, gate = connect(), rig.gate()
    rig.steps = [gate.then(say("first"))]
    child = client.create_session(rig.work).start_subagent("go")
    gate.wait()
    grandchild = client.resume_session(child.id).start_subagent("deeper")
    waiter = threading.Thread(target=grandchild.wait)
    waiter.start()
    waiter.join(0.3)  # time for it to start, were it to
    assert len(rig.model.requests) == 1
    gate.open()
    waiter.join()


def test_a_tool_may_return_a_cursor_that_is_bound_to_its_thread(rig, connect):
    @tool(read_only=True)
    def rows(number: int):
        return sqlite3.connect(":memory:").execute("select ?", [number])

    rig.steps = [fifty("rows")]
    connect().create_session(rig.work, tools=[rows]).run("go")
    assert rig.last.results() == [f"[[{number}]]" for number in range(50)]


def test_refused_tools_change_nothing(rig, connect):
    client = connect()
    clash = tool(lambda: "mine", name="read_file")
    with pytest.raises(RequestFailed, match="read_file") as refusal:
        client.create_session(rig.work, tools=[clash])
    assert (refusal.value.reason, client.sessions()) == ("tool_name_clash", [])
    session = client.create_session(rig.work, tools=[double])
    with pytest.raises(RequestFailed):
        session.add_tools(tool(lambda number: 0, name="double"), clash)
    assert session.call_tool("double", number=4).output == "8"
    session.remove_tools("double")
    assert "double" not in [each.name for each in session.tools()]


def test_sessions_have_their_own_tools_and_children_inherit_them(rig, connect):
    def tool_saying(word):
        def whose(by: CallHostTool) -> str:
            return f"{word} {by.session_id == by.owner}"

        return whose

    client = connect()
    one, two = (client.create_session(rig.work, tools=[tool_saying(word)]) for word in ("one", "two"))
    assert [each.call_tool("whose").output for each in (one, two)] == ["one True", "two True"]
    rig.steps = [call("whose")]
    one.start_subagent("go").wait()
    assert rig.last.results() == ["one False"]


def test_fifty_blocking_tools_call_back_at_once(rig, connect):
    everyone = threading.Barrier(50, timeout=PATIENCE)

    @tool(read_only=True)
    def nested(number: int, by: CallHostTool) -> str:
        everyone.wait()
        return sessions[number].call_tool("double", number=number).output

    client = connect()
    sessions = [client.create_session(rig.work, tools=[nested, double]) for _ in range(50)]
    rig.otherwise = lambda request: (
        Reply([request.results()[0]]) if request.results() else call("nested", number=int(request.items[-1].text[-2:]))
    )
    turns = [session.start(f"{number:02}") for number, session in enumerate(sessions)]
    assert [turn.result().text for turn in turns] == [str(number * 2) for number in range(50)]


def test_async_tools_of_a_blocking_client_call_back_through_its_twin(rig, connect):
    async def right(number: int) -> str:
        return (await session.aio.call_tool("double", number=number)).output

    async def wrong() -> None:
        session.tools()

    session = connect().create_session(rig.work, tools=[right, wrong, double])
    assert session.call_tool("right", number=2).output == "4"
    assert "session.aio" in session.call_tool("wrong").output


@pytest.mark.anyio
async def test_tools_of_an_async_client_call_back(rig, launch):
    @tool(read_only=True)
    async def awaiting(number: int) -> str:
        return (await session.call_tool("double", number=number)).output

    @tool(read_only=True)
    def threaded(number: int) -> str:
        return anyio.from_thread.run(awaiting, number)

    async with AsyncClient(**launch) as client:
        session = await client.create_session(rig.work, tools=[awaiting, threaded, double])
        rig.steps = [fifty("awaiting"), fifty("threaded")]
        await session.run("go")
    assert rig.last.results() == [str(number * 2) for number in range(50)] * 2


def test_only_a_true_approval_approves(rig, connect, caplog):
    answers = [True, False, "no", None]
    session = connect(approval=lambda request: answers[int(request.arguments["path"])]).create_session(rig.work)
    rig.steps = [call("write_file", path=str(number), content="") for number in range(5)]
    session.run("go")
    assert [path.name for path in rig.work.iterdir()] == ["0"]
    assert "must be Approval" in caplog.text
    assert "IndexError" in caplog.text


def test_questions(rig, connect):
    async def choose(request):
        return request.options[1]

    rig.steps = [call("ask_user", question="Which?", options=["tea", "coffee"])]
    connect(questions=choose).create_session(rig.work).run("go")
    assert "coffee" in rig.last.results()[0]


def test_every_capability_is_a_plain_object_or_function(rig, connect):
    told = []

    class Security:
        def authorize_tool(self, request):
            return "allow"

        async def screen_input(self, request):
            return "block" if "secret" in request.text else "pass"

    class Definitions:
        def resolve(self, request):
            return Definition(request.id, "Ours.", system_prompt="DEFINED")

        def list(self, request):
            return []

        delegates_for = list

    class Ledger:
        def acquire(self, request):
            return True

        def record(self, request):
            told.append(type(request).__name__)

    class Past(Ledger):
        def recall(self, request):
            return [Experience("before", "EXPERIENCED", success=True)]

    class Memories:
        def recall(self, request):
            return [Memory("1", "RECALLED")]

        def remember(self, request):
            return "2"

        def thread_summary(self, request):
            return None

    session = connect(
        security=Security(),
        definitions=Definitions(),
        budget=Ledger(),
        experience=Past(),
        memory=Memories(),
        context=lambda request: "COMPOSED",
        model=lambda request: "lab/chosen",
        outcome=lambda request: told.append(request.tool) or "success",
        learning=lambda request: told.append(request.output),
    ).create_session(rig.work)
    rig.steps = [call("glob", pattern="*")]
    session.run("go")
    assert rig.last.body["model"] == "chosen"
    assert all(word in rig.last.text for word in ("DEFINED", "COMPOSED", "RECALLED", "EXPERIENCED"))
    assert sorted(told) == ["RecordExperience", "RecordUsage", "RecordUsage", "all done", "glob"]
    with pytest.raises(Blocked):
        session.run("a secret")


def test_a_capability_that_lacks_a_method_is_refused_before_anything_starts():
    class Half:
        def resolve(self, request): ...

    for options, message in [
        ({"definitions": Half()}, r"definitions= needs a method list\(request\), which Half"),
        ({"budget": Half()}, r"budget= needs a method acquire\(request\), which Half"),
        ({"budget": Half}, r"pass Half\(\)"),
        ({"bugdet": Half()}, "no option bugdet"),
    ]:
        with pytest.raises(TypeError, match=message), Client(command=["/nowhere"], **options):
            pass


def pieces(request):
    if request.messages[-1].__struct_config__.tag == "user":
        return [Reasoning("hm"), Reasoning("m"), ToolUse("1", "double", '{"number": 21}')]
    assert request.messages[-2].content[0] == Reasoning("hmm")
    [answer] = request.messages[-1].results
    return ["It is ", answer.content[0], Text("."), Usage(5, 2)]


async def stream(request):
    for piece in pieces(request):
        yield piece


class Served:
    def __init__(self, complete):
        self.complete = complete

    def resolve(self, request):
        return "host/ours"


@pytest.mark.parametrize("complete", [stream, lambda request: iter(pieces(request))])
def test_the_host_streams_the_model(rig, connect, complete):
    turn = connect(model=Served(complete)).create_session(rig.work, tools=[double]).start("go")
    assert "".join(each.data.text for each in turn if isinstance(each.data, Thought | Token)) == "hmmIt is 42."
    assert (turn.result().text, turn.result().usage.output_tokens >= 2) == ("It is 42.", True)
    assert not rig.model.requests


def test_a_host_model_that_returns_or_raises(rig, connect):
    replies = ["whole"]
    session = connect(model=Served(lambda request: replies.pop())).create_session(rig.work)
    assert session.run("go").text == "whole"
    with pytest.raises(TurnFailed, match="pop from empty list"):
        session.run("go")


def test_a_plain_generator_keeps_its_context_and_each_signed_thought(rig, connect):
    def complete(request):
        heard.append(request.messages)
        token = variable.set("set")
        yield from (Reasoning("o"), Reasoning("ne", "first"), Reasoning("two", "second"), "done")
        variable.reset(token)

    variable, heard = contextvars.ContextVar("variable"), []
    session = connect(model=Served(complete)).create_session(rig.work)
    assert [session.run("go").text for _ in range(2)] == ["done", "done"]
    assert heard[1][-2].content == (Reasoning("one", "first"), Reasoning("two", "second"), Text("done"))


def test_a_plain_generator_is_closed_when_its_turn_is_cancelled(rig, connect):
    def endless(request):
        try:
            while True:
                yield "more "
        finally:
            closed.set()

    closed = threading.Event()
    turn = connect(model=Served(endless)).create_session(rig.work).start("go")
    next(each for each in turn if isinstance(each.data, Token))
    turn.cancel()
    assert closed.wait(PATIENCE)


def test_a_key_in_a_hosts_exception_is_not_stored(rig, connect):
    session = connect(model=Served(lambda request: {}[KEY])).create_session(rig.work)
    with pytest.raises(TurnFailed, match="redacted"):
        session.run("go")
    assert KEY.encode() not in rig.stored()


def test_a_capability_needs_only_the_methods_that_it_cares_about(rig, connect):
    used = []
    security, budget = SimpleNamespace(authorize_tool=lambda _: "deny"), SimpleNamespace(record=used.append)
    rig.steps = [call("glob", pattern="*")]
    result = connect(security=security, budget=budget).create_session(rig.work).run("go")
    assert (result.output, len(result.denied), len(used)) == ("all done", 1, 2)


def test_a_tools_images_reach_the_model_and_a_false_one_fails_the_call(rig, connect):
    dot = Image("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==", "")
    results = [["Sales", dot], dot, Image("bm8=", "image/png")]
    session = connect().create_session(rig.work, tools=[tool(lambda: results.pop(0), name="plot")])
    rig.steps = [call("plot")]
    session.run("go")
    assert rig.last.results()[0].startswith("Sales")
    assert f"data:image/png;base64,{dot.data}".encode() in rig.last.raw
    assert session.call_tool("plot").images == (Image(dot.data, "image/png"),)
    assert not session.call_tool("plot").success


def test_resuming_an_open_session_replaces_tools_of_the_same_name(rig, connect):
    client = connect()
    session = client.create_session(rig.work, tools=[tool(lambda: "old", name=name) for name in "ab"])
    client.resume_session(session.id, tools=[tool(lambda: "new", name="a")])
    assert [session.call_tool(name).output for name in "ab"] == ["new", "old"]
    with pytest.raises(RequestFailed, match="already a tool called 'shell'"):
        client.resume_session(session.id, tools=[tool(lambda: "", name="shell")])


def test_a_gate_with_a_misspelt_method_is_refused(connect):
    gate = SimpleNamespace(authorise_tool=lambda _: "deny", screen_input=lambda _: "pass")
    with pytest.raises(TypeError, match="no method authorize_tool, and has authorise_tool"):
        connect(security=gate)
