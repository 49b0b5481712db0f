"""One stretch of a child's work, from the prompt that sets it going to its result."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from acp_protocol.values.messages import Content
from acp_protocol.values.progress import TurnResult
from acp_runtime.subagents.limits import Ledger
from acp_runtime.subagents.port import RemoteRun

if TYPE_CHECKING:
    from acp_runtime.session import Session


class Caller(Struct, frozen=True):
    """Who sets a child to work. The client has no `call`."""

    ledger: Ledger
    turn: str | None = None
    call: str | None = None
    background: bool = False


class Run(Struct):
    child: "Session"
    caller: Caller
    turn: str  # the child's
    ledger: Ledger
    work: Callable[[], Awaitable[TurnResult | None]]  # None if it was left to go on without this process
    result: anyio.Future[TurnResult]
    remote: RemoteRun | None = None
    awaited_by_model: int = 0

    def cancel(self) -> None:
        (self.remote or self.child).cancel()

    async def steer(self, content: tuple[Content, ...]) -> bool:
        """False if it is too late for that."""
        if self.remote:
            return await self.remote.steer(content)
        turns = self.child.turns
        return self.turn in turns.pending and await turns.steer(content, or_start=False) is not None
