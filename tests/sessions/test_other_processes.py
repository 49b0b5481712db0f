"""Driving and following a session from a process other than the one that is at work on it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agent import until
from support.host import Host
from support.model import Reply, call, say
from support.model_streams import STREAMS


@pytest.fixture
def busy(rig, connect, any_store):
    """Two hosts on one session. The first has a turn whose model waits at the gate, and then runs a command."""
    first, session = connect(mode="full")
    gate = rig.gate()
    rig.steps = [gate.then(call("shell", command="touch ran"))]
    running = first.start(session)
    gate.wait()
    return first, connect(resume=session)[0], session, running, gate


def test_no_command_starts_after_a_cancel_was_acknowledged(rig, busy):
    _, second, session, running, gate = busy
    second.ask("turn/cancel", sessionId=session)
    gate.open()
    assert running.result()["stopReason"] == "cancelled"
    assert not (rig.work / "ran").exists()


def test_a_cancel_stops_a_turn_that_is_waiting_for_the_model(busy):
    _, second, session, running, _ = busy
    second.ask("turn/cancel", sessionId=session, turnId=running.turn)
    assert second.ask("turn/wait", sessionId=session, turnId=running.turn)["stopReason"] == "cancelled"


def test_a_wait_gets_the_result(busy):
    _, second, session, running, gate = busy
    waiting = second.begin("turn/wait", sessionId=session, turnId=running.turn)
    assert second.refusal("turn/wait", sessionId=session, turnId="turn_none").reason == "unknown_turn"
    gate.open()
    assert waiting.result() == running.result()


def test_a_wait_ends_when_the_other_process_dies(busy):
    first, second, session, running, _ = busy
    waiting = second.begin("turn/wait", sessionId=session, turnId=running.turn)
    first.kill()
    assert waiting.result()["error"]["reason"] == "interrupted"


def test_new_turns_wait_behind_it_in_order(rig, busy):
    _, second, session, _, gate = busy
    later = [second.start(session, text) for text in ("a heron", "an egret")]
    gate.open()
    assert [each.result()["stopReason"] for each in later] == ["completed", "completed"]
    assert rig.last.text.index("go") < rig.last.text.index("a heron") < rig.last.text.index("an egret")


def test_a_cancel_of_a_waiting_turn_holds_through_a_restart(rig, connect, busy):
    first, second, session, _, _ = busy
    turn = second.ask("turn/start", sessionId=session, input="a heron")["turnId"]
    second.ask("turn/cancel", sessionId=session, turnId=turn)
    second.kill()
    first.kill()
    third, _ = connect(resume=session)
    assert third.ask("turn/wait", sessionId=session, turnId=turn)["stopReason"] == "cancelled"
    assert len(rig.model.requests) == 1


def test_a_lower_mode_binds_the_next_call(rig, busy):
    _, second, session, running, gate = busy
    assert second.ask("session/configure", sessionId=session, mode="plan")["mode"] == "plan"
    gate.open()
    running.result()
    assert not (rig.work / "ran").exists()


def test_hosts_that_race_with_one_key_get_one_turn(rig, connect, any_store):
    first, session = connect()
    hosts = [first, *(connect(resume=session)[0] for _ in range(2))]
    with ThreadPoolExecutor() as pool:
        for key in "abcde":
            started = list(pool.map(lambda host, key=key: host.start(session, idempotencyKey=key), hosts))
            assert len({each.turn for each in started}) == 1
            assert {each.result()["stopReason"] for each in started} == {"completed"}
    assert len(rig.model.requests) == 5


def follower(rig, session, after=0):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1)
    assert host.ask("session/follow", sessionId=session, afterSeq=after) == {}
    return host


def text_of(events):
    voided = {event["message"] for event in events if event["type"] == "Voided"}
    return "".join(event["text"] for event in events if event["type"] == "Token" and event["message"] not in voided)


def story(events):
    """What a client would show, whatever the pieces that the text came in."""
    shown = []
    for kind, group in itertools.groupby((e for e in events if e["type"] in STORED), lambda event: event["type"]):
        run = list(group)
        shown += [text_of(run)] if kind == "Token" else [kind] * len(run)
    return shown


STORED = "Started", "Input", "Token", "ToolCall", "ToolCallRunning", "ToolCallFinished", "Finished"


def pausing(reply, gate, *, then_drop=False):
    """A step whose stream waits at the gate before the piece LATE."""

    def step(request):
        def frames():
            for frame in STREAMS[request.api](reply):
                if b"LATE" in frame:
                    gate.then(None)(None)
                    if then_drop:
                        return
                yield frame

        return Reply(raw=frames(), drop=then_drop)

    return step


def test_a_follower_gets_the_reply_so_far_and_then_the_rest_once(rig, connect, any_store):
    host, session = connect()
    gate = rig.gate()
    rig.steps = [pausing(Reply(["early ", "LATE"]), gate)]
    running = host.start(session)
    until(lambda: host.events("Token"))
    watcher = follower(rig, session)
    until(lambda: text_of(watcher.events()) == "early ")
    gate.open()
    running.result()
    until(lambda: watcher.events("Finished"))
    assert story(watcher.events()) == story(host.events()) == ["Started", "Input", "early LATE", "Finished"]
    assert story(follow_to_the_end(rig, session, 0)) == story(host.events())


def test_a_follower_learns_that_a_retry_voided_a_message(rig, connect):
    rig.configure("retry_delay_s = 0\n")
    host, session = connect()
    watcher, gate = follower(rig, session), rig.gate()
    rig.steps = [pausing(Reply(["wrong ", "LATE"]), gate, then_drop=True), say("right")]
    running = host.start(session)
    until(lambda: watcher.events("Token"))
    gate.open()
    running.result()
    until(lambda: watcher.events("Finished"))
    assert text_of(watcher.events()) == text_of(host.events()) == "right"


def test_after_unfollow_nothing_more_comes(rig, connect):
    host, session = connect()
    gone, staying = follower(rig, session), follower(rig, session)
    gone.ask("session/unfollow", sessionId=session)
    host.turn(session)
    until(lambda: staying.events("Finished"))
    gone.ask("session/list")
    assert not gone.events()


def follow_to_the_end(rig, session, after, host=None):
    host = host or follower(rig, session, 2**50)
    seen = len(host.events())
    host.ask("session/follow", sessionId=session, afterSeq=after)
    until(lambda: any(event["type"] == "Finished" for event in host.events()[seen:]))
    return host.events()[seen:]


def test_a_client_that_is_cut_off_at_any_event_loses_nothing_and_gets_nothing_twice(rig, connect):
    host, session = connect(mode="full")
    commands = [("shell", {"command": f"echo {n}"}) for n in range(3)]
    rig.steps = [Reply(["one ", "two "], commands, thought="hm", pause=0.01), Reply(["three ", "four"], pause=0.01)]
    watcher = follower(rig, session)
    host.turn(session)
    until(lambda: watcher.events("Finished"))
    again = follower(rig, session, 2**50)
    for received in host.events(), watcher.events():
        for cut in range(len(received)):
            kept = max((at + 1 for at in range(cut) if "seq" in received[at]), default=0)
            rest = follow_to_the_end(rig, session, received[kept - 1]["seq"] if kept else 0, again)
            assert story(received[:kept] + rest) == story(host.events())


def test_an_editor_that_loads_a_session_sees_the_rest_of_a_turn_that_runs_elsewhere(rig, connect):
    host, session = connect(mode="full")
    wait = "touch began; until [ -e go ]; do sleep 0.01; done"
    rig.steps = [call("shell", command=wait), say("the end")]
    running = host.start(session)
    until((rig.work / "began").exists)
    editor = rig.reopen(session)
    rig.file("go", "")
    running.result()
    until(lambda: "the end" in editor.text())
    assert editor.updates("tool_call_update")[-1]["status"] == "completed"
