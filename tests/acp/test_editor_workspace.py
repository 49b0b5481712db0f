"""The tools in an editor that offers its files and terminals."""

import json
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from acp_runtime.base.errors import WorkspaceError
from acp_server.editor.files import BufferState, EditorFiles
from support.agent import Refused, choose, until
from support.bench import Bench
from support.model import call, say
from support.rig import KEY

BOTH = {"readTextFile": True, "writeTextFile": True}
READ = call("read_file", path="a")


class Files:
    """Like many editors, it shows text with bare line feeds and no byte order mark. It saves the text as it gets it."""

    def __init__(self, agent):
        self.buffers = {}
        agent.handlers |= {"fs/read_text_file": self.read, "fs/write_text_file": self.write}

    def read(self, params):
        path = Path(params["path"])
        if path not in self.buffers:
            if not path.exists():
                raise Refused(-32002)
            self.buffers[path] = path.read_text("utf-8-sig")
        return {"content": self.buffers[path]}

    def write(self, params):
        path = Path(params["path"])
        self.buffers[path] = params["content"]
        path.write_bytes(params["content"].encode())


class Terminals:
    """They run in the editor's environment, which holds the model's key."""

    def __init__(self, agent, rig):
        self.rig, self.open = rig, {}
        methods = "create", "wait_for_exit", "output", "kill", "release"
        agent.handlers |= {f"terminal/{name}": getattr(self, name) for name in methods}

    def create(self, params):
        env = self.rig.env | {each["name"]: each["value"] for each in params["env"]}
        with (self.rig.root / "screen").open("wb") as screen:
            argv = [params["command"], *params["args"]]
            self.open["t"] = subprocess.Popen(argv, cwd=params["cwd"], env=env, stdout=screen, start_new_session=True)
        return {"terminalId": "t"}

    def wait_for_exit(self, params):
        return {"exitCode": self.open[params["terminalId"]].wait()}

    def output(self, _):
        return {"output": (self.rig.root / "screen").read_text().replace("\n", "\r\n"), "truncated": False}

    def kill(self, params):
        if (process := self.open[params["terminalId"]]).returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def release(self, params):
        self.kill(params)
        del self.open[params["terminalId"]]


def edit(old, new, path="a"):
    return call("edit_file", path=path, old_text=old, new_text=new)


def asked(agent, prefix):
    return [method for message in agent.received if (method := message.get("method", "")).startswith(prefix)]


@pytest.mark.parametrize("write", [True, False])
def test_unsaved_text_is_read_and_edited_and_the_file_keeps_its_form(rig, write):
    agent, session = rig.open("full", fs={"readTextFile": True, "writeTextFile": write})
    path, files = rig.file("a", "\ufeffone\r\n"), Files(agent)
    files.buffers[path] = "one\nunsaved\n"
    assert rig.turn(agent, session, READ, edit("one", "1"), edit("1", "uno"))[0] == "1\tone\n2\tunsaved"
    assert path.read_bytes().decode() == "\ufeffuno\r\nunsaved\r\n"
    written = [each["content"] for each in agent.params("fs/write_text_file")]
    assert written == (["1\nunsaved\n", "uno\nunsaved\n"] if write else [])


def test_a_patch_keeps_unsaved_text_and_a_deleted_files_buffer_does_not_bring_it_back(rig):
    rig.configure('edit_format = "patch"\n')
    agent, session = rig.open("ask", fs=BOTH)
    files = Files(agent)
    for name in "edited", "old", "a":
        files.buffers[rig.file(name, "one\r\n")] = "one\nunsaved\n"
    patch = (
        "*** Begin Patch\n*** Update File: edited\n-one\n+1\n*** Update File: old\n*** Move to: moved\n-one\n+2\n"
        "*** Delete File: a\n*** Add File: added\n+3\n*** End Patch"
    )
    assert "does not exist" in rig.turn(agent, session, call("apply_patch", patch=patch), READ)[1]
    on_disk = {path.name: path.read_bytes() for path in rig.work.iterdir()}
    assert on_disk == {"edited": b"1\r\nunsaved\r\n", "moved": b"2\r\nunsaved\r\n", "added": b"3\n"}
    assert files.buffers[rig.work / "edited"] == "1\nunsaved\n"


