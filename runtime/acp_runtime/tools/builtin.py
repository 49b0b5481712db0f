"""The tools that every session has, in the order that the model sees them."""

from acp_runtime.ports.tool import Tool
from acp_runtime.tools.plan import UPDATE_PLAN
from acp_runtime.tools.read import READ_FILE
from acp_runtime.tools.search import GLOB, GREP
from acp_runtime.tools.shell import JOB, SHELL
from acp_runtime.tools.write import EDIT_FILE, WRITE_FILE

BUILTIN_TOOLS: tuple[Tool, ...] = (READ_FILE, WRITE_FILE, EDIT_FILE, GLOB, GREP, SHELL, JOB, UPDATE_PLAN)
