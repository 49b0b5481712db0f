"""Subagents that work in copies of their parent's files, and the merging of their work."""

import json
import re
import sys
from pathlib import Path

import pytest

from support.agent import SERVER, until
from support.model import Reply, call, say
from support.sandbox import needs_sandbox
from support.trees import commit_all, numbered, sh, tree


def shell(command):
    return call("shell", command=command)


class Family:
    """A parent that plays `parent_steps`, and children whose tasks name the replies that they get."""

    def __init__(self, rig):
        self.rig, self.tasks, self.parent_steps = rig, {}, []
        self.temporary = rig.root / "tmp"
        self.temporary.mkdir()
        rig.env["TMPDIR"] = str(self.temporary)
        rig.otherwise = self._reply

    def task(self, *steps):
        name = f"task-{len(self.tasks)}"
        self.tasks[name] = list(steps)
        return name

    def start(self, host, session, *steps, **params):
        return host.delegate(session, self.task(*steps), isolated=True, **params)

    def run(self, host, session, *steps, **params):
        return host.ask("subagent/wait", subagentId=self.start(host, session, *steps, **params))

    def send(self, host, child, *steps):
        host.ask("subagent/send", subagentId=child, input=self.task(*steps))
        return host.ask("subagent/wait", subagentId=child)

    def copies(self):
        return [*self.temporary.glob("acp-server-copy-*"), *self.rig.home.glob("checkpoints/copies/*")]

    def _reply(self, request):
        tasks = re.findall(r"task-\d+", "".join(item.text for item in request.items if item.kind == "user"))
        steps = self.tasks[tasks[-1]] if tasks else self.parent_steps
        step = steps.pop(0) if steps else say("done")
        return step(request) if callable(step) else step


@pytest.fixture
def family(rig):
    return Family(rig)


def test_children_work_apart_and_each_merges_as_one_edit_that_undo_reverses(rig, connect, family):
    path = rig.file("a", numbered(9))
    before, gates = tree(rig.work), [rig.gate(), rig.gate()]
    host, session = connect(mode="full")
    first = family.task(shell("sed -i s/'line 2'/two/ a; touch b"), gates[0].then(shell("cat a; ls")))
    edit = call("edit_file", path=str(path), old_text="line 8", new_text="eight")
    second = family.task(edit, gates[1].then(shell("cat a; ls")))
    family.parent_steps = [Reply(calls=[("subagent", {"prompt": task, "isolated": True}) for task in (first, second)])]
    waiting = host.start(session)
    for gate in gates:
        gate.wait()
    assert tree(rig.work) == before
    for gate in gates:
        gate.open()
    assert [each["kind"] for each in waiting.result()["changes"]] == ["modified", "added"]
    assert path.read_text() == numbered(9).replace("line 2", "two").replace("line 8", "eight")
    assert "It changed: a (modified), b (added)" in rig.last.results()[0]
    assert not [each for each in rig.model.requests if "two\n" in each.text and "eight\n" in each.text]
    merges = [each for each in host.events("ToolCallFinished", session=session) if each["output"].startswith("Merged")]
    assert (sorted(len(each["diffs"]) for each in merges), family.copies()) == ([1, 2], [])
    host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == before


def test_a_copy_has_uncommitted_files_dependencies_and_history_but_no_denied_file(rig, connect, family):
    rig.configure('[permissions]\ndeny = ["read: private"]\n')
    sh(rig.work, "mkdir node_modules src; echo dep >node_modules/x; echo node_modules/ >.gitignore; touch gone private")
    commit_all(rig.work)
    sh(rig.work, "rm gone; echo new >src/new.py; mkdir -p .venv/lib/python/site-packages")
    rig.file(".venv/lib/python/site-packages/project.pth", f"{rig.work}/src\n")
    host, session = connect(mode="full")
    imported = f"{sys.executable} -c 'import importlib.util as u; print(u.find_spec(\"new\").origin)'"
    result = family.run(host, session, shell(f"cat node_modules/x src/new.py; git log --format=%s; ls; {imported}"))
    *seen, origin = rig.last.results()[0].split()
    assert (seen, result["changes"]) == (["dep", "new", "first", "node_modules", "src"], [])
    assert Path(origin).is_relative_to(family.temporary)


