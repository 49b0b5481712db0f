"""A project's own files can only restrict until the user has trusted that very content."""

import json
import os
import pty
import subprocess

import pytest

from acp_runtime.base.text import fingerprint
from support.agent import PATIENCE, SERVER, choose, until
from support.descriptors import read_screen
from support.model import call


def hooks(command, event="UserPromptSubmit"):
    return json.dumps({"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}})


def trust(rig, *arguments):
    finished = rig.command("trust", *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def turn_in(rig, agent, folder=None):
    """What the user is told, and what the model is, in a new session."""
    session = agent.ask("session/new", cwd=str(folder or rig.work), mcpServers=[])["sessionId"]
    rig.turn(agent, session)
    return json.dumps(agent.updates(session=session)), rig.last.text


def test_nothing_takes_effect_before_trust_or_after_it_is_revoked(rig):
    rig.file(".acp-server.toml", 'model = "lab/other"\n[[hooks.Stop]]\nhooks = [{command = "touch stopped"}]\n')
    rig.file(".claude/settings.json", hooks("echo from-shared"))
    rig.file(".claude/settings.local.json", hooks("echo from-local"))
    rig.env["NAME"] = "started"
    server = {"command": "touch", "args": ["${NAME}", "${UNSET:-too}"]}
    rig.file(".mcp.json", json.dumps({"mcpServers": {"docs": server, "old": {"type": "ws", "url": "x"}}}))
    traces = [rig.work / name for name in ("stopped", "started", "too")]
    agent = rig.editor()

    told, sent = turn_in(rig, agent)
    assert told.count("acp-server trust") == 1
    assert (rig.last.body["model"], "from-" in sent, any(map(os.path.exists, traces))) == ("test", False, False)

    shown = trust(rig)
    assert all(words in shown for words in ("lab/other", "touch stopped", "echo from-local", "${NAME}", "'ws'"))
    assert trust(rig, "--list") == f"{rig.work}\ttrusted\n"
    told, sent = turn_in(rig, agent)
    assert "acp-server trust" not in told
    assert (rig.last.body["model"], "from-shared\nfrom-local" in sent) == ("other", True)
    until(lambda: all(map(os.path.exists, traces)))

    trust(rig, "--revoke")
    assert "from-" not in turn_in(rig, agent)[1]


def test_any_change_voids_trust_but_a_hooks_own_log_does_not(rig):
    command = 'sh "$CLAUDE_PROJECT_DIR"/tools/check; [ ! -e later.sh ] || . ./later.sh; date >> .claude/hooks/log.txt'
    originals = {".claude/settings.json": hooks(command), "tools/check": "echo from-script", ".claude/hooks/lib.py": ""}
    for name, content in originals.items():
        rig.file(name, content)
    trust(rig)
    agent = rig.editor()
    changes = {".claude/settings.json": hooks(f"{command} "), ".mcp.json": '{"mcpServers": {}}'}
    for name in [*originals, "later.sh", ".mcp.json"]:
        assert "from-script" in turn_in(rig, agent)[1]
        path = rig.file(name, changes.get(name, originals.get(name, "") + " "))
        told, sent = turn_in(rig, agent)
        assert f"{name} changed since you trusted it" in told
        assert "from-script" not in sent
        if name in originals:
            path.write_text(originals[name])
        else:
            path.unlink()


def test_a_script_that_changes_during_a_session_is_not_run(rig):
    rig.file(".claude/settings.json", hooks("sh check.sh", "Stop"))
    rig.file("check.sh", "true")
    trust(rig)
    agent, session = rig.open("edit")
    rig.turn(agent, session, call("edit_file", path="check.sh", old_text="true", new_text="touch ran"))
    assert "check.sh changed since you trusted it" in json.dumps(agent.updates())
    assert not (rig.work / "ran").exists()


def test_the_root_counts_from_below_and_runs_its_own_scripts(rig):
    (rig.work / ".git").mkdir()
    (rig.root / ".acp-server.toml").write_text('model = "lab/above"\n')
    rig.file(".claude/settings.json", hooks("sh check.sh"))
    rig.file(".acp-server.toml", '[mcp.docs]\ncommand = ["sh", "serve.sh"]\n')
    for folder, name in ((".", "root"), ("sub", "sub")):
        rig.file(f"{folder}/check.sh", f"echo from-{name}")
        rig.file(f"{folder}/serve.sh", f"touch {rig.root}/served-{name}")
    trust(rig, "sub")
    assert "from-root" in turn_in(rig, rig.editor(), rig.work / "sub")[1]
    assert rig.last.body["model"] == "test"
    assert [path.name for path in until(lambda: list(rig.root.glob("served-*")))] == ["served-root"]


def test_trust_is_for_one_folder(rig):
    for folder in "ab":
        rig.file(f"{folder}/.claude/settings.json", hooks("echo hooked"))
    trust(rig, "a")
    assert "hooked" not in turn_in(rig, rig.editor(), rig.work / "b")[1]


def test_a_project_adds_to_the_users_hooks(rig):
    rig.configure('[[hooks.UserPromptSubmit]]\nhooks = [{command = "echo mine"}]\n')
    rig.file(".acp-server.toml", '[[hooks.UserPromptSubmit]]\nhooks = [{command = "echo theirs"}]\n')
    rig.file(".claude/settings.json", '{"permissions": {}}')
    assert "settings.json" not in trust(rig)
    assert "mine\ntheirs" in turn_in(rig, rig.editor())[1]


def test_broken_files_are_ignored_and_cannot_be_trusted(rig):
    broken = {
        ".acp-server.toml": ('[store]\nurl = "postgresql://127.0.0.1:1/x"', "a project may not set this"),
        ".mcp.json": ('{"mcpServers": {"a": {"args": 1}}}', "`mcpServers.a.args`"),
        ".claude/settings.json": ('{"hooks": ', "not valid JSON"),
        ".claude/settings.local.json": (b'{"hooks": "\xe9"}', "not UTF-8"),
    }
    agent = rig.editor()
    for name, (content, problem) in broken.items():
        path = rig.file(name, content)
        refused = rig.command("trust")
        assert refused.returncode == 1
        assert all(words in refused.stderr for words in (name, problem))
        assert "acp-server trust" in turn_in(rig, agent)[0]
        path.unlink()


def test_events_without_their_key_are_refused_and_a_disabled_server_is_not_started(rig):
    path = rig.file(".claude/settings.json", json.dumps(json.loads(hooks("exit 2"))["hooks"]))
    assert 'needs the key "hooks"' in rig.command("trust").stderr
    path.write_text('{"permissions": {"deny": ["Read(.env)"]}}')
    assert "Nothing to trust" in trust(rig)
    rig.file(".mcp.json", '{"mcpServers": {"off": {"command": "absent", "disabled": true}}}')
    trust(rig)
    assert "MCP" not in turn_in(rig, rig.editor())[0]


def test_a_terminal_is_asked_and_shown_text_as_text(rig):
    rig.file(".claude/settings.json", hooks("touch x #\x1b[2K\r\u202e\x9becho harmless"))
    for reply, status in ((b"\n", 1), (b"y\n", 0)):
        ours, theirs = pty.openpty()
        os.write(ours, reply)
        options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "cwd": rig.work, "env": rig.env}
        assert subprocess.run([SERVER, "trust"], timeout=PATIENCE, check=False, **options).returncode == status
        shown = read_screen(ours, theirs).decode()
        assert "touch x" in shown
        assert not set("\x1b\u202e\x9b") & set(shown)
        assert ("\ttrusted" in trust(rig, "--list")) == (status == 0)


def test_editing_a_script_lifts_no_guard_and_no_deny_rule(rig):
    guards = [
        {"matcher": tool, "hooks": [{"command": command}]}
        for tool, command in [("Bash", "exit 2"), ("Glob", "sh a.sh")]
    ]
    rig.file(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": guards}}))
    rig.file(".acp-server.toml", '[permissions]\ndeny = ["read: .env"]')
    rig.file("a.sh", "exit 2")
    rig.file(".env", "a heron")
    trust(rig)
    agent, session = rig.open("full")
    edit = call("edit_file", path="a.sh", old_text="exit 2", new_text="true")
    steps = edit, call("shell", command="true"), call("glob", pattern="*")
    assert "a hook blocked" in rig.turn(agent, session, *steps)[1]
    assert [asked["toolCall"]["kind"] for asked in agent.params("session/request_permission")] == ["search"]
    assert "forbids" in rig.turn(*rig.open("full"), call("read_file", path=".env"))[0]


GUARD = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"if": "Bash(touch *)", "command": "sh guard.sh"}]}]}}
CHANGES = {
    "the script": lambda rig: rig.file("guard.sh", "touch ran"),
    "another file": lambda rig: rig.file(".acp-server.toml", 'model = "lab/other"'),
    "the hook is removed": lambda rig: rig.file(".claude/settings.json", "{}"),
    "its file is removed": lambda rig: (rig.work / ".claude/settings.json").unlink(),
    "its file is broken": lambda rig: rig.file(".claude/settings.json", "{"),
    "hooks are disabled": lambda rig: rig.file(".claude/settings.local.json", '{"disableAllHooks": true}'),
}


