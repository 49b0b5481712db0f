"""One run of a workload: its size, the interface and the model API that it goes through, and how it is measured."""

import threading
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.interfaces import AcpV1
from benchmarks.model import calling
from benchmarks.rig import Bench, bench, cpu_milliseconds, megabytes, milliseconds
from support.agent import PATIENCE


@contextmanager
def timing(_):
    cost, begun = {}, time.perf_counter()
    yield cost
    cost["ms"] = (time.perf_counter() - begun) * 1000


@contextmanager
def metering(client):
    """Also the server's own CPU time and peak memory."""
    Path(f"/proc/{client.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    cpu = cpu_milliseconds(client)
    with timing(client) as cost:
        yield cost
    cost["CPU ms"], cost["peak MB"] = cpu_milliseconds(client) - cpu, megabytes(client, "VmHWM")


@contextmanager
def watching(client):
    """Also the longest that a request sent meanwhile had to wait for its answer."""

    def ping():
        while not over.wait(0.02):
            waits.append(milliseconds(lambda: client.agent.begin("no/such/method").exception(PATIENCE)))

    over, waits = threading.Event(), []
    pinger = threading.Thread(target=ping)
    pinger.start()
    try:
        with metering(client) as cost:
            yield cost
    finally:
        over.set()
        pinger.join()
    cost["longest wait, ms"] = max(waits, default=0)


@contextmanager
def used_bench():
    """A home's first turn makes the store and loads the price list, which no workload should pay for."""
    with bench() as rig:
        with Trial(rig).warm():
            pass
        yield rig


@dataclass
class Trial:
    rig: Bench
    divisor: int = 1  # of the workload's size
    interface: type = AcpV1
    api: str = "openai-chat"
    measuring: Callable = timing

    def client(self, settings=""):
        self.rig.configure(settings, self.api)
        return self.interface(self.rig)

    @contextmanager
    def warm(self, settings=""):
        with self.client(settings) as client:
            [session] = client.open()
            client.turn(session, "@@say 1")
            client.heard.clear()
            yield client, session

    def turn(self, client, session, prompt):
        with self.measuring(client) as cost:
            client.turn(session, prompt)
        return cost

    def call(self, expected, tool, **arguments):
        with self.warm() as (client, session):
            cost = self.turn(client, session, calling(tool, **arguments))
            assert expected in client.text, client.text[-500:]
            return cost
