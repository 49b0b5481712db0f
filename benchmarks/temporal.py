"""Children on one worker and on two, and the processor time that each step and each waiting child costs.

Temporal's development server and a PostgreSQL that flushes every commit run on the same machine as all the rest.
"""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.model import obey
from benchmarks.rig import bench, completed, megabytes, milliseconds
from support.agent import until
from support.model import say
from support.postgres import Postgres, store_table
from support.temporal import Temporal, Worker

CHILDREN = 200
PER_WORKER = 5  # so few that the workers' places are the limit, not the cores that all the services share
AT_ONCE = 10
STEPS = 20
WAIT_SECONDS = 10


def script(request):
    """`@@think N` takes N seconds to answer."""
    words = request.since("@@")[0].text.rpartition("@@")[2].split()
    if words[0] != "think":
        return obey(request)
    time.sleep(int(words[1]))
    return say("done")


def measure() -> dict[str, float]:
    with bench(script) as rig, ExitStack() as stack:
        postgres, temporal = Postgres(), Temporal()
        stack.callback(postgres.remove)
        stack.callback(temporal.remove)
        url = postgres.ensure_running(durable=True).url(postgres.new_database())
        limits = f"[subagents]\nmax_total = {CHILDREN}\nmax_active = {CHILDREN}\n"
        rig.configure(store_table(url) + limits + temporal.ensure_running().table("bench"))
        one, two = (_fan_out(rig, workers) for workers in (1, 2))
        return {
            f"{CHILDREN} children on one worker, s": one,
            f"{CHILDREN} children on two workers, s": two,
            "sooner by, x": one / two,
        } | _costs(rig, postgres, temporal)


def _workers(rig, stack, count, max_active):
    workers = [Worker(rig.env, rig.home, "--max-active", str(max_active)) for _ in range(count)]
    for worker in workers:
        stack.callback(worker.kill)
    return [worker.ready() for worker in workers]


def _start(host, session, prompt, count):
    params = {"sessionId": session, "provider": "temporal", "prompt": prompt}
    return [each.result()["subagentId"] for each in [host.begin("subagent/start", **params) for _ in range(count)]]


def _run(host, session, prompt, count):
    for child in _start(host, session, prompt, count):
        completed(host.begin("subagent/wait", subagentId=child).result(600))  # the queue keeps no order


def _fan_out(rig, workers):
    with ExitStack() as stack, rig.host() as (host, session):
        _workers(rig, stack, workers, PER_WORKER)
        _run(host, session, "@@say 1", PER_WORKER)
        return milliseconds(lambda: _run(host, session, "@@think 1", CHILDREN)) / 1000


def _costs(rig, postgres, temporal):
    for step in range(STEPS):
        (rig.work / f"{step}.txt").write_text("a line of text\n" * 100)
    with ExitStack() as stack, rig.host() as (host, session):
        [worker] = _workers(rig, stack, 1, CHILDREN)
        processes = {
            "worker": worker.process.pid,
            "parent": host.process.pid,
            "PostgreSQL": int((postgres.folder / "data" / "postmaster.pid").read_text().split()[0]),
            "Temporal": int((temporal.folder / "pid").read_text()),
        }

        def cost(work, units):
            before = {name: _processor_ms(pid) for name, pid in processes.items()}
            work()
            return {name: (_processor_ms(pid) - before[name]) / units for name, pid in processes.items()}

        _run(host, session, "@@steps 1", AT_ONCE)
        sizes = {"worker": (worker, megabytes(worker)), "parent": (host, megabytes(host))}
        host.received.clear()
        for started in range(AT_ONCE, CHILDREN + 1, AT_ONCE):
            _start(host, session, "@@think 600", AT_ONCE)
            until(lambda started=started: len(host.events("Started")) == started)
        waiting = cost(lambda: time.sleep(WAIT_SECONDS), CHILDREN * WAIT_SECONDS)
        memory = {name: (megabytes(process) - before) * 1024 / CHILDREN for name, (process, before) in sizes.items()}
        host.ask("session/close", sessionId=session)

        fresh = rig.session(host)
        child = cost(lambda: [_run(host, fresh, "@@say 1", AT_ONCE) for _ in range(10)], 10 * AT_ONCE)
        longer = cost(lambda: [_run(host, fresh, f"@@steps {STEPS}", AT_ONCE) for _ in range(5)], 5 * AT_ONCE)
    stepping = "worker", "parent", "PostgreSQL"  # Temporal does not hear of steps
    return (
        {f"a child of one step, CPU ms: {name}": child[name] for name in processes}
        | {f"each further step, CPU ms: {name}": (longer[name] - child[name]) / STEPS for name in stepping}
        | {f"each second of a child at work, CPU ms: {name}": waiting[name] for name in processes}
        | {f"a child at work, KB: {name}": size for name, size in memory.items()}
    )


def _processor_ms(pid):
    """Of the process and of its children, living or not."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = sum(map(int, fields[11:15])) * 1000 / os.sysconf("SC_CLK_TCK")
    return own + sum(map(_processor_ms, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
