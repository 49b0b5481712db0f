"""A model that does one kind of work for each prompt, and checks that hold for any session."""

import itertools
import re
from collections import Counter
from functools import partial

from support.agent import SERVER, until
from support.host import Host
from support.model import Reply

GOAL = "test -e a"

_PAIRS = ("TurnStarted", "TurnFinished", "turn"), ("CallOpened", "CallClosed", "call")
_STORED = "Started", "Input", "Token", "ToolCall", "ToolCallFinished", "SubagentStarted", "SubagentFinished", "Finished"
_SCRIPT = """
await write_file(path="a", content="a")
await shell(command="echo one >> log")
print(await subagent(prompt="do nothing"))
"""


def write(name):
    return "write_file", {"path": name, "content": name}


def note_in_log(word):
    return "shell", {"command": f"echo {word} >> log"}


def delegate(work, **options):
    return "subagent", {"prompt": f"do {work}", **options}


# For the prompt "do NAME", the calls of each step.
WORK = {
    "nothing": [],
    "edits": [[write("a"), write("b")]],
    "commands": [[note_in_log("one"), write("a"), note_in_log("two")]],
    "a fork": [[write("c"), delegate("edits", provider="fork")]],
    "a delegation": [[delegate("commands")]],
    "a merge": [[delegate("edits", isolated=True)]],
    "a refusal": [[note_in_log("one"), write("a")]],
    "rounds": [[note_in_log("one")], [], [write("a"), write("b")]],
    "a script": [[("run_code", {"code": _SCRIPT})]],
    "the rest": [[("run_code", {"resume": True})]],
}


def worker(request):
    """Reply slowly enough for each call to begin before the next has arrived."""
    prompts = [
        match for item in request.items if item.kind == "user" for match in re.findall(r"do [a-z ]+$", item.text, re.M)
    ]
    if request.wants_summary or not prompts:
        return Reply(["a summary"])
    step = sum(item.kind == "assistant" for item in request.since(prompts[-1]))
    steps = WORK.get(prompts[-1].removeprefix("do "), [])
    stop = "refusal" if prompts[-1] == "do a refusal" else "completed"
    return Reply(["step ", str(step)], steps[step] if step < len(steps) else [], pause=0.002, stop=stop)


def start(rig, command=(SERVER,)):
    """Start a server whose host defers every request for approval."""
    host = rig.spawn(kind=partial(Host, command=command))
    host.handlers = {"host/approval/request": lambda _: {"defer": True}}
    host.ask("initialize", sdkVersion=1, capabilities=["approval"])
    return host


def answer_all(host, session):
    """Approve each deferred request until none is left, and wait for the work that goes on."""
    while waiting := host.ask("approval/list")["approvals"]:
        turn = host.ask("approval/answer", approvalId=waiting[0]["approvalId"], approved=True)["turnId"]
        host.ask("turn/wait", sessionId=session, turnId=turn)
        assert waiting[0]["call"] in [event["call"] for event in host.log(session, "ApprovalAnswered")]


def check_closed(log):
    """Each turn and call that the session itself opened was closed before it was opened again, and at the end."""
    own = log[max((at for at, event in enumerate(log) if event["type"] == "Forked"), default=0) :]
    for opening, closing, key in _PAIRS:
        depth = Counter()
        for event in own:
            if event["type"] in (opening, closing):
                depth[event[key]] += 1 if event["type"] == opening else -1
                assert depth[event[key]] in (0, 1), event
        assert not +depth


class Follower:
    """Follows a session from its start."""

    _ids = itertools.count()

    def __init__(self, host, session):
        self._host, self._session, self._id = host, session, str(next(self._ids))
        host.ask("session/follow", sessionId=session, followId=self._id)

    def events(self):
        sent = self._host.params("progress")
        return [
            each["event"] for each in sent if (each.get("followId"), each["sessionId"]) == (self._id, self._session)
        ]

    def check(self, last_turn):
        """It was sent what a replay has, once and in order, and else only turns that have since been undone."""
        late = Follower(self._host, self._session)
        for each in self, late:
            until(lambda: any((e["type"], e.get("run")) == ("Finished", last_turn) for e in each.events()))  # noqa: B023
        numbers = [event["seq"] for event in self.events() if "seq" in event]
        assert numbers == sorted(set(numbers))
        turns = {event.get("run") for event in late.events()}
        assert _story(event for event in self.events() if event.get("run") in turns) == _story(late.events())


def _story(events):
    """Return the stored events in short, and apart from them the text of each reply that a retry did not void."""
    story, texts = [], {}
    for event in events:
        if event["type"] == "Token":
            texts[event["message"]] = texts.get(event["message"], "") + event["text"]
        elif event["type"] == "Voided":
            texts.pop(event["message"], None)
        elif event["type"] in _STORED:
            story.append([event.get(key) for key in ("type", "run", "call", "outcome", "subagent", "stopReason")])
    return story, texts
