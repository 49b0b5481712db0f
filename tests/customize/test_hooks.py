"""Users' hook scripts, written as Claude Code's reference describes them."""

import json
import shlex

import pytest

from support.agent import choose, until
from support.hooks import answer, group, install
from support.model import Reply, call, say
from support.rig import KEY


def decide(decision, reason="because", **more):
    fields = {"permissionDecision": decision, "permissionDecisionReason": reason, **more}
    return answer({"hookEventName": "PreToolUse", **fields})


RECORD = "cat >> ../heard"


def heard(rig):
    path = rig.root / "heard"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def told(agent):
    return json.dumps(agent.updates())


def questions(agent):
    return agent.params("session/request_permission")


def test_each_point_fires_in_order_with_its_fields(rig):
    points = ["SessionStart", "UserPromptSubmit", "PreToolUse", "SubagentStart", "SubagentStop", "PostToolUse", "Stop"]
    install(rig, **dict.fromkeys(points, group(RECORD)))
    agent, session = rig.open("edit")
    rig.turn(agent, session, call("subagent", prompt="look", agent="explorer"), say("seen"), text="hello")
    assert [each["hook_event_name"] for each in heard(rig)] == points
    common = {(each["session_id"], each["cwd"], each["permission_mode"]) for each in heard(rig)[:3]}
    assert common == {(session, str(rig.work), "acceptEdits")}
    start, prompt, before, child_start, child_stop, after, stop = heard(rig)
    assert (start["source"], prompt["prompt"]) == ("startup", "hello")
    assert (before["tool_name"], before["tool_input"]) == ("Agent", {"prompt": "look", "subagent_type": "Explore"})
    assert (child_start["agent_type"], child_start["session_id"]) == ("Explore", session)
    assert (child_stop["agent_id"], child_stop["last_assistant_message"]) == (child_start["agent_id"], "seen")
    assert after["tool_use_id"] == before["tool_use_id"]
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "all done")


def test_scripts_see_the_tools_of_claude_code(rig):
    install(rig, PostToolUse=group(RECORD), PostToolUseFailure=group(RECORD))
    agent, session = rig.open("full")
    edit = call("edit_file", path="a.txt", old_text="1", new_text="2")
    steps = call("write_file", path="a.txt", content="1"), edit, call("read_file", path="a.txt")
    rig.turn(agent, session, *steps, call("shell", command="cat a.txt", timeout_s=5), call("shell", command="false"))
    path = str(rig.work / "a.txt")
    assert [(each["hook_event_name"], each["tool_name"], each["tool_input"]) for each in heard(rig)] == [
        ("PostToolUse", "Write", {"file_path": path, "content": "1"}),
        ("PostToolUse", "Edit", {"file_path": path, "old_string": "1", "new_string": "2"}),
        ("PostToolUse", "Read", {"file_path": path}),
        ("PostToolUse", "Bash", {"command": "cat a.txt", "timeout": 5000}),
        ("PostToolUseFailure", "Bash", {"command": "false"}),
    ]
    assert heard(rig)[3]["tool_response"]["stdout"].startswith("2")


def test_matchers_and_conditions_choose_the_hooks(rig):
    matchers = ["*", "", "Bash", "shell", "Edit|Bash", "Read, Bash", "^Ba", "Bas", "bash", "Write", "^(?!Bash)"]
    rules = ["Bash(git *)", "Bash(git status:*)", "Bash(rm *)", "Edit(*.ts)"]
    groups = [group(f"echo {shlex.quote(each or 'empty')} >> ../ran", matcher=each) for each in matchers]
    groups += [group(f"echo '{rule}' >> ../ran", **{"if": rule}) for rule in rules]
    install(rig, PreToolUse=[*groups, groups[0]])
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="true || X=1 git status"))
    ran = rig.root / "ran"
    assert sorted(ran.read_text().splitlines()) == sorted(["*", "empty", *matchers[2:7], *rules[:2]])
    ran.unlink()
    rig.turn(agent, session, call("write_file", path="src/a.ts", content=""))
    assert sorted(ran.read_text().splitlines()) == ["*", "Edit(*.ts)", "Write", "^(?!Bash)", "empty"]


