"""Large inputs, at a tenth of their size and in full, so that growth shows.

Each row has its time, the server's own CPU time and peak memory, and the longest that a request sent meanwhile had to
wait for its answer. A workload gets the number by which to divide its size.
"""

import base64
import json
import os
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.interfaces import AcpV1, AcpV2, RawSdk
from benchmarks.model import PAGE, PIECE, calling
from benchmarks.rig import attempt, bench, completed, cpu_milliseconds, megabytes, milliseconds
from benchmarks.stored import ANSWER, store_sessions
from support import mcp_raw
from support.agent import PATIENCE, SERVER
from support.model import APIS

WIRES = {"ACP v1": AcpV1, "ACP v2": AcpV2, "raw SDK": RawSdk}
LINE = "2031-05-17 12:00:00 INFO a request was served in good time, 200\n"  # 64 bytes
MB = 2**20


def measure():
    rows = defaultdict(dict)
    for work in WORKLOADS:
        for divisor in 10, 1:
            with bench() as rig:
                with _warm(rig):  # a home's first turn makes the store and loads the price list
                    pass
                figures = attempt(work.__name__, dict, work(rig, divisor))
            for row, cells in figures.items():
                if divisor == 1:
                    rows[row] |= cells
                else:
                    rows[row] |= {f"a tenth: {unit}": cells[unit] for unit in ("ms", "peak MB") if unit in cells}
    return rows


def long_session(rig, divisor):
    turns = 10_000 // divisor
    store_sessions(rig, ["long"], turns, steps=1)
    with AcpV1(rig) as client:
        with _watching(client) as cost:
            client.agent.ask("session/resume", sessionId="long", cwd=str(rig.work))
        yield "resume 10,000 turns", cost
        for row in "the next turn", "the turn after that":
            yield row, _turn(client, "long", "@@say 1")
    for name, wire in WIRES.items():
        with wire(rig) as client, _watching(client) as cost:
            client.replay("long")
        assert client.text.count(ANSWER) == turns
        yield f"load and replay 10,000 turns, {name}", cost


def trace(rig, divisor):
    def run(*options):
        return subprocess.run([SERVER, "trace", "long", *options], env=rig.env, capture_output=True, check=True).stdout

    turns, page, printed = 100 // divisor, rig.work / "trace.html", []
    store_sessions(rig, ["long"], turns, steps=24)
    yield "start, and load 10,000 events", {"ms": milliseconds(lambda: _load_once(rig))}
    yield "`trace` of them", {"ms": milliseconds(lambda: printed.append(run()))}
    yield "`trace --html` of them", {"ms": milliseconds(lambda: run("--html", page))}
    assert all(f"turn{turns - 1},".encode() in each for each in (*printed, page.read_bytes()))


