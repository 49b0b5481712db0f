"""Features at ten times their usual size, beside that usual size, so that growth and hold-ups show."""

import os
import pty
import select
import shlex
import subprocess
import sys
import termios
import time
from contextlib import ExitStack
from types import SimpleNamespace

from benchmarks import inputs
from benchmarks.inputs import LINE
from benchmarks.interfaces import AcpV1, RawSdk
from benchmarks.large import at_two_sizes
from benchmarks.listener import listening
from benchmarks.model import PAGE, SECTION, calling
from benchmarks.stored import ANSWER
from benchmarks.trial import metering
from benchmarks.workloads import image, long_reply
from support.agent import PATIENCE, SERVER, Agent, until
from support.listener import OverSocket

NOISE = r"""
import sys
for n in range(int(sys.argv[1])):
    print(f"\x1b[32mPASSED\x1b[0m tests/test_{n // 40}.py::test_case_{n}")
    print(f"\r\x1b[2Kfetching {n % 100}%\r\x1b[2Kwarning: {hash(str(n)):x} is {'very ' * (n % 7)}deprecated")
print("the end")
"""


def measure():
    return at_two_sizes(
        many_files, long_file, many_edits, patches, folding, followers, long_follow, over_a_socket, mcp_parent, chat
    )


def _source(number, lines):
    return "".join(f"value_{number}_{line} = compute({line}, old)\n" for line in range(lines))


