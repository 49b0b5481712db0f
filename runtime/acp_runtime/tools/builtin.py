"""The built-in tools, in the order that the model sees them."""

from typing import Any

from acp_runtime.toolkit.typed import Effect, TypedTool
from acp_runtime.tools.patch import APPLY_PATCH
from acp_runtime.tools.plan import UPDATE_PLAN
from acp_runtime.tools.read import READ_FILE
from acp_runtime.tools.search import GLOB, GREP
from acp_runtime.tools.shell import JOB, SHELL
from acp_runtime.tools.write import EDIT_FILE, WRITE_FILE

BUILTIN_TOOLS: tuple[TypedTool[Any], ...] = (
    READ_FILE,
    WRITE_FILE,
    EDIT_FILE,
    APPLY_PATCH,
    GLOB,
    GREP,
    SHELL,
    JOB,
    UPDATE_PLAN,
)


def builtin_names(*effects: Effect) -> tuple[str, ...]:
    """Return the names of the built-in tools that have one of these effects, or of all if none is given."""
    return tuple(tool.name for tool in BUILTIN_TOOLS if not effects or tool.effect in effects)