def listing(rig, divisor):
    names = {f"session{number}" for number in range(10_000 // divisor)}
    store_sessions(rig, names, turns=1, steps=0)
    with AcpV1(rig) as client, _watching(client) as cost:
        pages = [client.agent.ask("session/list")]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(client.agent.ask("session/list", cursor=cursor))
    assert {each["sessionId"] for page in pages for each in page["sessions"]} > names
    yield "list 10,000 sessions", cost


def end_of_log(rig, divisor):
    block, blocks = LINE * (MB // len(LINE)), 1024 // divisor
    with (rig.work / "log").open("w") as log:
        log.writelines([*[block] * blocks, "the end\n"])
    last = blocks * MB // len(LINE) + 1
    yield "read the end of a 1 GB log", _call(rig, f"{last}\tthe end", "read_file", path="log", offset=last - 50)


def edit(rig, divisor):
    half, path = "".join(f"{number:08} {LINE[9:]}" for number in range(10 * MB // len(LINE) // divisor)), rig.work / "a"
    for row, old, new in ("edit a 20 MB file", "middle", "centre"), ("edit its every line", "INFO", "WARNING"):
        path.write_text(text := f"{half}middle\n{half}")
        yield row, _call(rig, "Edited", "edit_file", path="a", old_text=old, new_text=new, replace_all=True)
        assert path.read_text() == text.replace(old, new)


def search(rig, divisor):
    for number in range(100_000 // divisor):
        folder = rig.work / f"part{number % 10}/package{number // 10 % 100}/{'lib' if number % 7 else 'tests'}"
        folder.mkdir(parents=True, exist_ok=True)
        marks = "needle\n" * (number % 997 == 0) + "common\n" * (number % 41 == 0)
        (folder / f"file{number}.{'py' if number % 101 else 'toml'}").write_text(LINE * 8 + marks)
    (rig.work / ".git").mkdir()
    os.sync()
    with AcpV1(rig) as client:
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
                ours.append(_turn(client, session, calling(tool, **arguments)))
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


def loud_command(rig, divisor):
    command = f"yes '{LINE.strip()}' 2>&- | head -c {1024 // divisor * MB}; echo the end"
    yield "a command that prints 1 GB", _call(rig, "the end", "shell", command=command)
    yield "the same into a bare pipe", {"ms": milliseconds(lambda: os.system(f"({command}) | cat >/dev/null"))}


def image(rig, divisor):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + os.urandom(20 * MB // divisor - 8)).decode()
    prompt = [{"type": "image", "mimeType": "image/png", "data": data}, {"type": "text", "text": "@@measure 1"}]
    for name, wire, api in [
        *((name, wire, APIS[0]) for name, wire in WIRES.items()),
        *((a, AcpV1, a) for a in APIS[1:]),
    ]:
        rig.configure(api=api)
        with _warm(rig, wire) as (client, session):
            yield f"a 20 MB image, {name}", _turn(client, session, prompt)
            assert int(client.text) > len(data)


def long_arguments(rig, divisor):
    pieces, path = 50_000 // divisor, rig.work / "written.txt"
    for name, extra, api in [*((api, "", api) for api in APIS), ("as text", 'tool_dispatcher = "xml"', APIS[0])]:
        rig.configure(extra, api)
        with _warm(rig) as (client, session):
            yield f"arguments in 50,000 pieces, {name}", _turn(client, session, f"@@write {pieces}")
        assert path.read_text() == PIECE * pieces
        path.unlink()


def mcp_tools(rig, divisor):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in ("result", "owner", "label")}}
    tools = [mcp_raw.tool(f"tool{number}", schema) | {"description": LINE * 2} for number in range(300 // divisor)]
    rig.configure(f"[mcp.many]\ncommand = {json.dumps(mcp_raw.command(pages=[tools]))}")
    with AcpV1(rig) as client:
        with _watching(client) as cost:
            [session] = client.open()
            client.turn(session, "@@say 1")
        yield "300 MCP tools, the first turn", cost
        result = json.dumps({"content": [{"type": "text", "text": "it ran"}]})
        prompt = calling("use_tool", name=f"mcp__many__{tools[-1]['name']}", arguments={"result": result})
        client.turn(session, prompt)
        yield "a turn that calls one", _turn(client, session, prompt)
        assert client.text == "it ran", client.text


def furnished_project(rig, divisor):
    for number in range(200 // divisor):
        text = f"---\nname: item{number}\ndescription: {LINE.strip()}\n---\n{LINE * 60}"
        for name in f"skills/item{number}/SKILL.md", f"agents/item{number}.md", f"commands/item{number}.md":
            (path := rig.work / ".agents" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    (rig.work / "AGENTS.md").write_text(LINE * 500)
    for step in range(30):
        (rig.work / f"{step}.txt").write_text(f"needle{step}x\n{LINE * 30}")
    rules = [f"read: {pattern}{number}" for number in range(50 // divisor) for pattern in ("*.key", "private/")]
    rig.configure(f"[permissions]\ndeny = {json.dumps(rules)}")
    time.sleep(2)  # files that have just changed are read at every turn
    with AcpV1(rig) as client:
        with _watching(client) as cost:
            [session] = client.open()
            client.turn(session, "@@say 1")
        yield "600 skills, agents and commands and 100 rules, the first turn", cost
        with _watching(client) as cost:
            client.open()
        yield "another session there", cost
        yield "a warm turn there", {"ms": median(client.turn(session, "@@say 1") for _ in range(20))}
        yield "a tool step there", {"ms": client.turn(session, "@@steps 30") / 30}
        assert "word 30" in client.text, client.text


def open_sessions(rig, divisor):
    rig.configure("[limits]\nidle_s = 5")
    with _warm(rig) as (client, _):
        client.heard.clear()
        with _watching(client) as cost:
            sessions = client.open(1000 // divisor)
        yield "open 1,000 sessions", cost
        with _watching(client) as cost:
            for ending in [client.start(session, "@@pages 50") for session in sessions]:
                completed({"stopReason": ending()})
        assert len(client.text) == len(PAGE) * 50 * len(sessions)
        yield "a turn of 50 KB in each, at once", cost
        time.sleep(6.5)
        yield "a second of those sessions idle", _at_rest(client)


def deaf_client(rig, divisor):
    pages = 100_000 // divisor
    with _warm(rig) as (client, session):
        client.heard.clear()
        client.agent.reading.clear()
        ending = client.start(session, f"@@pages {pages}")
        time.sleep(1)
        yield "a second of a client that does not read a 100 MB reply", _at_rest(client)
        with _watching(client) as cost:
            client.agent.reading.set()
            completed({"stopReason": ending()})
        assert client.text == PAGE * pages
        yield "it reads again", cost


WORKLOADS = (
    *(long_session, trace, listing, end_of_log, edit, search, loud_command, image, long_arguments, mcp_tools),
    *(furnished_project, open_sessions, deaf_client),
)


@contextmanager
def _warm(rig, wire=AcpV1):
    with wire(rig) as client:
        [session] = client.open()
        client.turn(session, "@@say 1")
        yield client, session


def _load_once(rig):
    with AcpV1(rig) as client:
        client.replay("long")


def _call(rig, expected, tool, **arguments):
    with _warm(rig) as (client, session):
        cost = _turn(client, session, calling(tool, **arguments))
        assert expected in client.text, client.text[-500:]
        return cost


def _turn(client, session, prompt):
    with _watching(client) as cost:
        client.turn(session, prompt)
    return cost


def _at_rest(client):
    with _metering(client) as cost:
        time.sleep(1)
    return {unit: cost[unit] for unit in ("CPU ms", "peak MB")}


@contextmanager
def _metering(client):
    Path(f"/proc/{client.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    cost, begun, cpu = {}, time.perf_counter(), cpu_milliseconds(client)
    yield cost
    cost["ms"], cost["CPU ms"] = (time.perf_counter() - begun) * 1000, cpu_milliseconds(client) - cpu
    cost["peak MB"] = megabytes(client, "VmHWM")


@contextmanager
def _watching(client):
    def ping():
        while not over.wait(0.02):
            waits.append(milliseconds(lambda: client.agent.begin("no/such/method").exception(PATIENCE)))

    over, waits = threading.Event(), []
    pinger = threading.Thread(target=ping)
    pinger.start()
    try:
        with _metering(client) as cost:
            yield cost
    finally:
        over.set()
        pinger.join()
    cost["longest wait, ms"] = max(waits, default=0)