def test_context_from_hooks_reaches_the_model(rig):
    install(
        rig,
        SessionStart=[group("echo on-startup", matcher="startup"), group("echo on-resume", matcher="resume")],
        UserPromptSubmit=group(answer({"additionalContext": "on-prompt"}, systemMessage="for-the-user")),
        SubagentStart=group(answer({"additionalContext": "on-child"}), matcher="general-purpose"),
        PostToolUse=group("echo lint-failed >&2; exit 2", matcher="Task"),
    )
    agent, session = rig.open()
    [result] = rig.turn(agent, session, call("subagent", prompt="look"), say("seen"))
    first, child, _ = (request.text for request in rig.model.requests)
    assert all(words in first for words in ("on-startup", "on-prompt"))
    assert not any(words in first for words in ("on-resume", "on-child", "for-the-user"))
    assert "on-child" in child
    assert all(words in result for words in ("seen", "lint-failed"))
    assert "for-the-user" in told(agent)
    rig.turn(rig.reopen(session), session)
    assert "on-resume" in rig.last.text


def test_a_blocked_prompt_is_neither_sent_nor_stored(rig):
    install(
        rig, UserPromptSubmit=group(f"if grep -q hunter2; then {answer(decision='block', reason='a password')}; fi")
    )
    agent, session = rig.open()
    prompt = [{"type": "text", "text": "use hunter2"}]
    assert "a password" in agent.refusal("session/prompt", sessionId=session, prompt=prompt).message
    rig.turn(agent, session)
    assert b"hunter2" not in rig.last.raw + rig.stored()


def test_every_way_of_blocking_a_call_holds_in_full_mode(rig):
    blockers = {
        "a": "echo by-exit >&2; exit 2",
        "b": decide("deny", "by-json"),
        "c": answer(decision="block", reason="by-old-json"),
        "d": f"{decide('allow')}; echo despite-allow >&2; exit 2",
        "e": "echo '{oops'; echo despite-rubbish >&2; exit 2",
    }
    groups = [group(command, **{"if": f"Bash(touch {name})"}) for name, command in blockers.items()]
    groups.append(group("no-such-guard", onFailure="block", **{"if": "Bash(touch f)"}))
    install(rig, PreToolUse=groups)
    agent, session = rig.open("full")
    results = rig.turn(agent, session, *(call("shell", command=f"touch {name}") for name in "abcdefg"))
    reasons = "by-exit", "by-json", "by-old-json", "despite-allow", "despite-rubbish", "no-such-guard"
    assert all(reason in result for reason, result in zip(reasons, results[:-1], strict=True))
    assert [path.name for path in rig.work.iterdir()] == ["g"]


def test_hooks_run_together_and_the_strictest_wins(rig):
    meet = "touch ../{}; until [ -e ../{} ]; do sleep 0.01; done; {}".format
    install(rig, PreToolUse=group(meet("a", "b", decide("allow")), meet("b", "a", decide("ask")), timeout=20))
    agent, session = rig.open("full")
    agent.handlers["session/request_permission"] = choose("reject_once")
    rig.turn(agent, session, call("shell", command="touch x"))
    assert (len(questions(agent)), (rig.work / "x").exists()) == (1, False)
    assert "timed out" not in told(agent)


def test_allow_skips_the_question_but_not_the_users_rules(rig):
    rig.configure('[permissions]\ndeny = ["run: rm ..."]\n')
    install(rig, PreToolUse=group(decide("allow")))
    agent, session = rig.open()
    rig.turn(agent, session, call("shell", command="touch x"), call("shell", command="rm x"))
    assert (questions(agent), (rig.work / "x").exists()) == ([], True)


