"""Users' Markdown files, as a real process reads them."""

import json

from support.model import call


def test_a_skill_is_listed_then_loaded_and_a_broken_one_is_named_once(rig):
    rig.file(".claude/skills/tea/SKILL.md", "---\ndescription: Use when: thirsty\n---\nWarm the pot.")
    broken = rig.file(".agents/skills/bad/SKILL.md", "---\nname: [\n---")
    agent, session = rig.open()
    rig.turn(agent, session)
    assert "- tea: Use when: thirsty" in rig.last.text
    assert "Warm the pot." not in rig.last.text
    assert rig.turn(agent, session, call("skill", name="tea"))[-1].endswith("Warm the pot.")
    assert not agent.params("session/request_permission")
    assert json.dumps(agent.received).count(f"{broken} has invalid YAML") == 1


def test_skills_that_other_agents_share_are_found(rig):
    (folder := rig.root / ".agents/skills/tea").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\ndescription: Makes tea\n---\nA pot is \\$1. !`date`")
    [loaded] = rig.turn(*rig.open(), call("skill", name="tea"))
    assert "A pot is $1. !`date`" in loaded


def test_a_guide_in_a_legacy_encoding_is_named_and_not_garbled(rig):
    (rig.work / "AGENTS.md").write_bytes("Order a caf\N{LATIN SMALL LETTER E WITH ACUTE} first.".encode("cp1252"))
    done = rig.command("run", "go")
    assert ("AGENTS.md" in done.stderr, "UTF-8" in done.stderr, "Order a caf" in rig.last.text) == (True, True, False)


def test_an_agent_cannot_use_what_its_file_disallows(rig):
    rig.file(".claude/agents/critic.md", "---\ndescription: Criticises\ndisallowedTools: Bash\n---\nBe harsh.")
    steps = call("subagent", prompt="look", agent="critic"), call("shell", command="touch made")
    rig.turn(*rig.open("full"), *steps)
    child = rig.model.requests[1]
    assert "Be harsh." in child.text
    assert ("read_file" in child.tools, "shell" in child.tools) == (True, False)
    assert not (rig.work / "made").exists()


def test_a_project_without_such_files_loads_neither_yaml_nor_mcp(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    agent, session = rig.open()
    rig.turn(agent, session)
    loaded = {line.rpartition("|")[2].strip() for line in agent.stderr.splitlines()}
    assert "anyio" in loaded
    assert not loaded & {"yaml", "mcp"}
