"""Allow, deny and ask rules, from the user's and the project's files on."""

import json

import pytest

from support.agent import choose
from support.model import call


def test_an_allowed_command_does_not_ask(rig):
    rig.configure('[permissions]\nallow = ["run: touch ..."]\n')
    agent, session = rig.open()
    rig.turn(agent, session, call("shell", command="touch a"))
    assert ((rig.work / "a").exists(), agent.params("session/request_permission")) == (True, [])


def test_denials_hold_in_full_mode(rig):
    rig.configure('[permissions]\ndeny = ["run: touch ...", "read: .env"]\n')
    rig.file(".env", "TOKEN=1\n")
    agent, session = rig.open("full")
    steps = call("shell", command="ls && touch a"), call("read_file", path=".env"), call("grep", pattern="TOKEN")
    command, read, search = rig.turn(agent, session, *steps)
    assert "`run: touch ...` forbids" in command
    assert "`read: .env` forbids" in read
    assert (search, (rig.work / "a").exists()) == ("No matches.", False)


def test_a_path_may_be_in_quotes(rig):
    rig.configure("""[permissions]\ndeny = ['read: "Smith, Jo"']""")
    rig.file("Smith, Jo/notes", "private")
    assert "forbids" in rig.turn(*rig.open("full"), call("read_file", path="Smith, Jo/notes"))[0]


def test_a_faulty_rule_is_named(rig):
    rig.configure('[permissions]\ndeny = ["Bash(rm"]\n')
    finished = rig.command("run", "hi")
    assert finished.returncode
    assert "Bash(rm" in finished.stderr


def claude_settings(rig, name=".claude/settings.json", **permissions):
    rig.file(name, json.dumps({"permissions": permissions}))


def test_a_projects_restrictions_apply_without_trust_or_a_notice_and_its_grants_do_not(rig):
    rig.file(".acp-server.toml", '[permissions]\ndeny = ["read: a.txt"]')
    claude_settings(rig, deny=["Read(./b.txt)", "WebSearch"], allow=["Bash(touch *)"])
    claude_settings(rig, ".claude/settings.local.json", ask=["Read(c.*)"])
    for name in "abc":
        rig.file(f"{name}.txt", "a heron")
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = choose("reject_once")
    reads = (call("read_file", path=f"{name}.txt") for name in "abc")
    rig.turn(agent, session, *reads, call("grep", pattern="her+on"), call("shell", command="touch x"))
    assert "a heron" not in rig.last.text
    assert [each["toolCall"]["kind"] for each in agent.params("session/request_permission")] == ["read", "execute"]
    assert agent.text("agent_thought_chunk") == ""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".acp-server.toml", '[permissions]\ndeny = ["read: app/keys/*.txt"]'),
        (".claude/settings.json", '{"permissions": {"deny": ["Read(/app/keys/**)"]}}'),
    ],
)
def test_the_roots_paths_bind_a_session_in_a_subfolder(rig, name, content):
    (rig.work / ".git").mkdir()
    rig.file(name, content)
    rig.file("app/keys/a.txt", "a heron")
    agent = rig.editor()
    session = agent.ask("session/new", cwd=str(rig.work / "app"), mcpServers=[])["sessionId"]
    assert "forbids" in rig.turn(agent, session, call("read_file", path="keys/a.txt"))[0]


def test_a_project_cannot_carve_an_exception_out_of_the_users_rule(rig):
    rig.configure('[permissions]\ndeny = ["Read(*.txt)"]')
    claude_settings(rig, deny=["Read(!a.txt)"])
    rig.file("a.txt", "a heron")
    assert "forbids" in rig.turn(*rig.open("full"), call("read_file", path="a.txt"))[0]


def test_ask_rules_add_up_over_layers_and_hold_in_full_mode(rig):
    rig.configure('[permissions]\nask = ["run: touch ..."]\n[profiles.p.permissions]\nask = ["run: mkdir ..."]')
    rig.steps = [call("shell", command=command) for command in ("touch a", "mkdir b", "echo > c")]
    rig.command("run", "--mode", "full", "--profile", "p", "go")
    assert [path.name for path in rig.work.iterdir()] == ["c"]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        (".claude/settings.json", '{"permissions": {"deny": ["Read(.env)",]}}', "not valid JSON"),
        (".claude/settings.json", '{"permissions": {"deny": ["Read(.env)"]}}'.encode("utf-16"), "not UTF-8"),
        (".claude/settings.json", '{"permissions": {"deny": ["Read(.env"]}}', "'Read(.env'"),
        (".claude/settings.json", '{"permissions": {"deny": ["Read(a)"], "deny": []}}', "given twice"),
        (".claude/settings.json", '{"deny": ["Read(.env)"]}', "`deny`: rules are read only from"),
        (".claude/settings.local.json", '{"permissions": {"ask": "Bash"}}', "`permissions.ask`"),
        (".acp-server.toml", '[permissions]\ndeny = ["secrets"]', "'secrets'"),
        (".acp-server.toml", '[permissions]\ndenied = ["read: a"]', "`permissions.denied`"),
        (".acp-server.toml", '[permission]\ndeny = ["read: a"]', "`permission.deny`"),
        (".acp-server.toml", '[permissions]\ndeny = ["read: a"', "not valid TOML"),
        (".acp-server.toml", '[limits]\nmax_steps = "5"', "`limits.max_steps`"),
    ],
)
def test_a_restriction_that_cannot_be_read_is_an_error_that_names_it(rig, name, content, problem):
    rig.file(name, content)
    finished = rig.command("run", "hi")
    assert (finished.returncode, rig.model.requests) == (1, [])
    assert all(words in finished.stderr for words in (name, problem))


def test_a_rule_for_an_unknown_tool_gets_one_notice(rig):
    claude_settings(rig, deny=["Teleport", "Teleport(far)", "NotebookEdit"])
    said = rig.command("run", "hi").stderr
    assert (said.count("no built-in tool"), "`use: Teleport`" in said) == (1, True)
