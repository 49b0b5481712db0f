"""The agent runtime: sessions, turns, tools and subagents.

This is its front door. Wires and commands call `Runtime` and `Session`, which enforce the rules, and need nothing else
from `core`.
"""

from acp_runtime.base.errors import Failure
from acp_runtime.core.ceiling import Ceiling
from acp_runtime.core.commands import BuiltinCall
from acp_runtime.core.registry import require_directory
from acp_runtime.core.runtime import Runtime
from acp_runtime.core.services import Client, Host, Services
from acp_runtime.core.session import Session
from acp_runtime.core.subagents.spec import SubagentSpec
from acp_runtime.core.turn import Turn

__all__ = [
    "BuiltinCall",
    "Ceiling",
    "Client",
    "Failure",
    "Host",
    "Runtime",
    "Services",
    "Session",
    "SubagentSpec",
    "Turn",
    "require_directory",
]
