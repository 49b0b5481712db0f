"""Large inputs over ACP v1, at a tenth of their size and in full, so that growth shows."""

import json
import os
import subprocess
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.inputs import LINE
from benchmarks.model import PAGE, calling
from benchmarks.rig import attempt, completed, milliseconds
from benchmarks.stored import store_sessions
from benchmarks.trial import Trial, metering, used_bench, watching
from benchmarks.workloads import WORKLOADS, fill_with_sessions
from support.agent import SERVER


def measure():
    return at_two_sizes(*WORKLOADS, bare_pipe, trace, search, furnished_project, idle_sessions, deaf_client)


def at_two_sizes(*workloads):
    rows = defaultdict(dict)
    for work in workloads:
        for divisor in 10, 1:
            with used_bench() as rig:
                figures = attempt(work.__name__, dict, work(Trial(rig, divisor, measuring=watching)))
            for row, cells in figures.items():
                if divisor == 1:
                    rows[row] |= cells
                else:
                    rows[row] |= {f"a tenth: {unit}": cells[unit] for unit in ("ms", "peak MB") if unit in cells}
    return rows


def bare_pipe(trial):
    command = f"({inputs.flood(1024 // trial.divisor)}) | cat >/dev/null"
    yield "1 GB into a bare pipe", {"ms": milliseconds(lambda: os.system(command))}


def trace(trial):
    def run(*options):
        return subprocess.run([SERVER, "trace", "long", *options], env=rig.env, capture_output=True, check=True).stdout

    rig = trial.rig
    turns, page, printed = 100 // trial.divisor, rig.work / "trace.html", []
    store_sessions(rig, ["long"], turns, steps=24)
    yield "start, and load 10,000 events", {"ms": milliseconds(lambda: _load_once(trial))}
    yield "`trace` of them", {"ms": milliseconds(lambda: printed.append(run()))}
    yield "`trace --html` of them", {"ms": milliseconds(lambda: run("--html", page))}
    assert all(f"turn{turns - 1},".encode() in each for each in (*printed, page.read_bytes()))


def search(trial):
    inputs.repository(rig := trial.rig, 100_000 // trial.divisor)
    with trial.client() as client:
        for row, regex, glob in (
            ("grep in 100,000 files", "needle", ""),
            ("grep, with more hits than fit", "common", ""),
            ("grep with a glob", "needle", "**/lib/*.py"),
            ("glob by name", None, "*77.py"),
            ("glob below one folder", None, "part3/package3*/**/*.py"),
            ("glob in any folder of a name", None, "**/package7/tests/*"),
            ("glob, with more hits than fit", None, "*.py"),
        ):
            tool, arguments = ("grep", {"pattern": regex, "glob": glob}) if regex else ("glob", {"pattern": glob})
            options = [*(["-n", regex] if regex else ["--files"]), *([f"--glob={glob}"] if glob else [])]
            ours, alone, bare = [], [], []
            for _ in range(5 if regex else 25):  # a listing is so short that a few would show mostly noise
                [session] = client.open()  # so that earlier results are not sent to the model again
                client.turn(session, "@@say 1")
                ours.append(trial.turn(client, session, calling(tool, **arguments)))
                call = partial(client.agent.ask, "_tool/call", sessionId=session, name=tool, arguments=arguments)
                alone.append(milliseconds(call))
                begun = time.perf_counter()
                printed = subprocess.check_output([Path(SERVER).with_name("rg"), *options, "."], cwd=rig.work)
                bare.append((time.perf_counter() - begun) * 1000)
            expected = sorted((line[2:] for line in printed.decode().splitlines()), key=lambda line: line.split("/"))
            found, _, more = client.text.partition("\n[There are more")
            assert found.split("\n") == (expected[: found.count("\n") + 1] if more else expected), found[:500]
            cost = {unit: median(each[unit] for each in ours) for unit in ours[0]}
            ratios = {"over bare ripgrep, x": cost["ms"], "the call alone, x": median(alone)}
            yield row, cost | {name: ms / median(bare) for name, ms in ratios.items()}


def furnished_project(trial):
    rig, divisor = trial.rig, trial.divisor
    for number in range(200 // divisor):
        text = f"---\nname: item{number}\ndescription: {LINE.strip()}\n---\n{LINE * 60}"
        for name in f"skills/item{number}/SKILL.md", f"agents/item{number}.md", f"commands/item{number}.md":
            (path := rig.work / ".agents" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    (rig.work / "AGENTS.md").write_text(LINE * 500)
    for step in range(30):
        (rig.work / f"{step}.txt").write_text(f"needle{step}x\n{LINE * 30}")
    rules = [f"read: {pattern}{number}" for number in range(50 // divisor) for pattern in ("*.key", "private/")]
    time.sleep(2)  # files that have just changed are read at every turn
    with trial.client(f"[permissions]\ndeny = {json.dumps(rules)}") as client:
        with trial.measuring(client) as cost:
            [session] = client.open()
            client.turn(session, "@@say 1")
        yield "600 skills, agents and commands and 100 rules, the first turn", cost
        with trial.measuring(client) as cost:
            client.open()
        yield "another session there", cost
        yield "a warm turn there", {"ms": median(client.turn(session, "@@say 1") for _ in range(20))}
        yield "a tool step there", {"ms": client.turn(session, "@@steps 30") / 30}
        assert "word 30" in client.text, client.text


def idle_sessions(trial):
    with trial.warm("[limits]\nidle_s = 5") as (client, _):
        yield from fill_with_sessions(trial, client)
        time.sleep(6.5)
        yield "a second of those sessions idle", _at_rest(client)


def deaf_client(trial):
    pages = 100_000 // trial.divisor
    with trial.warm() as (client, session):
        client.agent.reading.clear()
        ending = client.start(session, f"@@pages {pages}")
        time.sleep(1)
        yield "a second of a client that does not read a 100 MB reply", _at_rest(client)
        with trial.measuring(client) as cost:
            client.agent.reading.set()
            completed({"stopReason": ending()})
        assert client.text == PAGE * pages
        yield "it reads again", cost


def _load_once(trial):
    with trial.client() as client:
        client.replay("long")


def _at_rest(client):
    with metering(client) as cost:
        time.sleep(1)
    return {unit: cost[unit] for unit in ("CPU ms", "peak MB")}
