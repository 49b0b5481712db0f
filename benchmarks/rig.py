"""What the suites share: a model in a process of its own, which obeys the prompt, and servers that use it."""

import multiprocessing
import os
import tempfile
import time
import traceback
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

from benchmarks.model import obey
from support.agent import Editor
from support.host import Host
from support.model import Model, read_strictly

failures = []


class Bench:
    def __init__(self, root, url):
        self.home, self.work, self.url = root / "home", root / "work", url
        self.home.mkdir()
        self.work.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "ACP_SERVER_HOME": str(self.home)}
        self.env["MODEL_URL"] = url  # for other agents
        self.configure()

    def configure(self, extra="", api="openai-chat", mode="full"):
        provider = f'api = "{api}"\nbase_url = "{self.url}"\ncontext_window = 100_000_000\n'
        chosen = f'mode = "{mode}"\n' if mode else ""
        (self.home / "config.toml").write_text(f'model = "lab/test"\n{chosen}[providers.lab]\n{provider}{extra}')

    @contextmanager
    def spawn(self, kind=Editor):
        agent = kind(self.env, self.work)
        try:
            yield agent
        finally:
            agent.close()

    @contextmanager
    def host(self):
        """A server that speaks the SDK protocol, and a session that has had one turn."""
        with self.spawn(Host) as host:
            host.ask("initialize", sdkVersion=1)
            session = self.session(host)
            completed(host.turn(session, "@@say 1"))
            yield host, session

    def session(self, host):
        return host.ask("session/create", cwd=str(self.work))["sessionId"]


@contextmanager
def bench(script=obey, tls=None, read=read_strictly):
    model = Model(script, keep=False, tls=tls)
    model.read = read
    process = multiprocessing.get_context("fork").Process(target=model.serve_forever, daemon=True)
    process.start()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            yield Bench(Path(root).resolve(), model.url)
    finally:
        process.kill()
        model.server_close()


def attempt(name, work, *arguments):
    """A workload that fails, or whose output is wrong, gives no figures."""
    try:
        return work(*arguments)
    except Exception:
        traceback.print_exc()
        failures.append(name)
        return {}


def completed(result):
    assert result["stopReason"] in ("completed", "end_turn"), result
    return result


def milliseconds(work):
    begun = time.perf_counter()
    work()
    return (time.perf_counter() - begun) * 1000


def megabytes(agent, field="VmRSS"):
    """`VmHWM` is the peak."""
    return _megabytes(agent.process.pid, field)


def megabytes_with_children(agent):
    total = 0
    for pid in process_tree(agent.process.pid):
        with suppress(OSError, IndexError):  # it has ended
            total += _megabytes(pid, "VmRSS")
    return total


def _megabytes(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def process_tree(root):
    """Return the ids of a process and of its descendants."""
    found = [root]
    for pid in found:
        with suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def cpu_milliseconds(agent):
    return time.clock_gettime(~agent.process.pid << 3 | 2) * 1000  # the id that clock_getcpuclockid gives on Linux


def medians(runs):
    samples = defaultdict(list)
    for figures in runs:
        for row, figure in figures.items():
            samples[row].append(figure)
    return {row: median(figures) for row, figures in samples.items()}