def many_files(trial):
    paths = [trial.rig.work / f"{number % 50}/{number}.py" for number in range(2000 // trial.divisor)]
    for number, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        path.write_text(_source(number, 200))
    yield from _change_and_undo(trial, "a command changes 2,000 files", paths)


def long_file(trial):
    (path := trial.rig.work / "long.py").write_text(
        "".join(f"({line}, old)\n" for line in range(50_000 // trial.divisor))
    )
    yield from _change_and_undo(trial, "a command changes a tenth of 50,000 lines", [path])


def _change_and_undo(trial, title, paths):
    """The user adds a line to each file before the undo, which therefore has to merge."""
    before = [path.read_text() for path in paths]
    with trial.warm() as (client, session):
        command = "find . -name '*.py' -exec sed -i 's/5, old/5, new/' {} +"
        yield title, trial.turn(client, session, calling("shell", command=command))
        diff, cost = _ask(trial, client, "_session/diff", sessionId=session)
        assert diff["patch"].count("5, new") == sum(text.count("5, old") for text in before)
        yield f"{title}: diff", cost
        after = [path.read_text() for path in paths]
        for path, text in zip(paths, after, strict=True):
            path.write_text(f"{text}mine\n")
        for verb, expected in ("undo", before), ("redo", after):
            yield f"{title}: {verb}", _ask(trial, client, f"_session/{verb}", sessionId=session)[1]
            assert [path.read_text() for path in paths] == [f"{text}mine\n" for text in expected]


def many_edits(trial):
    edits = 500 // trial.divisor
    (path := trial.rig.work / "a.txt").write_text(text := _source(0, 2000))
    with trial.warm() as (client, session):
        with trial.measuring(client) as cost:
            for number in range(edits):
                edit = {"old_text": f"({number}, old", "new_text": f"({number}, new"}
                client.turn(session, calling("edit_file", path="a.txt", **edit))
        yield "500 turns that each edit one file", cost
        diff, cost = _ask(trial, client, "_session/diff", sessionId=session)
        assert diff["patch"].count(", new") == edits
        yield "the diff of that session", cost
        with trial.measuring(client) as cost:
            for _ in range(undone := edits // 10):
                client.agent.ask("_session/undo", sessionId=session)
        assert path.read_text() == text.replace(", old", ", new", edits - undone)
        yield "undo 50 of its turns", cost


def patches(trial):
    for row, files, lines in (
        ("a patch of 1,000 hunks in 100,000 lines", 1, 100_000 // trial.divisor),
        ("a patch of 200 files", 200 // trial.divisor, 500),
    ):
        patch = ["*** Begin Patch"]
        for number in range(files):
            (trial.rig.work / f"{number}.py").write_text(text := _source(number, lines))
            patch.append(f"*** Update File: {number}.py")
            patch += (f"@@\n-{line}\n+{line.replace('old', 'new')}" for line in text.splitlines()[50::100])
        with trial.warm('edit_format = "patch"') as (client, session):
            prompt = calling("apply_patch", patch="\n".join([*patch, "*** End Patch"]))
            yield row, trial.turn(client, session, prompt)
            assert (trial.rig.work / f"{files - 1}.py").read_text().count("new") == lines // 100, client.text[:500]


def folding(trial):
    command = shlex.join([sys.executable, "-c", NOISE, str(100_000 // trial.divisor)])
    yield "a log of 200,000 lines with colours and progress", trial.call("the end", "shell", command=command)


def followers(trial):
    pages, count = 100, 100 // trial.divisor
    with trial.warm() as (client, session), RawSdk(trial.rig) as elsewhere:
        for number in range(count):
            elsewhere.agent.ask("session/follow", sessionId=session, followId=str(number))
        until(lambda: len(elsewhere.heard) == count)
        elsewhere.heard.clear()
        with trial.measuring(elsewhere) as cost:
            client.turn(session, f"@@pages {pages}")
            until(lambda: sum(map(len, elsewhere.heard)) >= len(PAGE) * pages * count)
        yield "100 followers in another process get a reply of 100 KB", cost


def long_follow(trial):
    turns = 10_000 // trial.divisor
    stored = inputs.long_session(trial.rig, turns)
    with RawSdk(trial.rig) as client:
        with trial.measuring(client) as cost:
            client.agent.ask("session/follow", sessionId=stored)
            until(lambda: len(client.heard) >= 2 * turns)  # each has a step, and then its answer
        yield "follow 10,000 turns from their start", cost
        assert client.text.count(ANSWER) == turns


class _Socket(AcpV1):
    """ACP v1 through `acp-server listen`."""

    def __init__(self, rig):
        def connect(*_):
            listener = self.enter_context(listening(rig))
            agent = listener.connect(OverSocket)
            agent.process, agent.close = listener.process, agent.cut
            return agent

        super().__init__(rig, connect)


def over_a_socket(trial):
    trial.interface = _Socket
    for work in image, long_reply:
        yield from ((f"the listener: {row}", cost) for row, cost in work(trial))


def mcp_parent(trial):
    def start(prompt):
        return agent.begin("tools/call", name="start_task", arguments={"prompt": prompt})

    def text_of(task):
        return task.result()["structuredContent"]["text"]

    with trial.rig.spawn(lambda env, cwd: Agent(env, cwd, ["mcp"])) as agent:
        client = SimpleNamespace(agent=agent, process=agent.process)
        info = {"name": "benchmark", "version": "1"}
        agent.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=info)
        agent.notify("notifications/initialized")
        text_of(start("@@say 1"))
        with trial.measuring(client) as cost:
            assert text_of(start(f"@@pages {10_000 // trial.divisor}")).startswith(PAGE)
        yield "an MCP parent: a 10 MB reply", cost
        with trial.measuring(client) as cost:
            tasks = [start("@@say 100") for _ in range(100 // trial.divisor)]
            assert all(text_of(task).count("word") == 100 for task in tasks)
        yield "an MCP parent: 100 tasks at once", cost


class _Chat(ExitStack):
    """The chat on a terminal that only collects what is written to it."""

    def __init__(self, rig, *arguments):
        super().__init__()
        self._terminal, device = pty.openpty()
        self.callback(os.close, self._terminal)
        termios.tcsetwinsize(device, (50, 120))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
        env = rig.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = self.enter_context(subprocess.Popen([SERVER, *arguments], env=env, cwd=rig.work, **streams))
        self.callback(self.process.terminate)
        os.close(device)
        os.set_blocking(self._terminal, False)

    def type(self, keys, until):
        """Type, and return the longest time in milliseconds for which nothing was drawn before `until` was."""
        unsent, end, longest, drawn = keys.encode(), b"", 0, time.perf_counter()
        while until.encode() not in end:
            readable, writable, _ = select.select([self._terminal], [self._terminal] * bool(unsent), [], PATIENCE)
            assert readable or writable, end[-500:]
            if writable:
                unsent = unsent[os.write(self._terminal, unsent[:4096]) :]
            if readable:
                end = end[-500:] + os.read(self._terminal, 1 << 16)
                longest, drawn = max(longest, time.perf_counter() - drawn), time.perf_counter()
        return longest * 1000


def chat(trial):
    def timed(keys, until):
        with metering(terminal) as cost:
            longest = terminal.type(keys, until)
        return cost | {"longest wait, ms": longest}

    sections = 200_000 // len(SECTION) // trial.divisor
    with _Chat(trial.rig) as terminal:
        terminal.type("", "/help lists")
        terminal.type("@@markdown 1\r", "Finis")
        yield "the chat: 200 KB of Markdown", timed(f"@@markdown {sections}\r", "Finis")
        paste = LINE * (16_000 // trial.divisor)
        yield "the chat: a paste of 1 MB", timed(f"\x1b[200~{paste}\x1b[201~@@markdown 0\r", "Finis")
    with _Chat(trial.rig, "chat", "--resume", inputs.long_session(trial.rig, 10_000 // trial.divisor)) as terminal:
        yield "the chat: resume 10,000 turns", timed("", "/help lists")


def _ask(trial, client, method, **params):
    with trial.measuring(client) as cost:
        result = client.agent.ask(method, **params)
    return result, cost
