"""Answers that must fit a schema."""

import pytest

from acp_runtime.base.embedded_json import json_in
from support.host import Host
from support.model import say

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}


def typed_turn(rig, *steps):
    rig.steps = list(steps)
    host = rig.spawn(kind=Host)
    host.ask("initialize", sdkVersion=1)
    return host.turn(host.ask("session/create", cwd=str(rig.work))["sessionId"], outputSchema=SCHEMA)


@pytest.mark.parametrize(
    ("api", "model", "field"),
    [("anthropic", "claude-sonnet-5-6", "output_config"), ("openai-responses", "gpt-6", "text")],
)
def test_the_providers_structured_output_is_used(rig, api, model, field):
    rig.configure("free = true\n", api, f"lab/{model}")
    assert typed_turn(rig, say('{"n": 2}'))["structured"] == {"n": 2}
    assert (rig.last.body[field]["format"]["schema"]["required"], rig.model.refusals) == (["n"], [])


def test_chat_is_given_the_format_only_once_the_model_needs_no_tools(rig):
    assert typed_turn(rig, say("Two."), say('{"n": 2}'))["structured"] == {"n": 2}
    assert ["response_format" in request.body for request in rig.model.requests] == [False, True]


def test_json_is_taken_out_of_prose_without_another_request(rig):
    result = typed_turn(rig, say('I looked at [the file]. The answer is {"n": 2}, as {"note": 1} says.'))
    assert (result["structured"], len(rig.model.requests)) == ({"n": 2}, 1)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (' {"a": "```"} ', [{"a": "```"}]),
        ("See [1].\n```json\n7\n```", [7]),
        ("First [1], but really [2, [3]].", [[2, [3]], [1]]),
        ('{"items": [{"n": 1}, {"n": 2},]}', []),
        ("[" * 100_000, []),
    ],
    ids=["whole", "fenced", "last first", "broken", "deep"],
)
def test_where_json_is_looked_for(text, values):
    assert list(json_in(text)) == values
