"""What checkpoints cost, each figure beside the one that it is held against."""

import re
import subprocess
import time
from statistics import median

from benchmarks.rig import bench, completed, milliseconds
from support.model import Reply, call, say
from support.trees import commit_all

STEPS = 20
CHILDREN = 32
IDLE = "echo # >../outside"  # it changes no file of the project's, but is no known reader, which needs no checkpoint


def script(request):
    """Obey `@@commands N LINE`, `@@edits N` or `@@children N`. In the line, `#` is the step's number."""
    verb, count, rest = re.findall(r"@@(\w+) (\d+) ?(.*)", request.since("@@")[0].text)[-1]
    done = len(request.results("@@"))
    if verb == "commands" and done < int(count):
        return call("shell", command=rest.replace("#", str(done)))
    if verb == "edits" and done < int(count):
        return call("edit_file", path="large", old_text=f"\n{done + 1:04} ", new_text=f"\n{done + 1}: ")
    if verb == "children" and not done:
        tasks = (f"@@commands 1 echo changed >>0/0/{number}.py" for number in range(int(count)))
        return Reply(calls=[("subagent", {"prompt": task, "isolated": True}) for task in tasks])
    return say("done")


def measure():
    return steps(1000) | steps(100_000) | edits() | children()


def project(rig, files):
    for number in range(files):
        folder = rig.work / str(number // 2500) / str(number // 50)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(f"x = {number}\n" * 20)
    git(rig, "init", "-q")
    git(rig, "config", "gc.auto", "0")
    git(rig, "-c", "core.bigFileThreshold=1", "add", "-A")  # straight into a pack, as in a clone
    commit_all(rig.work)
    time.sleep(2)  # git reads a file again for as long as it is as new as the index
    git(rig, "status")


def git(rig, *arguments):
    return milliseconds(lambda: subprocess.run(["git", *arguments], cwd=rig.work, check=True, capture_output=True))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 2**20


def step_time(host, session, line):
    """Return the time that one more step adds to a turn."""
    one, many = (
        milliseconds(lambda count=count: completed(host.turn(session, f"@@commands {count} {line}")))
        for count in (1, STEPS + 1)
    )
    return (many - one) / STEPS


def steps(files):
    """A session in the home folder has no checkpoints, and so shows what a step costs without them."""
    with bench(script) as rig:
        project(rig, files)
        with rig.host() as (host, session):
            first = milliseconds(lambda: completed(host.turn(session, "@@commands 1 true")))
            stored = size_of(rig.home / "checkpoints")
            rig.env["HOME"] = str(rig.work)
            with rig.host() as unwatched:
                runs = [
                    (
                        step_time(host, session, IDLE),
                        step_time(host, session, "echo # >>0/0/#.py"),
                        step_time(*unwatched, IDLE),
                        git(rig, "status"),
                    )
                    for _ in range(5)
                ]
            assert len(host.log(session, "Watching")) > 10 * STEPS
        reading, writing, without, status = map(median, zip(*runs, strict=True))
        return {
            f"{files:,} files: a command's step without checkpoints, ms": without,
            f"{files:,} files: added if it changes nothing, ms": reading - without,
            f"{files:,} files: added if it changes a file, ms": writing - without,
            f"{files:,} files: `git status`, ms": status,
            f"{files:,} files: the first checkpoint, ms": first,
            f"{files:,} files: the first checkpoint, MB": stored,
        }


def edits():
    with bench(script) as rig:
        rig.configure("[limits]\nmax_steps = 400")
        (rig.work / "large").write_text("".join(f"{number:04} {hash(str(number)):044x}\n" for number in range(2000)))
        with rig.host() as (host, session):
            assert len(completed(host.turn(session, "@@edits 300"))["changes"]) == 1
        return {"300 edits of a 100 KB file: the data folder, MB": size_of(rig.home)}


def children():
    with bench(script) as rig:
        rig.configure("[subagents]\nmax_total = 1000")
        project(rig, 5000)
        with rig.host() as (host, session):
            completed(host.turn(session, "@@commands 1 true"))
            starts, worktrees = [], []
            for number in range(5):
                starts.append(start_time(host, session))
                worktrees.append(git(rig, "worktree", "add", "--detach", f"../worktree-{number}"))
            begun = time.perf_counter()
            assert len(completed(host.turn(session, f"@@children {CHILDREN}"))["changes"]) == CHILDREN
            return {
                "5,000 files: starting an isolated child, ms": median(starts),
                "5,000 files: `git worktree add`, ms": median(worktrees),
                f"5,000 files: {CHILDREN} children change a file and merge, ms": (time.perf_counter() - begun) * 1000,
            }


def start_time(host, session):
    """Return the milliseconds from asking for a child until it has its copy, by the times in its log."""
    asked = time.time()
    child = host.delegate(session, "@@say 0", isolated=True)
    completed(host.ask("subagent/wait", subagentId=child))
    return host.log(child, "Copied")[0]["at"] / 1000 - asked * 1000
