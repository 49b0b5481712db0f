"""Subagents on real workers, with a real Temporal server and a real PostgreSQL between them and their parents."""

import base64
import json
import os
import re
import shutil
import signal

import pytest

from support.agent import until
from support.host import Host
from support.model import Reply, call, say
from support.postgres import PASSWORD, store_table, unused_port
from support.rig import KEY
from support.temporal import Worker

CHILD = "You are a subagent"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Farm:
    """Parents and workers, each kind with a home of its own. A child's task names the replies that it gets."""

    def __init__(self, rig, temporal, url):
        self.rig, self.temporal, self.queue, self.url = rig, temporal, f"queue-{os.urandom(4).hex()}", url
        self.workers, self.tasks, self.parent_steps = [], {}, []
        self.workers_home = rig.root / "workers-home"
        self.workers_home.mkdir()
        self.configure()
        shutil.copy(rig.home / "config.toml", self.workers_home)
        rig.otherwise = self._reply

    def configure(self, extra="", **settings):
        settings = {"heartbeat_timeout_s": 2, "poll_s": 0.05} | settings
        self.rig.configure(store_table(self.url) + self.temporal.table(self.queue, **settings) + extra)

    def worker(self, *arguments):
        worker = Worker(self.rig.env | {"ACP_SERVER_HOME": str(self.workers_home)}, self.rig.root, *arguments)
        self.rig.stack.callback(worker.kill)
        self.workers.append(worker)
        return worker

    def host(self, handlers=None, resume=None, arguments=(), **options):
        host = self.rig.spawn(*arguments, kind=Host)
        host.handlers = {f"host/{name}": handler for name, handler in (handlers or {}).items()}
        host.ask("initialize", sdkVersion=1, capabilities=[name.split("/")[0] for name in handlers or ()])
        if resume:
            return host, host.ask("session/resume", sessionId=resume)["sessionId"]
        return host, host.ask("session/create", cwd=str(self.rig.work), **options)["sessionId"]

    def task(self, *steps):
        name = f"task-{len(self.tasks)}"
        self.tasks[name] = list(steps)
        return name

    def start(self, host, session, *steps, **params):
        return host.delegate(session, self.task(*steps), "temporal", **params)

    def last_request(self, task):
        return [each for each in self.rig.model.requests if _task_of(each) == task][-1]

    def _reply(self, request):
        steps = self.tasks[task] if (task := _task_of(request)) else self.parent_steps
        step = steps.pop(0) if steps else say("child done" if task else "all done")
        return step(request) if callable(step) else step


def _task_of(request):
    return re.findall(r"task-\d+", request.since(CHILD)[0].text)[-1] if CHILD in request.text else None


@pytest.fixture
def farm(rig, temporal, postgres, database):
    farm = Farm(rig, temporal, postgres.url(database))
    yield farm
    for worker in farm.workers:
        assert "Traceback" not in worker.stderr


def wait(host, child):
    return host.ask("subagent/wait", subagentId=child)


def touch(name):
    return call("shell", command=f"echo ran >> {name}")


def outcomes(host, child):
    return [event["outcome"] for event in host.log(child, "CallClosed")]


def notices(host):
    return "\n".join(event["message"] for event in host.events("Notice"))


def test_a_child_works_on_a_worker_and_its_tree_is_heard_and_counted_once(farm):
    farm.worker()
    host, session = farm.host(mode="full", arguments=("--tenant", "acme"))
    grandchild = call("subagent", prompt=farm.task(touch("runs"), say("deep answer")), provider="fork")
    farm.parent_steps = [call("subagent", prompt=farm.task(grandchild, say("the report")), provider="temporal")]
    assert host.turn(session)["usage"]["inputTokens"] == 600
    assert farm.rig.last.results()[0].startswith("the report")
    assert (farm.rig.work / "runs").read_text() == "ran\n"
    child, grandchild = [event["subagent"] for event in host.events("SubagentStarted")]
    assert [event["text"] for event in host.events("Token", session=grandchild)] == ["deep answer"]
    assert [event["tool"] for event in host.events("ToolCall", session=child)] == ["subagent"]
    host.check_pairs()
    assert host.refusal("session/compact", sessionId=child).reason == "session_busy"
    assert host.refusal("subagent/cancel", subagentId=grandchild).reason == "unsupported_capability"

    history = farm.temporal.command("workflow", "show", "--workflow-id", f"acme/{child}", "--output", "json")
    inputs = b"".join(map(base64.b64decode, re.findall(r'"data":\s*"([^"]*)"', history))).decode()
    assert '"lab/test"' in inputs
    assert not any(secret in inputs for secret in (KEY, PASSWORD[-10:], "postgresql:", "task-"))


