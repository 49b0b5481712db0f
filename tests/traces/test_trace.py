"""`acp-server trace`, in the terminal and as data for the page."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_protocol.values.tools import Diff
from acp_runtime.log.events import CallClosed
from acp_server.trace.describe import sections
from acp_server.trace.fold import Span
from support.model import Reply, call, say

MARKUP = "</script><img src=x id=injected><!-- $data [red]\x1b[2J\u202e"


def outline(rig, session):
    """Each line of the tree, without its figures."""
    finished = rig.command("trace", session)
    assert finished.returncode == 0, finished.stderr
    return [re.sub(r"\s+[\d.]+ m?s\b.*", "", line) for line in finished.stdout.splitlines()[4:]]


def data_of(rig, session):
    assert rig.command("trace", session, "--html").stdout == f"{session}.html\n"
    page = (rig.work / f"{session}.html").read_text()
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_turns_steps_tools_and_children_make_a_tree(rig):
    rig.configure(model="lab/gpt-4o")
    agent, session = rig.open("full")
    delegate = call("subagent", prompt="look", description="Look around", provider="fork")
    rig.turn(agent, session, call("shell", command="false"), text="first")
    rig.turn(agent, session, delegate, call("glob", pattern="*.py"), say("nothing here"), text="second")
    assert outline(rig, session) == [
        "turn 1 first",
        "├ step 1",
        "│ └ shell [failure] false",
        "└ step 2 all done",
        "turn 2 second",
        "├ step 1",
        "│ └ fork Look around",
        "│   ├ step 1",
        "│   │ └ glob Find *.py",
        "│   └ step 2 nothing here",
        "└ step 2 all done",
    ]
    totals = rig.command("trace", session).stdout.splitlines()[2]
    assert totals.endswith("2 turns, 6 steps, 2 tool calls, 1 subagent, 600 tokens in, 60 tokens out, $0.0021 spent")


def test_parallel_children_overlap_in_time(rig):
    agent, session = rig.open()
    gates = rig.gate(), rig.gate()
    both = Reply(calls=[("subagent", {"prompt": name}) for name in "ab"])
    turn = rig.begin(agent, session, both, *(gate.then(say("ok")) for gate in gates))
    for gate in gates:
        gate.wait()
    assert sum("[unfinished]" in line for line in outline(rig, session)) == 3
    for gate in gates:
        gate.open()
    turn.result()
    starts, ends = zip(*(span[5:7] for span in data_of(rig, session)["spans"] if span[0] == "agent"), strict=True)
    assert len(starts) == 2
    assert max(starts) < min(ends)


def test_a_crash_shows_as_interrupted(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    rig.begin(agent, session, call("shell", command=sleeper.command))
    sleeper.wait()
    agent.kill()
    rig.reopen(session)
    turn, _, command = outline(rig, session)
    assert (turn, "shell [interrupted]" in command) == ("turn 1 [interrupted] go", True)


def test_bad_arguments_are_clear_errors(rig):
    _, session = rig.open()
    assert outline(rig, session) == []
    for arguments, problem in ((["nope"], "does not exist"), ([session, "--html", "no/x.html"], "cannot be written")):
        finished = rig.command("trace", *arguments)
        assert (finished.returncode, problem in finished.stderr) == (1, True)


@pytest.fixture
def marked_up(rig):
    agent, session = rig.open("full")
    rig.file("a.txt", "kept\nold\n")
    edit = Reply([MARKUP], [("edit_file", {"path": "a.txt", "old_text": "old", "new_text": f"needle {MARKUP}"})])
    rig.turn(agent, session, edit, call(f"tool{MARKUP}"), say(MARKUP), text=MARKUP)
    return session


def test_text_stays_text_in_the_terminal(rig, marked_up):
    shown = rig.command("trace", marked_up).stdout
    assert "[red]\\x1b[2J\\u202e" in shown
    assert not set("\x1b\u202e") & set(shown)


lines = st.lists(st.sampled_from(["a", "b", "ab", "", "@", "-- c"]), max_size=12)


@given(st.integers(0, 9), lines, lines, st.integers(0, 9))
def test_a_diff_shows_whole_lines_and_all_that_changed(above, old, new, below):
    head, tail = [f"head {n}" for n in range(above)], [f"tail {n}" for n in range(below)]
    before, after = head + old + tail, head + new + tail
    diff = Diff("/f", *("".join(f"{line}\n" for line in text) for text in (before, after)))
    span = Span("tool", "", "", 0, 0, [CallClosed(None, "call", "success", (), diffs=(diff,))])
    shown = [line for _, _, text in sections(span, "/") for line in text.split("\n") if line[0] != "@"]
    removed, added = (Counter(line[1:] for line in shown if line[0] == sign) for sign in "-+")
    assert Counter(before) - removed + added == Counter(after)
    assert {line[1:] for line in shown} <= {*before, *after}
    assert bool(shown) == (old != new)


def test_a_forks_trace_leaves_out_what_its_sources_children_do(rig):
    agent, session = rig.open("full")
    rig.turn(agent, session, call("subagent", prompt="look"), call("glob", pattern="*.heron"), say("none"))
    fork = agent.ask("session/fork", sessionId=session, cwd=str(rig.work), mcpServers=[])["sessionId"]
    assert ["heron" in str(outline(rig, each)) for each in (session, fork)] == [True, False]
