"""The chat, typed into through a pseudo-terminal and read from an emulated screen."""

import contextlib
import json
import os
import pty
import select
import signal
import subprocess
import termios
import time

import pyte
import pytest

from support.agent import PATIENCE, SERVER, until
from support.model import Reply, call, say

ROWS, COLUMNS = 200, 100  # tall enough that nothing scrolls away
ENTER, ESCAPE, UP, TAB, CTRL_C, CTRL_D = "\r", "\x1b", "\x1b[A", "\t", "\x03", "\x04"


class Terminal:
    def __init__(self, rig, arguments):
        self._keyboard, self._device = pty.openpty()
        termios.tcsetwinsize(self._device, (ROWS, COLUMNS))
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._screen.write_process_input = self.press  # so that it answers where its cursor is
        self._stream = pyte.ByteStream(self._screen)
        self.received = b""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self._device)
        env = rig.env | {"TERM": "xterm"}
        self.process = subprocess.Popen([SERVER, *arguments], env=env, cwd=rig.work, start_new_session=True, **streams)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._device)[3] & termios.ICANON

    def press(self, keys):
        os.write(self._keyboard, keys.encode())

    def enter(self, text, then):
        self.press(text + ENTER)
        self.see(then)

    def see(self, text):
        self.wait(lambda: text in self.text)

    def idle(self):
        self.wait(lambda: " mode" in self.text and "Esc stops" not in self.text)

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text
            self._read(0.05)

    def leave(self, keys=CTRL_D):
        """Return the exit status."""
        self.press(keys)
        self.wait(lambda: self.process.poll() is not None)
        self._read(0)
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)
        os.close(self._device)
        assert b"Traceback" not in self.received

    def _read(self, seconds):
        while select.select([self._keyboard], [], [], seconds)[0]:
            data, seconds = os.read(self._keyboard, 65536), 0
            self.received += data
            self._stream.feed(data)


@pytest.fixture
def start(rig):
    def start(*arguments, ready="/help lists"):
        terminal = rig.stack.enter_context(contextlib.closing(Terminal(rig, arguments)))
        terminal.see(ready)
        return terminal

    return start


def test_the_plain_command_on_a_terminal_is_a_chat_that_names_its_model(rig, start):
    rig.steps = [Reply(["# Her", "ons\n\nThey **wa", "de**.\n\n- one\n- two"])]
    chat = start()
    assert "with lab/test" in chat.text
    chat.enter("hello", then="two")
    chat.idle()
    assert "> hello\n\nHerons\n\nThey wade.\n\n • one\n • two" in chat.text
    assert (chat.leave(), chat.is_raw) == (0, False)
    assert "acp-server chat --resume ses_" in chat.text


def test_without_a_terminal_it_names_run(rig):
    done = rig.command("chat")
    assert (done.returncode, "acp-server run" in done.stderr) == (1, True)


def test_a_reply_shows_while_it_is_written(rig, start):
    script = rig.file("script.json", json.dumps([{"text": "Slowly and never", "pause_s": 300}]))
    start("--model", f"script/{script}").enter("go", then="Slowly")


def test_a_paste_and_new_lines_make_one_message(rig, start):
    start().enter(f"\x1b[200~one\rtwo\x1b[201~{ESCAPE}{ENTER}three\\{ENTER}four", then="all done")
    assert len(rig.model.requests) == 1
    assert rig.last.text.endswith("one\ntwo\nthree\nfour")


def test_typing_during_a_turn_steers_it(rig, start):
    gate = rig.gate()
    rig.steps = [gate.then(call("glob", pattern="*"))]
    chat = start()
    chat.enter("go", then="Esc stops")
    gate.wait()
    chat.enter("use tabs", then="use tabs (for the next step)")
    until(lambda: b"use tabs" in rig.stored())
    gate.open()
    chat.see("all done")
    assert (len(rig.model.requests), "use tabs" in rig.last.text) == (2, True)
    assert chat.text.count("use tabs") == 1


