"""What a task costs: the bytes that the model is sent, the steps that it loses, and the time that it waits."""

import json
import os
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from benchmarks.foreign import in_its_terms
from benchmarks.rig import attempt, milliseconds
from support.model import Reply, call
from support.model_streams import STREAMS
from support.rig import Rig

CACHED_PRICE = 0.1  # what providers charge for a cached input token, against a fresh one

BUILD = r"""
import sys
for n in range(1500):
    sys.stdout.write(f"\r\x1b[2K\x1b[32mfetching\x1b[0m {n * 100 // 1500:3d}% [{'#' * (n // 50):30}] {n}/1500")
print("\n\x1b[1;31merror\x1b[0m: heron 2.1 needs egret>=3")
sys.exit(1)
"""
TESTS = r"""
import sys
for n in range(2400):
    if n == 1000:
        print("tests/test_tax.py::test_rounding FAILED\nE   AssertionError: expected 10.05, got 10.04")
    print(f"tests/test_unit_{n // 40}.py::test_case_{n} PASSED [{n * 100 // 2400:3d}%]")
print("1 failed, 2400 passed")
sys.exit(1)
"""
FILES = {
    "cart.py": (
        "class Cart:\n"
        "    def total(self):\n"
        '        label = "Customer\u2019s total \u2013 net"\n'
        "        if self.items:\n"
        "            amount = sum(item.price for item in self.items)  \n"
        "            return label, amount\n"
        "\n"
        "        return label, 0\n"
    ),
    "total.go": "func total() int {\n\tif ready {\n\t\treturn amount\n\t}\n\treturn 0\n}\n",
}
# The file, what the model takes to be in it, what it wants there, and the text that must result.
NEAR_MISSES = [
    (
        "cart.py",
        "in self.items)\n            return label, amount",
        "in self.items)\n            return label, amount * 2",
        "            return label, amount * 2\n",
    ),
    ("cart.py", 'label = "Customer\'s total - net"', 'label = "Net total"', '        label = "Net total"\n'),
    ("cart.py", "def total(self):\n    label =", "def net(self):\n    label =", "    def net(self):\n        label ="),
    (
        "cart.py",
        "return label, amount\n        \n        return label, 0",
        "return label, amount\n\n        return label, 1",
        "        return label, 1\n",
    ),
    (
        "total.go",
        "    if ready {\n        return amount\n    }",
        "    if ready {\n        return amount + 1\n    }",
        "\tif ready {\n\t\treturn amount + 1\n\t}\n",
    ),
    (
        "cart.py",
        "      if self.items:\n          amount = sum(",
        "      if self.items:\n          amount = max(",
        "        if self.items:\n            amount = max(",
    ),
]


def measure():
    rows = {}
    for workload in WORKLOADS:
        with tempfile.TemporaryDirectory() as root, ExitStack() as stack:
            rig = Rig(Path(root).resolve(), stack)
            rows |= attempt(workload.__name__, workload, rig, rig.open("full"))
    return rows


def ordinary_work(rig, opened):
    """Take thirty steps. What repeats the start of the request before it is billed as cached."""
    tests = script(rig, "run_tests.py", TESTS)
    steps = [shell(script(rig, "build.py", BUILD))]
    for number in range(6):
        path = rig.file(f"rates{number}.py", module(number))
        read = call("read_file", path=str(path))
        steps += [read, shell(f"grep -n 'def rate_{number}_3' {path}"), read, shell(f"wc -l {path}")]
        steps += [shell(f"{tests} # {number}")] if number else []
    results = rig.turn(*opened, *steps)
    assert (len(results), "2400 passed" in results[-1] or "PASSED" in results[-1]) == (30, True)
    sent = [
        json.dumps([request.body["tools"], [(item.kind, item.text) for item in request.items]])
        for request in rig.model.requests
    ]
    cached = sum(len(os.path.commonprefix(pair)) for pair in pairwise(sent))  # noqa: RUF071 - these are not paths
    return {
        "the first request, KB": len(sent[0]) / 1000,
        "30 steps: the last request, KB": len(sent[-1]) / 1000,
        "30 steps: billed input, KB": (sum(map(len, sent)) - (1 - CACHED_PRICE) * cached) / 1000,
    }


def progress_bar(rig, opened):
    [result] = rig.turn(*opened, shell(script(rig, "build.py", BUILD)))
    assert "heron 2.1 needs egret>=3" in result
    return {"a build with a progress bar, KB": len(json.dumps(result)) / 1000}


def long_test_log(rig, opened):
    [result] = rig.turn(*opened, shell(script(rig, "run_tests.py", TESTS)))
    assert "PASSED" in result or "2400 passed" in result, result
    return {
        "a test log of 130 KB, KB": len(json.dumps(result)) / 1000,
        "its one failure is shown (1 is yes)": int("expected 10.05" in result),
    }


def near_misses(rig, opened):
    right = damaged = 0
    for number, (name, old, new, expected) in enumerate(NEAR_MISSES):
        path = rig.file(f"{number}/{name}", FILES[name])
        rig.turn(*opened, *read_and_edit(path, old, new))
        text = path.read_text()
        right += expected in text
        damaged += expected not in text and text != FILES[name]
    return {"near-miss edits of 6 that land right": right, "those that damage the file": damaged}


def syntax_error(rig, opened):
    path = rig.file("tax.py", "def tax(amount):\n    return round(amount * 0.2, 2)\n")
    _, result = rig.turn(*opened, *read_and_edit(path, "0.2, 2)", "0.2, 2"))
    return {
        "an edit's syntax error is reported (1 is yes)": int("never closed" in result or "syntax" in result.lower())
    }


def streamed_calls(rig, opened):
    """Time a reply that takes 2 s to write four commands of 0.5 s each. The least is 2.5 s; in turn, they take 4 s."""

    def frames(request):
        calls = [("shell", {"command": f"sleep 0.5; echo done{number}@"}) for number in range(4)]
        for frame in STREAMS[request.api](in_its_terms(Reply(calls=calls), request)):
            if b"@" in frame and b"delta" in frame:  # the piece of a call's arguments that ends its command
                time.sleep(0.5)
            yield frame

    rig.turn(*opened)
    elapsed = milliseconds(lambda: rig.turn(*opened, lambda request: Reply(raw=frames(request))))
    assert [f"done{number}" in result for number, result in enumerate(rig.last.results())] == [True] * 4
    return {"four commands while the reply streams, s": elapsed / 1000}


def shell(command):
    return call("shell", command=command)


def read_and_edit(path, old, new):
    return call("read_file", path=str(path)), call("edit_file", path=str(path), old_text=old, new_text=new)


def script(rig, name, source):
    """Write a Python program, and return the command that runs it."""
    python = os.path.realpath(sys.executable)  # an agent's sandbox may hide a virtual environment
    return shlex.join([python, str(rig.file(name, source))])


def module(number):
    return "".join(
        f'def rate_{number}_{tier}(order, region):\n    """The rate for tier {tier}."""\n'
        f"    base = order.total * {tier + 1}\n    return base + region.levy\n\n\n"
        for tier in range(40)
    )


WORKLOADS = ordinary_work, progress_bar, long_test_log, near_misses, syntax_error, streamed_calls
