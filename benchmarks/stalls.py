"""How long one session's worst work holds up a request and a cancel, over ACP v2, which shows the most.

A hold-up is a context manager that is given a server and a session in it. It begins the work, and yields a function
that waits for its end. It runs once to the end, and then again for each moment at which the turns are cancelled.
"""

import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.interfaces import AcpV2
from benchmarks.model import calling
from benchmarks.rig import attempt, megabytes, milliseconds
from benchmarks.trial import Trial, used_bench
from support.agent import until

MOMENTS = 0.1, 0.4, 0.7  # as parts of the work's whole time
HELD_S = 2
SETTINGS = '[permissions]\ndeny = ["run: git push ..."]'
ROWS = "0,0\n" * 750_000 + "end\n"
LONG_NAME = "a" * 40 + "-b"


def measure():
    def edit(expected, old, **arguments):
        return partial(editing, expected, dict(path="rows", old_text=old, new_text="1,1\n", **arguments))

    hold_ups = {
        "another process holds the write lock": write_lock,
        "a delete meets an outside reader": outside_reader,
        "an edit in 3 MB of repetitive data": edit("Edited", "0,0\n" * 300 + "end"),
        "a near miss there": edit("was fitted to the file", "0,0 \n" * 300 + "end"),
        "an edit of its every line": edit("750000 places", "0,0\n", replace_all=True),
        "a 100 KB chain of `&&` under a deny rule": partial(command, "forbids this", "true && " * 12_000 + "git push"),
        "a 100 KB pipeline under a deny rule": partial(command, "too complex", "true|" * 19_000),
        "16 KB of `[` in front matter": front_matter,
        "a hook's matcher that backtracks": hook_matcher,
        "a page with 40,000 list items": long_page,
        "16 loud jobs, and a client that pauses": loud_jobs,
    }
    return {row: attempt(row, _figures, hold_up) for row, hold_up in hold_ups.items()}


def _figures(hold_up):
    figures = _run_to_the_end(hold_up)
    cancels = [_cancel_during(hold_up, after_s=figures["ms"] / 1000 * moment) for moment in MOMENTS]
    figures["another session's cancel, ms"], figures["its own cancel, ms"] = map(max, zip(*cancels, strict=True))
    return figures


@contextmanager
def _server(hold_up):
    with used_bench() as rig:
        if hold_up is hook_matcher:
            group = {"matcher": "^(a|aa|a+)+$", "hooks": [{"command": "true"}]}
            (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"SubagentStart": [group]}}))
        with Trial(rig, interface=AcpV2).warm(SETTINGS) as (client, session):
            yield client, session


def _run_to_the_end(hold_up):
    def keep_asking():
        waits = []
        while not (waits and over.wait(0.005)):
            waits.append(milliseconds(lambda: client.agent.ask("session/list")))
        return max(waits)

    over = threading.Event()
    with _server(hold_up) as (client, session), ThreadPoolExecutor() as threads:
        memory = megabytes(client)
        with hold_up(client, session) as wait:
            asking = threads.submit(keep_asking)
            try:
                elapsed = milliseconds(wait)
            finally:
                over.set()
            longest = asking.result()
        return {"ms": elapsed, "peak growth, MB": megabytes(client, "VmHWM") - memory, "a request, ms": longest}


def _cancel_during(hold_up, after_s):
    with _server(hold_up) as (client, session), ThreadPoolExecutor() as threads:
        [other] = client.open()
        other_ending = client.start(other, "@@idle 60")
        until(lambda: client.heard)
        with hold_up(client, session) as wait:
            time.sleep(after_s)
            client.cancel(other)
            client.cancel(session)
            waits = [threads.submit(milliseconds, ending) for ending in (other_ending, wait)]
            assert other_ending() == "cancelled"
            return [each.result() for each in waits]


def _turn(client, session, prompt, expected):
    """Start a turn, and return a function that waits for it and, unless it was cancelled, checks its text."""
    ending = client.start(session, prompt)

    def wait():
        assert ending() == "cancelled" or expected in client.text, client.text[-500:]

    return wait


@contextmanager
def _outside_transaction(client, *statements):
    """Hold a transaction on the store for `HELD_S`, from this process."""
    [store] = client.rig.home.rglob("*.db")
    with closing(sqlite3.connect(store, isolation_level=None, check_same_thread=False)) as connection:
        for statement in statements:
            connection.execute(statement).fetchall()
        release = threading.Timer(HELD_S, connection.rollback)
        release.start()
        try:
            yield
        finally:
            release.cancel()
            release.join()


@contextmanager
def write_lock(client, session):
    with _outside_transaction(client, "BEGIN IMMEDIATE"):
        yield _turn(client, session, "@@say 3", "word word word")


@contextmanager
def outside_reader(client, session):
    """A delete cannot be cancelled, so the session's own work is a turn that streams meanwhile."""
    [doomed] = client.open()
    client.turn(doomed, "@@say 1")
    with _outside_transaction(client, "BEGIN", "SELECT count(*) FROM sqlite_master"):
        deleted = client.agent.begin("session/delete", sessionId=doomed)
        yield _turn(client, session, "@@slow 100", "word " * 100)
    deleted.result()


@contextmanager
def editing(expected, arguments, client, session):
    (client.rig.work / "rows").write_text(ROWS)
    client.turn(session, calling("read_file", path="rows", limit=1))
    yield _turn(client, session, calling("edit_file", **arguments), expected)


@contextmanager
def command(expected, line, client, session):
    yield _turn(client, session, calling("shell", command=line), expected)


@contextmanager
def front_matter(client, session):
    (folder := client.rig.work / ".agents/commands").mkdir(parents=True)
    (folder / "deep.md").write_text(f"---\ndescription: {'[' * 16_000}\n---\n@@say 3")
    yield _turn(client, session, "/deep", "word word word")


@contextmanager
def hook_matcher(client, session):
    (folder := client.rig.work / ".agents/agents").mkdir(parents=True)
    (folder / f"{LONG_NAME}.md").write_text("---\ndescription: Answers.\n---\nAnswer.")
    yield _turn(client, session, calling("subagent", agent=LONG_NAME, prompt="@@say 3"), "word word word")


@contextmanager
def long_page(client, session):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<ol>" + b"<li>an item</li>\n" * 40_000)

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{site.server_port}/"
            yield _turn(client, session, calling("web_fetch", url=url), "40000. an item")
        finally:
            site.shutdown()


@contextmanager
def loud_jobs(client, session):
    """Nothing can be answered while the client does not read, so the waits are those just after its pause."""
    for number in range(16):
        line = f"while sleep 0.5; do printf '%16000s\\n' {number}; done"
        client.turn(session, calling("shell", command=line, background=True))
    client.agent.reading.clear()
    time.sleep(5 * HELD_S)
    client.agent.reading.set()
    yield _turn(client, session, "@@slow 20", "word " * 20)