def test_it_has_the_capabilities_that_it_declares(farm):
    farm.worker()
    (host, session), gate = farm.host(mode="full"), farm.rig.gate()
    steps = touch("runs"), call("subagent", prompt="deeper"), gate.then(say('{"n": 1}')), say('{"n": 2}')
    child = farm.start(host, session, *steps, toolFilter={"deny": ["shell"]}, maxDepth=1, outputSchema=SCHEMA)
    gate.wait()
    host.ask("subagent/send", subagentId=child, input="make it two")
    gate.open()
    assert wait(host, child)["structured"] == {"n": 2}
    filtered, too_deep = farm.rig.last.results()
    assert "may not use shell" in filtered
    assert "the depth limit is 1" in too_deep
    host.close()

    host, _ = farm.host(resume=session)
    assert host.ask("subagent/resume", subagentId=child)["stopReason"] == "completed"
    host.ask("subagent/send", subagentId=child, input="once more")
    assert wait(host, child)["lastAssistantMessage"] == "child done"
    assert "make it two" in farm.rig.last.text
    host.check_pairs()


def test_a_message_that_comes_too_late_to_steer_gets_a_turn_of_its_own(farm):
    farm.worker()
    (host, session), (onlooker, _), gate = farm.host(), farm.host(), farm.rig.gate()
    child = farm.start(host, session, gate.then(say("first")), say("second"))
    gate.wait()
    host.process.send_signal(signal.SIGSTOP)  # so that it gets the message before it has seen the end
    gate.open()
    until(lambda: onlooker.log(child, "TurnFinished"))
    sent = host.begin("subagent/send", subagentId=child, input="one more thing")
    host.process.send_signal(signal.SIGCONT)
    sent.result()
    assert wait(host, child)["lastAssistantMessage"] == "second"
    assert "one more thing" in farm.rig.last.text
    host.check_pairs()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_another_worker_goes_on_from_the_log(farm, ending):
    first, (host, session), sleeper = farm.worker(), farm.host(mode="full"), farm.rig.sleeper()
    grandchild = call("subagent", prompt=farm.task(call("shell", command=sleeper.command)))
    child = farm.start(host, session, touch("runs"), grandchild, say('{"n": 1}'), outputSchema=SCHEMA)
    sleeper.wait()
    farm.worker()
    first.process.send_signal(ending)
    first.process.wait()
    host.ask("subagent/resume", subagentId=child)  # finds the lease free, and must end nothing
    result = wait(host, child)
    assert (result["structured"], result["usage"]["inputTokens"]) == ({"n": 1}, 400)
    assert (farm.rig.work / "runs").read_text() == "ran\n"
    assert outcomes(host, child) == ["success", "interrupted"]
    assert [event["usage"]["inputTokens"] for event in host.log(child, "TurnFinished")] == [400]
    host.check_pairs()
    if ending == signal.SIGTERM:
        assert (first.process.returncode, sleeper.gone()) == (0, True)


@pytest.mark.parametrize("ending", ["kill", "close"])
def test_a_result_reaches_a_parent_that_was_down_exactly_once(farm, postgres, database, ending):
    farm.worker()
    (host, session), early, late = farm.host(), farm.rig.gate(), farm.rig.gate()
    tasks = farm.task(early.then(say("a heron"))), farm.task(late.then(say("an egret")))
    farm.parent_steps = [Reply(calls=[("subagent", {"prompt": task, "provider": "temporal"}) for task in tasks])]
    host.start(session)
    early.wait()
    late.wait()
    children = {event["title"]: event["subagent"] for event in host.events("SubagentStarted")}
    getattr(host, ending)()
    early.open()
    onlooker, _ = farm.host()
    until(lambda: onlooker.log(children[tasks[0]], "TurnFinished"))

    host, _ = farm.host(resume=session)
    until(lambda: host.events("SubagentFinished") and host.events("Started", session=children[tasks[1]]))
    late.open()
    until(lambda: len(host.events("SubagentFinished")) == 2)
    host.check_pairs()
    host.kill()
    leases = "pg_locks JOIN pg_database ON database = oid WHERE locktype = 'advisory' AND datname = current_database()"
    until(lambda: not postgres.execute(database, f"SELECT 1 FROM {leases}"))  # they outlive their holder for a moment
    onlooker.ask("session/resume", sessionId=session)
    onlooker.turn(session)
    onlooker.turn(session)
    assert (farm.rig.last.text.count("a heron"), farm.rig.last.text.count("an egret")) == (1, 1)
    assert [event["stopReason"] for event in onlooker.log(session, "SubagentFinished")] == ["completed"] * 2


