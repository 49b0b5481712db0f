"""A tool that another program declares and runs: one of the client's, or of an MCP server's."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.json import encode

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Access, ToolSpec, ToolView
from acp_runtime.failure import Failure
from acp_runtime.schemas import Schema
from acp_runtime.tools.port import Action, ToolContext, ToolError, ToolResult

_COMBINATORS = "allOf", "anyOf", "oneOf"
_REFUSED_AT_THE_TOP = *_COMBINATORS, "enum", "not"


class ForeignTool:
    """Raises `Failure` for a name or a schema that a model's provider would refuse."""

    def __init__(
        self,
        spec: ToolSpec,
        view: ToolView,
        access: Access,
        run: Callable[[JsonObject, ToolContext], Awaitable[ToolResult]],
        *,
        parallel: bool,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", spec.name):
            rule = "up to 64 letters, digits, _ and -, starting with a letter or _"
            raise Failure("invalid_tool_name", f"{spec.name[:100]!r} cannot name a tool: a name has {rule}")
        self._schema = Schema(spec.input_schema, f"the input schema of {spec.name}")
        if spec.input_schema.get("type", "object") != "object":
            raise Failure("invalid_schema", f"the input schema of {spec.name} must describe an object")
        self.spec = _as_providers_take_it(spec)
        self.parallel = parallel
        self._view, self._access, self._run = view, access, run

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        if problems := self._schema.problems(arguments):
            raise ToolError(f"The arguments do not fit the schema of {self.spec.name}: {problems}")
        return Action(self._view, self._access, partial(self._run, arguments, context))


def _as_providers_take_it(spec: ToolSpec) -> ToolSpec:
    """They fail the whole request unless each schema is a plain object, so what else it demands is said in words."""
    schema = {"type": "object", "properties": {}} | spec.input_schema
    if not (demands := {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema}):
        return ToolSpec(spec.name, spec.description, schema)
    branches = (_followed(branch, schema) for key in _COMBINATORS for branch in demands.get(key, ()))
    offered: dict[str, list[object]] = {}
    for branch in branches:
        for name, shape in branch.get("properties", {}).items():
            if shape not in offered.setdefault(name, []):
                offered[name].append(shape)
    merged = {name: shapes[0] if len(shapes) == 1 else {"anyOf": shapes} for name, shapes in offered.items()}
    description = f"{spec.description}\nThe arguments must also fit: {encode(demands).decode()}".lstrip()
    return ToolSpec(spec.name, description, schema | {"properties": merged | spec.input_schema.get("properties", {})})


def _followed(branch: object, schema: JsonObject) -> JsonObject:
    if isinstance(branch, dict) and (link := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", branch.get("$ref", ""))):
        branch = schema.get(link[1], {}).get(link[2])
    return branch if isinstance(branch, dict) else {}