def test_a_conflict_applies_nothing_and_the_child_can_resolve_it_on_the_new_files(rig, connect, family):
    path, gate = rig.file("a", "one\n"), rig.gate()
    host, session = connect(mode="full")
    child = family.start(host, session, shell("echo theirs >a; echo b >b"), gate.then(say("done")))
    gate.wait()
    sh(rig.work, "echo mine >a; echo c >c")
    before = tree(rig.work)
    gate.open()
    result = host.ask("subagent/wait", subagentId=child)
    assert (result["error"]["reason"], len(result["unmerged"]), tree(rig.work)) == ("merge_conflict", 2, before)
    assert re.search("conflict .* in a ", result["error"]["message"])
    host, _ = connect(resume=session)
    assert "-one\n+theirs" in host.ask("session/diff", sessionId=child)["patch"]
    assert family.send(host, child, shell("cat a b c; echo both >a"))["stopReason"] == "completed"
    assert rig.last.results()[-1].split() == [
        "<<<<<<<",
        "current",
        "mine",
        "=======",
        "theirs",
        ">>>>>>>",
        "yours",
        "b",
        "c",
    ]
    assert (path.read_text(), sorted(tree(rig.work))) == ("both\n", ["a", "b", "c"])


def test_work_that_was_merged_is_not_carried_into_the_next_run(rig, connect, family):
    host, session = connect(mode="full")
    child = family.start(host, session, shell("echo first >a"))
    host.ask("subagent/wait", subagentId=child)
    sh(rig.work, "rm a")
    assert [Path(each["path"]).name for each in family.send(host, child, shell("touch b"))["changes"]] == ["b"]


def test_the_model_is_told_of_a_conflict_and_can_get_the_patch(rig, connect, family):
    rig.file("a", "one\n")
    host, session = connect(mode="full")
    task = family.task(shell("echo theirs >a"), lambda _: (rig.file("a", "mine\n"), say("done"))[1])

    def get_patch(request):
        return call("subagent_control", id=re.search(r"sub_\w+", request.results()[0])[0], action="patch")

    family.parent_steps = [call("subagent", prompt=task, isolated=True), get_patch]
    assert host.turn(session)["changes"] == []
    report, patch = rig.last.results()
    assert ("conflict" in report, "a (modified)" in report, "+theirs" in patch) == (True, True, True)


def test_calls_are_gated_as_in_the_parents_folder_and_a_refused_merge_applies_nothing(rig, connect, family):
    rig.configure(f'[permissions]\nallow = ["edit: {rig.work}/free"]\ndeny = ["edit: {rig.work}/locked"]\n')
    asked = []

    def approve(request):
        asked.append(request)
        return {"approved": request["tool"] != "merge_subagent"}

    host, session = connect({"approval/request": approve}, mode="ask")
    writes = [call("write_file", path=name, content="x") for name in ("free", "locked", "other")]
    result = family.run(host, session, *writes)
    assert ["denied" in each for each in rig.last.results()] == [False, True, False]
    assert [(each["tool"], len(each["diffs"])) for each in asked] == [("write_file", 1), ("merge_subagent", 2)]
    assert (result["error"]["reason"], len(result["unmerged"]), tree(rig.work)) == ("denied", 2, {})


def test_a_command_cannot_merge_a_file_that_a_rule_protects(rig, connect, family):
    rig.configure('[permissions]\ndeny = ["edit: locked"]\n')
    host, session = connect(mode="full")
    result = family.run(host, session, shell("touch fine lock''ed"))
    assert (result["error"]["reason"], tree(rig.work)) == ("denied", {})


def test_a_child_is_kept_from_its_parents_folder(rig, connect, family):
    sh(rig.work, "mkdir node_modules")
    host, session = connect(mode="full")
    family.run(host, session, shell(f"cd {rig.work}; touch a"), call("write_file", path="node_modules/a", content=""))
    assert ["Use a path in the copy" in each for each in rig.last.results()] == [True, True]
    assert list(tree(rig.work)) == ["node_modules"]