def test_a_patch_is_taken_back_when_the_editor_refuses_one_write(rig):
    rig.configure('edit_format = "patch"\n')
    agent, session = rig.open("full", fs=BOTH)
    files, paths = Files(agent), [rig.file(name, "one\n") for name in "ab"]

    def write(params):
        if params["path"].endswith("b"):
            raise Refused(-32603, "rejected")
        files.write(params)

    agent.handlers["fs/write_text_file"] = write
    patch = (
        "*** Begin Patch\n*** Add File: new\n+x\n*** Update File: a\n-one\n+1\n"
        "*** Update File: b\n-one\n+1\n*** End Patch"
    )
    assert "rejected" in rig.turn(agent, session, call("apply_patch", patch=patch))[0]
    assert {path: path.read_text() for path in rig.work.iterdir()} == dict.fromkeys(paths, "one\n")
    assert files.buffers[paths[0]] == "one\n"


def test_a_stale_buffer_does_not_overwrite_what_a_command_wrote(rig):
    agent, session = rig.open("full", fs=BOTH)
    path, _ = rig.file("a", "one\n"), Files(agent)
    rig.turn(agent, session, READ, call("shell", command="echo two >>a"), edit("one", "1"))
    assert path.read_text() == "1\ntwo\n"


@pytest.mark.parametrize("before", [[], [READ]])
def test_when_both_sides_may_hold_new_text_neither_is_lost(rig, before):
    agent, session = rig.open("full", fs=BOTH)
    path, files = rig.file("a", "one\n"), Files(agent)
    files.buffers[path] = "one\nunsaved\n"
    results = rig.turn(agent, session, *before, call("shell", command="echo two >>a"), edit("one", "1"))
    assert "saved or reloaded" in results[-1]
    assert (path.read_text(), files.buffers[path]) == ("one\ntwo\n", "one\nunsaved\n")


def test_what_an_editor_would_damage_or_refuse_stays_on_disk(rig):
    agent, session = rig.open("full", fs=BOTH)
    contents = {"latin": b"old \xe9", "wide": "old".encode("utf-16"), "huge": b"old" + b"\n" * 2**22, "../out": b"old"}
    paths = [rig.file(name, data) for name, data in contents.items()]
    rig.file("a", b"\0")
    results = rig.turn(agent, session, READ, *(edit("old", "new", name) for name in contents))
    assert "binary" in results[0]
    assert [path.read_bytes()[:8].replace(b"\0", b"").count(b"new") for path in paths] == [1] * 4
    assert not asked(agent, "fs/")


def test_a_new_file_goes_through_the_editor_and_a_refusal_is_a_failure(rig):
    agent, session = rig.open("full", fs=BOTH)
    files = Files(agent)
    rig.turn(agent, session, call("write_file", path="new/a", content="one"))
    assert files.buffers == {rig.work / "new/a": "one"}
    agent.handlers.clear()
    assert "The editor did not write" in rig.turn(agent, session, edit("one", "1", "new/a"))[-1]
    assert (rig.work / "new/a").read_text() == "one"


def test_a_command_runs_in_an_embedded_terminal_without_our_keys(rig):
    agent, session = rig.open("full", terminal=True)
    terminals = Terminals(agent, rig)
    (result,) = rig.turn(agent, session, call("shell", command=r'printf "\33[1m$PWD\33[m [$LAB_KEY]\n"; exit 3'))
    assert result == f"{rig.work} []\n[Exit code 3.]"
    assert agent.updates("tool_call_update")[-1]["rawOutput"] == result
    assert not terminals.open
    assert KEY not in str(agent.received)
    contents = [update["content"] for update in agent.updates("tool_call_update") if "content" in update]
    assert {"type": "terminal", "terminalId": "t"} in contents[-1]
    methods = [message.get("method") for message in agent.received]
    assert "terminalId" not in json.dumps(agent.received[methods.index("terminal/release") + 1 :])


@pytest.mark.parametrize("subagents", [{}, None])
def test_a_childs_terminal_belongs_to_the_session_that_shows_its_call(rig, subagents):
    agent, root = rig.open(terminal=True, subagents=subagents)
    Terminals(agent, rig)
    rig.turn(agent, root, call("subagent", prompt="Run it"), call("shell", command="true"))
    owner = agent.params("terminal/create")[0]["sessionId"]
    assert (owner == root) == (subagents is None)
    assert agent.heard("tool_call_update", session=owner, content=[{"type": "terminal", "terminalId": "t"}])


