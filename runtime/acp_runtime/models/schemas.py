"""Rewrites JSON Schemas into the subsets that providers accept.

A rewrite may lose constraints, which is safe because arguments and answers are still checked against the original.
"""

from contextlib import suppress
from typing import Any

import msgspec

from acp_protocol.values.base import JsonObject

# Inlining references can make a schema exponentially larger, so the result is limited.
_MAX_NODES = 2000
_MAX_DEPTH = 24

_GEMINI_KEYWORDS = (
    *("description", "default", "minimum", "maximum", "pattern"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SCALARS = "string", "number", "boolean"


def for_gemini(schema: JsonObject) -> JsonObject:
    """Return a tool's schema in Gemini's subset of OpenAPI. One unknown keyword at any depth fails a whole request."""
    return _gemini(_Flattener(schema).flatten(schema))


def closed(schema: JsonObject) -> JsonObject | None:
    """Return a schema for structured output, in which each object has only its listed properties.

    Return None if that would rule out answers that the schema asks for, as with a mapping or a recursive type.
    """
    with suppress(_TooLoose):
        return _closed(_Flattener(schema).flatten(schema))
    return None


def requires_everything(schema: JsonObject) -> bool:
    """Return whether a `closed` schema has no optional property, which OpenAI's strict mode demands."""
    properties = schema.get("properties", {})
    inner = *properties.values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])
    return set(schema.get("required", ())) == set(properties) and all(map(requires_everything, inner))


class _TooLoose(Exception):
    """The schema takes values whose shape it does not list."""


