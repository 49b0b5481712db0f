"""Commits of this project, replayed as patches, give the files that git has."""

import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.anyio

PROJECT = Path(__file__).parents[2]
RELEASE = "1c1a311"
MOVES = "cfd1f7d"  # it adds, moves, changes and deletes files


def git(*words):
    done = subprocess.run(["git", "-C", PROJECT, *words], capture_output=True, check=False)
    if done.returncode:
        pytest.skip("the project's history is not here")
    return done.stdout.decode()


def section(status, old, new, commit):
    """Return a file's part of the patch, with git's own hunks."""
    if status == "D":
        return f"*** Delete File: {old}\n"
    if status == "A":
        return f"*** Add File: {new}\n" + re.sub(r"(?m)^(?=.|\n)", "+", git("show", f"{commit}:{new}"))
    _, start, hunks = git("diff", f"{commit}^:{old}", f"{commit}:{new}").partition("\n@@")
    return f"*** Update File: {old}\n" + f"*** Move to: {new}\n" * (old != new) + start[1:] + hunks


@pytest.mark.parametrize("commit", [f"{RELEASE}~{back}" for back in range(6)] + [MOVES])
async def test_a_commit_replayed_as_a_patch_gives_gits_files(bench, commit):
    rows = [line.split("\t") for line in git("diff", "--name-status", "-M", f"{commit}^", commit).splitlines()]
    rows = [(row[0][0], row[1], row[-1]) for row in rows[:: len(rows) // 50 + 1] if not row[1].endswith(".png")]
    for status, old, _ in rows:
        if status != "A":
            bench.file(old, git("show", f"{commit}^:{old}").encode())
    sections = "".join(section(*row, commit) for row in rows)
    await bench.call("apply_patch", patch=f"*** Begin Patch\n{sections}*** End Patch")
    files = (path for path in bench.root.rglob("*") if path.is_file())
    expected = {new: git("show", f"{commit}:{new}") for status, _, new in rows if status != "D"}
    assert {str(path.relative_to(bench.root)): path.read_bytes().decode() for path in files} == expected
