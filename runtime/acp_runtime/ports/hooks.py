"""The port for users' own scripts, which run at fixed points and may object."""

from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Mode

HookPoint = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
]


class HookCall(Struct, frozen=True):
    """What hooks are told. Fields that do not concern the point keep their defaults."""

    point: HookPoint
    session_id: str
    root_id: str  # differs from `session_id` in a subagent
    agent: str
    cwd: str
    mode: Mode
    cause: str = ""  # SessionStart: startup, resume or compact. PreCompact: manual or auto.
    text: str = ""  # the prompt, the tool's output, or the last reply
    call: str = ""
    tool: str = ""
    arguments: JsonObject = {}
    success: bool = True
    again: bool = False  # a hook has already kept this turn from stopping


class HookOutcome(Struct, frozen=True, kw_only=True):
    """What all the hooks of one point said. `deny` blocks the prompt, call, compaction or stop, for `reason`."""

    decision: Literal["allow", "deny", "ask"] | None = None
    reason: str = ""
    context: str = ""  # for the model
    arguments: JsonObject | None = None  # to use in place of the model's
    halt: str | None = None  # end the turn, for this reason
    notices: tuple[str, ...] = ()  # for the user
    faults: tuple[str, ...] = ()  # what is wrong with a hook, of which the user is told once
    environment: dict[str, str] = {}  # variables for the session's later commands
    background: tuple[Callable[[], Awaitable[HookOutcome]], ...] = ()  # hooks to run without waiting for them
    wake: bool = False  # a background hook wants the model to read its `context` now, even in an idle session


class Hooks(Protocol):
    def may_run(self, call: HookCall) -> bool:
        """Return False if it is plain that no hook is for this call."""

    async def fire(self, call: HookCall) -> HookOutcome:
        """Run the hooks of one point. It never raises: a hook that fails is one of the `faults`."""
