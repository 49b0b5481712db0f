"""What a script saves in billed input, and what its calls cost in time, beside the same calls made directly."""

import json
import os
import re
from functools import partial
from pathlib import Path

from benchmarks.rig import bench, completed, cpu_milliseconds, medians, milliseconds
from support.model import Reply, call, say

RUNS = 7
FILES = 200
LINES = 40  # in each file, one of which has the word that is counted

_SCRIPTS = {
    "together": "import asyncio\ntexts = await asyncio.gather(*[read_file(path=f'{n}.txt') for n in range(COUNT)])",
    "in_turn": "texts = [await read_file(path=f'{n}.txt') for n in range(COUNT)]",
}
_COUNTING = "\nprint(sum(text.count('needle') for text in texts))"


def count_needles(request):
    """Read the files in the way that the prompt names, and answer with the count and the size of this request."""
    way, count = re.findall(r"@@(\w+) (\d+)", request.since("@@")[0].text)[-1]
    if results := request.results("@@"):
        found = int(results[0]) if way in _SCRIPTS else sum(text.count("needle") for text in results)
        return say(json.dumps([found, len(request.raw)]))
    if way == "say":
        return say(json.dumps([0, len(request.raw)]))
    if way in _SCRIPTS:
        return call("run_code", code=_SCRIPTS[way].replace("COUNT", count) + _COUNTING)
    return Reply(calls=[("read_file", {"path": f"{number}.txt"}) for number in range(int(count))])


def measure():
    with bench(count_needles) as rig:
        for number in range(FILES):
            filler = f"    total = total + price_of(item_{number})\n" * (LINES - 1)
            (rig.work / f"{number}.txt").write_text(f"{filler}# needle\n")
        with rig.host() as (host, _):
            return medians(compare(rig, host) for _ in range(RUNS))


def compare(rig, host):
    def timed(work):
        """Return the time that some work takes, and the CPU time of the server and its interpreters."""
        before = cpu_with_children(host)
        return milliseconds(work), cpu_with_children(host) - before

    def turn(way, count):
        """Return a turn's times in a new session, and the bytes of its last request."""
        session, answers = rig.session(host), []
        times = timed(lambda: answers.append(completed(host.turn(session, f"@@{way} {count}"))))
        found, size = json.loads(answers[0]["text"])
        assert found == count, answers
        host.received.clear()
        return times, size

    def call_from_host(session):
        for number in range(FILES):
            arguments = {"path": f"{number}.txt"}
            assert host.ask("tool/call", sessionId=session, name="read_file", arguments=arguments)["success"]

    first = turn("say", 0)[1]  # every way begins with such a request
    direct, together, in_turn = (turn(way, FILES) for way in ("direct", *_SCRIPTS))
    figures = {
        "200 files read directly in one step, KB of input": (first + direct[1]) / 1024,
        "200 files read by a script, KB of input": (first + together[1]) / 1024,
    }
    for row, (elapsed, cpu) in {
        "a direct call among 200 at once": direct[0],
        "a script's call among 200 at once": together[0],
        "a host's call, one after another": timed(partial(call_from_host, rig.session(host))),
        "a script's call, one after another": in_turn[0],
    }.items():
        figures |= {f"{row}, ms": elapsed / FILES, f"{row}, CPU ms": cpu / FILES}
    return figures


def cpu_with_children(host):
    fields = Path(f"/proc/{host.process.pid}/stat").read_text().rpartition(")")[2].split()
    return cpu_milliseconds(host) + sum(map(int, fields[13:15])) * 1000 / os.sysconf("SC_CLK_TCK")  # cutime and cstime
