"""`acp-server run`."""

import json
import os
import pty
import re
import subprocess

import pytest

from support.agent import PATIENCE, SERVER
from support.descriptors import read_screen
from support.model import Reply, call, say


def report(rig, *arguments):
    return json.loads(rig.command("run", *map(str, arguments), "--json").stdout)


def test_the_answer_is_on_stdout_and_progress_on_stderr(rig):
    rig.steps = [Reply(["Looking."], [("glob", {"pattern": "*.heron"})]), say("None.")]
    done = rig.command("run", "find herons")
    assert (done.returncode, done.stdout) == (0, "None.\n")
    assert "Looking." in done.stderr
    assert "*.heron" in done.stderr


def test_with_no_terminal_it_denies_and_says_so(rig):
    rig.steps = [call("shell", command="touch made")]
    done = rig.command("run", "go")
    assert done.returncode == 3
    assert "touch made" in done.stderr.partition("Denied")[2]
    assert "--mode" in done.stderr
    assert not (rig.work / "made").exists()


def test_a_session_resumes_in_its_own_directory(rig):
    first = json.loads(rig.command("run", "remember heron", "--json", "--cwd", str(rig.work), cwd=rig.root).stdout)
    assert (first["stopReason"], first["text"], first["usage"]["inputTokens"]) == ("completed", "all done", 100)
    rig.steps = [call("shell", command="touch made")]
    assert rig.command("run", "go", "--resume", first["sessionId"], "--mode", "full", cwd=rig.root).returncode == 0
    assert "heron" in rig.last.text
    assert (rig.work / "made").exists()


def test_failures_and_wrong_usage_have_their_own_status(rig):
    rig.steps = [Reply(["no such model"], status=404)]
    failed = rig.command("run", "go")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "no such model" in failed.stderr
    assert rig.command("run", "go", "--resume", "unknown").returncode == 1
    assert rig.command("run").returncode == rig.command("run", "go", "--mode", "wild").returncode == 2


def test_on_a_terminal_it_asks_and_obeys_no_escape(rig):
    rig.steps = [call("shell", command="touch yes"), call("shell", command="touch no"), say("\x1b]0;title\x07[bold]x")]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\nn\n")
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    assert subprocess.call([SERVER, "run", "go"], env=rig.env, cwd=rig.work, timeout=PATIENCE, **streams) == 0
    screen = read_screen(keyboard, terminal)
    assert os.listdir(rig.work) == ["yes"]
    assert b"\x1b]" not in screen
    assert screen.count(rb"\x1b]0;title\x07[bold]x") == 1


def test_the_answer_comes_once_where_both_streams_are_captured(rig):
    merged = subprocess.check_output([SERVER, "run", "go"], env=rig.env, cwd=rig.work, stderr=subprocess.STDOUT)
    assert merged.count(b"all done") == 1


def test_a_slash_command_stands_for_its_prompt(rig):
    rig.file(".agents/commands/fix.md", "Mend ticket $0.")
    assert rig.command("run", "/fix 12").returncode == 0
    assert "Mend ticket 12." in rig.last.text


def test_a_broken_command_is_named(rig):
    rig.file(".agents/commands/fix.md", "---\ndescription: no end")
    assert "fix.md has no `---`" in rig.command("run", "/fix 12").stderr


def test_undo_acts_on_the_session_and_asks_no_model(rig):
    rig.steps = [call("write_file", path="a", content="a")]
    session = json.loads(rig.command("run", "go", "--mode", "edit", "--json").stdout)["sessionId"]
    assert "is undone" in rig.command("run", "/undo", "--resume", session).stdout
    assert (os.listdir(rig.work), len(rig.model.requests)) == ([], 2)


def test_the_prompt_can_be_piped(rig):
    assert rig.command("run", "-", stdin=None, input="\ufeffa héron\n").returncode == 0
    assert rig.last.text.endswith("\na héron\n")


def test_json_tells_of_a_turn_that_never_began(rig):
    done = rig.command("run", "go", "--resume", "unknown", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["reason"]) == (1, "unknown_session")


