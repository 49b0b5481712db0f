"""Repairing a harmless slip in a call's arguments: a number, boolean, list or object that was sent as a string."""

from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject, too_deep

_MAX_DEPTH = 8
_MAX_BRANCHES = 32
_JSON_TYPES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
}


def repaired(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Return the arguments with each string decoded that holds JSON of the type wanted, where no string is allowed."""
    result: JsonObject = _repaired(arguments, [schema], schema, _MAX_DEPTH)
    return result


def _repaired(value: Any, schemas: list[Any], root: JsonObject, depth: int) -> Any:
    if not (depth and isinstance(value, str | list | dict) and (choices := _choices(schemas, root))):
        return value
    if isinstance(value, str):
        value = _decoded(value, {name for each in choices for name in _types(each)})
    if isinstance(value, list):
        items = [each.get("items") for each in choices if "array" in _types(each)]
        return [_repaired(item, items, root, depth - 1) for item in value]
    if isinstance(value, dict):
        tables = [_table(each.get("properties")) for each in choices if "object" in _types(each)]
        return {
            name: _repaired(item, [table.get(name) for table in tables], root, depth - 1)
            for name, item in value.items()
        }
    return value


def _decoded(text: str, allowed: set[str]) -> object:
    if "string" in allowed:
        return text
    try:
        value = msgspec.json.decode(text.lower() if text in ("True", "False") else text)
    except msgspec.DecodeError, RecursionError:
        return text
    return value if _JSON_TYPES.get(type(value), set()) & allowed and not too_deep(value) else text


def _choices(schemas: list[Any], root: JsonObject) -> list[JsonObject]:
    """Return the schemas of which a value must fit one, through references and unions, or none if that is unclear."""
    pending, choices = [*schemas], []
    for count, schema in enumerate(pending):
        if count == _MAX_BRANCHES or not isinstance(schema, dict):
            return []
        if "type" in schema:
            choices.append(schema)
        elif isinstance(reference := schema.get("$ref"), str):
            section, _, name = reference.removeprefix("#/").partition("/")
            pending.append(_table(root.get(section)).get(name))
        elif isinstance(branches := schema.get("anyOf") or schema.get("oneOf"), list):
            pending += branches[:_MAX_BRANCHES]
        else:
            return []
    return choices


def _types(schema: JsonObject) -> list[str]:
    named = schema["type"]
    return list(map(str, named)) if isinstance(named, list) else [str(named)]


def _table(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
