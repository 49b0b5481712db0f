"""Large inputs that are slow to make, so each is made once for a bench."""

import os
from functools import cache

from benchmarks.stored import store_sessions

LINE = "2031-05-17 12:00:00 INFO a request was served in good time, 200\n"  # 64 bytes
MB = 2**20


@cache
def long_session(rig, turns):
    store_sessions(rig, ["long"], turns, steps=1)
    return "long"


@cache
def short_sessions(rig, count):
    names = {f"session{number}" for number in range(count)}
    store_sessions(rig, names, turns=1, steps=0)
    return names


@cache
def log(rig, megabytes):
    """Returns the number of its last line."""
    with (rig.work / "log").open("w") as file:
        file.writelines([*[LINE * (MB // len(LINE))] * megabytes, "the end\n"])
    return megabytes * MB // len(LINE) + 1


@cache
def repository(rig, files):
    for number in range(files):
        folder = rig.work / f"part{number % 10}/package{number // 10 % 100}/{'lib' if number % 7 else 'tests'}"
        folder.mkdir(parents=True, exist_ok=True)
        marks = "needle\n" * (number % 997 == 0) + "common\n" * (number % 41 == 0)
        (folder / f"file{number}.{'py' if number % 101 else 'toml'}").write_text(LINE * 8 + marks)
    (rig.work / ".git").mkdir()
    os.sync()


def flood(megabytes):
    return f"yes '{LINE.strip()}' 2>&- | head -c {megabytes * MB}; echo the end"
