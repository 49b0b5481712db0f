"""`acp-server doctor`."""

import json
import re
import shlex

import pytest

from acp_runtime.workspace.sandbox.probe import obstacle
from support import mcp_server
from support.model import Reply
from support.rig import KEY


def failed(done):
    return set(re.findall(r"(?m)^FAIL +(\S+)", done.stdout)) - ({"sandbox"} if obstacle() else set())


def test_a_sound_set_up_passes_and_keeps_no_session(rig):
    rig.configure(f"[mcp.docs]\ncommand = {json.dumps(mcp_server.COMMAND)}")
    done = rig.command("doctor")
    assert (done.returncode, failed(done), len(rig.model.requests)) == (int(bool(obstacle())), set(), 1)
    assert re.search(r"ok +mcp +docs has \d+ tools", done.stdout)
    assert rig.editor().ask("session/list")["sessions"] == []


def test_every_fault_is_reported_with_its_remedy(rig):
    rig.configure(f'[mcp.gone]\ncommand = ["{rig.root}/absent"]')
    rig.otherwise = Reply([f"{KEY} is revoked"], status=401)
    (rig.home / "store").mkdir()
    (rig.home / "store/sessions.db").write_text("not a database " * 100)
    done = rig.command("doctor")
    assert (done.returncode, failed(done), KEY in done.stdout) == (1, {"model", "store", "mcp"}, False)
    for remedy in ("Check LAB_KEY", "move it away", "Fix or remove [mcp.gone]"):
        assert remedy in done.stdout


def test_broken_settings_name_their_key(rig):
    rig.configure("[limits]\nmax_stepz = 1")
    done = rig.command("doctor")
    assert (done.returncode, failed(done), "limits.max_stepz" in done.stdout) == (1, {"settings"}, True)


def test_without_a_model_it_points_to_login(rig):
    (rig.home / "config.toml").unlink()
    done = rig.command("doctor")
    assert (done.returncode, failed(done), "acp-server login" in done.stdout) == (1, {"model"}, True)


def test_a_misspelt_tool_or_hook_event_is_pointed_out(rig):
    rig.configure(
        '[permissions]\ndeny = ["use: tasks", "use: Bash", "use: shell", "use: edit_profile", "use: mcp__a__*"]'
    )
    guard = {"matcher": "bash|Edit|MultiEdit|shell", "hooks": [{"command": "true"}]}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"PreTooluse": [], "PreToolUse": [guard]}}))
    examined = rig.command("doctor").stdout
    assert "warn  rules" in examined
    assert "PreTooluse" in examined
    assert re.findall(r"matcher '(\w+)' fits no", examined) == ["bash"]
    for said in (examined, rig.command("run", "go").stderr):
        assert re.findall(r"`use: (\w+)` names no built-in tool", said) == ["tasks"]


@pytest.mark.parametrize(
    ("group", "handler", "advice"),
    [
        ({"matcher": "Bash(git push *)"}, {}, "in the hook's `if`"),
        ({}, {"if": "bash(git push *)"}, "'bash' fits no built-in tool"),
        ({}, {"on_failure": "block"}, "'on_failure' is ignored"),
        ({"matcher": "Edit Bsah"}, {}, "'Bsah' fits no built-in tool"),
        ({"Matcher": "Bash"}, {}, "'Matcher' is ignored"),
        ({"matcher": "Edit(Notebook)?|Bash(.*)"}, {"if": "Bash(git *)", "statusMessage": "checking"}, None),
    ],
)
def test_a_hook_that_would_not_guard_is_pointed_out(rig, group, handler, advice):
    guard = group | {"hooks": [{"command": "true", **handler}]}
    (rig.home / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [guard]}}))
    said = rig.command("run", "go").stderr
    assert advice in said if advice else "hooks.json" not in said


def test_it_tries_what_a_session_would_only_meet_later(rig):
    rig.configure(f'[telemetry]\notel = true\n[subagents.acp.gone]\ncommand = ["{rig.root}/absent"]')
    rig.env["OTEL_EXPORTER_OTLP_ENDPOINT"], rig.env["OTEL_BSP_MAX_QUEUE_SIZE"] = rig.model.url, "0"
    rig.file(".claude/commands/fix.md", "---\ndescription: no end")
    done = rig.command("doctor")
    assert failed(done) == {"otel", "subagent", "commands"}
    assert "fix.md has no `---`" in done.stdout


def test_paths_in_settings_may_start_at_home(rig):
    (rig.root / "replies.json").write_text('[{"text": "hi"}]')
    (rig.root / "server").write_text(f"#!/bin/sh\nexec {shlex.join(mcp_server.COMMAND)}")
    (rig.root / "server").chmod(0o700)
    rig.configure('[mcp.docs]\ncommand = ["~/server"]', model="script/~/replies.json")
    assert failed(rig.command("doctor")) == set()
