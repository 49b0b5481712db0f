"""Seeded sequences of turns, answers, undos, compactions, forks and kills. SEQUENCE_RUNS says how many.

One thing happens at a time, so after each we know the files, the prompts that the model must see, and the goal.
"""

import itertools
import os
import re
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest

from soundness.work import Follower, check_closed, delegate, start, worker, write
from support.agent import until
from support.model import Reply
from support.rig import APIS
from support.trees import tree

STEPS = {"edit": 3, "command": 6, "merge": 1, "script": 1, "broken": 1, "refusal": 1, "kill": 1}  # with their weights


def prompts_in(request):
    return list(dict.fromkeys(re.findall(r"prompt\d+", request.text)))


class Snapshot(NamedTuple):
    files: dict
    prompts: list
    goal: str | None  # of an interrupted turn, which the next takes up


class Story:
    """A session in `edit` mode, so that each command's approval is deferred, and another process that follows it."""

    def __init__(self, rig, seed):
        self.rig, self.random, self.numbers = rig, Random(seed), itertools.count()
        self.steps, self.prompts, self.undos, self.redos = [], [], [], []
        self.goal = self.goal_in_turn = None
        self.is_paused = False
        rig.configure("retry_delay_s = 0", api=APIS[seed % len(APIS)])
        rig.otherwise = self.reply
        self.host, self.other = start(rig), start(rig)
        self.session = self.host.ask("session/create", cwd=str(rig.work), mode="edit")["sessionId"]
        self.follower = Follower(self.other, self.session)

    def reply(self, request):
        if request.wants_summary:
            return Reply([" ".join(["Summary:", *prompts_in(request)])])
        if "You are a subagent" in request.text:
            return worker(request)
        name, step = f"file{next(self.numbers)}", self.steps.pop(0) if self.steps else "text"
        if step == "kill":
            self.host.kill()
        calls = [write(f"{name}a"), ("shell", {"command": f"echo ran >> {name}"}), write(f"{name}b")]
        return {
            "edit": Reply(["editing"], [write(name)]),
            "command": Reply(["running"], calls, pause=0.002),
            "merge": Reply(calls=[delegate("edits", isolated=True)]),
            "script": Reply(calls=[("run_code", {"code": f"await write_file(path='{name}', content='')"})]),
            "broken": Reply(["broken"], [write(name), write(f"{name}a")], pause=0.002, drop=True),
            "refusal": Reply(["no"], calls, pause=0.002, stop="refusal"),
        }.get(step, Reply(["done"]))

    def act(self):
        """Do one of the things that can be done now, and check the state that it leaves."""
        weights = {
            self.prompt: 4,
            self.answer: 10 * self.is_paused,
            self.cancel: self.is_paused,
            self.undo: 3 * bool(self.undos),
            self.redo: 4 * bool(self.redos),
            self.compact: 1.5,
            self.fork: 0.5,
            self.restart: 0.5,
        }
        [act] = self.random.choices(list(weights), weights.values())
        print(act.__name__)
        act()
        assert bool(self.host.ask("approval/list", sessionId=self.session)["approvals"]) == self.is_paused
        changes = self.host.ask("session/diff", sessionId=self.session)["changes"]
        assert sorted(Path(each["path"]).name for each in changes) == sorted(tree(self.rig.work))

    def prompt(self, most_steps=3):
        self.undos.append(self.snapshot())
        self.redos = []
        self.prompts.append(text := f"prompt{next(self.numbers)}")
        goal = self.random.choice([None, f"true {text[6:]}"])
        self.goal_in_turn = goal or self.goal
        return self.run_turn("turn/start", most_steps, sessionId=self.session, input=text, until=goal)

    def answer(self):
        [request] = self.host.ask("approval/list", sessionId=self.session)["approvals"]
        approved = self.random.random() < 0.7
        self.run_turn("approval/answer", 2, approvalId=request["approvalId"], approved=approved)
        made = self.rig.work / request["arguments"]["command"].split()[-1]
        assert made.read_text() == "ran\n" if approved else not made.exists()

    def cancel(self):
        self.host.ask("turn/cancel", sessionId=self.session)
        until(lambda: self.host.log(self.session, "TurnFinished")[-1]["stopReason"] == "cancelled")
        self.host.ask("turn/wait", sessionId=self.session, turnId=self.host.log(self.session)[-1]["turn"])
        self.is_paused = False

    def undo(self):
        self.go("session/undo", self.undos, self.redos)

    def redo(self):
        self.go("session/redo", self.redos, self.undos)

    def compact(self):
        self.host.ask("session/compact", sessionId=self.session)

    def fork(self):
        check_closed(self.host.log(self.session))
        self.session = self.host.ask("session/fork", sessionId=self.session)["sessionId"]
        self.follower = Follower(self.other, self.session)
        self.redos, self.goal, self.is_paused = [], None, False

    def restart(self):
        self.host.kill()
        self.host = start(self.rig)
        self.host.ask("session/resume", sessionId=self.session)

    def snapshot(self):
        return Snapshot(tree(self.rig.work), list(self.prompts), self.goal)

    def go(self, method, source, target):
        target.append(self.snapshot())
        self.host.ask(method, sessionId=self.session)
        files, self.prompts, self.goal = source.pop()
        self.is_paused = False
        assert tree(self.rig.work) == files

    def run_turn(self, method, most_steps, **params):
        """Start a turn, wait for its end, and check what the model saw and which goal it was held to."""
        self.steps = self.random.choices(list(STEPS), STEPS.values(), k=self.random.randint(0, most_steps))
        print(" ", params, self.steps)
        asked, turn = len(self.rig.model.requests), None
        try:
            turn = self.host.ask(method, **params)["turnId"]
            result = self.host.ask("turn/wait", sessionId=self.session, turnId=turn)
        except EOFError, BrokenPipeError:
            self.restart()
            result = {"stopReason": "killed"}
        ending = result["stopReason"]
        assert ending in ("completed", "awaiting_approval", "refusal", "killed"), result
        for request in self.rig.model.requests[asked:]:
            assert "You are a subagent" in request.text or prompts_in(request) == self.prompts
        if ending == "completed":
            assert result.get("goal", {}).get("command") == self.goal_in_turn
        if ending == "refusal":
            self.prompts.pop()
        self.is_paused = ending == "awaiting_approval"
        self.goal = self.goal_in_turn if ending == "killed" else None
        return turn


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCE_RUNS", "2"))))
def test_any_sequence_leaves_the_right_files_history_and_goal(rig, seed):
    story = Story(rig, seed)
    for _ in range(20):
        story.act()
    story.follower.check(story.prompt(most_steps=0))
    check_closed(story.host.log(story.session))
