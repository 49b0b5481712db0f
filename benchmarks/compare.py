"""Compare ACP agents on the workloads of the `core` and `cost` suites.

    python -m benchmarks.compare ours=acp-server other=./start-other.sh

Each command must start an agent that speaks ACP v1 on stdio. It gets an empty HOME, and must use the scripted model at
$MODEL_URL, which speaks Chat Completions, Responses and Anthropic's API and takes any key. acp-server is set up for
that already; for another agent, write a script that configures it and then executes it.

The agents take turns. A workload whose output is wrong gives no figure. Agents' calls are all allowed, and some agents
send telemetry, so it is best to run this where there is no network but loopback, as under `unshare -n`.
"""

import argparse
import os
import shlex
import shutil
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import core, cost
from benchmarks.foreign import ForeignAcp, ForeignRig, obey_any_agent, read_any_history
from benchmarks.report import compile_product, table
from benchmarks.rig import attempt, bench, failures, medians


def speed(agents, workloads, runs):
    samples = defaultdict(list)
    with ExitStack() as stack:
        rigs = {name: stack.enter_context(bench(obey_any_agent, read=read_any_history)) for name in agents}

        def run(work, name):
            with ForeignAcp(rigs[name], agents[name]) as client:
                return work(client)

        for name, rig in rigs.items():
            rig.configure(mode=None)
            core.write_files(rig)
            attempt(f"the first start ({name})", run, core.start, name)  # not counted: it makes files and caches
        for work in workloads * runs:
            for name in agents:
                if (label := f"{work.__name__} ({name})") not in failures:
                    samples[name].append(attempt(label, run, work, name))
    return {name: medians(figures) for name, figures in samples.items()}


def costs(agents, workloads):
    def run(work, command):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, ExitStack() as stack:
            rig = ForeignRig(Path(root).resolve(), stack)
            return work(rig, rig.start(command))

    columns = defaultdict(dict)
    for work in workloads:
        for name, command in agents.items():
            columns[name] |= attempt(f"{work.__name__} ({name})", run, work, command)
    return columns


def as_rows(columns):
    rows = dict.fromkeys(row for figures in columns.values() for row in figures)
    return {row: {name: figures.get(row) for name, figures in columns.items()} for row in rows}


def add_ratios(rows, first):
    """Add a column with the first agent's figure over the lowest of the others."""
    for cells in rows.values():
        others = [figure for name, figure in cells.items() if name != first and figure]
        if others and cells[first]:
            cells[f"{first} over the best"] = cells[first] / min(others)


def agent(text):
    """Parse `NAME=COMMAND`. The program's path is made absolute, since the agent starts in another folder."""
    name, _, command = text.partition("=")
    if not (name and (words := shlex.split(command))):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=COMMAND")
    if not (program := shutil.which(os.path.expanduser(words[0]))):
        raise argparse.ArgumentTypeError(f"there is no program {words[0]!r}")
    return name, [os.path.abspath(program), *words[1:]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="+", type=agent, metavar="NAME=COMMAND")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=["core", "cost", *(work.__name__ for work in core.WORKLOADS + cost.WORKLOADS)],
        default=["core", "cost"],
        metavar="NAME",
        help="the suites or workloads to run: %(choices)s",
    )
    parser.add_argument("--runs", type=int, default=5, help="of each `core` workload, for a median (default: 5)")
    options = parser.parse_args()
    if len(agents := dict(options.agents)) < len(options.agents):
        parser.error("two agents have the same name")

    def chosen(suite):
        whole = suite.__name__.removeprefix("benchmarks.") in options.only
        return [work for work in suite.WORKLOADS if whole or work.__name__ in options.only]

    compile_product()
    if chosen(core):
        rows = as_rows(speed(agents, chosen(core), options.runs))
        add_ratios(rows, next(iter(agents)))
        print(table("core", rows), flush=True)
    if chosen(cost):
        print(table("cost", as_rows(costs(agents, chosen(cost)))), flush=True)
    raise SystemExit(f"no figure for: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
