"""Requests that are too long, however the provider says so, and single messages that can never fit."""

import json

import pytest

from acp_runtime.models.errors import reported
from support.model import APIS, Reply, call, say

HUGE = "a line of a log\n" * 40_000
PLAIN = Reply(["This model's maximum context length is 16384 tokens"], status=400)
CRYPTIC = Reply(["E1210"], status=400)


def small_window(rig, refusal=PLAIN, api="openai-chat", extra=""):
    """A model whose window is not in the settings."""
    rig.configure(f"max_retries = 0\n{extra}", api)
    settings = rig.home / "config.toml"
    settings.write_text(settings.read_text().replace("context_window = 1000000\n", ""))
    script = rig.model.script
    rig.model.script = lambda request: refusal if len(request.raw) > 64_000 else script(request)


@pytest.mark.parametrize(
    ("wording", "is_overflow"),
    [
        ("prompt token count of 140000 exceeds the limit of 128000", True),
        ("invalid params, context window exceeds limit", True),
        ("Your request exceeded model token limit: 262144 (requested: 291351)", True),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", True),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens", True),
        ("Input length 9000 exceeds the maximum allowed input length of 8192 tokens", True),
        ("max_tokens: 64000 > 8192, which is the maximum allowed number of output tokens", False),
        ("This request would exceed the rate limit of 40,000 input tokens per minute", False),
        ("Invalid 'input[3].call_id': string too long", False),
    ],
)
def test_an_overflow_is_told_from_other_limits(wording, is_overflow):
    assert (reported(json.dumps({"error": {"message": wording}}), 400).reason == "context_overflow") == is_overflow


def test_a_session_outgrows_a_window_whose_overflow_names_no_cause(rig, connect):
    small_window(rig, CRYPTIC)
    host, session = connect()
    for n in range(12):
        assert host.turn(session, f"note {n} " * 1500)["stopReason"] == "completed"
    assert host.log(session, "Compacted")


@pytest.mark.parametrize(("refusals", "stop_reason"), [(1, "completed"), (2, "error")])
def test_a_refusal_that_length_does_not_explain_costs_no_history(rig, connect, refusals, stop_reason):
    host, session = connect()
    host.turn(session, "a heron " * 2000)
    rig.steps = [CRYPTIC] * refusals
    assert host.turn(session)["stopReason"] == stop_reason
    host.turn(session)
    assert rig.last.text.count("a heron") == 2000


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "refusal", [PLAIN, CRYPTIC, Reply(status=402), Reply(status=413), Reply(status=502)], ids=lambda reply: reply.status
)
def test_a_huge_paste_fails_only_its_own_turn(rig, connect, api, refusal):
    small_window(rig, refusal, api)
    host, session = connect()
    assert host.turn(session, f"first {HUGE} last")["error"]["reason"] in ("context_overflow", "request_too_large")
    sent = len(rig.model.requests)
    assert host.turn(session, "an egret")["stopReason"] == "completed"
    assert len(rig.model.requests) == sent + 1
    assert all(words in rig.last.text for words in ("first a line", "characters were cut", " last", "an egret"))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "reply",
    [
        say(HUGE),
        call("write_file", path="log", content=HUGE),
        Reply(calls=[("glob", {"pattern": "*"})], thought=HUGE),
        Reply(calls=[("glob", {"pattern": f"{n}" * 200}) for n in range(200)]),
    ],
    ids=["text", "arguments", "reasoning", "many calls"],
)
def test_a_huge_reply_fails_no_turn(rig, connect, api, reply):
    small_window(rig, api=api)
    rig.steps = [reply]
    host, session = connect(mode="edit")
    assert [host.turn(session)["stopReason"] for _ in range(2)] == ["completed"] * 2
    assert not rig.model.refusals


def test_a_huge_note_is_cut_and_the_prompt_beside_it_is_not(rig, connect):
    small_window(rig)
    handlers = {"context/compose": lambda _: {"systemPrompt": "Be brief.", "preamble": HUGE}}
    host, session = connect(handlers)
    assert host.turn(session, "a heron " * 3000)["stopReason"] == "completed"
    assert rig.last.text.count("a heron") == 3000
    live = rig.last.body["messages"]
    assert connect(handlers, resume=session)[0].turn(session)["stopReason"] == "completed"
    assert rig.last.body["messages"][: len(live)] == live


def test_a_huge_paste_that_was_cancelled_fails_no_later_turn(rig, connect):
    gate = rig.gate()
    rig.steps = [gate.then(say("late"))]
    host, session = connect()
    waiting = host.start(session, HUGE)
    gate.wait()
    host.ask("turn/cancel", sessionId=session)
    waiting.result()
    rig.otherwise = lambda request: PLAIN if len(request.raw) > 64_000 else say("ok")
    assert host.turn(session, "an egret")["stopReason"] == "completed"