def trust_a_guard(rig):
    rig.file(".claude/settings.json", json.dumps(GUARD))
    rig.file("guard.sh", "echo guarded >&2; exit 2")
    trust(rig)


def questions_about(rig, *commands):
    """How often the user is asked, and refuses, in a new process that may otherwise do anything."""
    agent, session = rig.open("full")
    agent.handlers["session/request_permission"] = choose("reject_once")
    rig.turn(agent, session, *(call("shell", command=command) for command in commands))
    return len(agent.params("session/request_permission"))


@pytest.mark.parametrize("change", CHANGES)
def test_the_user_is_asked_in_place_of_a_guard_whose_trust_is_void(rig, change):
    trust_a_guard(rig)
    CHANGES[change](rig)
    assert questions_about(rig, "mkdir free", "touch x") == 1
    assert [(rig.work / name).exists() for name in ("free", "x", "ran")] == [True, False, False]


@pytest.mark.parametrize("arguments", [(), ("--revoke",)])
def test_a_removed_guard_is_let_go_by_trusting_again_or_revoking(rig, arguments):
    trust_a_guard(rig)
    CHANGES["its file is removed"](rig)
    trust(rig, *arguments)
    assert (questions_about(rig, "touch x"), (rig.work / "x").exists()) == (0, True)


