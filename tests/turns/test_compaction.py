"""Compaction, the no-progress guard and undo."""

import base64
import json
from itertools import pairwise

import pytest

from support.agent import until
from support.host import set_window
from support.model import Reply, call, say
from support.rig import APIS, KEY

OVERFLOW = Reply(["This model's maximum context length is 8000 tokens"], status=400)


def strict_window(rig, characters, steps=(), summary="SUMMARY"):
    """A model that reports its true input size, refuses what is too long, and summarises when it is asked to."""
    steps = list(steps)

    def script(request):
        if len(request.raw) > characters:
            return OVERFLOW
        reply = say(summary) if request.wants_summary else steps.pop(0) if steps else say("noted")
        reply.usage = len(request.raw) // 4, 10
        return reply

    rig.otherwise = script


@pytest.mark.parametrize("api", APIS)
def test_old_output_is_pruned_before_anything_is_summarised(rig, connect, api):
    rig.configure(api=api)
    set_window(rig, 20_000)
    for n in range(12):
        rig.file(f"{n}.txt", f"line of file {n}\n" * 400)
    strict_window(rig, 80_000, [call("read_file", path=f"{n}.txt") for n in range(12)])
    host, session = connect()
    assert host.turn(session, "read the herons")["stopReason"] == "completed"
    assert all(not request.wants_summary and len(request.raw) <= 80_000 for request in rig.model.requests)
    assert "removed to save room" in rig.last.results()[0]
    assert "line of file 11" in rig.last.results()[-1]


@pytest.mark.parametrize("window_is_known", [True, False])
def test_a_session_never_fills_up_and_loads_as_it_was(rig, connect, window_is_known):
    set_window(rig, 10_000 if window_is_known else 1_000_000)
    strict_window(rig, 40_000)
    host, session = connect()
    for n in range(25):
        assert host.turn(session, f"note {n} " * 500)["stopReason"] == "completed"
    assert any(len(request.raw) > 40_000 for request in rig.model.requests) != window_is_known
    assert "SUMMARY" in rig.last.text
    assert "Mode: ask" in rig.last.text
    live = rig.last.body["messages"]
    connect(resume=session)[0].turn(session)
    assert rig.last.body["messages"][: len(live)] == live


