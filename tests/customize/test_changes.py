"""Files that change during a session reach the model as notes, and leave the request's prefix as it was."""

import pytest

from support.model import call, say


def assert_prefix_held(rig):
    first, *later = (each.body for each in rig.model.requests)
    assert all((each["messages"][0], each["tools"]) == (first["messages"][0], first["tools"]) for each in later)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("AGENTS.md", "Mind the herons."),
        ("CLAUDE.local.md", "Mind the herons."),
        (".claude/rules/birds.md", "Mind the herons."),
        (".claude/skills/birds/SKILL.md", "---\ndescription: Mind the herons.\n---\nSo."),
        (".claude/agents/birds.md", "---\ndescription: Mind the herons.\n---\nSo."),
    ],
)
def test_a_changed_file_joins_once_also_after_a_restart(rig, name, text):
    rig.file("AGENTS.md", "Mind the gulls.")
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.file(name, text)
    rig.turn(agent, session)
    assert "Mind the herons." in rig.last.items[-1].text
    agent.close()
    rig.turn(rig.reopen(session), session)
    assert rig.last.text.count("Mind the herons.") == 1
    assert_prefix_held(rig)


def test_a_guide_that_is_removed_and_then_restored_is_told_each_time(rig):
    guide = rig.file("AGENTS.md", "Mind the gulls.")
    agent, session = rig.open()
    rig.turn(agent, session)
    guide.unlink()
    rig.turn(agent, session)
    assert f"no longer in effect: {guide}" in rig.last.items[-1].text
    guide.write_text("Mind the gulls.")
    rig.turn(agent, session)
    assert "Mind the gulls." in rig.last.items[-1].text
    assert_prefix_held(rig)


def test_a_change_is_told_again_after_a_summary(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.file("AGENTS.md", "Mind the herons.")
    for text in "second", "third " * 2000, "fourth " * 2000, "/compact", "go on":
        rig.turn(agent, session, text=text)
    assert "Mind the herons." in rig.last.items[-1].text


def test_an_agent_that_was_added_can_be_started(rig):
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.file(".claude/agents/critic.md", "---\ndescription: Criticises\n---\nBe harsh.")
    [report] = rig.turn(agent, session, call("subagent", prompt="look", agent="critic"), say("it is bad"))
    assert "it is bad" in report
