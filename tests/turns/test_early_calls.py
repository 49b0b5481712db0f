"""Calls that start while the rest of the reply is still streaming."""

import pytest

from support.agent import until
from support.model import Reply, say
from support.model_streams import STREAMS
from support.rig import APIS

SHOWN = "agent_message_chunk", "tool_call"


def commands(*lines):
    return [("shell", {"command": line}) for line in lines]


def held(reply, ready, *, then_drop=False):
    """A step whose stream pauses at the arguments of the call that says LAST, until `ready()` is true."""

    def step(request):
        def frames():
            for frame in STREAMS[request.api](reply):
                if b"LAST" in frame:
                    until(ready)
                    if then_drop:
                        return
                yield frame

        return Reply(raw=frames(), drop=then_drop)

    return step


@pytest.fixture(params=APIS)
def opened(request, rig):
    rig.configure("retry_delay_s = 0\n", api=request.param)
    return rig.open("full")


def test_a_call_runs_before_the_reply_has_ended(rig, opened):
    reply = Reply(["Working."], commands("echo one | tee -a log", "echo LAST | tee -a log"), thought="hm")
    results = rig.turn(*opened, held(reply, (rig.work / "log").exists))
    assert [("one" in results[0]), ("LAST" in results[1])] == [True, True]
    assert (rig.work / "log").read_text() == "one\nLAST\n"


def test_a_reply_that_breaks_off_stands_as_far_as_the_calls_that_began(rig, opened):
    reply = Reply(["Working."], commands("echo one | tee -a log", "echo LAST >> log"), thought="hm")
    results = rig.turn(*opened, held(reply, (rig.work / "log").exists, then_drop=True))
    assert len(results) == 1
    assert "one" in results[0]
    assert "Working." in rig.last.text
    assert (rig.work / "log").read_text() == "one\n"


def test_no_further_call_starts_after_a_refusal(rig, opened):
    agent, session = opened
    first = "touch began; until [ -e go ]; do sleep 0.01; done"
    reply = Reply(calls=commands(first, "touch second", "touch LAST"), stop="refusal")
    prompt = rig.begin(agent, session, held(reply, (rig.work / "began").exists))
    until(lambda: b'"refusal"' in rig.stored())
    rig.file("go", "")
    assert prompt.result()["stopReason"] == "refusal"
    assert sorted(path.name for path in rig.work.iterdir()) == ["began", "go"]


def test_a_replay_has_the_text_once_and_before_the_calls(rig, opened):
    reply = Reply(["Working."], commands("touch began", "echo LAST"))
    rig.turn(*opened, held(reply, (rig.work / "began").exists), say("Done."))
    updates = [
        each["params"]["update"] for each in rig.reopen(opened[1]).received if "update" in each.get("params", {})
    ]
    shown = [each.get("title") or each["content"]["text"] for each in updates if each["sessionUpdate"] in SHOWN]
    assert [text.strip("`") for text in shown] == ["Working.", "touch began", "echo LAST", "Done."]


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_the_model_learns_of_a_call_that_began_in_a_reply_that_never_ended(rig, opened, ending):
    agent, session = opened
    sleeper, ended = rig.sleeper(), []
    reply = Reply(["Working."], commands(sleeper.command, "touch LAST"), thought="hm")
    prompt = rig.begin(agent, session, held(reply, lambda: ended, then_drop=True))
    sleeper.wait()
    if ending == "cancel":
        agent.notify("session/cancel", sessionId=session)
        assert prompt.result()["stopReason"] == "cancelled"
    else:
        agent.kill()
        agent = rig.reopen(session)
    ended.append(True)
    [result] = rig.turn(agent, session)
    assert "after the tool had started" in result
    assert not (rig.work / "LAST").exists()