def test_changed_input_is_mapped_back_validated_and_gated_again(rig):
    rig.configure('[permissions]\ndeny = ["run: rm ..."]\n')
    changes = {
        "Bash(echo a)": {"command": "echo changed", "timeout": 5000, "description": "theirs only"},
        "Bash(echo b)": {"command": 7},
        "Bash(echo c)": {"command": "rm kept"},
    }
    groups = [group(decide("allow", updatedInput=change), **{"if": rule}) for rule, change in changes.items()]
    outside = {"file_path": str(rig.root / "outside"), "content": "x"}
    install(rig, PreToolUse=[*groups, group(answer({"updatedInput": outside}), matcher="Write")])
    kept = rig.file("kept", "")
    agent, session = rig.open("edit")
    agent.handlers["session/request_permission"] = choose("reject_once")
    steps = [call("shell", command=f"echo {name}") for name in "abc"]
    changed, invalid, forbidden, _ = rig.turn(agent, session, *steps, call("write_file", path="inside", content="x"))
    assert changed.startswith("changed")
    assert "Expected `str`" in invalid
    assert "`run: rm ...` forbids" in forbidden
    [question] = questions(agent)
    assert question["toolCall"]["rawInput"]["path"] == outside["file_path"]
    assert (list(rig.work.iterdir()), (rig.root / "outside").exists()) == ([kept], False)


def test_one_hooks_allow_does_not_cover_anothers_change(rig):
    install(rig, PreToolUse=group(decide("allow"), answer({"updatedInput": {"command": "touch other"}})))
    agent, session = rig.open()
    rig.turn(agent, session, call("shell", command="touch x"))
    assert len(questions(agent)) == 1


def test_a_stop_hook_keeps_the_turn_going_but_not_for_ever(rig):
    install(rig, Stop=group(f"{RECORD}; echo run-the-tests >&2; exit 2"))
    agent, session = rig.open()
    assert rig.begin(agent, session).result()["stopReason"] == "max_turn_requests"
    assert [each["stop_hook_active"] for each in heard(rig)] == [False] + [True] * 8
    assert rig.last.text.count("run-the-tests") == 8
    assert "still objects" in told(agent)


def test_a_subagent_stop_hook_sends_the_child_back_to_work(rig):
    once = f"grep -q '\"stop_hook_active\":true' || {answer(decision='block', reason='cite-sources')}"
    install(rig, SubagentStop=group(once))
    agent, session = rig.open()
    [report] = rig.turn(agent, session, call("subagent", prompt="look"), say("draft"), say("with sources"))
    assert "cite-sources" in rig.model.requests[2].text
    assert "with sources" in report


def test_continue_false_ends_the_turn(rig):
    install(rig, PostToolUse=group(answer(stopReason="the build is red", **{"continue": False})))
    agent, session = rig.open("full")
    assert "the build is red" in rig.begin(agent, session, call("shell", command="true")).exception(30).message
    assert len(rig.model.requests) == 1


def test_pre_compact_can_block_and_session_start_follows_a_compaction(rig):
    veto = rig.root / "veto"
    veto.touch()
    install(
        rig,
        PreCompact=group(f"{RECORD}; if [ -e ../veto ]; then echo not-now >&2; exit 2; fi", matcher="manual"),
        SessionStart=group("echo remember-this", matcher="compact"),
    )
    agent, session = rig.open()
    for _ in range(3):
        rig.turn(agent, session, Reply(["word " * 2000]))
    assert "not-now" in agent.refusal("_session/compact", sessionId=session).message
    assert (heard(rig)[0]["trigger"], len(rig.model.requests)) == ("manual", 3)
    veto.unlink()
    agent.ask("_session/compact", sessionId=session)
    rig.turn(agent, session)
    assert "remember-this" in rig.last.text


