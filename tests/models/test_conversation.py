"""Whole conversations with a model that follows its vendor's rules."""

import base64
import io
import json
import os

import pytest
from PIL import Image

from support.model import Reply, call, chat_chunk, say, sse

HOSTED = [("anthropic", "lab/claude-sonnet-5-6"), ("openai-responses", "lab/gpt-6")]
LOOK = Reply(calls=[("glob", {"pattern": "*"})], thought="I should look.")
ANSWER = Reply(["Done."], thought="That is all.")


def use(rig, api="anthropic", model="lab/claude-sonnet-5-6"):
    rig.configure("free = true\n", api, model)


def thoughts_in(request):
    return [item.text for item in request.items if item.kind == "reasoning"]


def shown(agent):
    return json.dumps(agent.params("session/update"))


def test_a_refused_turn_leaves_the_history_for_good(rig, api):
    rig.configure(api=api)
    agent, session = rig.open()
    rig.turn(agent, session, text="about herons")
    refused = rig.begin(agent, session, LOOK, Reply(["I wil"], stop="refusal"), text="about poison")
    assert refused.result()["stopReason"] == "refusal"
    assert "has been removed" in shown(agent)
    agent.close()
    rig.turn(rig.reopen(session), session, text="about cranes")
    assert [word in rig.last.text for word in ("herons", "poison", "I wil", "cranes")] == [True, False, False, True]
    assert "files may have changed" in rig.last.text


def test_a_first_prompt_that_breaks_the_content_policy_does_not_fail_the_next(rig):
    flagged = Reply(["Invalid prompt: your prompt was flagged as violating our usage policy."], status=400)
    rig.otherwise = lambda request: flagged if "poison" in request.text else say("fine")
    agent, session = rig.open()
    with pytest.raises(Exception, match="usage policy"):
        rig.turn(agent, session, text="about poison")
    rig.turn(agent, session, text="about cranes")
    assert "Mode:" in rig.last.text  # the notes that left with the turn are given again


@pytest.mark.parametrize("error", ["There is no model lab-safety-7b.", "Output blocked by content filtering policy"])
def test_a_turn_stays_in_the_history_if_its_input_is_not_what_was_refused(rig, error):
    agent, session = rig.open()
    with pytest.raises(Exception, match=error):
        rig.turn(agent, session, Reply([error], status=400), text="about herons")
    rig.turn(agent, session)
    assert "herons" in rig.last.text


def test_calls_go_back_with_the_providers_ids_unless_it_reuses_them(rig):
    piece = {"index": 0, "id": "call_A", "function": {"name": "glob", "arguments": '{ "pattern" : "*" }'}}
    same = Reply(raw=[chat_chunk({"tool_calls": [piece]}, "tool_calls")])
    agent, session = rig.open()
    rig.turn(agent, session, same, same)
    first, second = (item.call_id for item in rig.last.items if item.kind == "result")
    assert (first, second == first) == ("call_A", False)
    assert json.dumps(piece["function"]["arguments"]).encode() in rig.last.raw


def test_another_model_is_not_sent_the_first_ones_call_ids(rig):
    agent, session = rig.open()
    rig.turn(agent, session, LOOK)
    agent.close()
    rig.configure("free = true\n", model="lab/other")
    rig.turn(rig.reopen(session), session)
    assert [len(item.call_id) for item in rig.last.items if item.call_id] == [9, 9]


@pytest.mark.parametrize(("api", "model"), HOSTED)
def test_a_summary_voids_the_reasoning_after_it_without_a_refusal(rig, api, model):
    use(rig, api, model)
    agent, session = rig.open()
    for text in "first", "second":
        rig.turn(agent, session, LOOK, ANSWER, text=text)
    assert len(thoughts_in(rig.last)) == 3
    rig.turn(agent, session, text="/compact")
    rig.turn(agent, session, ANSWER, text="third")
    agent.close()
    rig.turn(rig.reopen(session), session, text="fourth")
    assert (thoughts_in(rig.last), rig.model.refusals) == (["That is all."], [])


def test_reasoning_outlasts_a_changed_guide_a_new_agent_an_undo_and_a_restart(rig):
    use(rig)
    rig.file("AGENTS.md", "Use tabs.")
    agent, session = rig.open()
    rig.turn(agent, session, LOOK, ANSWER)
    rig.file("AGENTS.md", "Use spaces.")
    rig.file(".claude/agents/critic.md", "---\nname: critic\ndescription: Finds fault\n---\nFind fault.")
    rig.turn(agent, session, ANSWER)
    rig.turn(agent, session, text="/undo")
    rig.turn(agent, session, ANSWER)
    agent.close()
    rig.turn(rig.reopen(session), session)
    assert (len(thoughts_in(rig.last)), rig.model.refusals) == (3, [])
    assert "Use spaces." in rig.last.text
    assert "Finds fault" in rig.last.text


