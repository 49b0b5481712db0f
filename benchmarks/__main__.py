"""`python -m benchmarks [SUITE ...]` prints each suite's figures as a Markdown table.

A suite is a module whose `measure` returns rows: each is one figure, or a figure for each of several columns.
"""

import sys
from importlib import import_module

from benchmarks.report import compile_product, table
from benchmarks.rig import attempt, failures

SUITES = (
    "start",
    "core",
    "cost",
    "network",
    "sdk",
    "listener",
    "subagents",
    "scripts",
    "checkpoints",
    "sandbox",
    "large",
    "wide",
    "features",
    "stalls",
    "postgres",
    "temporal",
)


def measure(suite):
    return import_module(f"benchmarks.{suite}").measure()


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"no such suite: {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    compile_product()
    for suite in sys.argv[1:] or SUITES:
        if rows := attempt(suite, measure, suite):
            print(table(suite, rows), flush=True)
    sys.exit(f"no figure for: {', '.join(failures)}" if failures else 0)