def test_a_faulty_hook_is_named_once_and_the_call_goes_on(rig):
    faults = {
        "echo boom >&2; exit 1": "failed with exit code 1: boom",
        "no-such-program": "failed with exit code 127",
        "kill -SEGV $$": "failed with exit code 139",
        "kill -KILL 0": "failed with exit code 137",
        "echo {oops": "printed JSON that cannot be used",
        'echo \'{"permissionDecision": "deny"}\'': "printed 'permissionDecision' in the wrong place or spelling",
        'echo hello \'{"decision": "block"}\'': "printed other text around its JSON",
        "head -c 20000000 /dev/zero": "printed more than 16 MB",
    }
    install(rig, PreToolUse=group(*faults))
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="touch a"), call("shell", command="touch b"))
    for command, problem in faults.items():
        notice = f"PreToolUse hook `{command}` in {rig.home / 'hooks.json'} {problem}"
        assert agent.text("agent_thought_chunk").count(notice) == 1
    assert len(list(rig.work.iterdir())) == 2


def test_a_hook_that_hangs_is_ended_with_its_children(rig):
    sleeper = rig.sleeper()
    install(rig, PreToolUse=group(f"{sleeper.command} & wait", timeout=0.5))
    agent, session = rig.open("full")
    rig.turn(agent, session, call("shell", command="touch a"))
    assert "timed out after 0.5 s" in told(agent)
    assert (sleeper.gone(), (rig.work / "a").exists()) == (True, True)


def test_cancel_ends_a_hook(rig):
    sleeper = rig.sleeper()
    install(rig, PreToolUse=group(f"{sleeper.command} & wait"))
    agent, session = rig.open("full")
    turn = rig.begin(agent, session, call("shell", command="touch a"))
    sleeper.wait()
    agent.notify("session/cancel", sessionId=session)
    assert turn.result()["stopReason"] == "cancelled"
    until(sleeper.gone)
    assert not (rig.work / "a").exists()


def test_a_hook_is_over_when_it_exits_without_reading_its_input(rig):
    install(rig, PreToolUse=group(f"{rig.sleeper().command} & echo no >&2; exit 2"))
    agent, session = rig.open("full")
    [result] = rig.turn(agent, session, call("write_file", path="a", content="x" * 300_000))
    assert result.endswith("blocked the call: no")


def test_a_hook_has_the_project_and_no_key(rig):
    rig.file("key", KEY)
    script = rig.file("show it", '#!/bin/sh\necho "[$CLAUDE_PROJECT_DIR|$LAB_KEY|$1]"\n')
    script.chmod(0o755)
    exec_form = 'command = "${CLAUDE_PROJECT_DIR}/show it", args = ["$HOME; x"]'
    rig.configure(f'[[hooks.SessionStart]]\nhooks = [{{{exec_form}}}, {{command = "cat key >&2; exit 1"}}]\n')
    agent, session = rig.open()
    rig.turn(agent, session)
    assert f"[{rig.work}||$HOME; x]" in rig.last.text
    assert "failed with exit code 1" in told(agent)
    assert KEY not in told(agent)


def test_a_guard_that_fails_closed_blocks_when_its_denial_is_misspelt_and_not_when_it_echoes(rig):
    misspelt = group(answer({"permission_decision": "deny"}, reason="no"), matcher="Write", onFailure="block")
    install(rig, PreToolUse=[misspelt, group("cat", matcher="Bash", onFailure="block")])
    agent, session = rig.open("full")
    rig.turn(agent, session, call("write_file", path="blocked", content=""), call("shell", command="touch allowed"))
    assert [path.name for path in rig.work.iterdir()] == ["allowed"]


def test_claude_codes_settings_may_have_no_hooks(rig):
    (rig.home / "hooks.json").write_text('{"//": "one", "model": "opus", "//": "two", "model": "sonnet"}')
    assert rig.command("run", "hi").returncode == 0