class _Flattener:
    """Reduces a schema to nodes that have one `type`, or else an `anyOf`, or else say nothing.

    References and `allOf` are inlined, and `const` becomes `enum`. What is recursive or too large keeps only its type.
    """

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._nodes = 0

    def flatten(self, schema: object, references: tuple[str, ...] = ("#",), depth: int = 0) -> JsonObject:
        self._nodes += 1
        if not isinstance(schema, dict):
            return {}
        if self._nodes > _MAX_NODES or depth > _MAX_DEPTH:
            return _only_type(schema)
        node = self._with_children(schema, references, depth + 1)
        bases = [self.flatten(each, references, depth + 1) for each in _list(node.pop("allOf", None))]
        if isinstance(reference := node.pop("$ref", None), str):
            target = self._resolve(reference)
            recursive = reference in references
            bases.append(_only_type(target) if recursive else self.flatten(target, (*references, reference), depth + 1))
        for base in bases:
            node = _intersection(base, node)
        return _with_one_type(node)

    def _with_children(self, schema: JsonObject, references: tuple[str, ...], depth: int) -> JsonObject:
        node = dict(schema)
        if isinstance(properties := node.pop("properties", None), dict):
            node["properties"] = {name: self.flatten(each, references, depth) for name, each in properties.items()}
        node["required"] = [name for name in _list(node.get("required")) if isinstance(name, str)]
        items = node.pop("items", None)
        if positions := _list(node.pop("prefixItems", items)):  # a tuple
            items = {"anyOf": [*positions, *([items] if isinstance(items, dict) else [])]}
        if items is not None:
            node["items"] = self.flatten(items, references, depth)
        if choices := _list(node.pop("anyOf", None)) + _list(node.pop("oneOf", None)):
            node["anyOf"] = [self.flatten(each, references, depth) for each in choices]
        if "const" in node:
            node["enum"] = [node.pop("const")]
        return node

    def _resolve(self, reference: str) -> JsonObject:
        target: Any = self._root if reference.startswith("#") else None
        for escaped in reference.split("/")[1:]:
            name = escaped.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(at): each for at, each in enumerate(target)}
            target = target.get(name) if isinstance(target, dict) else None
        return target if isinstance(target, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _only_type(schema: JsonObject) -> JsonObject:
    return {"type": schema["type"]} if isinstance(schema.get("type"), str) else {}


def _intersection(base: JsonObject, node: JsonObject) -> JsonObject:
    merged = base | node
    if "properties" in merged:
        merged["properties"] = base.get("properties", {}) | node.get("properties", {})
    merged["required"] = list(dict.fromkeys([*base.get("required", ()), *node.get("required", ())]))
    return merged


def _with_one_type(node: JsonObject) -> JsonObject:
    values, given = _list(node.pop("enum", None)), node.pop("type", None)
    kinds = [kind for kind in _list(given) or [given] if isinstance(kind, str)]
    if values:
        kinds = [_TYPES.get(type(value), "null") for value in values]
    elif not kinds and ("properties" in node or "items" in node):
        kinds = ["object" if "properties" in node else "array"]
    notes: JsonObject = {name: node[name] for name in ("description", "default") if name in node}
    choices = node.pop("anyOf", None)
    if choices and not node.get("properties") and (not kinds or all("type" in each for each in choices)):
        return notes | {"anyOf": [inner for each in choices for inner in each.get("anyOf", [each])][:_MAX_NODES]}
    if choices:  # an object's own properties are kept, and those of its variants become optional ones
        for each in choices:
            if "properties" in each:
                node["properties"] = each["properties"] | node.get("properties", {})
    typed = [_of_type(node, kind, values) for kind in dict.fromkeys(kinds)]
    return typed[0] if len(typed) == 1 else notes | ({"anyOf": typed} if typed else {})


def _of_type(node: JsonObject, kind: str, values: list[Any]) -> JsonObject:
    others = {"object": ("items",), "array": ("properties",)}.get(kind, ("items", "properties"))
    typed = {"type": kind} | {name: value for name, value in node.items() if name not in others}
    if allowed := [value for value in values if _TYPES.get(type(value)) == kind]:
        typed["enum"] = allowed
    return typed


def _gemini(node: JsonObject) -> JsonObject:
    simple: JsonObject = {name: node[name] for name in _GEMINI_KEYWORDS if node.get(name) is not None}
    if "type" not in node:
        # Every node needs a type, so "any value" has to be a choice of them.
        choices = node.get("anyOf", [])
        real = [_gemini(each) for each in choices if each.get("type") != "null"] or [{"type": t} for t in _SCALARS]
        nullable = {"nullable": True} if any(each.get("type") == "null" for each in choices) else {}
        if len(real) == 1:
            return real[0] | simple | nullable
        return {"anyOf": [each | simple | nullable for each in real]}  # nothing may stand beside `anyOf`
    kind = node["type"]
    simple |= {"type": "string", "nullable": True} if kind == "null" else {"type": kind}
    if "enum" in node and kind == "string" and "" not in node["enum"]:
        simple["enum"] = node["enum"]
    elif "enum" in node:  # only strings may be listed, and not the empty one
        allowed = f"One of {msgspec.json.encode(node['enum']).decode()}."
        simple["description"] = f"{simple.get('description', '')} {allowed}".lstrip()
    if kind == "array":
        simple["items"] = _gemini(node.get("items", {}))
    if properties := node.get("properties"):
        simple["properties"] = {name: _gemini(each) for name, each in properties.items()}
        if required := [name for name in node.get("required", ()) if name in properties]:
            simple["required"] = required
    return simple


def _closed(node: JsonObject) -> JsonObject:
    strict: JsonObject = {name: node[name] for name in ("type", "description", "enum") if name in node}
    match node:
        case {"anyOf": choices}:
            strict["anyOf"] = [_closed(each) for each in choices]
        case {"type": "object", "properties": properties} if _lists_its_properties(node):
            strict["properties"] = {name: _closed(each) for name, each in properties.items()}
            strict |= {"required": node.get("required", []), "additionalProperties": False}
        case {"type": "array", "items": items}:
            strict["items"] = _closed(items)
        case {"type": kind} if kind not in ("object", "array"):
            pass
        case _:
            raise _TooLoose
    return strict


def _lists_its_properties(node: JsonObject) -> bool:
    takes_more = node.get("additionalProperties", False) is not False or "patternProperties" in node
    return bool(node["properties"]) and not takes_more and set(node.get("required", ())) <= set(node["properties"])
