"""The variables that hooks and `env` blocks give to commands."""

import json

from support.hooks import group, install
from support.model import call

SHOW = call("shell", command='echo "[$BIRD]"')


def test_a_session_start_hook_sets_variables_for_commands_in_subagents_too(rig):
    line = """echo 'echo noise; export BIRD="grey $(echo heron)" PATH="$PATH:/extra"' >> "$CLAUDE_ENV_FILE\""""
    install(rig, SessionStart=group(line))
    agent, session = rig.open("full")
    [shown] = rig.turn(agent, session, call("shell", command='echo "$BIRD ${PATH##*:}"'))
    assert shown == "grey heron /extra\n"
    rig.turn(agent, session, call("subagent", prompt="look"), SHOW)
    assert rig.model.requests[-2].results() == ["[grey heron]\n"]


def test_a_secret_from_the_env_file_is_redacted(rig):
    install(rig, SessionStart=group('echo "export DEPLOY_TOKEN=heron-0123456789" >> "$CLAUDE_ENV_FILE"'))
    [shown] = rig.turn(*rig.open("full"), call("shell", command='echo "${#DEPLOY_TOKEN} $DEPLOY_TOKEN"'))
    assert (shown.startswith("16 "), "heron" in shown) == (True, False)


def test_a_broken_env_file_is_reported(rig):
    install(rig, SessionStart=group("""echo 'export BIRD="open' >> "$CLAUDE_ENV_FILE"; echo hello"""))
    agent, session = rig.open("full")
    assert rig.turn(agent, session, SHOW) == ["[]\n"]
    assert ("has a syntax error" in agent.text("agent_thought_chunk"), "hello" in rig.last.text) == (True, True)


def test_a_projects_env_block_needs_trust(rig):
    rig.file(".claude/settings.json", json.dumps({"env": {"BIRD": "gull", "COUNT": 2}}))
    rig.file(".claude/settings.local.json", json.dumps({"env": {"BIRD": "heron"}}))
    assert rig.turn(*rig.open("full"), SHOW) == ["[]\n"]
    assert 'env.BIRD = "heron"' in rig.command("trust").stdout
    assert rig.turn(*rig.open("full"), call("shell", command="echo $BIRD $COUNT")) == ["heron 2\n"]
    rig.file(".claude/settings.local.json", json.dumps({"env": {"BIRD": "crow"}}))
    assert rig.turn(*rig.open("full"), SHOW) == ["[]\n"]


def test_the_users_env_block_reaches_hooks_but_cannot_pass_on_a_models_key(rig):
    hooks = {"SessionStart": [group('echo "[$BIRD$LAB_KEY]"')]}
    (rig.home / "hooks.json").write_text(json.dumps({"env": {"BIRD": "heron", "LAB_KEY": "key"}, "hooks": hooks}))
    rig.turn(*rig.open())
    assert "[heron]" in rig.last.text