def test_approvals_reach_the_parent_and_are_denied_once_it_is_gone(farm):
    farm.configure(parent_timeout_s=1)
    farm.worker()
    asked, unanswered = [], farm.rig.gate()

    def approve(request):
        asked.append(request)
        if len(asked) == 1:  # a user may take longer than a silent parent is waited for
            with pytest.raises(TimeoutError):
                host.begin("subagent/wait", subagentId=request["sessionId"]).result(1.5)
        answers = {"approved": False}, {"approved": True, "remember": True}
        return answers[len(asked) - 1] if len(asked) <= 2 else unanswered.then({"approved": True})(request)

    host, session = farm.host({"approval/request": approve})
    farm.rig.file("b", f"key = {KEY}\nold\n")
    edit = call("edit_file", path="b", old_text="old", new_text="new")
    writes = [call("write_file", path=name, content="x") for name in "ac"]
    child = farm.start(host, session, writes[0], edit, writes[1], touch("d"))
    unanswered.wait()
    host.kill()
    onlooker, _ = farm.host()
    until(lambda: onlooker.log(child, "TurnFinished"))
    assert [each["tool"] for each in asked] == ["write_file", "edit_file", "shell"]
    assert KEY not in json.dumps(asked)
    assert outcomes(onlooker, child) == ["denied", "success", "success", "denied"]
    rejected, *_, unheard = farm.rig.last.results()
    assert "the user rejected" in rejected
    assert "was silent for 1 s" in unheard
    assert sorted(path.name for path in farm.rig.work.iterdir()) == ["b", "c"]
    assert not (farm.workers_home / "grants").exists()


def test_the_users_rules_and_each_change_of_mode_or_filter_bind_the_next_call(farm):
    farm.configure('[permissions]\ndeny = ["read: secret"]\n')
    workers_file = farm.workers_home / "config.toml"
    permissive = workers_file.read_text().replace("poll_s = 0.05", "poll_s = 30") + '[permissions]\nallow = ["use: *"]'
    workers_file.write_text(permissive)
    farm.worker()
    farm.rig.file("secret", "hidden")
    host, session = farm.host(mode="full")

    def after(reply, **changes):
        return lambda _: (host.ask("session/configure", sessionId=session, **changes), reply)[1]

    steps = call("read_file", path="secret"), after(touch("a"), mode="plan"), after(touch("b"), mode="full")
    wait(host, farm.start(host, session, *steps, after(touch("c"), toolFilter={"deny": ["shell"]})))
    ruled, planned, _, filtered = farm.rig.last.results()
    assert "rule `read: secret`" in ruled
    assert "Plan mode" in planned
    assert "may not use shell" in filtered
    assert sorted(path.name for path in farm.rig.work.iterdir()) == ["b", "secret"]


def test_the_trees_budget_and_total_bind_it(farm, postgres, database):
    farm.configure("[limits]\nmax_tokens = 1000\n[subagents]\nmax_total = 3\n")
    farm.worker()
    host, session = farm.host()

    def once_the_other_has_spent_it(_):
        until(lambda: host.events("SubagentFinished", session=session))
        until(lambda: postgres.execute(database, "SELECT 1 FROM acp_server.inbox WHERE item LIKE 'Exhausted%'"))
        return call("glob", pattern="*")

    delegating = Reply(calls=[("subagent", {"prompt": farm.task()}) for _ in range(2)])
    spender = farm.task(delegating, Reply(["spent"], usage=(5000, 1)))
    other = farm.task(once_the_other_has_spent_it)
    farm.parent_steps = [Reply(calls=[("subagent", {"prompt": t, "provider": "temporal"}) for t in (spender, other)])]
    assert host.turn(session)["stopReason"] == "budget"
    assert [event["stopReason"] for event in host.log(session, "SubagentFinished")] == ["completed", "budget"]
    assert sum("subagents.max_total" in result for result in farm.last_request(spender).results()) == 1


