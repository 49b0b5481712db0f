"""The model replaces only a file whose current version its session has seen."""

import pytest

from support.host import connect as connect
from support.model import Reply, call, say

READ, WRITE = call("read_file", path="a"), call("write_file", path="a", content="all mine\n")
EDIT = call("edit_file", path="a", old_text="one", new_text="1")
UNREAD, CHANGED, WROTE = "you have not read it", "changed since you saw it", "Wrote a."


def test_an_unread_file_is_refused_before_the_user_is_asked(rig):
    path = rig.file("a", "one\n")
    agent, session = rig.open("ask")
    assert UNREAD in rig.turn(agent, session, WRITE)[-1]
    assert (path.read_text(), agent.params("session/request_permission")) == ("one\n", [])


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (b"one\ntwo\n", call("read_file", path="a", offset=2)),
        (b"x" * 1_000_000, READ),
        (b"line\n" * 200_000, call("read_file", path="a", limit=1)),
        ("\ufeffé\r\n".encode(), READ),
        ("é\r\n".encode("utf-16"), READ),
        (b"caf\xe9\n", READ),
        (b"GIF89a, with no NUL in it", READ),
    ],
    ids=["a page", "a long line", "a large file", "a byte order mark", "UTF-16", "invalid bytes", "an image"],
)
def test_any_read_counts_for_the_version_that_it_saw(rig, content, read):
    path = rig.file("a", content)
    agent, session = rig.open("edit")
    rig.turn(agent, session, read)
    path.write_bytes(content + b"!!")
    assert CHANGED in rig.turn(agent, session, WRITE)[-1]
    assert rig.turn(agent, session, read, WRITE)[-1] == WROTE


def test_what_the_model_wrote_or_edited_after_reading_counts(rig):
    agent, session = rig.open("edit")
    assert rig.turn(agent, session, call("write_file", path="a", content="one"), EDIT, WRITE)[-1] == WROTE


@pytest.mark.parametrize(("before", "refusal"), [([], UNREAD), ([READ], CHANGED)])
def test_an_edit_does_not_make_the_users_change_count_as_seen(rig, before, refusal):
    path = rig.file("a", "one\n")
    agent, session = rig.open("edit")
    rig.turn(agent, session, *before)
    path.write_text("one\nthe user's\n")
    assert refusal in rig.turn(agent, session, EDIT, WRITE)[-1]
    assert path.read_text() == "1\nthe user's\n"


def test_a_read_does_not_count_for_a_write_in_the_same_reply(rig):
    rig.file("a", "one\n")
    agent, session = rig.open("edit")
    _, refused, written = rig.turn(agent, session, Reply(calls=[*READ.calls, *WRITE.calls]), WRITE)
    assert (UNREAD in refused, written) == (True, WROTE)


def test_what_was_seen_survives_a_restart(rig):
    path = rig.file("a", "one\n")
    agent, session = rig.open("edit")
    rig.turn(agent, session, READ)
    agent.kill()
    agent = rig.reopen(session)
    path.write_text("the user's\n")
    assert CHANGED in rig.turn(agent, session, WRITE)[-1]
    path.write_text("one\n")
    assert rig.turn(agent, session, WRITE)[-1] == WROTE


def test_an_undo_takes_back_what_its_turn_saw(rig):
    rig.file("a", "one\n")
    agent, session = rig.open("edit")
    rig.turn(agent, session, READ)
    agent.prompt(session, "/undo").result()
    assert UNREAD in rig.turn(agent, session, WRITE)[-1]
    rig.turn(agent, session, READ)
    rig.turn(agent, session, WRITE)
    agent.prompt(session, "/undo").result()
    assert rig.turn(agent, session, WRITE)[-1] == WROTE


def test_a_fork_inherits_what_was_seen_and_then_goes_its_own_way(rig, connect):
    rig.file("a", "one\n")
    host, session = connect(mode="edit")
    rig.steps = [READ]
    host.turn(session)
    fork = host.ask("session/fork", sessionId=session)["sessionId"]
    rig.steps = [WRITE]
    host.turn(fork)
    assert rig.last.results()[-1] == WROTE
    rig.steps = [call("write_file", path="a", content="other\n")]
    host.turn(session)
    assert CHANGED in rig.last.results()[-1]


def test_a_spawned_subagent_has_seen_nothing(rig):
    path = rig.file("a", "one\n")
    agent, session = rig.open("edit")
    rig.turn(agent, session, READ, call("subagent", prompt="go"), WRITE, say("refused"))
    assert (UNREAD in rig.model.requests[-2].results()[-1], path.read_text()) == (True, "one\n")


def test_a_hosts_own_call_is_not_bound_and_shows_the_model_nothing(rig, connect):
    path = rig.file("a", "one\n")
    host, session = connect(mode="edit")
    host.ask("tool/call", sessionId=session, name="write_file", arguments={"path": "a", "content": "the host's\n"})
    host.ask("tool/call", sessionId=session, name="read_file", arguments={"path": "a"})
    rig.steps = [WRITE]
    host.turn(session)
    assert (UNREAD in rig.last.results()[-1], path.read_text()) == (True, "the host's\n")


def test_a_read_that_the_gate_withheld_does_not_count(rig, connect):
    rig.file("a", "a heron\n")
    gate = {
        "security/authorizeTool": lambda _: {"decision": "allow"},
        "security/screenInput": lambda asked: {"outcome": "block" if "heron" in asked["text"] else "pass"},
    }
    host, session = connect(gate, mode="edit")
    rig.steps = [READ, WRITE]
    host.turn(session)
    withheld, refused = rig.last.results()
    assert ("Withheld" in withheld, UNREAD in refused) == (True, True)