@pytest.mark.parametrize("command", ["schema", "config", "permissions", "trust --list", "run go", "sessions", "doctor"])
def test_output_that_cannot_be_written_gives_no_traceback(rig, command):
    def status_and_complaint(stdout):
        argv = [SERVER, *command.split(), "--tenant", "default"]
        done = subprocess.run(
            argv, env=rig.env, cwd=rig.work, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False
        )
        assert "Error" not in done.stderr
        return done.returncode, "No space left" in done.stderr

    rig.command("run", "go")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed, open("/dev/full", "wb") as full:
        assert status_and_complaint(closed) in [(141, False), (1, False)]  # rich, which `doctor` uses, exits with 1
        assert status_and_complaint(full) == (1, True)


def test_a_command_for_a_session_needs_one(rig):
    done = rig.command("run", "/undo")
    assert (done.returncode, "--resume" in done.stderr, rig.command("sessions").stdout) == (1, True, "")


def test_set_changes_any_setting_on_either_side_of_the_command(rig):
    shown = rig.command("--set", "limits.max_steps=7", "config", "--set", "model=lab/other").stdout
    assert "limits.max_steps = 7  # --set" in shown
    assert 'model = "lab/other"  # --set' in shown


def test_set_adds_to_the_deny_rules(rig):
    rig.configure('[permissions]\ndeny = ["use: shell"]')
    assert '["use: shell", "use: grep"]' in rig.command("config", "--set", 'permissions.deny=["use: grep"]').stdout


@pytest.mark.parametrize(
    ("assignment", "problem"),
    [("limits.max_steps", "KEY=VALUE"), ("limits.steps=1", "no such setting"), ("limits.max_steps=x", "whole number")],
)
def test_a_wrong_assignment_is_named(rig, assignment, problem):
    done = rig.command("run", "go", "--set", assignment)
    assert (done.returncode, "--set" in done.stderr, problem in done.stderr) == (1, True, True)


def test_an_output_schema_gives_bare_json(rig):
    schema = rig.file("schema.json", '{"type": "object", "required": ["birds"]}')
    rig.steps = [say("three"), say('```json\n{"birds": 3}\n```')]
    assert json.loads(rig.command("run", "count", "--output-schema", schema).stdout) == {"birds": 3}
    rig.otherwise = say('{"birds": 4}')
    assert report(rig, "count", "--output-schema", schema)["structured"] == {"birds": 4}


def test_events_are_lines_of_json_and_the_result_comes_last(rig):
    *events, result = map(json.loads, rig.command("run", "go", "--events", "--json").stdout.splitlines())
    assert {each["sessionId"] for each in events} == {result["sessionId"]}
    assert "".join(each["event"]["text"] for each in events if each["event"]["type"] == "Token") == "all done"
    assert events[-1]["event"]["type"] == "Finished"


def test_the_tools_the_agent_and_the_prompt_can_be_chosen(rig):
    rig.file(".agents/agents/birder.md", "---\ndescription: Counts\n---\nYou count birds.")
    options = "--tools", "grep,read_file", "--agent", "birder", "--system-prompt", "First.", "--append-system-prompt"
    assert rig.command("run", "go", *options, "Last.").returncode == 0
    assert sorted(rig.last.tools) == ["grep", "read_file"]
    assert re.search(r"(?s)^First\..*You count birds\..*Last\.", rig.last.text)


def test_files_and_piped_input_are_attached(rig):
    rig.file("notes.txt", "grey heron")
    assert rig.command("run", "why?", "--attach", "notes.txt", stdin=None, input="error 7").returncode == 0
    assert '<attachment from="notes.txt">\ngrey heron' in rig.last.text
    assert '<attachment from="standard input">\nerror 7' in rig.last.text


def test_an_attachment_that_cannot_be_read_stops_the_run(rig):
    rig.file("program", b"\0\1")
    assert "missing: No such file" in rig.command("run", "go", "--attach", "missing").stderr
    assert "not text, an image or a PDF" in rig.command("run", "go", "--attach", "program").stderr
    assert not rig.model.requests


def test_an_input_that_stays_open_does_not_hang_it(rig):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "w"):
        done = rig.command("run", "go", stdin=stdin)
    assert (done.stdout, "--attach -" in done.stderr) == ("all done\n", True)


def test_continue_takes_the_latest_session_of_this_folder(rig):
    assert "no session to continue" in rig.command("run", "go", "--continue").stderr
    report(rig, "older")
    latest = report(rig, "newer")["sessionId"]
    report(rig, "elsewhere", "--cwd", rig.root)
    assert report(rig, "go", "--continue")["sessionId"] == latest


