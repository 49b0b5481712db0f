"""SIGKILL at seeded random moments. CRASH_RUNS says how many; `make soak` runs 500."""

import contextlib
import os
import random
import time

import pytest

from soundness.work import check_closed
from support.agent import until
from support.host import set_window
from support.model import Reply, call
from support.rig import APIS

RUNS = int(os.environ.get("CRASH_RUNS", "12"))
RUNS_PER_SESSION = 4


def busy_model(request):
    """Streams, runs tools in parallel and in turn, delegates, and fills its small window so that it is compacted."""
    if request.wants_summary:
        return Reply(["a summary "] * 5, pause=0.001)
    step = len(request.results("work"))
    if "You are a subagent" in request.text and "delegated" in request.items[-1].text:
        return call("glob", pattern="*")
    if "You are a subagent" in request.text or "rest" in request.items[-1].text or step > 4:
        reply = Reply(["word " * 300] * 6, pause=0.001, thought="hm")
    elif step == 0:
        calls = [("glob", {"pattern": "*"}), ("write_file", {"path": "a", "content": "a" * 3000})]
        reply = Reply(["looking"], calls, pause=0.001)
    elif step == 2:
        reply = call("shell", command="echo ran >> ran; sleep 0.01")
    else:
        orders = {"provider": "fork"}, {"background": True, "isolated": True}
        reply = Reply(calls=[("subagent", {"prompt": "delegated", **order}) for order in orders])
    reply.usage = len(request.raw) // 4, 10
    return reply


def check_log(host, session, before):
    """Everything that the dead process had told its client is in the log, and all that it opened is closed once."""
    log = host.log(session)
    check_closed(log)
    outcomes = {event["call"]: event["outcome"] for event in log if event["type"] == "CallClosed"}
    assert all(
        outcomes[event["call"]] == event["outcome"] for event in before.events("ToolCallFinished", session=session)
    )
    ends = {event["turn"]: event["stopReason"] for event in log if event["type"] == "TurnFinished"}
    assert all(ends[event["run"]] == event["stopReason"] for event in before.events("Finished", session=session))
    return log


@pytest.mark.parametrize("first", range(0, RUNS, RUNS_PER_SESSION))
def test_a_killed_session_loads_whole_and_goes_on(rig, connect, first):
    rig.configure(api=APIS[first // RUNS_PER_SESSION % len(APIS)])
    set_window(rig, 8000)
    rig.otherwise = busy_model
    host, session = connect(mode="full")
    for run in range(first, first + RUNS_PER_SESSION):
        dice, heard = random.Random(run), len(host.received)
        texts = {f"work {run}a": "turn/start", f"an aside {run}": "turn/inject", f"work {run}b": "turn/start"}
        sent = {text: host.begin(method, sessionId=session, input=text) for text, method in texts.items()}
        moment, finished = dice.randrange(130), len(host.events("Finished", session=session)) + 2
        until(lambda: len(host.received) >= heard + moment or len(host.events("Finished", session=session)) >= finished)  # noqa: B023
        time.sleep(dice.random() / 200)
        host.kill()

        before, (host, _) = host, connect(resume=session)
        assert host.turn(session, "rest")["stopReason"] == "completed"
        until(lambda: not any(each["running"] for each in host.ask("subagent/list", sessionId=session)["subagents"]))  # noqa: B023
        log = check_log(host, session, before)
        said = [event["content"][0]["text"] for event in log if event["type"] == "Said"]
        for text, answer in sent.items():
            assert said.count(text) == 1 if answer.exception() is None else said.count(text) <= 1
        for child in {event["subagent"] for event in before.events("SubagentStarted", session=session)}:
            host.ask("subagent/send", subagentId=child, input="rest")
            assert host.ask("subagent/wait", subagentId=child)["stopReason"] == "completed"
            check_log(host, child, before)
    started = sum(event["type"] == "CallOpened" and event["tool"] == "shell" for event in host.log(session))
    with contextlib.suppress(FileNotFoundError):
        assert (rig.work / "ran").read_text().count("ran") <= started, "a command ran again by itself"
