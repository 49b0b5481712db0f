"""Slash commands: their placeholders, and the shell commands in them."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acp_runtime.customize.front_matter import parse
from acp_runtime.customize.template import Template
from support.agent import choose, until
from support.model import call


@pytest.mark.parametrize(
    ("template", "arguments", "filled"),
    [
        ("Fix $ARGUMENTS.", '"a b" $0 \\1', 'Fix "a b" $0 \\1.'),
        ("$1, $0, $ARGUMENTS[1], $2", "'a b' don't", "don't, a b, don't, $2"),
        ("$issue on $branch in $HOME", "7", "7 on  in $HOME"),
        ("It costs $100.", "now", "It costs $100.\n\nARGUMENTS: now"),
        ("Review.", "", "Review."),
        (r"$0 \$0 \$ARGUMENTS \$issue \$HOME \\$0", "a", r"a $0 $ARGUMENTS $issue \$HOME \\a"),
    ],
)
def test_arguments(template, arguments, filled):
    assert Template(template, ("issue", "branch")).fill(arguments) == filled


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("$1,200 a day, $0.45 a mile, $2 a cup", "$1,200 a day, $0.45 a mile, $2 a cup\n\nARGUMENTS: a b c"),
        ("Move $0 to $1 for $1,200", "Move a to b for $1,200"),
        ("---\nargument-hint: [from] [to]\n---\nGo to $1", "Go to b"),
    ],
)
def test_a_price_in_a_skill_is_not_a_placeholder(text, filled):
    document = parse(text)
    assert Template.of(document, document.body, is_skill=True).fill("a b c") == filled


def test_only_marked_commands_are_shell_commands():
    template = Template("- a: !`one $0`\nKEY=!`no` `no` $1\n```!\ntwo\nthree\n```\n```\nno\n```")
    assert template.shell_commands("x '!`no`'") == ["one x", "two\nthree"]


@settings(max_examples=25, deadline=None)
@given(st.text("a'\"\\$`;(*", max_size=6))
def test_an_argument_stays_text_in_a_shell_command(tail):
    [line] = Template("""!`printf '%s\\n' $0 "it's $0" '"$0' $ARGUMENTS`""").shell_commands(word := f"a{tail}")
    printed = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == [word, f"it's {word}", f'"{word}', word]


def test_a_command_is_advertised_and_expanded(rig):
    rig.file(".claude/commands/fix.md", "---\nargument-hint: [issue]\n---\nFix $0.")
    agent, session = rig.open()
    advertised = until(lambda: agent.updates("available_commands_update"))[-1]["availableCommands"]
    assert [each["input"] for each in advertised if each["name"] == "fix"] == [{"hint": "[issue]"}]
    rig.turn(agent, session, text="/fix 12")
    assert "Fix 12." in rig.last.text


@pytest.mark.parametrize(("choice", "result"), [("allow_once", "12-heron"), ("reject_once", "Permission denied")])
def test_a_commands_shell_line_runs_only_if_the_user_allows_it(rig, choice, result):
    rig.file(".claude/commands/fix.md", "---\nallowed-tools: Bash\n---\nSee !`touch made; echo $0-her''on`")
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = choose(choice)
    rig.turn(agent, session, text="/fix 12")
    [asked] = agent.params("session/request_permission")
    assert asked["toolCall"]["title"] == "touch made; echo 12-her''on"
    assert (result in rig.last.text, len(rig.model.requests)) == (True, 1)
    assert (rig.work / "made").exists() == (choice == "allow_once")


def test_a_deny_rule_stops_a_commands_shell_line(rig):
    rig.configure('[permissions]\ndeny = ["Bash(touch *)"]')
    rig.file(".claude/commands/fix.md", "See !`touch made`")
    rig.turn(*rig.open("full"), text="/fix")
    assert ("Permission denied" in rig.last.text, (rig.work / "made").exists()) == (True, False)


@pytest.mark.parametrize(("choice", "result"), [("allow_once", "12-heron"), ("reject_once", "Permission denied")])
def test_a_skill_that_the_model_loads_gets_its_arguments_and_asks_for_its_shell_line(rig, choice, result):
    rig.file(".claude/skills/fix/SKILL.md", "Fix $0. See !`touch made; echo $0-her''on`")
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = choose(choice)
    [loaded] = rig.turn(agent, session, call("skill", name="fix", arguments="12"))
    assert ("Fix 12." in loaded, result in rig.last.text, len(rig.model.requests)) == (True, True, 2)
    assert (rig.work / "made").exists() == (choice == "allow_once")


def test_a_folders_name_stays_text_in_a_shell_line(rig):
    rig.file(
        ".claude/skills/it's $0/SKILL.md", "---\nname: look\n---\n!`cat ${CLAUDE_SKILL_DIR}/a ${CLAUDE_PROJECT_DIR}/b`"
    )
    rig.file(".claude/skills/it's $0/a", "her")
    rig.file("b", "on")
    rig.turn(*rig.open("full"), text="/look now")
    assert "heron" in rig.last.text


def test_a_session_that_ran_a_commands_shell_line_can_be_exported_and_imported(rig):
    rig.file(".claude/commands/fix.md", "See !`echo her''on`")
    agent, session = rig.open("full")
    rig.turn(agent, session, text="/fix")
    export = rig.file("export.jsonl", rig.command("sessions", "export", session).stdout)
    agent.close()
    rig.command("sessions", "delete", session)
    imported = rig.command("sessions", "import", str(export))
    assert imported.returncode == 0, imported.stderr
