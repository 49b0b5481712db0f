"""One run of a subagent, from the prompt that starts it to the report for its parent."""

from collections.abc import Awaitable, Callable

import anyio
import msgspec
from msgspec import Struct

from acp_protocol.values.messages import Content
from acp_protocol.values.progress import TurnResult
from acp_runtime.base.advice import IS_REPORT
from acp_runtime.core.budget import Ledger
from acp_runtime.core.subagents.provider import ChildSession, RemoteRun
lazy from acp_runtime.core.changes.patch import describe


class Caller(Struct, frozen=True):
    """Who sets a child to work. The client has no `call`."""

    ledger: Ledger
    turn: str | None = None
    call: str | None = None
    background: bool = False


class Run(Struct):
    child: ChildSession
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


def report_id(child_turn: str) -> str:
    """Of the note in the parent's inbox."""
    return f"report {child_turn}"


def report(subagent: str, result: TurnResult, cwd: str) -> str:
    """Return what the parent's model is told when a run ends."""
    changed = f" It changed: {describe(result.changes, cwd)}." if result.changes else ""
    if result.stop_reason == "completed":
        answer = result.text if result.structured is None else msgspec.json.encode(result.structured).decode()
        return f"{answer}\n\n[Subagent {subagent} has finished.{changed}{IS_REPORT}]"
    why = result.error.message if result.error else result.stop_reason
    partial = f" Its last words were:\n{result.text}" if result.text else ""
    return f"Subagent {subagent} did not finish ({result.stop_reason}): {why}.{changed}{partial}"
