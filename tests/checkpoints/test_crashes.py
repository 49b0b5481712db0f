"""Undo is all or nothing, whatever happens to the process or the disk."""

import random
import resource
import sys
import time

import pytest

from support.agent import until
from support.host import Host
from support.model import call
from support.trees import commit_all, sh, tree

NAMES = "a", "b", "d", "d/e", "d/f/g", "h i"


def reopen(rig, session):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1, capabilities=[])
    host.ask("session/resume", sessionId=session)
    return host


class Story:
    """Random turns, undos, redos, changes by the user and kills, with the tree that each undo and redo must give.

    The agent has the folder `work` and the top of the file `shared`. The user has `mine` and the bottom of that file.
    """

    def __init__(self, rig, connect, seed):
        self.rig, self.random = rig, random.Random(seed)
        sh(rig.work, "mkdir work mine; echo 1 >work/a; printf 'top\\n---\\nbottom\\n' >shared")
        if seed % 2:
            commit_all(rig.work)
        self.host, self.session = connect(mode="full")
        self.undos, self.redos = [], []

    def parts(self):
        top, bottom = (self.rig.work / "shared").read_text().split("---\n")
        rest = {name: state for name, state in tree(self.rig.work).items() if name != "shared"}
        mine = {name: rest.pop(name) for name in list(rest) if name.startswith("mine")}
        return (rest, top), (mine, bottom)

    def command(self):
        one, other = (f"'work/{name}'" for name in self.random.sample(NAMES, 2))
        word = self.random.randbytes(3).hex()
        lines = (
            *(f"mkdir -p $(dirname {one}); echo {word} >>{one}", f"printf '\\0{word}\\r\\n' >{one}", f"rm -r {one}"),
            *(f"mv {one} {other}", f"ln -s {word} {one}", f"test -f {one} && chmod +x {one}", f"mkdir -p {one}"),
        )
        return "; ".join(self.random.sample(lines, 3))

    def step(self):
        word = self.random.randbytes(3).hex()
        return self.random.choice(
            [
                call("shell", command=self.command()),
                call("shell", command=self.command()),
                call("edit_file", path="shared", old_text="top\n", new_text=f"top\n{word}\n"),
                call("write_file", path=f"work/{self.random.choice(NAMES)}/{word}", content=word),
            ]
        )

    def kill(self):
        self.host.kill()
        self.host = reopen(self.rig, self.session)

    def turn(self, *, killed=False):
        self.undos.append(self.parts()[0])
        self.redos = []
        sleeper = self.rig.sleeper()
        self.rig.steps = [self.step() for _ in range(self.random.randint(1, 3))]
        self.rig.steps += [call("shell", command=f"{self.command()}; {sleeper.command}")] if killed else []
        waiting = self.host.start(self.session)
        if killed:
            sleeper.wait()
            self.kill()
        else:
            waiting.result()

    def killed_turn(self):
        self.turn(killed=True)

    def user(self):
        word = self.random.randbytes(3).hex()
        sh(self.rig.work, f"echo {word} >>shared; echo {word} >>mine/{self.random.choice('xy')}")

    def undo(self):
        self.go("session/undo", self.undos, self.redos)

    def redo(self):
        self.go("session/redo", self.redos, self.undos)

    def go(self, method, source, target):
        if source:
            agents, users = self.parts()
            self.host.ask(method, sessionId=self.session)
            target.append(agents)
            assert self.parts() == (source.pop(), users)


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_work_undo_redo_and_kills_gives_the_right_bytes(rig, connect, seed):
    story = Story(rig, connect, seed)
    acts = story.turn, story.user, story.undo, story.redo, story.killed_turn, story.kill
    for act in story.random.choices(acts, (8, 4, 6, 4, 1.5, 0.5), k=24):
        act()
    while story.undos:
        story.undo()


@pytest.mark.parametrize("sign", [".acp-server-*.tmp", "0"])
def test_an_undo_that_is_killed_half_way_is_reverted_or_complete(rig, connect, sign):
    sh(rig.work, "for n in $(seq 0 400); do echo $n >$n; done")
    before = tree(rig.work)
    host, session = connect(mode="full")
    rig.steps = [call("shell", command="rm 0; sed -i s/^/x/ *")]
    host.turn(session)
    after = tree(rig.work)
    host.begin("session/undo", sessionId=session)
    while not (any(rig.work.glob(sign)) or (rig.work / "0").exists()):
        assert host.process.poll() is None
    host.kill()
    host = reopen(rig, session)
    is_undone = bool(host.log(session, "Undone"))
    assert tree(rig.work) == (before if is_undone else after)
    if not is_undone:
        host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's file size")
def test_an_undo_that_runs_out_of_room_changes_nothing(rig, connect):
    sh(rig.work, "echo old >a; head -c 8000000 /dev/zero >large")
    before = tree(rig.work)
    host, session = connect(mode="full")
    rig.steps = [call("shell", command="echo new >a; rm large")]
    host.turn(session)
    after = tree(rig.work)
    limits = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (4_000_000, resource.RLIM_INFINITY))
    assert "Nothing was changed" in host.refusal("session/undo", sessionId=session).message
    assert tree(rig.work) == after
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, limits)
    host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == before


def test_an_edit_that_a_crash_interrupts_is_undone(rig):
    path = rig.file("a", "one\n")
    agent, session = rig.open("full", fs={"writeTextFile": True})
    gate = rig.gate()
    agent.handlers["fs/write_text_file"] = lambda asked: (path.write_text(asked["content"]), gate.then({})(asked))[1]
    rig.begin(agent, session, call("edit_file", path="a", old_text="one", new_text="two"))
    gate.wait()
    agent.kill()
    rig.reopen(session).prompt(session, "/undo").result()
    assert path.read_text() == "one\n"


def test_what_the_user_changes_well_after_a_crash_is_not_taken_for_the_commands(rig, connect):
    host, session = connect(mode="full")
    rig.steps = [call("shell", command=f"touch theirs; {rig.sleeper().command}")]
    host.start(session)
    until((rig.work / "theirs").exists)
    host.kill()
    time.sleep(3.1)
    rig.file("mine", "mine")
    assert "after a crash (mine)" in reopen(rig, session).ask("session/undo", sessionId=session)["message"]
    assert list(tree(rig.work)) == ["mine"]
