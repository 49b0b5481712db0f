"""What the subagent service needs from a provider."""

from collections.abc import Callable, Sequence
from typing import Protocol

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content
from acp_protocol.values.progress import TurnResult
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.queue import TurnQueue
from acp_runtime.core.runner import Driver
from acp_runtime.core.services import ProviderTraits
from acp_runtime.core.slots import Slot
from acp_runtime.log.journal import Journal
from acp_runtime.log.state import State
from acp_runtime.ports.options import SessionOptions


class ChildSession(Protocol):
    """A subagent's open session, as its parent uses it."""

    id: str
    journal: Journal
    state: State
    context: Context
    turns: TurnQueue
    slot: Slot

    @property
    def options(self) -> SessionOptions: ...

    @property
    def must_stay_open(self) -> bool: ...

    async def configure(self, **changes: object) -> None: ...

    def cancel(self) -> None: ...

    async def take_over(self) -> None: ...

    async def stop(self) -> None: ...

    async def close(self) -> None: ...


class RemoteRun(Protocol):
    """A child's work in another process, as its parent follows it."""

    async def begin(self, content: tuple[Content, ...], output_schema: JsonObject | None) -> None:
        """Store the prompt. Work that an earlier process began is only followed."""

    async def result(self) -> TurnResult | None:
        """Follow the work to its end, relaying its progress and charging the ledger. Returns None after `leave`."""

    async def steer(self, content: tuple[Content, ...]) -> bool:
        """Add a message to the running turn, and return False if it is too late for that."""

    async def rebind(self) -> None:
        """Pass on the parent's mode, directories and tool filter."""

    def cancel(self) -> None: ...

    def leave(self) -> None:
        """Stop following, and let the work go on."""


class Workers(Protocol):
    """Other processes, which hold the children's leases and do their turns."""

    async def check(self, parent: Context, tools: Sequence[str]) -> None:
        """Raise `Failure` unless the workers can run a child of this session that has these tools."""

    async def open_run(self, parent: Context, child: ChildSession, turn: str, ledger: Ledger) -> RemoteRun: ...


class SubagentProvider(ProviderTraits, frozen=True, kw_only=True):
    open_driver: Callable[[Context], Driver] | None = None  # who does the child's turns, if not our own loop
    workers: Workers | None = None  # where they are done, if not in this process


BUILTIN_PROVIDERS = {"spawn": SubagentProvider(), "fork": SubagentProvider(forks=True)}