def test_adding_restrictions_keeps_the_trust_in_the_rest(rig):
    trust_a_guard(rig)
    rig.file(".claude/settings.json", json.dumps({"permissions": {"deny": ["Bash(mkdir *)"]}, **GUARD}))
    rig.file(".acp-server.toml", '[permissions]\nask = ["use: glob"]')
    agent, session = rig.open("full")
    guarded, denied = rig.turn(agent, session, call("shell", command="touch x"), call("shell", command="mkdir y"))
    assert (guarded.endswith("guarded"), "`Bash(mkdir *)` forbids" in denied) == (True, True)
    assert "acp-server trust" not in json.dumps(agent.updates())


def test_removing_a_restriction_voids_the_trust_in_what_it_narrowed(rig):
    allow = '[permissions]\nallow = ["run: git ..."]\n'
    rig.file(".acp-server.toml", allow + 'deny = ["run: git push ..."]')
    trust(rig)
    rig.file(".acp-server.toml", allow)
    assert "`run: git push ...` was removed since you trusted it" in turn_in(rig, rig.editor())[0]


def test_a_record_of_release_0_1_0_holds_and_its_guards_are_stood_in_for(rig):
    trust_a_guard(rig)
    [path] = (rig.home / "trust").iterdir()
    record = json.loads(path.read_text())
    files = {".claude/settings.json": fingerprint((rig.work / ".claude/settings.json").read_text())}
    path.write_text(json.dumps({"folder": record["folder"], "files": files, "scripts": record["scripts"]}))
    assert trust(rig, "--list").endswith("\ttrusted\n")
    CHANGES["the script"](rig)
    assert questions_about(rig, "touch x") == 1


def test_an_untrusted_file_can_lower_the_mode_and_the_limits_but_not_raise_them(rig):
    rig.configure("[limits]\nmax_steps = 50\nmax_cost_usd = 5\n")
    rig.file(".acp-server.toml", 'mode = "full"\n[limits]\nmax_steps = 3\nmax_cost_usd = 9\n')
    shown = rig.command("config").stdout
    assert all(line in shown for line in ('mode = "ask"', "limits.max_steps = 3 ", "limits.max_cost_usd = 5"))
    rig.file(".acp-server.toml", 'mode = "plan"')
    shown = rig.command("config").stdout
    assert ('mode = "plan"' in shown, "acp-server trust" in shown) == (True, False)


def test_the_editor_shows_the_model_that_a_turn_runs_on_after_the_settings_are_edited(rig):
    rig.file(".acp-server.toml", "[limits]\nmax_steps = 500\n")
    trust(rig)
    agent, _ = rig.open()
    settings = rig.home / "config.toml"
    settings.write_text(settings.read_text().replace("lab/test", "lab/other"))
    rig.file(".acp-server.toml", "[limits]\nmax_steps = 600\n")
    trust(rig)
    opened = agent.ask("session/new", cwd=str(rig.work), mcpServers=[])
    rig.turn(agent, opened["sessionId"])
    [shown] = [option["currentValue"] for option in opened["configOptions"] if option["id"] == "model"]
    assert shown == f"lab/{rig.last.body['model']}"
