"""The `run_code` tool. The rest of the package is loaded when the first script runs."""

from functools import cache
from importlib.util import find_spec

from msgspec import Struct

from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.output import one_line
from acp_runtime.core.pipeline import Pipeline
from acp_runtime.core.subagents.service import Subagents
from acp_runtime.core.toolbox import RUN_CODE
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.typed import TypedTool
lazy from acp_runtime.core.scripts.script import Script

MAX_CODE_CHARS = 256 * 1024

_DESCRIPTION = (
    "Run Python that calls your other tools, to loop or fan out in one step. It has no other I/O, and you get only "
    "what it prints. `await read_file(path=p)` returns that tool's usual text (with an output_schema, the value) or "
    "raises. asyncio.gather overlaps calls. resume goes on with an interrupted script, repeating no finished call."
)


class RunCode(Struct):
    code: str = ""
    resume: bool = False


@cache
def can_run_scripts() -> bool:
    """Return whether the extra `code` is installed, without loading it."""
    return find_spec("pydantic_monty") is not None


def script_tools(pipeline: Pipeline, subagents: Subagents) -> tuple[Tool, ...]:
    """Return `run_code` for one session, or nothing without the extra."""

    def prepare(asked: RunCode, context: ToolContext) -> Action:
        if not (asked.code.strip() or asked.resume):
            raise ToolError("Give `code`, or set `resume` to go on with an interrupted script.")
        if len(asked.code) > MAX_CODE_CHARS:
            raise ToolError(f"A script may have {MAX_CODE_CHARS:,} characters.")
        script = Script(pipeline, subagents, context)

        async def run() -> ToolResult:
            return await script.run(asked.code, resume=asked.resume)

        title = "Resume the interrupted script" if asked.resume else f"Script: {one_line(asked.code.lstrip('# '))}"
        # The script itself can touch nothing. The gate judges each of its calls.
        return Action(ToolView(title, "other"), Access("none"), run, output_so_far=script.output_so_far)

    return (TypedTool(RUN_CODE, _DESCRIPTION, RunCode, prepare),) if can_run_scripts() else ()
