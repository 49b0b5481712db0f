"""A tool that another program declares and runs: one of the client's, or of an MCP server's."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Access, ToolSpec, ToolView
from acp_runtime.failure import Failure
from acp_runtime.schemas import Schema
from acp_runtime.tools.flattening import flattened
from acp_runtime.tools.port import Action, ToolContext, ToolError, ToolResult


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
        self.spec = flattened(spec)
        self.parallel = parallel
        self._view, self._access, self._run = view, access, run

    def prepare(self, arguments: JsonObject, context: ToolContext) -> Action:
        run: Callable[[], Awaitable[ToolResult]]
        if self._schema.may_be_slow:
            run = partial(self._check_and_run, arguments, context)
        else:
            self._refuse(self._schema.problems(arguments))
            run = partial(self._run, arguments, context)
        return Action(self._view, self._access, run, waits_for_host=self._access.kind != "external")

    async def _check_and_run(self, arguments: JsonObject, context: ToolContext) -> ToolResult:
        self._refuse(await self._schema.problems_in_time(arguments))
        return await self._run(arguments, context)

    def _refuse(self, problems: str) -> None:
        if problems:
            raise ToolError(f"The arguments do not fit the schema of {self.spec.name}: {problems}")
