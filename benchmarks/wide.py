"""Large inputs through every interface and every model API, in milliseconds, so that the worst gap shows."""

from collections import defaultdict

from benchmarks import inputs
from benchmarks.interfaces import WAYS
from benchmarks.rig import attempt
from benchmarks.trial import Trial, used_bench
from benchmarks.workloads import WORKLOADS, open_sessions


def measure():
    rows = defaultdict(dict)
    for work in *WORKLOADS, search, open_sessions:
        with used_bench() as rig:
            for column, (interface, api) in WAYS.items():
                trial = Trial(rig, interface=interface, api=api)
                for row, cost in attempt(f"{work.__name__} ({column})", dict, work(trial)).items():
                    rows[row][column] = cost["ms"]
    return rows


def search(trial):
    inputs.repository(trial.rig, 100_000)
    yield "grep in 100,000 files", trial.call("file99700.py:9:needle", "grep", pattern="needle")
    yield "glob by name", trial.call("file99977.py", "glob", pattern="*977.py")
