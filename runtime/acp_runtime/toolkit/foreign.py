"""A tool that a host or an MCP server declares and runs, with its schema in a form that providers accept."""

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice

from msgspec.json import decode, encode

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Access, HostTool, ToolSpec, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.ports.tool import Action, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.json_schema import Schema

_COMBINATORS = "allOf", "anyOf", "oneOf"
_INTO_A_BRANCH = rb'("\$ref":"#)/(allOf|anyOf|oneOf)'
_MAX_BRANCHES = 1000


class ForeignTool:
    """A tool from outside. Making one raises `Failure` for a name or a schema that a provider would refuse."""

    def __init__(
        self,
        spec: ToolSpec,
        view: ToolView,
        access: Access,
        run: Callable[[JsonObject, ToolContext], Awaitable[ToolResult]],
        *,
        parallel: bool,
        needs_approval: bool = False,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", spec.name):
            rule = "up to 64 letters, digits, _ and -, starting with a letter or _"
            raise Failure("invalid_tool_name", f"{spec.name[:100]!r} cannot name a tool: a name has {rule}")
        self._schema = Schema(spec.input_schema, f"the input schema of {spec.name}")
        if spec.input_schema.get("type", "object") != "object":
            raise Failure("invalid_schema", f"the input schema of {spec.name} must describe an object")
        self.spec = flattened(spec)
        self.parallel, self._needs_approval = parallel, needs_approval
        self._view, self._access, self._run = view, access, run

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        run: Callable[[], Awaitable[ToolResult]]
        if self._schema.may_be_slow:
            run = partial(self._check_and_run, arguments, context)
        else:
            self._refuse(self._schema.problems(arguments))
            run = partial(self._run, arguments, context)
        is_hosts = self._access.kind != "external"
        return Action(self._view, self._access, run, waits_for_host=is_hosts, needs_approval=self._needs_approval)

    async def _check_and_run(self, arguments: JsonObject, context: ToolContext) -> ToolResult:
        self._refuse(await self._schema.problems_in_time(arguments))
        return await self._run(arguments, context)

    def _refuse(self, problems: str) -> None:
        if problems:
            raise ToolError(f"The arguments do not fit the schema of {self.spec.name}: {problems}")


def host_tool(
    spec: HostTool, run: Callable[[JsonObject, ToolContext], Awaitable[ToolResult]], unless_read_only: Access
) -> ForeignTool:
    """Return a tool that a host or a plugin runs. The gate judges it by `unless_read_only` if it may change things."""
    view, access = ToolView(spec.name, "other"), Access("none") if spec.read_only else unless_read_only
    return ForeignTool(spec, view, access, run, parallel=spec.read_only, needs_approval=spec.needs_approval)


_REFUSED_AT_THE_TOP = *_COMBINATORS, "enum", "not"


def flattened(spec: ToolSpec) -> ToolSpec:
    """Return the spec with its top-level branches merged into one object. Their other rules go in the description."""
    schema: JsonObject = {"type": "object", "properties": {}} | spec.input_schema
    if not (demands := {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema}):
        return ToolSpec(spec.name, spec.description, schema)
    if re.search(_INTO_A_BRANCH, text := encode(spec.input_schema)):  # so the branches are kept in `$defs`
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
    """Yield every nested branch, following references. It never ends if one refers to itself."""
    found = [demands]
    for outer in found:
        for branch in (_table(each) for key in _COMBINATORS for each in outer.get(key, ())):
            link = re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", branch.get("$ref", ""))
            found.append(_table(_table(schema.get(link[1])).get(link[2])) if link else branch)
            yield found[-1]


def _table(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