def test_cancelling_kills_and_releases_the_terminal(rig):
    agent, session = rig.open("full", terminal=True)
    terminals, sleeper = Terminals(agent, rig), rig.sleeper()
    running = rig.begin(agent, session, call("shell", command=sleeper.command))
    sleeper.wait()
    until(lambda: agent.params("terminal/wait_for_exit"))  # the command runs before the server hears of its terminal
    agent.notify("session/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    assert "terminal/kill" in asked(agent, "terminal/")
    until(lambda: sleeper.gone() and not terminals.open)


def test_a_terminal_that_appears_after_its_call_was_cancelled_is_released(rig):
    agent, session = rig.open("full", terminal=True)
    gate = rig.gate()
    agent.handlers["terminal/create"] = gate.then({"terminalId": "late"})
    running = rig.begin(agent, session, call("shell", command="true"))
    gate.wait()
    agent.notify("session/cancel", sessionId=session)
    running.result()
    gate.open()
    assert until(lambda: agent.params("terminal/release"))[0]["terminalId"] == "late"


def test_a_terminal_that_fails_is_reported(rig):
    agent, session = rig.open("full", terminal=True)
    assert rig.turn(agent, session, call("shell", command="true")) == ["The editor's terminal failed: no such method"]


APPEND = call("shell", command="echo two >>a")
DELEGATE = call("subagent", prompt="go")


@pytest.mark.parametrize(
    "steps",
    [
        [DELEGATE, APPEND, say("appended"), edit("one", "1")],
        [APPEND, DELEGATE, edit("one", "1")],
        [call("shell", command="echo two >>a; sleep 60", background=True), None, edit("one", "1")],
    ],
    ids=["a child's command", "a child's edit", "a job"],
)
def test_no_session_writes_a_stale_buffer_over_any_commands_work(rig, steps):
    agent, session = rig.open("full", fs=BOTH)
    path, files = rig.file("a", "one\n"), Files(agent)
    files.buffers[path] = "one\n"
    rig.turn(agent, session, *(step or (lambda _: until(lambda: "two" in path.read_text()) and READ) for step in steps))
    assert path.read_text() == "one\ntwo\n"
    assert any("saved or reloaded" in request.text for request in rig.model.requests)


def test_a_file_that_a_command_moved_is_gone_and_one_that_was_never_saved_is_not(rig):
    agent, session = rig.open("full", fs=BOTH)
    rig.file("a", "one\r\n")
    Files(agent).buffers[rig.work / "draft"] = "unsaved\n"
    steps = READ, call("shell", command="mv a b"), READ, call("read_file", path="draft")
    *_, moved, draft, written = rig.turn(agent, session, *steps, call("write_file", path="a", content="new"))
    assert ("does not exist" in moved, draft, written) == (True, "1\tunsaved", "Created a.")


@pytest.mark.parametrize("made_elsewhere", [False, True])
def test_a_project_behind_a_link_is_spoken_of_as_the_editor_named_it(rig, made_elsewhere):
    (link := rig.root / "link").symlink_to(rig.file("a", "one\n").parent)
    agent = rig.editor(fs=BOTH)
    Files(agent).buffers[link / "a"] = "unsaved\n"
    if made_elsewhere:
        _, session = rig.open()
        agent.ask("session/load", sessionId=session, cwd=str(link), mcpServers=[])
    else:
        session = agent.ask("session/new", cwd=str(link), mcpServers=[])["sessionId"]
    rig.turn(agent, session, edit("unsaved", "edited"))
    assert (rig.work / "a").read_text() == "edited\n"
    assert str(rig.work) not in json.dumps(agent.received)


def test_an_edit_that_the_editor_makes_as_the_turn_is_cancelled_can_be_undone(rig):
    def write_late(params):
        agent.notify("session/cancel", sessionId=session)
        until(lambda: agent.params("$/cancel_request"))
        files.write(params)

    agent, session = rig.open("full", fs=BOTH)
    path, files = rig.file("a", "one\n"), Files(agent)
    agent.handlers["fs/write_text_file"] = write_late
    assert rig.begin(agent, session, edit("one", "1")).result()["stopReason"] == "cancelled"
    assert path.read_text() == "1\n"

    agent.prompt(session, "/undo").result()
    assert path.read_text() == "one\n"


def test_an_editor_that_writes_in_place_leaves_other_hard_links_alone(rig):
    agent, session = rig.open("full", fs=BOTH)
    path, _ = rig.file("a", "one\n"), Files(agent)
    (twin := rig.root / "twin").hardlink_to(path)
    rig.turn(agent, session, edit("one", "1"))
    assert (path.read_text(), twin.read_text()) == ("1\n", "one\n")


def test_a_write_under_review_does_not_keep_other_processes_out_of_its_folder(rig):
    agent, session = rig.open("full", fs=BOTH)
    other, others_session = rig.open("full")
    Files(agent)
    gate = rig.gate()
    agent.handlers["fs/write_text_file"] = gate.then({})
    reviewed = rig.begin(agent, session, call("write_file", path="a", content="one"))
    gate.wait()
    assert rig.turn(other, others_session, call("write_file", path="b", content="two")) == ["Created b."]
    gate.open()
    reviewed.result()


def test_a_write_does_not_replace_unsaved_text_that_the_model_has_not_seen(rig):
    agent, session = rig.open("full", fs=BOTH)
    path, files = rig.file("a", "one\n"), Files(agent)
    write = call("write_file", path="a", content="all mine\n")
    rig.turn(agent, session, READ)
    files.buffers[path] = "one\nunsaved\n"
    refused, _, written = rig.turn(agent, session, write, READ, write)[-3:]
    assert ("changed since you saw it" in refused, written) == (True, "Wrote a.")


@pytest.mark.parametrize(("buffer", "saved"), [("one\ntwo", "1\ntwo\n"), ("one\nunsaved\ntwo", "1\nunsaved\ntwo\n")])
def test_a_final_newline_that_the_editor_leaves_off_is_kept(rig, buffer, saved):
    agent, session = rig.open("full", fs=BOTH)
    path = rig.file("a", "one\ntwo\n")
    Files(agent).buffers[path] = buffer
    rig.turn(agent, session, READ, edit("one", "1"))
    assert path.read_text() == saved


def test_a_write_that_the_editor_makes_but_never_answers_is_done(rig):
    agent, session = rig.open("full", fs=BOTH)
    path, files, gate = rig.file("a", "one\n"), Files(agent), rig.gate()
    agent.handlers["fs/write_text_file"] = lambda params: (files.write(params), gate.then({})(params))[1]
    assert rig.turn(agent, session, edit("one", "1"))[0].startswith("Edited")
    assert path.read_text() == "1\n"


@pytest.mark.anyio
async def test_a_write_that_the_editor_ignores_fails_in_the_end(tmp_path, monkeypatch):
    async def ignore(*_, **__):
        await anyio.sleep_forever()

    monkeypatch.setattr("acp_server.editor.files.WRITE_TIMEOUT_S", 0.05)
    bench = Bench(tmp_path, None)
    path, editor = bench.file("a", b"one\n"), SimpleNamespace(request=ignore)
    files = EditorFiles(editor, "session", bench.workspace, BufferState(), str, read=False, write=True)
    with pytest.raises(WorkspaceError, match="did not write"):
        await files.update(str(path), lambda _: ("two\n", None), dry_run=False)
    assert path.read_text() == "one\n"


def keep_private(_):
    raise Refused(-32603, "the file is private")


@pytest.mark.parametrize(
    ("mode", "step"), [("plan", READ), ("auto", READ), ("ask", edit("heron", "x")), ("edit", edit("heron", "x"))]
)
def test_a_file_that_the_editor_refuses_is_not_read_from_the_disk_unasked(rig, mode, step):
    agent, session = rig.open(mode, fs=BOTH)
    path, _ = rig.file("a", "heron\n"), Files(agent)
    agent.handlers |= {"fs/read_text_file": keep_private, "session/request_permission": choose("reject_once")}
    assert "Permission denied" in rig.turn(agent, session, step)[-1]
    (request,) = agent.params("session/request_permission")
    assert ("The editor refused" in json.dumps(request), path.read_text()) == (True, "heron\n")


@pytest.mark.parametrize(("mode", "questions"), [("edit", 2), ("full", 0)])
def test_a_file_that_the_editor_refuses_is_read_from_the_disk_for_each_call_that_is_allowed(rig, mode, questions):
    agent, session = rig.open(mode, fs=BOTH)
    path, _ = rig.file("a", "one\n"), Files(agent)
    agent.handlers["fs/read_text_file"] = keep_private
    assert rig.turn(agent, session, READ, edit("one", "1")) == ["1\tone", "Edited a."]
    agent.prompt(session, "/undo").result()
    assert (len(agent.params("session/request_permission")), path.read_text()) == (questions, "one\n")