def test_cancel_close_and_delete_reach_the_worker_and_what_it_runs(farm):
    farm.worker()
    host, _ = farm.host()
    for method in "subagent/cancel", "session/close", "session/delete":
        session = host.ask("session/create", cwd=str(farm.rig.work), mode="full")["sessionId"]
        sleeper = farm.rig.sleeper()
        child = farm.start(host, session, call("subagent", prompt=farm.task(call("shell", command=sleeper.command))))
        sleeper.wait()
        host.ask(method, **{"subagentId": child} if method == "subagent/cancel" else {"sessionId": session})
        assert sleeper.gone()
    assert [event["stopReason"] for event in host.events("SubagentFinished")] == ["cancelled"] * 6
    host.check_pairs()

    (leaver, session), sleeper = farm.host(mode="full"), farm.rig.sleeper()
    farm.start(leaver, session, call("shell", command=sleeper.command))
    sleeper.wait()
    leaver.close()
    host.ask("session/delete", sessionId=session)  # which nobody has open
    until(sleeper.gone)


def test_a_cancel_that_the_store_cannot_take_stops_the_child_for_good(farm, postgres, database):
    farm.worker()
    (host, session), sleeper = farm.host(mode="full"), farm.rig.sleeper()
    child = farm.start(host, session, call("shell", command=sleeper.command), touch("after"))
    sleeper.wait()
    postgres.execute(database, "ALTER TABLE acp_server.inbox RENAME TO away")
    host.begin("subagent/cancel", subagentId=child)
    until(sleeper.gone)
    postgres.execute(database, "ALTER TABLE acp_server.away RENAME TO inbox")
    [finished] = until(lambda: host.log(child, "TurnFinished"))
    assert (finished["stopReason"], (farm.rig.work / "after").exists()) == ("cancelled", False)


def test_a_worker_that_a_migration_has_left_behind_hands_over_and_exits(farm, postgres, database):
    old = farm.worker().ready()
    [(backend,)] = postgres.execute(
        database, f"SELECT pid FROM pg_stat_activity WHERE datname = '{database}' AND usename = 'agent'"
    )
    host, session = farm.host()
    postgres.execute(database, "UPDATE acp_server.format SET version = version + 1")
    postgres.execute(database, f"SELECT pg_terminate_backend({backend})")
    child = farm.start(host, session)
    assert (until(old.process.poll), "upgrade acp-server" in old.stderr) == (1, True)
    postgres.execute(database, "UPDATE acp_server.format SET version = version - 1")
    farm.worker()
    assert wait(host, child)["stopReason"] == "completed"


def test_a_queue_with_no_worker_is_noticed_and_loses_nothing(farm):
    host, session = farm.host()
    cancelled, kept = farm.start(host, session), farm.start(host, session)
    until(lambda: "`acp-server worker`" in notices(host))
    host.ask("subagent/cancel", subagentId=cancelled)
    farm.worker("--max-active", "1")
    assert [wait(host, child)["stopReason"] for child in (kept, cancelled)] == ["completed", "cancelled"]
    host.ask("subagent/send", subagentId=cancelled, input="after all")
    assert wait(host, cancelled)["stopReason"] == "completed"
    assert len(farm.rig.model.requests) == 2
    host.check_pairs()


def test_a_worker_says_what_it_lacks(farm):
    def failure_of(host, session):
        error = wait(host, farm.start(host, session))["error"]
        return error["reason"], error["message"]

    farm.worker()
    host, session = farm.host()
    farm.rig.work.rename(moved := farm.rig.root / "moved")
    assert failure_of(host, session)[0] == "workspace_missing"
    moved.rename(farm.rig.work)
    host.check_pairs()

    farm.configure('[[hooks.PreToolUse]]\nhooks = [{type = "command", command = "true"}]\n')
    assert failure_of(*farm.host())[0] == "hooks_missing"

    farm.url = None
    farm.configure()
    reason, message = failure_of(*farm.host())
    assert (reason, "[store] url" in message) == ("store_not_shared", True)
    assert not farm.rig.model.requests


def test_what_only_the_host_has_is_refused_before_anything_starts(rig):
    rig.configure(f'[subagents.temporal]\naddress = "127.0.0.1:{unused_port()}"\n')

    def refusal(*capabilities, **params):
        host = rig.spawn(kind=Host)
        host.ask("initialize", sdkVersion=1, capabilities=capabilities)
        session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
        host.ask("tool/register", sessionId=session, tools=[{"name": "own", "description": "", "inputSchema": {}}])
        refused = host.refusal("subagent/start", sessionId=session, provider="temporal", prompt="go", **params)
        assert not host.log(session, "SubagentStarted")
        return refused

    for capability in "security", "budget", "model", "definitions", "context":
        refused = refusal(capability)
        assert (refused.reason, capability in refused.message) == ("unsupported_capability", True)
    assert refusal(toolFilter={"allow": ["own"]}).reason == "unsupported_capability"


