"""`python -m benchmarks [SUITE ...]` prints each suite's figures as a Markdown table.

A suite is a module whose `measure` returns rows: each is one figure, or a figure for each of several columns.
"""

import compileall
import sys
from importlib import import_module
from pathlib import Path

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
    "stalls",
    "postgres",
    "temporal",
)


def table(title, rows):
    rows = {row: cells if isinstance(cells, dict) else {"": cells} for row, cells in rows.items()}
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    lines = [[title, *columns], ["---", *["---:"] * len(columns)]]
    lines += ([row, *(shown(cells.get(column)) for column in columns)] for row, cells in rows.items())
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def shown(figure):
    return "-" if figure is None else f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"


def measure(suite):
    return import_module(f"benchmarks.{suite}").measure()


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"no such suite: {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    for folder in "protocol", "runtime", "clients", "acp_server":
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    for suite in sys.argv[1:] or SUITES:
        if rows := attempt(suite, measure, suite):
            print(table(suite, rows), flush=True)
    sys.exit(f"no figure for: {', '.join(failures)}" if failures else 0)
