"""What the suites share: a model in a process of its own, which obeys the prompt, and servers that use it."""

import multiprocessing
import os
import tempfile
import time
import traceback
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.model import obey
from support.agent import Editor
from support.host import Host
from support.model import Model

failures = []


class Bench:
    def __init__(self, root, url):
        self.home, self.work, self.url = root / "home", root / "work", url
        self.home.mkdir()
        self.work.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "ACP_SERVER_HOME": str(self.home)}
        self.configure()

    def configure(self, extra="", api="openai-chat"):
        provider = f'api = "{api}"\nbase_url = "{self.url}"\ncontext_window = 100_000_000\n'
        (self.home / "config.toml").write_text(f'model = "lab/test"\nmode = "full"\n[providers.lab]\n{provider}{extra}')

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
def bench(script=obey, tls=None):
    model = Model(script, keep=False, tls=tls)
    process = multiprocessing.get_context("fork").Process(target=model.serve_forever, daemon=True)
    process.start()
    try:
        with tempfile.TemporaryDirectory() as root:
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
    return int(Path(f"/proc/{agent.process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cpu_milliseconds(agent):
    return time.clock_gettime(~agent.process.pid << 3 | 2) * 1000  # the id that clock_getcpuclockid gives on Linux


def medians(runs):
    samples = defaultdict(list)
    for figures in runs:
        for row, figure in figures.items():
            samples[row].append(figure)
    return {row: median(figures) for row, figures in samples.items()}