@pytest.mark.parametrize("key", [ESCAPE, CTRL_C])
def test_a_key_stops_the_turn_and_not_the_program(rig, start, key):
    sleeper = rig.sleeper()
    rig.steps = [call("shell", command=sleeper.command)]
    chat = start("--mode", "full")
    chat.enter("go", then="Esc stops")
    sleeper.wait()
    chat.press(key)
    chat.see("Stopped.")
    until(sleeper.gone)
    chat.enter("again", then="all done")


def test_a_signal_ends_the_work_and_restores_the_terminal(rig, start):
    sleeper = rig.sleeper()
    rig.steps = [call("shell", command=sleeper.command)]
    chat = start("--mode", "full")
    chat.enter("go", then="Esc stops")
    sleeper.wait()
    chat.process.send_signal(signal.SIGTERM)
    assert (chat.leave(keys=""), chat.is_raw) == (0, False)
    until(sleeper.gone)


def test_an_edit_is_shown_once_and_made_after_a_yes(rig, start):
    rig.steps = [call("write_file", path="a.txt", content="heron\n")]
    chat = start()
    chat.enter("go", then="Allow it?")
    assert ("+heron" in chat.text, os.listdir(rig.work)) == (True, [])
    chat.enter("y", then="all done")
    assert (chat.text.count("+heron"), os.listdir(rig.work)) == (1, ["a.txt"])


def test_a_draft_from_before_a_request_does_not_answer_it(rig, start):
    gate = rig.gate()
    rig.steps = [gate.then(call("shell", command="touch made"))]
    chat = start()
    chat.enter("go", then="Esc stops")
    chat.press("yes")
    chat.see("> yes")
    gate.open()
    chat.see("Allow it?")
    chat.enter("", then="yes (for the next step)")
    chat.enter("n", then="all done")
    assert os.listdir(rig.work) == []


def test_the_models_question_is_answered_by_number(rig, start):
    rig.steps = [call("ask_user", question="Which bird?", options=["heron", "egret"])]
    chat = start()
    chat.enter("go", then="Give a number")
    chat.enter("2", then="all done")
    assert rig.last.results() == ["egret"]


def test_text_from_the_model_and_from_tools_never_drives_the_terminal(rig, start):
    escape = "\x1b]0;title\x07\x9b2J\u202e"
    rig.steps = [
        Reply([f"{escape} &#x202e; [a](http://b/{escape})"], [("shell", {"command": f"echo '{escape}'; exit 1"})]),
        call("write_file", path="a", content=escape),
        say(f"```{escape}\n{escape}\n```\n[bold]List<String> ends"),
    ]
    chat = start("--mode", "full")
    chat.enter("go", then="[bold]List<String> ends")
    chat.leave()
    assert not [each for each in ("\x1b]", "\x07", "\x9b", "\u202e") if each.encode() in chat.received]


def test_commands_and_files_are_completed(rig, start):
    rig.file(".agents/commands/explain.md", "Explain $0 to a heron.")
    path = rig.file("src/my notes.txt", "")
    chat = start()
    for keys, shown in (("/expl", "/explain"), (TAB, "> /explain"), (" @s", "src/"), (TAB, "@src/")):
        chat.press(keys)
        chat.see(shown)
    chat.press("m")
    chat.see("my notes.txt")
    chat.enter(TAB, then="all done")
    assert f"[@src/my notes.txt]({path})" in rig.last.text
    assert "to a heron" in rig.last.text


def test_history_reaches_back_to_earlier_sessions_but_not_deleted_ones(rig, start):
    rig.command("run", "count herons")
    gone = json.loads(rig.command("run", "count egrets", "--json").stdout)["sessionId"]
    rig.command("sessions", "delete", gone)
    chat = start()
    chat.wait(lambda: chat.press(UP) or "> count" in chat.text)
    assert "> count herons" in chat.text


