"""JSON Schemas that come from outside: those of other programs' tools, and of results."""

import re
from itertools import islice
from typing import Any, NoReturn

lazy import jsonschema_rs

from acp_protocol.values.base import JsonObject, too_deep
from acp_runtime.base.errors import Failure
lazy from acp_runtime.system.isolated import run_isolated

MAX_CHECK_S = 10

_MAX_QUICK_NODES = 10_000
_BACKTRACKS = r"\(\?(?!:)|\\[1-9k]"  # look-around and back-references; other patterns are matched in linear time
_MAX_PROBLEMS = 5
_MAX_PROBLEM_CHARACTERS = 300


class Schema:
    """A compiled JSON Schema. Making one raises `invalid_schema`, naming `what`, unless it is valid on its own."""

    def __init__(self, schema: JsonObject, what: str) -> None:
        if too_deep(schema):
            raise Failure("invalid_schema", f"{what} is nested too deeply")
        try:
            self._validator = jsonschema_rs.validator_for(schema, retriever=_fetch_nothing)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            problem = str(error).partition("\n")[0][:_MAX_PROBLEM_CHARACTERS]
            raise Failure("invalid_schema", f"{what} is not a valid JSON Schema: {problem}") from None
        self._schema = schema
        self.may_be_slow = _may_be_slow(schema)

    async def problems_in_time(self, value: object) -> str:
        """Return `problems`, from a process of its own if the schema could hold up the server."""
        if not self.may_be_slow:
            return self.problems(value)
        try:
            return await run_isolated(f"{__name__}:_problems", self._schema, value, timeout_s=MAX_CHECK_S)
        except TimeoutError:
            return f"it could not be checked within {MAX_CHECK_S} s"

    def problems(self, value: object) -> str:
        """Return what is wrong with the value, or an empty string."""
        return "; ".join(
            f"at ${''.join(f'.{step}' for step in error.instance_path)}: {error.message[-_MAX_PROBLEM_CHARACTERS:]}"
            for error in islice(self._validator.iter_errors(value), _MAX_PROBLEMS)
        )


def _problems(schema: JsonObject, value: object) -> str:
    return Schema(schema, "the schema").problems(value)


def _may_be_slow(schema: JsonObject) -> bool:
    """Return whether a pattern can backtrack, or the schema is huge or endless once its references are written out."""
    pending: list[Any] = [schema]
    size = 0
    while pending:
        node = pending.pop()
        size += len(node) if isinstance(node, dict | list) else 0
        if size > _MAX_QUICK_NODES:
            return True
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            named = node.get("patternProperties")
            patterns = [node.get("pattern"), *(named if isinstance(named, dict) else ())]
            if any(isinstance(each, str) and re.search(_BACKTRACKS, each) for each in patterns):
                return True
            if "$dynamicRef" in node or "$recursiveRef" in node or ("$id" in node and node is not schema):
                return True
            if isinstance(reference := node.get("$ref"), str):
                if (target := _definition(schema, reference)) is None:
                    return True
                pending.append(target)
            pending += (each for each in node.values() if isinstance(each, dict | list))
    return False


def _definition(schema: JsonObject, reference: str) -> object:
    """Return what a reference of the usual form, `#/$defs/Name`, leads to. None for any other."""
    if link := re.fullmatch(r"#/(\$defs|definitions)/([\w.-]+)", reference):
        definitions = schema.get(link[1])
        return definitions.get(link[2]) if isinstance(definitions, dict) else None
    return None


def _fetch_nothing(uri: str) -> NoReturn:
    raise LookupError("a schema may not refer to a file or a URL")
