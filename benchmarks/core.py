"""Everyday work through every interface, and through every model API. The columns take turns within each run."""

import time
from collections import defaultdict
from statistics import median

from benchmarks.interfaces import WAYS, RawSdk, Run
from benchmarks.rig import attempt, completed, medians, megabytes_with_children, milliseconds
from benchmarks.trial import used_bench

RUNS = 3
STEPS = 30


def measure():
    runs = defaultdict(list)
    with used_bench() as rig:
        write_files(rig)
        for _ in range(RUNS):
            for column, (kind, api) in WAYS.items():
                rig.configure(api=api)
                for workloads in (start, warm_turn, stream, tool_step, long_history, cancel), (many_sessions,):
                    with kind(rig) as client:
                        runs[column] += (attempt(f"{work.__name__} ({column})", work, client) for work in workloads)
    rows = defaultdict(dict)
    for column, figures in runs.items():
        for row, figure in medians(figures).items():
            rows[row][column] = figure
    return rows


def write_files(rig):
    for step in range(STEPS):
        (rig.work / f"{step}.txt").write_text(f"needle{step}x\n" + "some line of source text\n" * 80)


def start(client):
    [session] = client.open()
    if isinstance(client, Run):  # its memory can be read only while the turn lasts
        ending = client.start(session, "@@slow 10")
        client.first_text.result()
        memory = megabytes_with_children(client)
        completed({"stopReason": ending()})
    else:
        client.turn(session, "@@say 1")
        memory = megabytes_with_children(client)
    assert client.text.startswith("word"), client.text
    return {"spawn to first token, ms": client.first_text.result(), "memory after one turn, MB": memory}


def warm_turn(client):
    session = _warm(client)
    return {"warm turn, ms": median(_say(client, session, 1) for _ in range(_repeats(client)))}


def stream(client):
    return {"stream of 5,000 deltas, ms": _say(client, _warm(client), 5000)}


def tool_step(client):
    session = _warm(client)
    without = _say(client, session, 1)
    elapsed = client.turn(session, f"@@steps {STEPS} {client.rig.work}")
    assert f"word {STEPS}" in client.text, client.text
    return {"tool step (read a file), ms": (elapsed - without) / STEPS}


def long_history(client):
    def chat(client, session, turns):
        return [_say(client, session, 1, f"note {turn} " * 300) for turn in range(turns)]

    if isinstance(client, Run):  # a hundred processes would take too long
        with RawSdk(client.rig) as author:
            [stored] = author.open()
            chat(author, stored, 100)
        times = chat(client, ["--resume", stored], _repeats(client))
    else:
        times = chat(client, _warm(client), 100)[-10:]
    return {"turn at 100 turns of history, ms": median(times)}


def many_sessions(client):
    def fifty():
        for ending in [client.start(session, "@@say 100") for session in client.open(50)]:
            completed({"stopReason": ending()})

    if isinstance(client, Run):
        return {}
    _warm(client)
    client.heard.clear()
    elapsed = milliseconds(fifty)
    assert client.text.count("word") == 5000
    return {"50 sessions at once, ms": elapsed, "memory with 50 sessions, MB": megabytes_with_children(client)}


def cancel(client):
    session = _warm(client)
    client.heard.clear()
    ending = client.start(session, "@@slow 3000")
    time.sleep(1 if isinstance(client, Run) else 0.2 + 2 * client.SETTLE_S)
    begun = time.perf_counter()
    client.cancel(session)
    assert ending() == "cancelled"
    elapsed = (time.perf_counter() - begun) * 1000
    assert client.text.count("word") > 1
    return {"cancel, ms": elapsed}


def _warm(client):
    [session] = client.open()
    _say(client, session, 1)
    time.sleep(client.SETTLE_S)
    return session


def _say(client, session, words, prefix=""):
    elapsed = client.turn(session, f"{prefix}@@say {words}")
    assert client.text.count("word") == words, client.text
    return elapsed


def _repeats(client):
    return 3 if isinstance(client, Run) else 20


WORKLOADS = start, warm_turn, stream, tool_step, long_history, many_sessions, cancel
