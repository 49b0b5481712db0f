"""What delegation costs, each figure beside the one that it is held against."""

import time
from statistics import median

from benchmarks.rig import bench, completed, medians, megabytes, milliseconds
from support.agent import until

RUNS = 3


def measure():
    with bench() as rig:
        rig.configure("[subagents]\nmax_total = 1000\nmax_active = 100")
        figures = medians(work(rig) for _ in range(RUNS) for work in (fan_out, cancel))
        figures |= fork(rig) | medians(attempts(rig) for _ in range(RUNS))
        rig.configure("[subagents]\nmax_total = 1000")
        return figures | thousand(rig)


def fan_out(rig):
    with rig.host() as (host, session):
        children = milliseconds(lambda: completed(host.turn(session, "@@fan 32 say 20")))
        assert len(host.events("SubagentFinished")) == 32

        def fifty():
            opened = [host.begin("session/create", cwd=str(rig.work)) for _ in range(50)]
            sessions = [each.result()["sessionId"] for each in opened]
            started = [host.begin("turn/start", sessionId=each, input="@@say 100") for each in sessions]
            for each, turn in zip(sessions, started, strict=True):
                completed(host.ask("turn/wait", sessionId=each, turnId=turn.result()["turnId"]))

        return {"32 children in parallel, ms": children, "50 sessions at once, ms": milliseconds(fifty)}


def cancel(rig):
    def cancelling(prompt, streams):
        with rig.host() as (host, session):
            host.received.clear()
            running = host.start(session, prompt)
            until(
                lambda: (
                    len({each["sessionId"] for each in host.params("progress") if each["event"]["type"] == "Token"})
                    == streams
                )
            )
            time.sleep(0.2)
            elapsed = milliseconds(lambda: (host.begin("turn/cancel", sessionId=session), running.result()))
            assert running.result()["stopReason"] == "cancelled"
            return elapsed

    return {
        "cancelling one turn, ms": cancelling("@@idle 60", 1),
        "cancelling a tree of 100, ms": cancelling("@@fan 100 idle 60", 100),
    }


def fork(rig):
    """Until the child has started its turn, which leaves out sending its request."""
    figures = {}
    with rig.host() as (host, session):
        for turns in range(2, 1001):
            completed(host.turn(session, "some words " * 50 + "@@say 20"))
            if turns in (10, 1000):
                times = []
                for _ in range(15):
                    begun = time.perf_counter()
                    child = host.delegate(session, "@@say 1", "fork")
                    times.append((time.perf_counter() - begun) * 1000)
                    completed(host.ask("subagent/wait", subagentId=child))
                figures[f"starting a fork of {turns:,} turns, ms"] = median(times)
    return figures


def attempts(rig):
    """The model takes four seconds, in which it makes the change that the goal asks for."""

    def timed(count):
        made = rig.work / "made.txt"
        made.unlink(missing_ok=True)
        with rig.host() as (host, session):
            goal = {"until": f"test -f {made.name}", "attempts": count}
            return milliseconds(lambda: completed(host.turn(session, f"@@ponder 4 {made.name}", **goal)))

    one, four = timed(1), timed(4)
    return {"a goal with one attempt, ms": one, "with four attempts, ms": four, "four attempts over one": four / one}


def thousand(rig):
    with rig.host() as (host, session):
        elapsed = milliseconds(lambda: completed(host.turn(session, "@@fan 1000 say 20")))
        assert [event["stopReason"] for event in host.events("SubagentFinished")] == ["completed"] * 1000
        return {"1,000 children, ms": elapsed, "1,000 children, peak MB": megabytes(host, "VmHWM")}