def test_reasoning_that_was_refused_is_not_sent_again_after_a_restart(rig):
    use(rig)
    agent, session = rig.open()
    rig.turn(agent, session, Reply(["a"], thought="old"))
    disowned = Reply(["messages.1.content.0: Invalid `signature` in `thinking` block"], status=400)
    rig.turn(agent, session, disowned, Reply(["b"], thought="new"))
    agent.close()
    rig.turn(rig.reopen(session), session)
    assert [*map(thoughts_in, rig.model.requests)] == [[], ["old"], [], ["new"]]


GROQ = {"error": {"message": "missing properties: 'path'", "type": "invalid_request_error", "code": "tool_use_failed"}}
MALFORMED = {
    "missing properties": Reply(raw=[sse(GROQ, "error")]),
    "MALFORMED_FUNCTION_CALL": Reply(raw=[chat_chunk({}, "function_call_filter: MALFORMED_FUNCTION_CALL")]),
    "<function=read_file>": say("I will look.\n<function=read_file>\n<parameter=path>a</parameter>\n</function>"),
}


@pytest.mark.parametrize("problem", MALFORMED)
def test_a_malformed_call_goes_back_to_the_model(rig, problem):
    agent, session = rig.open()
    rig.turn(agent, session, MALFORMED[problem])
    assert len(rig.model.requests) == 2
    assert problem in rig.last.items[-1].text


def test_a_model_that_keeps_writing_markup_fails_the_turn(rig):
    rig.otherwise = MALFORMED["<function=read_file>"]
    agent, session = rig.open()
    with pytest.raises(Exception, match="tool_dispatcher"):
        rig.turn(agent, session)
    assert len(rig.model.requests) == 3


@pytest.mark.parametrize("text", ["Like so:\n```\n<function=read_file>\n```", "It writes `<tool_call>` for read_file."])
def test_markup_that_is_only_quoted_is_an_answer(rig, text):
    agent, session = rig.open()
    rig.turn(agent, session, say(text))
    assert len(rig.model.requests) == 1


def picture(size, kind="PNG", noise=False):
    image = Image.frombytes("RGB", size, os.urandom(3 * size[0] * size[1])) if noise else Image.new("RGB", size, "red")
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def block(data):
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}


def images_sent(request):
    blocks = [each for message in request.body["messages"] for each in message["content"]]
    blocks += [inner for each in blocks if each["type"] == "tool_result" for inner in each["content"]]
    return [base64.b64decode(each["source"]["data"]) for each in blocks if each["type"] == "image"]


def size_of(data):
    return Image.open(io.BytesIO(data)).size


def test_a_prompts_images_are_scaled_to_what_every_provider_takes(rig):
    use(rig)
    small, wide, heavy = picture((30, 20)), picture((4000, 1000)), picture((1300, 1300), noise=True)
    agent, session = rig.open()
    agent.ask("session/prompt", sessionId=session, prompt=[*map(block, [wide, heavy, *[small] * 20])])
    scaled, lighter, *others = images_sent(rig.last)
    assert (size_of(scaled), size_of(lighter), others) == ((2000, 500), (1300, 1300), [small] * 20)
    assert rig.model.refusals == []


def test_a_tools_image_is_scaled(rig):
    use(rig)
    rig.file("tall.jpg", picture((300, 3000), "JPEG"))
    agent, session = rig.open()
    rig.turn(agent, session, call("read_file", path="tall.jpg"))
    assert [*map(size_of, images_sent(rig.last))] == [(200, 2000)]


def test_a_refused_image_takes_no_other_with_it(rig):
    use(rig)
    old, *new = (picture((side, side)) for side in (10, 11, 12))
    agent, session = rig.open()
    agent.ask("session/prompt", sessionId=session, prompt=[block(old)])
    agent.ask("session/prompt", sessionId=session, prompt=[*map(block, [new[0], old[:8] + b"broken", new[1]])])
    assert images_sent(rig.last) == [old, *new]
    assert "1 of 4 images" in shown(agent)
    assert set(rig.model.refusals) == {"Could not process image"}
    rig.model.refusals.clear()