@pytest.mark.parametrize(
    ("word", "weight", "guide"),
    [("word", 1, 0), ("漢", 1, 0), ("word", 4, 0), ("word", 1, 15_000)],
    ids=["plain", "another script", "a costly tokenizer", "long guides"],
)
def test_a_summary_makes_room_for_several_turns(rig, connect, word, weight, guide):
    def script(request):
        said = json.dumps(request.body, ensure_ascii=False)
        words = said.count(word)
        tokens = words * weight + (len(said) - words * len(word)) // 4
        return Reply(
            [word * (size := (200 if request.wants_summary else 500) // weight)], usage=(tokens, size * weight)
        )

    set_window(rig, 24_000)
    rig.file("AGENTS.md", "rule" * guide)
    rig.otherwise = script
    host, session = connect()
    for _ in range(50):
        assert host.turn(session)["stopReason"] == "completed"
    summaries = [at for at, request in enumerate(rig.model.requests) if request.wants_summary]
    assert summaries
    assert all(later - earlier > 4 for earlier, later in pairwise(summaries))


def test_what_holds_for_the_whole_turn_outlasts_a_summary(rig, connect):
    set_window(rig, 10_000)
    steps = [Reply(["thinking " * 800], calls=[("glob", {"pattern": f"*{n}"})]) for n in range(6)]
    strict_window(rig, 40_000, [*steps, say('{"herons": 3}')])
    host, session = connect()
    child = host.delegate(session, outputSchema={"type": "object", "required": ["herons"]})
    assert host.ask("subagent/wait", subagentId=child)["structured"] == {"herons": 3}
    for text in "SUMMARY", '"required":["herons"]', "You are a subagent", "Today is":
        assert rig.last.text.count(text) == 1


@pytest.mark.parametrize("api", APIS)
def test_the_request_for_a_summary_repeats_the_last_one(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    rig.turn(agent, session, call("read_file", path=str(rig.file("a", "heron\n" * 2000))))
    rig.turn(agent, session)
    before = rig.last
    rig.turn(agent, session, say("SUMMARY"), text="/compact keep the curlews")
    assert rig.last.wants_summary
    assert "keep the curlews" in rig.last.items[-1].text
    assert (rig.last.body["tools"], rig.last.items[: len(before.items)]) == (before.body["tools"], before.items)


def test_a_model_that_calls_a_tool_instead_is_given_a_transcript(rig):
    agent, session = rig.open("full")
    for text in "a heron " * 500, "an egret":
        rig.turn(agent, session, text=text)
    rig.turn(agent, session, call("shell", command="touch ran"), say("SUMMARY"), text="/compact")
    assert (rig.last.tools, "a heron" in rig.last.text) == ([], True)
    rig.turn(agent, session)
    assert "SUMMARY" in rig.last.text
    assert not (rig.work / "ran").exists()


def test_the_plan_skills_jobs_and_children_survive_each_summary(rig):
    rig.file(".claude/skills/birds/SKILL.md", "---\ndescription: Birds\n---\nAlways count the curlews.\n")
    sleeper, gate = rig.sleeper(), rig.gate()
    plan = [{"content": "Ring the heron", "status": "pending"}]
    calls = [("skill", {"name": "birds"}), ("update_plan", {"steps": plan})]
    calls += [("shell", {"command": sleeper.command, "background": True})]
    calls += [("subagent", {"prompt": "Watch the storks", "background": True})]
    rig.otherwise = lambda asked: gate.then(say("seen"))(asked) if "are a subagent" in asked.text else say("ok")
    agent, session = rig.open("full")
    rig.turn(agent, session, Reply(["filler " * 2000], calls=calls))
    gate.wait()
    for _ in range(2):
        for text in "more", "/compact", "go on":
            rig.turn(agent, session, text=text)
        assert "filler" not in rig.last.text
        for kept in "count the curlews", "Ring the heron", "exec sleep", "Watch the storks":
            assert kept in rig.last.text


def test_a_loaded_skill_is_not_pruned(rig, connect):
    set_window(rig, 20_000)
    rig.file(".claude/skills/birds/SKILL.md", "---\ndescription: Birds\n---\n" + "Count the curlews.\n" * 100)
    reads = [call("read_file", path=str(rig.file(f"{n}.txt", f"line of file {n}\n" * 400))) for n in range(12)]
    strict_window(rig, 80_000, [call("skill", name="birds"), *reads])
    host, session = connect()
    host.turn(session)
    assert "Count the curlews" in rig.last.results()[0]
    assert "removed to save room" in rig.last.results()[1]


@pytest.mark.parametrize(
    ("model", "setting", "tokens", "compacts"),
    [
        ("lab/gpt-5.4", "", 260_000, True),
        ("lab/gpt-5.4", "", 200_000, False),
        ("lab/gpt-5.4", "compact_at_tokens = 500000", 260_000, False),
        ("lab/test", "compact_at_tokens = 50000", 60_000, True),
    ],
)
def test_the_history_is_compacted_before_the_price_steps_up_or_at_the_setting(rig, model, setting, tokens, compacts):
    rig.configure(f"[limits]\n{setting}\n", model=model)
    agent, session = rig.open()
    rig.turn(agent, session, text="a heron " * 500)
    rig.turn(agent, session, Reply(["ok"], usage=(tokens, 10)))
    rig.turn(agent, session)
    assert any(request.wants_summary for request in rig.model.requests) == compacts


def test_a_prompt_that_can_never_fit_fails_its_turn_only(rig, connect):
    strict_window(rig, 40_000)
    host, session = connect()
    host.turn(session)
    assert host.turn(session, "long " * 20_000)["error"]["reason"] == "context_overflow"
    assert len(rig.model.requests) < 8
    assert host.turn(session, "a heron")["stopReason"] == "completed"
    assert "a heron" in rig.last.text


def test_screenshots_that_pile_up_give_way_to_new_ones_and_one_huge_image_costs_no_history(rig, connect):
    for name, size in [*((str(n), 20_000) for n in range(8)), ("huge", 200_000)]:
        rig.file(f"{name}.png", b"\x89PNG\r\n\x1a\n" + name.encode() * (size // len(name)))
    script, too_large = rig.model.script, Reply(["Request exceeds the maximum size"], status=413)
    rig.model.script = lambda request: too_large if len(request.raw) > 120_000 else script(request)
    host, session = connect()
    for n in range(8):
        rig.steps = [call("read_file", path=f"{n}.png")]
        assert host.turn(session)["stopReason"] == "completed"
        assert base64.b64encode(str(n).encode() * 30) in rig.last.raw
    compactions = len(host.events("Compaction"))
    rig.steps = [call("read_file", path="huge.png")]
    assert host.turn(session)["stopReason"] == "completed"
    assert (len(host.events("Compaction")), "refused it" in rig.last.text) == (compactions, True)


def test_a_pasted_image_that_no_longer_fits_costs_the_one_before_it_and_no_text(rig, connect):
    script, too_large = rig.model.script, Reply(["Request Entity Too Large"], status=413)
    rig.model.script = lambda request: too_large if len(request.raw) > 120_000 else script(request)
    host, session = connect()
    rig.steps = [call("read_file", path=str(rig.file("notes", "a heron\n" * 500)))]
    host.turn(session)
    for filling in b"1", b"2":
        data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + filling * 50_000).decode()
        assert (
            host.turn(session, [{"type": "image", "mimeType": "image/png", "data": data}])["stopReason"] == "completed"
        )
    assert (data.encode() in rig.last.raw, rig.last.text.count("a heron")) == (True, 500)


def test_reasoning_after_a_refused_signature_is_sent_back_even_once_the_history_has_shrunk(rig, connect):
    def thinking(pattern):
        return Reply(calls=[("glob", {"pattern": pattern})], thought=f"I want {pattern}")

    rig.configure(api="anthropic")
    host, session = connect()
    rig.steps = [*map(thinking, "abcd"), Reply(["Invalid `signature` in `thinking` block"], status=400)]
    host.turn(session)
    assert b"I want" not in rig.last.raw
    host.ask("session/undo", sessionId=session)
    rig.steps = [thinking("e")]
    host.turn(session)
    assert b"I want e" in rig.last.raw


def test_the_model_learns_that_its_reply_was_cut_off(rig, connect):
    host, session = connect()
    rig.steps = [Reply(["Writing it now."], stop="max_tokens")]
    assert host.turn(session)["stopReason"] == "max_tokens"
    host.turn(session)
    assert rig.last.text.count("reached the limit on output") == 1


def test_compacting_on_request_keeps_the_history_when_it_fails(rig, connect):
    strict_window(rig, 1_000_000, summary="")
    host, session = connect()
    for text in "a heron " * 2000, "an egret":
        host.turn(session, text)
    assert host.refusal("session/compact", sessionId=session).reason == "compaction_failed"
    strict_window(rig, 1_000_000)
    sizes = host.ask("session/compact", sessionId=session)
    assert "a heron" in rig.last.text
    assert sizes["tokensAfter"] < sizes["tokensBefore"] / 2
    assert [event["status"] for event in host.events("Compaction")] == [
        "in_progress",
        "failed",
        "in_progress",
        "completed",
    ]
    host.turn(session)
    assert ("heron" in rig.last.text, "egret" in rig.last.text) == (False, True)


def test_the_budget_can_ask_for_compaction(rig, connect):
    strict_window(rig, 1_000_000)
    advice = {"budget/acquire": lambda params: {"granted": True, "compact": params["estimatedInputTokens"] > 4000}}
    host, session = connect(advice | {"budget/record": lambda _: {}})
    for text in "a heron " * 2000, "an egret":
        host.turn(session, text)
    assert "SUMMARY" in rig.last.text
    assert len(host.params("host/budget/acquire")) == len(host.params("host/budget/record"))


@pytest.mark.parametrize(
    "repeat",
    [
        lambda _: call("glob", pattern="*"),
        lambda n: call("glob", pattern=f"*.{n % 2}"),
        lambda n: call("shell", command=f"touch {n}"),
    ],
    ids=["the same call", "two calls in turn", "the same failure"],
)
def test_a_loop_is_pointed_out_and_then_ended(rig, connect, repeat):
    rig.otherwise = lambda request: repeat(len(request.results()))
    host, session = connect()
    assert host.turn(session)["error"]["reason"] == "no_progress"
    assert "You are repeating" in rig.model.requests[-2].text
    assert len(rig.model.requests) < 9


def test_running_the_same_tests_between_edits_is_no_loop(rig, connect):
    pairs = [(call("write_file", path="a", content=str(n)), call("shell", command="false")) for n in range(7)]
    rig.steps = [step for pair in pairs for step in pair]
    host, session = connect(mode="full")
    assert host.turn(session)["stopReason"] == "completed"
    assert "You are repeating" not in rig.last.text


def test_reading_again_what_was_pruned_is_no_loop(rig, connect):
    set_window(rig, 30_000)
    small, large = [f"{n}.py" for n in range(6)], [f"{n}.txt" for n in range(9)]
    for name in small + large:
        rig.file(name, f"{name}\n" * (100 if name in small else 900))
    strict_window(rig, 120_000, [call("read_file", path=name) for name in small + large + small])
    host, session = connect()
    assert host.turn(session)["stopReason"] == "completed"
    assert "removed to save room" in rig.last.results()[0]
    assert "You are repeating" not in rig.last.text


def test_a_loop_whose_output_causes_compactions_is_ended_too(rig, connect):
    set_window(rig, 32_000)
    rig.file("a", "some line of text\n" * 1500)
    strict_window(rig, 128_000, [call("grep", pattern="line", path="a") for _ in range(30)])
    host, session = connect()
    assert host.turn(session)["error"]["reason"] == "no_progress"
    assert host.events("Compaction")


def test_looking_at_an_image_that_changes_is_no_loop(rig, connect):
    def look(_):
        rig.file("shot.png", b"\x89PNG\r\n\x1a\n" + bytes([len(rig.model.requests)]) * 20)
        return call("read_file", path="shot.png")

    rig.steps = [look] * 7
    host, session = connect()
    assert host.turn(session)["stopReason"] == "completed"


def test_undo_takes_back_turn_after_turn_with_subagents_edits(rig, connect):
    original = b"\xef\xbb\xbfone\r\n\xfftwo\r\n"
    path = rig.file("a.txt", original)
    host, session = connect(mode="edit")
    rig.steps = [call("edit_file", path="a.txt", old_text="one", new_text="uno")]
    host.turn(session, "a heron")
    between = path.read_bytes()
    child = (
        call("edit_file", path="a.txt", old_text="two", new_text="dos"),
        call("write_file", path="new/b", content="b"),
    )
    last = call("read_file", path="a.txt"), call("write_file", path="a.txt", content="gone")
    rig.steps = [call("subagent", prompt="edit", provider="fork"), *child, say("edited"), *last]
    host.turn(session, "an egret")
    assert "gone" in path.read_text("utf-8-sig")
    host, _ = connect(resume=session)
    undone = host.ask("session/undo", sessionId=session)
    assert sorted(undone["files"]) == [str(path), str(rig.work / "new/b")]
    assert (path.read_bytes(), list(rig.work.iterdir())) == (between, [path])
    host.turn(session, "a stork")
    assert ("heron" in rig.last.text, "egret" in rig.last.text) == (True, False)
    for _ in range(2):
        host.ask("session/undo", sessionId=session)
    assert path.read_bytes() == original
    assert host.refusal("session/undo", sessionId=session).reason == "nothing_to_undo"


def test_undo_neither_overwrites_later_changes_nor_stores_a_key(rig, connect):
    path = rig.file("a.txt", "one\n")
    rig.file("keys.txt", f"KEY={KEY}\n")
    host, session = connect(mode="edit")
    rig.steps = [
        call("write_file", path="b.txt", content="new"),
        call("edit_file", path="a.txt", old_text="one", new_text="two"),
    ]
    host.turn(session)
    path.write_text("typed since\n")
    assert "a.txt" in host.refusal("session/undo", sessionId=session).message
    assert (rig.work / "b.txt").exists()
    rig.steps = [call("read_file", path="keys.txt"), call("write_file", path="keys.txt", content="")]
    host.turn(session)
    host.ask("session/undo", sessionId=session)
    assert KEY in (rig.work / "keys.txt").read_text()
    assert KEY.encode() not in rig.stored()


def test_undo_drops_its_own_childrens_reports_and_repeats_those_of_earlier_ones(rig, connect):
    def reported(*undone_turns):
        gate = rig.gate()
        start = call("subagent", prompt="work", background=True)
        rig.otherwise = lambda asked: gate.then(say("a heron"))(asked) if "are a subagent" in asked.text else say("ok")
        rig.steps = [start]
        host, session = connect()
        host.turn(session)
        gate.open()
        until(lambda: host.events("SubagentFinished"))
        for text in undone_turns:
            host.turn(session, text)
        host.ask("session/undo", sessionId=session)
        host.turn(session)
        return rig.last.text.count("a heron")

    assert (reported(), reported("a later turn")) == (0, 1)