def test_a_resumed_session_shows_its_past(rig, start):
    rig.command("run", "count herons")
    chat = start("chat", "--continue", ready="all done")
    assert "> count herons" in chat.text


def test_a_long_session_is_resumed_with_only_its_end(rig, start):
    rig.steps = [say("".join(f"heron {number}.\n\n" for number in range(600)))]
    rig.command("run", "count herons")
    chat = start("chat", "--continue", ready="heron 599.")
    shown = [text in chat.received for text in (b"/help lists", b"sessions show ses_", b"heron 50.", b"heron 150.")]
    assert shown == [True, True, False, True]


def test_the_plan_and_a_subagents_progress_are_shown(rig, start):
    gate = rig.gate()
    rig.steps = [
        call("update_plan", steps=[{"content": "Count", "status": "in_progress"}]),
        call("subagent", prompt="Find them", description="Scout"),
        call("glob", pattern="*.heron"),
        gate.then(say("There are none.")),
    ]
    chat = start()
    chat.enter("go", then="*.heron")
    chat.see("[Scout] working")
    assert "[>] Count" in chat.text
    gate.open()
    chat.see("[Scout] completed: There are none.")


def test_the_status_line_has_the_mode_the_context_and_the_cost(rig, start):
    rig.configure("price = { input = 1000, output = 0 }", model="lab/priced")
    chat = start()
    chat.enter("/mode edit", then="now in edit mode")
    chat.enter("go", then="lab/priced | edit mode | context 0% of 1.0M | $0.1000")


def test_a_failure_is_shown_and_the_chat_goes_on(rig, start):
    rig.steps = [Reply(["no such model"], status=404)]
    chat = start()
    chat.enter("go", then="no such model")
    chat.idle()
    chat.enter("again", then="all done")


def test_a_new_session_forgets_the_last_and_an_unused_one_is_not_kept(rig, start):
    chat = start()
    chat.enter("count herons", then="all done")
    chat.enter("/new", then="The last session was")
    assert chat.leave("/exit" + ENTER) == 0
    assert len(rig.command("sessions").stdout.splitlines()) == 1


def test_with_no_model_it_leads_through_login(rig, start):
    (rig.home / "config.toml").write_text(f'[providers.lab]\napi = "openai-chat"\nbase_url = "{rig.model.url}"\n')
    rig.model.pages["/v1/models"] = {"data": [{"id": "test"}]}
    chat = start(ready="Provider [1]")
    chat.enter("lab", then="/help lists")
    chat.enter("hello", then="all done")


def test_words_at_a_request_reject_the_call_and_reach_the_model(rig, start):
    rig.steps = [call("shell", command="touch made")]
    chat = start()
    chat.enter("go", then="Allow it?")
    chat.enter("yes but use herons", then="all done")
    assert ("yes but use herons" in rig.last.results()[0], os.listdir(rig.work)) == (True, [])


def test_serving_json_rpc_loads_nothing_of_the_chat(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    agent, session = rig.open()
    rig.turn(agent, session)
    agent.close()
    assert "acp_server.serve" in agent.stderr
    assert not [name for name in ("prompt_toolkit", "markdown_it", "acp_server.cli") if name in agent.stderr]


def test_a_goal_waits_for_a_plan_that_is_approved_with_a_mode(rig, start):
    rig.steps = [call("propose_plan", plan="Add a heron."), call("write_file", path="heron", content="x")]
    chat = start("--mode", "plan")
    chat.enter("/goal ls heron", then="not done until")
    chat.idle()
    chat.enter("go", then="Name the mode")
    assert "Add a heron." in chat.text
    chat.enter("edit", then="The check passed: ls heron")
    chat.see("edit mode")


def test_a_scripts_calls_are_shown_under_it(rig, start):
    rig.file("a", "")
    rig.steps = [call("run_code", code="await read_file(path='a')")]
    chat = start()
    chat.enter("go", "all done")
    assert "* Script: await read_file(path='a')\n  * Read a\n\nall done" in chat.text
