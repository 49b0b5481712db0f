"""A tool call on its way through the pipeline."""

from msgspec import Struct

from acp_protocol.values.messages import ToolUse
from acp_protocol.values.tools import ToolFilter, ToolView
from acp_runtime.hooks import HookOutcome
from acp_runtime.log import events, repair
from acp_runtime.subagents.limits import Ledger
from acp_runtime.tools.port import Action, ToolResult


class Behalf(Struct, frozen=True):
    """On whose behalf calls are made."""

    turn: str | None
    tool_filter: ToolFilter
    ledger: Ledger


class Call:
    """Without an `action`, `error` says why."""

    def __init__(self, use: ToolUse, turn: str | None) -> None:
        self.opened = events.CallOpened(turn, use.id, use.name, {}, ToolView(use.name or "unnamed tool", "other"))
        self.closed = repair.abandon(turn, use.id, "cancelled", running=False)
        self.action: Action | None = None
        self.error: Exception | None = None
        self.hooks = HookOutcome()
        self.result: ToolResult | None = None
        self.ran = False
