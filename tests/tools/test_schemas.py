import pytest

from acp_runtime.toolkit import json_schema as schemas
from acp_runtime.toolkit.json_schema import Schema

pytestmark = pytest.mark.anyio

DOUBLING = {
    "$defs": {f"d{level}": {"anyOf": [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(30)}
    | {"d30": {"type": "string"}},
    "$ref": "#/$defs/d0",
}


@pytest.mark.parametrize(
    ("schema", "slow"),
    [
        ({"properties": {"pattern": {"pattern": "^(?:a+)+$"}}}, False),
        ({"$defs": {"A": {"type": "string"}}, "anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]}, False),
        ({"items": {"pattern": "(?=.*a)"}}, True),
        ({"patternProperties": {r"(a+)\1": {}}}, True),
        ({"items": {"$ref": "#"}}, True),
        (DOUBLING, True),
    ],
)
def test_only_a_schema_that_may_be_slow_needs_a_process(schema, slow):
    assert Schema(schema, "it").may_be_slow == slow


async def test_a_schema_that_may_be_slow_is_still_checked():
    schema = Schema({"pattern": "^(?!a)"}, "it")
    assert await schema.problems_in_time("b") == ""
    assert "does not match" in await schema.problems_in_time("a")


async def test_a_check_that_takes_too_long_is_a_problem(monkeypatch):
    monkeypatch.setattr(schemas, "MAX_CHECK_S", 0.2)
    assert "could not be checked" in await Schema(DOUBLING, "it").problems_in_time(1)