@needs_sandbox
def test_in_the_sandbox_a_child_has_its_history_and_not_the_parents_denied_files(rig, connect, family):
    rig.configure('[permissions]\ndeny = ["read: ./private"]\n')
    sh(rig.work, "mkdir node_modules; echo a heron >private; echo node_modules >.gitignore")
    commit_all(rig.work)
    host, session = connect(mode="auto")
    peek = f"{sys.executable} -c \"print(open('node_modules/../priv' + 'ate').read())\""
    family.run(host, session, shell("git log --format=%s"), shell(f"{peek}; touch node_modules/a made"))
    assert (rig.last.results()[0], "heron" in rig.last.text) == ("first\n", False)
    assert [(rig.work / name).exists() for name in ("made", "node_modules/a")] == [True, False]


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_a_child_that_is_stopped_applies_nothing_loses_nothing_and_leaves_no_copy(rig, connect, family, ending):
    host, session = connect(mode="full")
    sleeper = rig.sleeper()
    child = family.start(host, session, shell(f"echo half >a; {sleeper.command}"))
    sleeper.wait()
    if ending == "cancel":
        host.ask("subagent/cancel", subagentId=child)
    else:
        host.kill()
        host, _ = connect(resume=session)
    assert len(host.ask("subagent/wait", subagentId=child)["unmerged"]) == 1
    assert (tree(rig.work), family.copies()) == ({}, [])
    family.send(host, child)
    assert (rig.work / "a").read_text() == "half\n"


def test_a_background_child_merges_after_the_turn_and_is_undone_with_it(rig, connect, family):
    gate = rig.gate()
    host, session = connect(mode="full")
    task = family.task(gate.then(shell("touch a")))
    family.parent_steps = [call("subagent", prompt=task, isolated=True, background=True)]
    host.turn(session)
    gate.open()
    until(lambda: host.events("SubagentFinished"))
    assert list(tree(rig.work)) == ["a"]
    host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == {}


def test_an_agents_file_can_isolate_it_and_its_own_children_work_in_its_copy(rig, connect, family):
    rig.file(".agents/agents/apart.md", "---\ndescription: Works apart\nisolation: worktree\n---\nWork.\n")
    host, session = connect(mode="full")
    gate = rig.gate()
    shared = call("subagent", prompt=family.task(shell("touch shared")))
    apart = call("subagent", prompt=family.task(shell("git init -q new; cp shared new/apart")), isolated=True)
    child = host.delegate(session, family.task(shared, apart, gate.then(say("done"))), agent="apart")
    gate.wait()
    assert not (rig.work / "shared").exists()
    gate.open()
    changes = host.ask("subagent/wait", subagentId=child)["changes"]
    assert [each["path"] for each in changes] == [str(rig.work / "new/apart"), str(rig.work / "shared")]


@pytest.mark.parametrize("isolated", [False, True])
def test_what_an_acp_child_changes_is_listed_and_undone(rig, connect, family, isolated):
    rig.configure(f'[subagents.acp.kid]\ncommand = {json.dumps([SERVER])}\npass_env = ["LAB_KEY"]\n')
    host, session = connect(mode="full")
    task = family.task(shell("pwd >where"))
    family.parent_steps = [call("subagent", prompt=task, provider="acp:kid", isolated=isolated)]
    host.turn(session)
    assert "where (added)" in rig.last.results()[0]
    assert ((rig.work / "where").read_text() != f"{rig.work}\n") == isolated
    host.ask("session/undo", sessionId=session)
    assert tree(rig.work) == {}


@needs_sandbox
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the sandbox for readers")
def test_a_child_reads_its_copy_and_history_unasked(rig, connect, family):
    rig.file("a", "one\n")
    commit_all(rig.work)
    family.run(*connect(mode="edit"), shell("git log --format=%s; git status --short; cat a"))
    assert rig.last.results() == ["first\none\n"]


def test_the_merge_of_a_hosts_child_is_undone_by_itself(rig, connect, family):
    host, session = connect(mode="full")
    family.parent_steps = [shell("touch earlier")]
    host.turn(session)
    family.run(host, session, shell("touch merged"))
    assert "b/merged" in rig.command("run", "--resume", session, "/diff last").stdout
    host.ask("session/undo", sessionId=session)
    assert list(tree(rig.work)) == ["earlier"]
    host.ask("session/redo", sessionId=session)
    assert sorted(tree(rig.work)) == ["earlier", "merged"]


def test_programs_in_a_copy_can_read_an_ignored_env_file_unless_it_is_denied(rig, connect, family):
    rig.configure('[permissions]\ndeny = ["read: prod.env"]\n')
    sh(rig.work, "echo '*.env' >.gitignore; echo DB_PASSWORD=heron-4kT9vB2x >.env; touch prod.env")
    commit_all(rig.work)
    result = family.run(*connect(mode="full"), shell("ls -A; . ./.env; echo $DB_PASSWORD; git status --short"))
    assert (rig.last.results()[0].split(), result["changes"]) == ([".env", ".git", ".gitignore", "[redacted]"], [])


