"""What the subagent service needs from a provider."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content
from acp_protocol.values.progress import TurnResult
from acp_protocol.values.subagents import ProviderCapabilities

if TYPE_CHECKING:
    from acp_runtime.core.budget import Ledger
    from acp_runtime.core.context import Context
    from acp_runtime.core.runner import Driver
    from acp_runtime.core.session import Session

EVERYTHING = ProviderCapabilities(
    depth_limit=True, output_schema=True, tool_filter=True, send_message=True, resume=True
)


class RemoteRun(Protocol):
    """A child's work in another process, as its parent follows it."""

    async def begin(self, content: tuple[Content, ...], output_schema: JsonObject | None) -> None:
        """Store the prompt. Work that an earlier process began is only followed."""

    async def result(self) -> TurnResult | None:
        """Follow it to its end, telling its progress and charging the ledger. None after `leave`."""

    async def steer(self, content: tuple[Content, ...]) -> bool:
        """False if it is too late for that."""

    async def rebind(self) -> None:
        """Pass on the parent's mode, directories and tool filter."""

    def cancel(self) -> None: ...

    def leave(self) -> None:
        """Stop following, and let the work go on."""


class Workers(Protocol):
    """Other processes, which hold the children's leases and do their turns."""

    async def check(self, parent: "Context", tools: Sequence[str]) -> None:
        """Raises `Failure` unless they can take a child of this session that has these tools."""

    async def open_run(self, parent: "Context", child: "Session", turn: str, ledger: "Ledger") -> RemoteRun: ...


class SubagentProvider(Struct, frozen=True, kw_only=True):
    capabilities: ProviderCapabilities = EVERYTHING
    forks: bool = False  # the child starts from its parent's history
    open_driver: Callable[["Context"], "Driver"] | None = None  # who does the child's turns, if not our own loop
    workers: Workers | None = None  # where they are done, if not in this process
    confined: bool = True  # our modes, gates, models and agent definitions apply to the child


BUILTIN_PROVIDERS = {"spawn": SubagentProvider(), "fork": SubagentProvider(forks=True)}