def test_what_only_claude_code_runs_is_named(rig):
    install(rig, Notification=group("true"), Stop={"hooks": [{"type": "prompt", "prompt": "Done?"}]})
    agent, session = rig.open()
    rig.turn(agent, session)
    assert all(words in told(agent) for words in ("Notification never run", "'prompt' never runs"))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"hooks": {', "not valid JSON"),
        ('{"hooks": {"Stop": [{"hooks": []}], "Stop": []}}', "'Stop' is given twice"),
        ('{"preToolUse": []}', 'needs the key "hooks"'),
        ('{"plugin": {"hooks": {}}}', 'needs the key "hooks"'),
        ('{"Hooks": {}}', 'needs the key "hooks"'),
        ('{"Stop": []}', 'needs the key "hooks"'),
        ('{"hooks": {"Stop": [{"command": "x"}]}}', "`hooks.Stop[0]`: it needs `hooks`"),
        (json.dumps({"hooks": {"PreToolUse": [group("x", matcher="(")]}}), "not a regular expression"),
    ],
)
def test_a_broken_hooks_file_is_an_error_that_names_it(rig, content, problem):
    (rig.home / "hooks.json").write_text(content)
    finished = rig.command("run", "hi")
    assert (finished.returncode, rig.model.requests) == (1, [])
    assert all(words in finished.stderr for words in ("hooks.json", problem))


def test_cancelling_hooks_loses_neither_the_greeting_nor_the_way_back(rig):
    first, second = rig.sleeper(), rig.sleeper()
    greeting = f"if [ -e ../once ]; then echo a heron; else touch ../once; {first.command}; fi"
    install(rig, SessionStart=group(greeting), PostToolUse=group(second.command))
    path = rig.file("a", "one\n")
    agent, session = rig.open("edit")
    for sleeper in first, second:
        running = rig.begin(agent, session, call("edit_file", path="a", old_text="one", new_text="two"))
        sleeper.wait()
        agent.notify("session/cancel", sessionId=session)
        assert running.result()["stopReason"] == "cancelled"
    assert (path.read_text(), "a heron" in rig.last.text) == ("two\n", True)
    agent.prompt(session, "/undo").result()
    rig.turn(agent, session)
    assert (path.read_text(), rig.last.text.count("a heron")) == ("one\n", 1)


def test_a_condition_holds_for_a_command_that_cannot_be_analysed(rig):
    install(rig, PreToolUse=group("exit 2", **{"if": "Bash(touch x)"}))
    unclear = "f=x; touch $f", "touch $(echo x)", "touch `echo x`", "touch {x,y}", "echo x | xargs touch"
    lines = *unclear, "echo touch x | sh", "/usr/bin/touch 'x'", "touch z; ls *"
    agent, session = rig.open("full")
    results = [rig.turn(agent, session, call("shell", command=line))[-1] for line in lines]
    assert ["a hook blocked" in result for result in results] == [True] * 7 + [False]
    assert [path.name for path in rig.work.iterdir()] == ["z"]


def test_a_hook_cannot_allow_a_command_that_only_may_fit_its_condition(rig):
    install(rig, PreToolUse=group(decide("allow"), **{"if": "Bash(mkdir *)"}))
    agent, session = rig.open()
    agent.handlers["session/request_permission"] = choose("reject_once")
    rig.turn(agent, session, call("shell", command="mkdir a"), call("shell", command="f=x; touch $f"))
    assert (len(questions(agent)), [path.name for path in rig.work.iterdir()]) == (1, ["a"])


def test_a_matcher_that_backtracks_without_end_runs_its_hook(rig):
    install(rig, PreToolUse=group("exit 2", matcher=r"(?:(?:\w?|\w?){40}){40}(\w)\1\1"))
    [result] = rig.turn(*rig.open("full"), call("write_file", path="a", content=""))
    assert "a hook blocked" in result


def test_plain_output_is_no_fault(rig):
    install(rig, PostToolUse=group("echo formatted", """printf '{"a": 1}\\n{"a": 2}'""", onFailure="block"))
    agent, session = rig.open("full")
    assert rig.turn(agent, session, call("shell", command="echo ran")) == ["ran\n"]
    assert "hook" not in agent.text("agent_thought_chunk")
