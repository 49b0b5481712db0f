"""Schemas as Gemini and structured output take them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acp_runtime.models.schemas import closed, for_gemini, requires_everything
from support.model import say
from support.model_vendors import check_gemini_schema

TEXT = {"type": "string"}


def with_property(schema, **more):
    return {"type": "object", "properties": {"a": schema}, **more}


@pytest.mark.parametrize(
    ("given_schema", "sent"),
    [
        ({"type": "integer", "exclusiveMinimum": 0, "maximum": 9}, {"type": "integer", "maximum": 9}),
        ({"type": ["string", "null"], "format": "uri"}, {"type": "string", "nullable": True}),
        ({"anyOf": [TEXT, {"type": "null"}], "description": "d"}, {**TEXT, "description": "d", "nullable": True}),
        ({"const": "x"}, {**TEXT, "enum": ["x"]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": "One of [1,2]."}),
        ({"oneOf": [TEXT, {"type": "number"}]}, {"anyOf": [TEXT, {"type": "number"}]}),
        ({"type": "array", "items": {"$ref": "#/$defs/name"}}, {"type": "array", "items": TEXT}),
        ({"allOf": [{"$ref": "#/$defs/name"}], "maxLength": 3}, {**TEXT, "maxLength": 3}),
        ({"$ref": "#"}, {"type": "object"}),
        ({"properties": {"const": TEXT}, "required": ["b"]}, {"type": "object", "properties": {"const": TEXT}}),
    ],
)
def test_gemini_gets_as_much_of_a_schema_as_it_takes(given_schema, sent):
    assert for_gemini(with_property(given_schema, **{"$defs": {"name": TEXT}})) == with_property(sent)


def test_gemini_is_told_of_an_empty_choice_in_words():
    sent = for_gemini(with_property({"enum": ["", "a"]}))
    assert sent == with_property({"type": "string", "description": 'One of ["","a"].'})


def _containers(inner):
    lists, names = st.lists(inner, max_size=3), st.sampled_from(["a", "b", "type"])
    keywords = {
        "type": st.sampled_from(["object", "array", "string", "null", ["object", "array", "null"], 7]),
        "properties": st.dictionaries(names, inner),
        "required": st.lists(names | st.just([])),
        "items": inner | lists,
        "enum": st.lists(st.sampled_from(["x", "", 1, None, []])),
        "$ref": st.sampled_from(["#", "#/properties/a", "#/anyOf/0", "#/nowhere", "other.json"]),
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lists),
    }
    chosen = st.sets(st.sampled_from(sorted(keywords)), max_size=3)
    return chosen.flatmap(lambda some: st.fixed_dictionaries({name: keywords[name] for name in sorted(some)}))


@given(st.recursive(st.sampled_from([True, {}, TEXT, {"const": 1, "title": "t"}]), _containers, max_leaves=12))
def test_any_schema_can_be_rewritten(inner):
    check_gemini_schema(for_gemini(with_property(inner)))
    assert "$ref" not in json.dumps(closed(with_property(inner)))


def test_references_that_multiply_are_cut_short():
    levels = {f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "abcdefgh"}} for n in range(30)}
    assert len(json.dumps(for_gemini({"$ref": "#/$defs/d0", "$defs": levels}))) < 500_000


def test_a_closed_schema_keeps_its_shape_and_drops_its_constraints():
    strict = closed(with_property({"type": "integer", "minimum": 1}, required=["a"]))
    assert strict == with_property({"type": "integer"}, required=["a"], additionalProperties=False)
    assert requires_everything(strict)
    assert not requires_everything(closed(with_property(with_property(TEXT), required=["a"])))


@pytest.mark.parametrize(
    "loose", [{}, {"type": "object"}, {"$ref": "#"}, with_property(TEXT, additionalProperties=TEXT)]
)
def test_a_schema_is_not_closed_if_that_would_rule_out_answers(loose):
    assert closed(with_property(loose)) is None


def test_gemini_takes_every_built_in_tool(rig):
    rig.configure("gemini_dialect = true\nfree = true\n", model="lab/gemini-4")
    agent, session = rig.open()
    rig.turn(agent, session, say("ok"))
    assert (rig.model.refusals, "read_file" in rig.last.tools) == ([], True)