def test_a_unique_prefix_stands_for_an_id(rig):
    first, _ = (report(rig, "go")["sessionId"] for _ in range(2))
    prefix = first[:16]
    assert report(rig, "go", "--resume", prefix)["sessionId"] == first
    assert "several ids start with" in rig.command("sessions", "delete", "ses_").stderr
    for command in ("trace", "sessions show", "sessions export", "sessions delete"):
        assert rig.command(*command.split(), prefix).returncode == 0
    assert first not in rig.command("sessions").stdout


def test_the_mode_does_not_outlast_the_run(rig):
    rig.steps = [call("shell", command="touch first")]
    session = report(rig, "go", "--mode", "full")["sessionId"]
    report(rig, "go", "--resume", session, "--mode", "full")
    rig.steps = [call("shell", command="touch second")]
    assert report(rig, "go", "--resume", session)["denied"] == ["touch second"]
    assert os.listdir(rig.work) == ["first"]


def test_the_mode_does_not_outlast_a_run_that_is_killed(rig):
    gate = rig.gate()
    rig.steps = [gate.then(say("late")), call("shell", command="touch made")]
    with subprocess.Popen(
        [SERVER, "run", "go", "--mode", "full"], env=rig.env, cwd=rig.work, stdin=subprocess.DEVNULL
    ) as run:
        gate.wait()
        run.kill()
    assert report(rig, "go", "--continue")["denied"] == ["touch made"]


def test_what_a_rule_denies_is_listed_also_for_a_subagent(rig):
    rig.configure('[permissions]\ndeny = ["run: touch ..."]')
    rig.steps = [call("shell", command="touch a"), call("subagent", prompt="go"), call("shell", command="touch b")]
    assert report(rig, "go", "--mode", "full")["denied"] == ["touch a", "touch b"]


def test_a_tool_that_a_rule_denies_whole_is_not_offered(rig):
    rig.configure('[permissions]\ndeny = ["use: shell", "WebFetch", "Agent(Explore)", "read: secrets"]')
    report(rig, "go")
    assert {"shell", "web_fetch", "subagent", "read_file"} & set(rig.last.tools) == {"subagent", "read_file"}


def test_notices_are_in_the_result(rig):
    rig.configure('[permissions]\ndeny = ["use: heron"]')
    assert report(rig, "go")["notices"] == ["The rule `use: heron` names no built-in tool."]


def test_run_and_sessions_show_the_cost(rig):
    rig.configure("price = { input = 1000, output = 0 }", model="lab/priced")
    rig.steps = [call("subagent", prompt="go")]
    assert report(rig, "go")["costUsd"] == pytest.approx(0.3)
    assert "This cost $0.1000." in rig.command("run", "again", "--continue").stderr
    assert "  $0.4000  " in rig.command("sessions").stdout
    assert json.loads(rig.command("sessions", "--json").stdout)["costUsd"] == pytest.approx(0.4)


def test_max_cost_stops_the_turn_in_place_of_the_settings_limit(rig):
    rig.configure("price = { input = 1000, output = 0 }\n[limits]\nmax_cost_usd = 0.05", model="lab/priced")
    rig.steps = [call("glob", pattern=str(number)) for number in range(5)]
    assert (report(rig, "go", "--max-cost", "0.25")["stopReason"], len(rig.model.requests)) == ("budget", 3)
    assert rig.command("run", "go", "--max-cost", "nan").returncode == 2


def test_a_reader_of_events_that_leaves_ends_the_run(rig):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": closed, "stderr": subprocess.PIPE}
        done = subprocess.run([SERVER, "run", "go", "--events"], env=rig.env, cwd=rig.work, check=False, **streams)
    assert (done.returncode, done.stderr) == (141, b"")


def test_it_waits_for_background_subagents_and_the_model_hears_of_them(rig):
    gate = rig.gate()

    def reply(request):
        if "You are a subagent" in request.text:
            return say("written") if request.results() else gate.then(call("write_file", path="a", content=""))(request)
        if not request.results():
            return call("subagent", prompt="write", background=True)
        gate.open()
        return say("it is written" if "has finished" in request.text else "it has begun")

    rig.otherwise = reply
    done = rig.command("run", "go", "--mode", "edit")
    assert (done.returncode, done.stdout, (rig.work / "a").exists()) == (0, "it is written\n", True)
