"""A foreign tool's schema as providers take it. They fail the whole request unless it is a plain object."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec.json import decode, encode

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import ToolSpec

_COMBINATORS = "allOf", "anyOf", "oneOf"
_REFUSED_AT_THE_TOP = *_COMBINATORS, "enum", "not"
_INTO_A_BRANCH = rb'("\$ref":"#)/(allOf|anyOf|oneOf)'
_MAX_BRANCHES = 1000


def flattened(spec: ToolSpec) -> ToolSpec:
    """With the properties of all its branches. What else they demand is said in the description."""
    schema: JsonObject = {"type": "object", "properties": {}} | spec.input_schema
    if not (demands := {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema}):
        return ToolSpec(spec.name, spec.description, schema)
    if re.search(_INTO_A_BRANCH, text := encode(spec.input_schema)):  # so they must still be somewhere
        schema = {"type": "object"} | decode(re.sub(_INTO_A_BRANCH, rb"\1/$defs/arguments/\2", text))
        demands = {key: schema.pop(key) for key in demands}
        schema["$defs"] = _table(schema.get("$defs")) | {"arguments": demands}
    offered: dict[str, list[object]] = {}
    for branch in islice(_branches(demands, schema), _MAX_BRANCHES):
        for name, shape in branch.get("properties", {}).items():
            if shape not in offered.setdefault(name, []):
                offered[name].append(shape)
    merged = {name: shapes[0] if len(shapes) == 1 else {"anyOf": shapes} for name, shapes in offered.items()}
    description = f"{spec.description}\nThe arguments must also fit: {encode(demands).decode()}".lstrip()
    return ToolSpec(spec.name, description, schema | {"properties": merged | schema.get("properties", {})})


def _branches(demands: JsonObject, schema: JsonObject) -> Iterator[JsonObject]:
    """Without end, if one refers to itself."""
    found = [demands]
    for outer in found:
        for branch in (_table(each) for key in _COMBINATORS for each in outer.get(key, ())):
            link = re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", branch.get("$ref", ""))
            found.append(_table(_table(schema.get(link[1])).get(link[2])) if link else branch)
            yield found[-1]


def _table(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
