"""One run of a subagent, from the prompt that starts it to the report for its parent."""

from collections.abc import Awaitable, Callable

import anyio
import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from acp_protocol.values.messages import Content
from acp_protocol.values.progress import Fault, TurnResult
from acp_runtime.base.advice import GET_UNMERGED, IS_REPORT
from acp_runtime.core.budget import Ledger
from acp_runtime.core.subagents.provider import ChildSession, RemoteRun
from acp_runtime.log.events import ApprovalAnswered, Merged
from acp_runtime.log.progress import verdict_in_words
lazy from acp_runtime.core.changes.patch import describe

PUT_OFF = Fault("denied", "the merge waits for approval")


class Caller(Struct, frozen=True):
    """The model's call that starts a run or, with no `call`, the client's request."""

    ledger: Ledger
    turn: str | None = None
    call: str | None = None
    background: bool = False
    claim_merge: Callable[[str], bool] | None = None  # for an attempt: whether this subagent is the one to be merged
    answer: ApprovalAnswered | None = None  # to the deferred request from which the child goes on


class Run(Struct):
    child: ChildSession
    caller: Caller
    turn: str  # the child's
    ledger: Ledger
    work: Callable[[], Awaitable[TurnResult | None]]  # None if it was left to go on without this process
    result: anyio.Future[TurnResult]
    remote: RemoteRun | None = None
    awaited_by_model: int = 0
    merging: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def cancel(self) -> None:
        (self.remote or self.child).cancel()
        self.merging.cancel()

    async def steer(self, content: tuple[Content, ...]) -> bool:
        """Add a message to the child's running turn, and return False if it is too late for that."""
        if self.remote:
            return await self.remote.steer(content)
        turns = self.child.turns
        return self.turn in turns.pending and await turns.steer(content, or_start=False) is not None


def report_id(child_turn: str) -> str:
    """Return the id of a report's note in the parent's inbox."""
    return f"report {child_turn}"


def after_merge(result: TurnResult, merged: Merged) -> TurnResult:
    """Return an isolated child's result as its parent sees it. Finished work that was not merged is an error."""
    result = replace(result, changes=merged.changes, unmerged=merged.unmerged)
    if result.stop_reason != "completed" or not (merged.unmerged or merged.fault):
        return result
    if merged.fault == PUT_OFF:
        return replace(result, stop_reason="awaiting_approval")
    return replace(result, stop_reason="error" if merged.fault else "cancelled", error=merged.fault)


def report(subagent: str, result: TurnResult, cwd: str) -> str:
    """Return what the parent's model is told when a run ends."""
    changed = changes_in_words(result, cwd) + (f" {verdict_in_words(result.goal)}." if result.goal else "")
    if result.stop_reason == "completed":
        answer = result.text if result.structured is None else msgspec.json.encode(result.structured).decode()
        return f"{answer}\n\n[Subagent {subagent} has finished.{changed}{IS_REPORT}]"
    why = result.error.message if result.error else result.stop_reason
    partial = f" Its last words were:\n{result.text}" if result.text else ""
    rest = f"{partial}\n\n[{changed.lstrip()}]" if partial and changed else partial or changed
    return f"Subagent {subagent} did not finish ({result.stop_reason}): {why}.{rest}"


def changes_in_words(result: TurnResult, cwd: str) -> str:
    """Return the sentences of a report that name a run's files, each after a space."""
    changed = f" It changed: {describe(result.changes, cwd)}." if result.changes else ""
    if result.unmerged:
        changed += f" Its changes were not merged, and are kept: {describe(result.unmerged, cwd)}.{GET_UNMERGED}"
    return changed
