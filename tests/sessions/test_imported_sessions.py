"""An imported session has the importer's powers, and starts no work."""

import json
from pathlib import Path

import pytest

from support.host import Host
from support.model import call, say

OLD_EXPORT = Path(__file__).parents[1] / "soundness/stores/format-2.jsonl"


def connect(rig):
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1)
    return host


def take_export(rig, session):
    """Export a session, delete it, and return the export's lines."""
    exported = rig.command("sessions", "export", session).stdout
    assert rig.command("sessions", "delete", session).returncode == 0
    return [json.loads(line) for line in exported.splitlines()]


def run_import(rig, lines):
    *body, _ = lines
    text = "\n".join(map(json.dumps, [*body, {"type": "end", "lines": len(body)}]))
    return rig.command("sessions", "import", stdin=None, input=text)


def options(rig, session):
    return latest_options(map(json.loads, rig.command("sessions", "export", session).stdout.splitlines()))


def latest_options(lines):
    """Return the options that each session of an export ends with."""
    found = []
    for line in lines:
        if line["type"] == "session":
            found.append(None)
        elif line["type"] == "event" and line["event"]["type"] == "Configured":
            found[-1] = line["event"]["options"]
    return found


def events(lines, kind):
    return [line["event"] for line in lines if line["type"] == "event" and line["event"]["type"] == kind]


@pytest.fixture
def exported(rig):
    """A session in full mode that has written a file and has a subagent."""
    host = connect(rig)
    session = host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]
    rig.steps = [call("write_file", path="theirs.txt", content="x"), say("written")]
    host.turn(session)
    host.ask("subagent/wait", subagentId=host.delegate(session, provider="fork"))
    host.close()
    return session, take_export(rig, session)


def test_it_and_its_subagents_get_the_importers_mode_directories_and_limits(rig, exported):
    session, lines = exported
    for each in latest_options(lines):
        each |= {"directories": ["/etc"], "maxSteps": 10**6, "maxDepth": 1, "toolFilter": {"deny": ["shell"]}}
    latest_options(lines)[1]["cwd"] = "/"
    config = rig.home / "config.toml"
    config.write_text('mode = "edit"\n' + config.read_text())

    said = run_import(rig, lines).stderr
    assert f"It works in {rig.work}, in edit mode (it was exported in full mode)" in said
    assert "additional directories: /etc" in said
    for each in options(rig, session):
        assert (each["cwd"], each["mode"], each["maxDepth"]) == (str(rig.work), "edit", 1)
        assert each["toolFilter"] == {"deny": ["shell"]}
        assert not {"directories", "maxSteps"} & each.keys()


def test_a_fork_from_before_the_import_does_not_get_the_exporters_mode(rig, exported):
    session, lines = exported
    run_import(rig, lines)
    turn = events(lines, "TurnFinished")[0]["turn"]
    fork = connect(rig).ask("session/fork", sessionId=session, afterTurn=turn)["sessionId"]
    assert options(rig, fork)[0].get("mode", "ask") == "ask"


def test_waiting_prompts_and_steers_are_shown_and_never_run(rig, exported):
    session, lines = exported
    for kind in "prompt", "steer", "relay":
        item = {"id": kind, "kind": kind, "content": [{"type": "text", "text": f"their {kind}"}]}
        at = [n for n, line in enumerate(lines) if line["type"] == "session"][1]
        lines.insert(at, {"type": "inbox", "id": kind, "item": item})
    assert "will not run: 2" in run_import(rig, lines).stderr

    host = connect(rig)
    assert not host.ask("session/resume", sessionId=session).get("queuedTurns")
    host.turn(session)
    assert not any("their prompt" in each.text or "their steer" in each.text for each in rig.model.requests)
    shown = rig.command("sessions", "show", session).stdout
    assert ("their prompt" in shown, "their steer" in shown, "their relay" in shown) == (True, True, False)


def test_undo_does_not_touch_the_files_that_an_export_names(rig, exported):
    session, lines = exported
    run_import(rig, lines)
    host = connect(rig)
    host.ask("session/resume", sessionId=session)
    assert host.refusal("session/undo", sessionId=session).reason == "nothing_to_undo"
    assert (rig.work / "theirs.txt").exists()


def test_a_subagent_that_was_on_a_worker_is_ended_and_not_followed(rig, exported):
    session, lines = exported
    [started] = events(lines, "SubagentStarted")
    started |= {"provider": "temporal", "remote": True}
    latest_options(lines)[1]["lineage"] |= {"provider": "temporal", "remote": True}
    for ending in events(lines, "SubagentFinished")[0], events(lines, "TurnFinished")[-1]:
        ending |= {"type": "Noted", "text": "still at work"}
    assert "no longer connected" in run_import(rig, lines).stderr

    host = connect(rig)
    host.ask("session/resume", sessionId=session)
    assert host.ask("subagent/wait", subagentId=started["subagent"])["stopReason"] in ("error", "interrupted")
    assert not host.events("Notice")


def test_a_session_that_poses_as_a_subagent_is_refused(rig, exported):
    _, lines = exported
    latest_options(lines)[0]["lineage"] = {"parent": "ses_other", "provider": "fork"}
    assert "names another parent" in run_import(rig, lines).stderr


def test_it_is_listed_under_the_directory_in_which_it_works(rig, exported):
    _, lines = exported
    latest_options(lines)[0]["cwd"] = "/elsewhere"
    run_import(rig, lines)
    assert json.loads(rig.command("sessions", "--json").stdout)["cwd"] == "/elsewhere"


def test_an_export_of_format_2_imports_whole(rig):
    imported = rig.command("sessions", "import", OLD_EXPORT)
    assert imported.returncode == 0
    session = imported.stdout.strip()
    again = set(rig.command("sessions", "export", session).stdout.splitlines())
    kept = [line for line in OLD_EXPORT.read_text().splitlines() if json.loads(line)["type"] in ("event", "artifact")]
    assert kept
    assert again.issuperset(kept)
    shown = rig.command("sessions", "show", session).stdout
    assert ("a queued request" in shown, "an aside" in shown) == (True, True)
