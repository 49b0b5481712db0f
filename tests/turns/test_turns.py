"""Turns over ACP v1: streaming, cancelling, limits, and histories that must not break."""

from itertools import pairwise

import pytest

from support.agent import PATIENCE, until
from support.model import Reply, call, say
from support.model_streams import chat_chunk
from support.rig import APIS, KEY

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}


@pytest.mark.parametrize("api", APIS)
def test_text_streams_and_what_was_heard_before_a_cancel_is_kept(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    running = rig.begin(agent, session, Reply(["word "] * 10_000, pause=0.01))
    until(lambda: agent.text().count("word") > 2)
    agent.notify("session/cancel", sessionId=session)
    assert running.result()["stopReason"] == "cancelled"
    heard = agent.text()
    rig.turn(agent, session)
    assert [item.text.strip() for item in rig.last.items if item.kind == "assistant"] == [heard.strip()]
    assert agent.text() == heard + "all done"


def test_cancelling_the_request_ends_the_command_before_the_answer(rig):
    agent, session = rig.open("full")
    sleeper = rig.sleeper()
    running = rig.begin(agent, session, call("shell", command=f"trap '' TERM; {sleeper.command}"))
    sleeper.wait()
    agent.notify("$/cancel_request", requestId=running.id)
    assert running.result()["stopReason"] == "cancelled"
    assert agent.statuses() == [["pending", "in_progress", "failed"]]
    until(sleeper.gone)
    assert "cancelled" in rig.turn(agent, session)[0]


def test_prompts_queue_and_a_cancel_spares_later_ones(rig):
    agent, session = rig.open()
    gate = rig.gate()
    first = rig.begin(agent, session, gate.then(say("late")))
    gate.wait()
    second = agent.prompt(session, "second")
    agent.notify("session/cancel", sessionId=session)
    third, fourth = agent.prompt(session, "third"), agent.prompt(session, "fourth")
    stops = [each.result()["stopReason"] for each in (first, second, third, fourth)]
    assert stops == ["cancelled", "cancelled", "end_turn", "end_turn"]
    assert "fourth" not in rig.model.requests[1].text
    assert agent.text() == "all doneall done"


def test_the_step_limit_ends_a_turn_and_not_the_session(rig):
    rig.configure("[limits]\nmax_steps = 3")
    agent, session = rig.open()
    steps = [call("glob", pattern=f"*.{n}") for n in range(9)]
    assert rig.begin(agent, session, *steps).result()["stopReason"] == "max_turn_requests"
    assert len(rig.model.requests) == 3
    assert len(rig.turn(agent, session)) == 3


@pytest.mark.parametrize("api", APIS)
def test_a_refused_key_is_an_error_that_holds_no_key(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    error = rig.begin(agent, session, Reply([f"Incorrect API key provided: {KEY}"], status=401)).exception()
    assert error.reason == "model_auth"
    assert "Incorrect API key" in error.message
    assert KEY not in error.message + agent.stderr + rig.stored().decode("latin-1")
    rig.turn(agent, session)


def test_a_retry_is_a_notice_for_clients_that_take_them(rig):
    busy = Reply(["slow down"], status=429, headers={"Retry-After": "0"})
    for capabilities, kind in ({"session": {"notices": {}}}, "notice"), ({}, "agent_thought_chunk"):
        agent, session = rig.open(**capabilities)
        rig.turn(agent, session, busy)
        assert agent.updates("notice", "agent_thought_chunk")[0]["sessionUpdate"] == kind
        assert agent.text() == "all done"


@pytest.mark.parametrize("api", APIS)
def test_an_empty_reply_is_tried_again_and_then_an_error(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    assert rig.begin(agent, session, Reply(), Reply([" "])).exception().reason == "empty_reply"
    rig.turn(agent, session, Reply())
    assert agent.text().strip() == "all done"


@pytest.mark.parametrize("api", APIS)
def test_a_refused_image_does_not_break_the_session(rig, api):
    rig.configure(api=api)
    rig.otherwise = lambda request: Reply(["bad data"], status=400) if PIXEL.encode() in request.raw else say("fine")
    agent, session = rig.open()
    assert agent.prompt(session, "look", IMAGE).result()["stopReason"] == "end_turn"
    assert "without images" in agent.text("agent_thought_chunk")
    rig.turn(rig.reopen(session), session)
    assert [PIXEL.encode() in request.raw for request in rig.model.requests] == [True, False, False]


def test_an_earlier_image_goes_when_the_model_turns_out_to_take_none(rig):
    agent, session = rig.open()
    agent.prompt(session, "look", IMAGE).result()
    rig.turn(agent, session, Reply(["test is not a multimodal model"], status=400))
    assert PIXEL.encode() not in rig.last.raw


def test_an_earlier_image_is_not_blamed_for_the_models_name(rig):
    rig.configure("free = true", model="lab/phi-4-multimodal")
    agent, session = rig.open()
    agent.prompt(session, "look", IMAGE).result()
    assert rig.begin(agent, session, Reply(["flagged by moderation"], status=403)).exception(PATIENCE)
    rig.turn(agent, session)
    assert PIXEL.encode() in rig.last.raw


def test_a_signature_goes_back_with_the_id_of_its_call(rig):
    calls = [
        {"index": n, "id": f"theirs_{n}", "function": {"name": "glob", "arguments": '{"pattern": "*"}'}} for n in (0, 1)
    ]
    details = [{"type": "reasoning.encrypted", "id": name, "data": "x"} for name in ("theirs_1", "rs_other")]
    rig.turn(*rig.open(), Reply(raw=[chat_chunk({"reasoning_details": details, "tool_calls": calls}, "tool_calls")]))
    [sent] = (each for each in rig.last.body["messages"] if each["role"] == "assistant")
    assert [each["id"] for each in sent["reasoning_details"]] == [sent["tool_calls"][1]["id"], "rs_other"]


def test_ollamas_small_window_is_told_once_and_kept_to_from_the_first_turn(rig):
    rig.env["OLLAMA_BASE_URL"] = rig.model.url
    rig.model.pages["/api/ps"] = {"models": [{"name": "other"}, {"name": "small:latest", "context_length": 4096}]}
    rig.configure(model="ollama/small")
    reads = [("read_file", {"path": str(rig.file(name, f"{name}\n" * 300))}) for name in ("heron", "egret")]
    agent, session = rig.open()
    rig.turn(agent, session, Reply(calls=reads[:1], usage=(1700, 10)), Reply(calls=reads[1:], usage=(3000, 10)))
    assert agent.text("agent_thought_chunk").count("only 4,096 tokens") == 1
    assert ("300\theron" in rig.last.text, "300\tegret" in rig.last.text) == (False, True)


def test_ollamas_window_is_followed_within_a_turn_when_it_changes(rig):
    rig.env["OLLAMA_BASE_URL"] = rig.model.url
    rig.configure("[providers.ollama]\ncontext_window = 32768", model="ollama/small")
    agent, session = rig.open()
    for window in 4096, 16384:
        rig.model.pages["/api/ps"] = {"models": [{"name": "small:latest", "context_length": window}]}
        rig.turn(agent, session)
    assert [each["size"] for each in agent.updates("usage_update")] == [4096, 16384]


def test_attachments_reach_the_model(rig):
    agent, session = rig.open()
    link = {"type": "resource_link", "name": "a b.py", "uri": "file:///src/a%20b.py"}
    embedded = {"type": "resource", "resource": {"uri": "file:///src/c.py", "text": "unsaved text"}}
    agent.prompt(session, "see", link, embedded).result()
    assert "/src/a b.py" in rig.last.text
    assert "unsaved text" in rig.last.text
    audio = {"type": "audio", "mimeType": "audio/wav", "data": ""}
    assert agent.prompt(session, audio).exception().code == -32602


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
def test_each_request_repeats_the_one_before_it_byte_for_byte(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    rig.turn(agent, session, call("glob", pattern="*"))
    agent.ask("session/set_mode", sessionId=session, modeId="plan")
    rig.turn(agent, session)
    rig.turn(rig.reopen(session), session)
    bodies = [request.raw for request in rig.model.requests]
    assert all(later.startswith(earlier.removesuffix(b"]}")) for earlier, later in pairwise(bodies))
    assert rig.last.text.count("Today is") == rig.last.text.count("Mode: plan") == 1


@pytest.mark.parametrize("api", APIS)
def test_the_first_request_is_small(rig, api):
    rig.uninstall("pydantic_monty")  # an extra, which adds a tool
    rig.configure(api=api)
    rig.turn(*rig.open())
    assert len(rig.last.raw) <= 8000


def test_usage_is_the_latest_request_and_not_a_sum(rig):
    agent, session = rig.open()
    rig.turn(agent, session, call("glob", pattern="*"))
    assert [(each["used"], each["size"]) for each in agent.updates("usage_update")] == [(110, 1_000_000)] * 2


def test_guides_are_read_from_the_repository_root_down(rig):
    (rig.root / ".git").mkdir()
    (rig.home / "AGENTS.md").write_text("mine")
    (rig.root / "AGENTS.md").write_text("outer")
    rig.file("AGENTS.md", b"\xef\xbb\xbfinner\r\nguide\r\n")
    rig.turn(*rig.open())
    system = rig.last.items[0].text
    assert system.index("\nmine\n") < system.index("\nouter\n") < system.index("\ninner\nguide\n")


def test_a_guide_cannot_link_to_a_file_outside_the_project(rig):
    (rig.root / "private").write_text("a private heron")
    (rig.work / "AGENTS.md").symlink_to(rig.root / "private")
    rig.turn(*rig.open())
    assert "heron" not in rig.last.text