def test_a_changed_test_is_named_at_its_place_in_the_project(rig, connect, family):
    path = rig.file("test_a.py", "assert False")
    result = family.run(*connect(mode="full"), shell("rm test_a.py"), until="true")
    assert result["goal"]["changedChecks"] == [{"path": str(path), "kind": "deleted"}]


def test_large_files_merge_and_the_merge_is_undone(rig, connect, family):
    sh(rig.work, "truncate -s 17M gone kept; truncate -s 65M grown")
    before = tree(rig.work)
    host, session = connect(mode="full")
    steps = shell("cp kept passing"), shell("cp kept new; chmod +x new; echo more >>grown; rm gone passing; touch a")
    changes = family.run(host, session, *steps)["changes"]
    assert [Path(each["path"]).name for each in changes] == ["a", "gone", "grown", "new"]
    zeros = bytes(17 * 2**20)
    after = {
        "a": (b"", False),
        "grown": (bytes(65 * 2**20) + b"more\n", False),
        "kept": (zeros, False),
        "new": (zeros, True),
    }
    assert (tree(rig.work) == after, family.copies()) == (True, [])
    assert "Not undone" not in host.ask("session/undo", sessionId=session)["message"]
    assert (tree(rig.work) == before) is True


@pytest.mark.parametrize("ending", ["conflict", "kill"])
def test_a_large_file_that_was_not_merged_is_there_when_the_child_goes_on(rig, connect, family, ending):
    sh(rig.work, "truncate -s 70000000 large")
    gate = rig.gate()
    host, session = connect(mode="full")
    child = family.start(host, session, shell("echo theirs >>large"), gate.then(say("done")))
    gate.wait()
    if ending == "kill":
        host.kill()
        host, _ = connect(resume=session)
    else:
        sh(rig.work, "echo mine >>large")
    gate.open()
    assert (len(host.ask("subagent/wait", subagentId=child)["unmerged"]), family.copies()) == (1, [])
    assert "theirs" not in sh(rig.work, "tail -c 9 large")
    family.send(host, child)
    assert sh(rig.work, "tail -c 8 large") == "\0theirs\n"


def test_a_copy_stays_if_it_holds_a_file_that_is_too_large_to_keep(rig, connect, family):
    result = family.run(*connect(mode="full"), shell("truncate -s 2G huge"))
    assert "huge is over 1 GB" in result["error"]["message"]
    assert Path(result["error"]["message"].partition("They are in ")[2], "huge").stat().st_size == 2**31


@needs_sandbox
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has mount namespaces")
@pytest.mark.parametrize("mode", ["auto", "full"])
def test_the_copy_is_at_the_parents_path_and_the_parents_dependencies_cannot_be_changed(rig, connect, family, mode):
    sh(rig.work, "mkdir -p node_modules app/node_modules lib; echo old >lib/a; ln -s ../../lib app/node_modules/lib")
    rig.file("node_modules/tool", f"cat {rig.work}/lib/a")  # as an editable install names the project
    rig.file(".gitignore", "node_modules")
    commit_all(rig.work)
    host, session = connect(mode=mode)
    damage = shell("echo broken >node_modules/tool; rm app/node_modules/lib")
    look = shell("echo new >lib/a; sh node_modules/tool; cat app/node_modules/lib/a; git log --format=%s")
    own = shell("rm node_modules; mkdir node_modules; touch node_modules/own")
    family.run(host, session, damage, look, own, shell("ls node_modules"))
    assert [rig.last.results()[at].split() for at in (1, 3)] == [["new", "new", "first"], ["own"]]
    assert sh(rig.work, "sh node_modules/tool; ls node_modules app/node_modules/lib/a").split() == [
        "new",
        "app/node_modules/lib/a",
        "node_modules:",
        "tool",
    ]


def test_an_isolated_fork_has_the_conversation_and_its_own_files(rig, connect, family):
    path, gate = rig.file("a", "one\n"), rig.gate()
    host, session = connect(mode="full")
    task = family.task(call("write_file", path=str(path), content="two\n"), gate.then(say("done")))
    family.parent_steps = [call("read_file", path="a"), call("subagent", prompt=task, provider="fork", isolated=True)]
    waiting = host.start(session, "think of a heron")
    gate.wait()
    assert ("heron" in rig.last.text, path.read_text()) == (True, "one\n")
    gate.open()
    waiting.result()
    assert path.read_text() == "two\n"
    host.ask("session/undo", sessionId=session)
    assert (path.read_text(), family.copies()) == ("one\n", [])
