import gc
import json
import pickle
from typing import Annotated, Any

import anyio
import pytest
from pydantic import BaseModel, WithJsonSchema, field_validator

from acp_client import (
    Approval,
    AsyncClient,
    Finished,
    Notice,
    RequestFailed,
    SubagentFinished,
    SubagentStarted,
    Token,
    ToolCall,
    ToolFilter,
    TurnFailed,
    UnknownSession,
    events,
)
from support.agent import PATIENCE, SERVER, until
from support.model import Reply, call, say


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def check(cls, number):
        assert number % 2 == 0, "it is odd"
        return number


def text_of(heard, session_id):
    return "".join(each.data.text for each in heard if isinstance(each.data, Token) and each.session_id == session_id)


def test_each_turn_has_its_own_events_from_first_to_last(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [Reply(["one ", "two"]), say("three")]
    first, second = session.start("a"), session.start(["b", "c"])
    for turn, text in ((second, "three"), (first, "one two")):
        heard = list(turn)
        assert {each.data.run for each in heard} == {turn.id}
        assert "Started" in [type(each.data).__name__ for each in heard]
        assert isinstance(heard[-1].data, Finished)
        assert text_of(heard, session.id) == turn.result().output == text


def test_a_loop_can_be_left_and_taken_up_again(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [call("glob", pattern="*"), say("done")]
    turn = session.start("go")
    assert any(isinstance(each.data, ToolCall) for each in turn)
    assert turn.result().usage.total == 220
    rest = list(turn)
    assert text_of(rest, session.id) == "done"
    assert not any(isinstance(each.data, ToolCall) for each in rest)


def test_unread_events_are_bounded_and_the_gap_is_marked(rig, connect, monkeypatch):
    monkeypatch.setattr(events, "BACKLOG_BYTES", 1000)
    rig.steps = [call("glob", pattern=f"*{number}") for number in range(10)]
    turn = connect().create_session(rig.work).start("go")
    assert turn.result().text == "all done"
    heard = [each.data for each in turn]
    assert len(heard) < 15
    assert isinstance(heard[0], Notice)
    assert "dropped" in heard[0].message
    assert isinstance(heard[-1], Finished)


def test_typed_output_and_the_ways_it_fails(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [say('[{"number": 2}]'), *[say('{"number": 3}')] * 3, Reply(["no such model"], status=404)]
    assert session.run("go", output=list[Even]).output == [Even(number=2)]
    odd = session.run("go", output=Even)
    with pytest.raises(TurnFailed, match="it is odd") as failure:
        _ = odd.output
    assert (failure.value.reason, failure.value.result.text) == ("invalid_output", '{"number": 3}')
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (str(copy), copy.reason, copy.result) == (str(failure.value), "invalid_output", odd)
    with pytest.raises(TurnFailed, match="no such model"):
        session.run("go")


@pytest.mark.parametrize("in_subagent", [False, True])
def test_a_failed_validation_goes_back_to_the_model(rig, connect, in_subagent):
    session = connect().create_session(rig.work)
    rig.steps = [say('{"number": 3}'), say('{"number": 4}')]
    result = session.start_subagent("go", output=Even).wait() if in_subagent else session.run("go", output=Even)
    assert (result.output, result.usage.input_tokens) == (Even(number=4), 200)
    assert "it is odd" in rig.last.items[-1].text


def test_a_started_turn_is_corrected_once_and_behind_later_turns(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [say('{"number": 3}'), say("something else"), say('{"number": 4}')]
    turn = session.start("go", output=Even)
    assert session.run("and now?").output == "something else"
    assert (turn.result().output, turn.result().output, len(rig.model.requests)) == (Even(number=4), Even(number=4), 3)
    assert '{"number": 3} is not valid' in rig.last.items[-1].text


def test_a_type_may_be_named_after_the_turn_has_started(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [say("7"), say("```json\nnull\n```")]
    assert session.turn(session.start("go").id, output=int | None).result().output == 7
    assert session.run("go", output=int | None).output is None


def test_a_json_schema_of_ones_own(rig, connect):
    session, schema = connect().create_session(rig.work), {"type": "object", "required": ["a"]}
    with pytest.raises(TypeError, match="WithJsonSchema"):
        session.run("go", output=schema)
    rig.steps = [say("{}"), say('{"a": 1}')]
    assert session.run("go", output=Annotated[Any, WithJsonSchema(schema)]).output == {"a": 1}


def test_steer_inject_and_cancel(rig, connect):
    session = connect().create_session(rig.work)
    first, second = rig.gate(), rig.gate()
    rig.steps = [first.then(say("one")), second.then(say("never"))]
    turn = session.start("go")
    first.wait()
    turn.inject("by the way")
    turn.steer("and then")
    first.open()
    second.wait()
    assert "by the way" in rig.last.text
    assert "and then" in rig.last.text
    queued = session.start("next")
    turn.cancel()
    assert (turn.result().stop_reason, queued.result().stop_reason) == ("cancelled", "completed")
    with pytest.raises(TurnFailed, match="cancelled"):
        _ = turn.result().output
    assert session.turn(session.steer("once more")).result().text == "all done"


def test_sessions_outlive_the_client(rig, connect):
    session = connect(tenant="acme").create_session(rig.work, system_prompt="Be brief.")
    rig.steps = [say("first")]
    session.run("remember 7", idempotency_key="once")
    assert session.configure(title="Numbers", mode="plan").mode == "plan"
    log = session.events()
    assert session.events(after_seq=log[0]["seq"]) == log[1:]
    session.close()

    client = connect(tenant="acme")
    assert [(each.session_id, each.title) for each in client.sessions(rig.work)] == [(session.id, "Numbers")]
    session = client.resume_session(session.id)
    again = session.start("remember 7", idempotency_key="once")
    assert (list(again), again.result().text, len(rig.model.requests)) == ([], "first", 1)
    fork = session.fork()
    session.delete()
    fork.run("what was it?")
    assert "remember 7" in rig.last.text
    with pytest.raises(UnknownSession, match=session.id):
        client.resume_session(session.id)
    assert connect().sessions() == []


def test_undo_and_compact(rig, connect):
    session = connect().create_session(rig.work, mode="edit")
    rig.steps = [call("write_file", path="a.txt", content="a")]
    turn = session.start("write")
    turn.result()
    assert session.undo().turn_id == turn.id
    assert not (rig.work / "a.txt").exists()
    rig.otherwise = Reply(["noted"], usage=(20_000, 10))
    for _ in range(3):
        session.run("many words " * 2000)
    compacted = session.compact()
    assert compacted.tokens_after < compacted.tokens_before


def test_a_turn_carries_its_childrens_events(rig, connect):
    session = connect().create_session(rig.work)
    rig.steps = [call("subagent", prompt="child"), call("subagent", prompt="grandchild"), *map(say, "cba")]
    heard = list(session.start("go"))
    family = [session.id, *(each.data.subagent for each in heard if isinstance(each.data, SubagentStarted))]
    assert [text_of(heard, member) for member in family] == ["a", "b", "c"]
    assert (heard[-1].session_id, type(heard[-1].data)) == (session.id, Finished)


def test_subagents(rig, connect):
    client = connect()
    session = client.create_session(rig.work)
    assert {"spawn", "fork"} <= {each.name for each in client.subagent_providers()}
    gate, heard = rig.gate(), client.watch()
    rig.steps = [say('{"number": 4}'), gate.then(say("never")), say("again")]
    typed = session.start_subagent("count", output=Even)
    assert typed.wait().output == Even(number=4)
    assert next(each.data for each in heard if isinstance(each.data, SubagentFinished)).subagent == typed.id
    slow = session.start_subagent("think")
    gate.wait()
    slow.cancel()
    assert slow.wait().stop_reason == "cancelled"
    assert {each.subagent_id for each in session.subagents()} == {typed.id, slow.id}
    session.close()

    resumed = connect().resume_subagent(slow.id)
    resumed.send("go on")
    assert resumed.wait().output == "again"


@pytest.mark.anyio
async def test_async_turns_and_a_cancelled_run(rig, launch):
    gate = rig.gate()
    rig.steps = [gate.then(say("never")), say("second")]
    async with AsyncClient(**launch) as client:
        session = await client.create_session(rig.work)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.run, "go")
            await anyio.to_thread.run_sync(gate.wait)
            tasks.cancel_scope.cancel()
        turn = await session.start("again")  # it would wait behind a turn that was still running
        assert text_of([each async for each in turn], session.id) == (await turn.result()).text == "second"


@pytest.mark.anyio
async def test_a_run_that_is_interrupted_before_its_turn_has_an_id_ends_that_turn(rig, launch):
    rig.otherwise = rig.gate().then(say("too late"))
    async with AsyncClient(**launch) as client:
        session = await client.create_session(rig.work)
        with anyio.CancelScope() as scope:
            scope.cancel()
            await session.run("go")
        with anyio.fail_after(PATIENCE / 2):
            while not (ended := [event for event in await session.events() if event["type"] == "TurnFinished"]):
                await anyio.sleep(0.005)
    assert ended[0]["stopReason"] == "cancelled"


def test_two_readers_each_get_all_of_a_turn(rig, connect):
    gate = rig.gate()
    rig.steps = [call("glob", pattern="*"), gate.then(say("done"))]
    turn = connect().create_session(rig.work).start("go")
    first, second = iter(turn), iter(turn)
    starts = next(first), next(second)
    gate.open()
    assert [starts[0], *first] == [starts[1], *second] == list(turn)
    assert text_of(turn, turn.aio.session_id) == "done"


@pytest.mark.anyio
async def test_async_readers_each_get_all_and_one_that_timed_out_can_go_on(rig, launch):
    gate, read = rig.gate(), []
    rig.steps = [gate.then(say("done"))]
    async with AsyncClient(**launch) as client:
        turn = await (await client.create_session(rig.work)).start("go")
        with anyio.CancelScope() as scope:
            async for event in turn:
                read.append(event)
                scope.cancel()
        rest, other = aiter(turn), aiter(turn)
        gate.open()
        assert read + [event async for event in rest] == [event async for event in other]


def test_a_subagents_events_are_those_of_its_latest_work(rig, connect):
    client = connect()
    rig.steps = [say("first"), say("second")]
    child = client.create_session(rig.work).start_subagent("go")
    heard = list(child)
    assert (type(heard[0].data), type(heard[-1].data)) == (SubagentStarted, SubagentFinished)
    assert text_of(heard, child.id) == text_of(child, child.id) == "first"
    child.send("again")
    assert text_of(child, child.id) == "second"
    assert list(client.resume_subagent(child.id)) == []


def test_an_event_is_json_as_on_the_wire(rig, connect):
    turn = connect().create_session(rig.work).start("go")
    token = next(json.loads(each.to_json()) for each in turn if isinstance(each.data, Token))
    assert token["sessionId"] == turn.aio.session_id
    assert token["event"].items() >= {"type": "Token", "text": "all done", "run": turn.id}.items()


def test_a_result_covers_the_turns_that_corrected_it(rig, connect):
    rig.configure("price = { input = 1000.0, output = 0.0 }", model="lab/priced")
    session = connect().create_session(rig.work, mode="edit")
    write, denied = call("write_file", path="a.txt", content="a"), call("shell", command="touch b")
    rig.steps = [write, denied, say('{"number": 3}'), say('{"number": 4}')]
    result = session.run("go", output=Even)
    assert (result.output.number, result.cost_usd) == (4, pytest.approx(0.4))
    assert ([each.kind for each in result.changes], len(result.denied)) == (["added"], 1)


def test_a_goals_verdict_keeps_the_checks_that_a_corrected_turn_changed(rig, connect):
    rig.file("check.sh", "false")
    rig.steps = [call("shell", command="echo true > check.sh"), say('{"number": 3}'), say('{"number": 4}')]
    result = connect().create_session(rig.work, mode="full").run("go", output=Even, until="sh check.sh")
    assert (result.output.number, result.goal.passed, len(result.goal.changed_checks)) == (4, True, 1)


def test_a_correction_does_not_get_a_new_budget(rig, connect):
    rig.configure("price = { input = 1000.0, output = 0.0 }", model="lab/priced")
    rig.otherwise = Reply(['{"number": 3}'], usage=(100_000, 1))
    result = connect().create_session(rig.work).run("go", output=Even, max_cost_usd=50)
    assert (result.text, len(rig.model.requests)) == ('{"number": 3}', 1)


def test_a_path_in_a_prompt_attaches_the_file(rig, connect):
    session, notes = connect().create_session(rig.work), rig.root / "my notes #1.txt"
    notes.write_text("buy milk")
    session.run(["Look at", notes])
    assert f'<attachment from="{notes}">\nbuy milk' in rig.last.text
    with pytest.raises(FileNotFoundError):
        session.run(rig.root / "missing.png")


def test_none_restores_each_default(rig, connect):
    chosen = {"mode": "plan", "agent": "explorer", "tool_filter": ToolFilter(allow=("glob",)), "model": "lab/other"}
    session = connect().create_session(rig.work, **chosen)
    state = session.configure(**dict.fromkeys([*chosen, "title"]))
    assert (state.mode, state.agent, state.model) == ("ask", "general", None)
    assert "shell" in [each.name for each in session.tools()]


def test_configure_moves_a_session_only_if_its_folder_has_moved(rig, connect):
    session = connect().create_session(rig.work)
    with pytest.raises(RequestFailed, match="this session works in"):
        session.configure(cwd=rig.home)
    moved = rig.work.rename(rig.root / "moved")
    assert session.configure(cwd=moved).cwd == str(moved)


def test_wrong_params_have_a_reason(rig, connect):
    with pytest.raises(RequestFailed, match="maxSteps") as failure:
        connect().create_session(rig.work, max_steps=0)
    assert failure.value.reason == "invalid_params"


def test_a_follower_has_its_own_copy_of_the_past_and_ends_with_its_session(rig, connect):
    client = connect()
    session, everything = client.create_session(rig.work), client.watch()
    rig.steps = [say("one "), say("two")]
    cursor = list(session.start("a"))[-1].data.seq
    whole, rest = session.follow(), session.follow(after_seq=cursor)
    session.run("b")
    session.close()
    everything.close()
    assert [text_of(each, session.id) for each in (whole, rest, everything)] == ["one two", "two", "one two"]


@pytest.mark.parametrize("is_closed", [True, False])
def test_the_server_forgets_a_follower_that_is_closed_or_dropped(rig, connect, is_closed):
    sent = rig.root / "sent"
    session = connect(command=["sh", "-c", f"tee {sent} | {SERVER}"]).create_session(rig.work)
    events = session.follow()
    if is_closed:
        events.close()
    else:
        del events
    until(lambda: gc.collect() >= 0 and "session/unfollow" in sent.read_text())


def test_a_subagents_deferred_approval_is_answered_through_its_root(rig, connect):
    session = connect(approval=lambda _: Approval(defer=True)).create_session(rig.work)
    rig.steps = [call("write_file", path="a.txt", content="a"), say("written")]
    child = session.start_subagent("go")
    until(session.approvals)
    assert session.answer_approval(session.approvals()[0].approval_id, True).result().text == "written"
    assert (child.wait().output, (rig.work / "a.txt").read_text()) == ("written", "a")