def test_a_missing_service_extra_or_setting_is_named_with_its_remedy(rig):
    def errors():
        worker = rig.command("worker")
        assert worker.returncode == 1
        agent, session = rig.open()
        return worker.stderr, *rig.turn(agent, session, call("subagent", prompt="go", provider="temporal"))

    assert "[subagents.temporal]" in rig.command("worker").stderr
    assert "at least 1" in rig.command("worker", "--max-active", "0").stderr
    rig.configure(f'[subagents.temporal]\naddress = "me:{KEY}@127.0.0.1:1"\n')
    said = rig.command("worker").stderr
    assert ("subagents.temporal.address" in said, KEY in said) == (True, False)

    address = f"127.0.0.1:{unused_port()}"
    rig.configure(f'[subagents.temporal]\naddress = "{address}"\n')
    assert all(address in error and "start-dev" in error for error in errors())

    rig.env["PYTHONPATH"] = str(rig.file("hidden/temporalio.py", "raise ImportError('not installed')").parent)
    assert all(".[temporal]" in error for error in errors())


def test_an_editor_that_loads_the_session_is_asked_what_the_last_one_left_unanswered(farm):
    farm.worker()
    (editor, session), unanswered = farm.rig.open(), farm.rig.gate()
    editor.handlers["session/request_permission"] = unanswered.then({})
    farm.parent_steps = [call("subagent", prompt=farm.task(touch("runs"), say("a heron")), provider="temporal")]
    editor.prompt(session)
    unanswered.wait()
    editor.close()
    editor = farm.rig.reopen(session)
    onlooker, _ = farm.host()
    until(lambda: onlooker.log(session, "SubagentFinished"))
    assert [asked["sessionId"] for asked in editor.params("session/request_permission")] == [session]
    farm.rig.turn(editor, session)
    assert ((farm.rig.work / "runs").read_text(), farm.rig.last.text.count("a heron")) == ("ran\n", 1)


def test_an_isolated_child_needs_no_shared_folder_and_a_worker_that_takes_over_has_its_edits(rig, farm):
    rig.file("a", "one\n")
    rig.file(".env", "API_TOKEN=hunter2hunter2hunter2\n")
    first, second = rig.gate(), rig.gate()
    host, session = farm.host(mode="full")
    edit = call("edit_file", path="a", old_text="one", new_text="two")
    steps = (
        edit,
        call("shell", command="echo made >b"),
        first.then(say("lost")),
        call("shell", command="cat a b; ls -A"),
    )
    child = farm.start(host, session, *steps, second.then(say("done")), isolated=True)
    away = rig.work.rename(rig.root / "away")  # so that no worker can see it
    rig.env["TMPDIR"] = str(farm.workers_home.parent)
    worker = farm.worker()
    first.wait()
    worker.kill()
    shutil.rmtree(farm.workers_home / "checkpoints")  # the next is as good as on another machine
    shutil.rmtree(next(rig.root.glob("acp-server-copy-*")))
    farm.worker()
    second.wait()
    assert rig.last.results()[-1].split() == ["two", "made", "a", "b"]
    away.rename(rig.work)
    second.open()
    assert len(host.ask("subagent/wait", subagentId=child)["changes"]) == 2
    assert [(rig.work / name).read_text() for name in "ab"] == ["two\n", "made\n"]
    until(lambda: not list(rig.root.glob("acp-server-copy-*")))


def test_a_large_file_comes_back_from_a_worker_through_the_store(rig, farm):
    host, session = farm.host(mode="full")
    child = farm.start(host, session, call("shell", command="truncate -s 65M large; echo end >>large"), isolated=True)
    farm.worker()
    assert len(host.ask("subagent/wait", subagentId=child)["changes"]) == 1
    assert (rig.work / "large").read_bytes().partition(b"end\n")[0].count(0) == 65 * 2**20


def test_attempts_run_on_workers_and_the_one_that_passes_is_merged(rig, farm):
    farm.configure('\n[goals]\nattempt_provider = "temporal"')
    farm.worker()
    host, session = farm.host(mode="edit")
    task = farm.task(call("write_file", path="state", content="fixed"))
    assert host.turn(session, task, until="grep fixed state", attempts=2)["goal"]["passed"]
    assert [each["remote"] for each in host.log(session, "SubagentStarted")] == [True, True]
    assert (rig.work / "state").read_text() == "fixed"
