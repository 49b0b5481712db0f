"""The order in which the calls of a reply or a script run."""

from collections.abc import Awaitable, Callable, Sequence

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from acp_protocol.values.messages import ToolUse
from acp_runtime.core.pipeline import Call, CallScope, Pipeline
from acp_runtime.core.toolbox import Toolbox


class CallOrder:
    """Keeps calls in the order that they were made. Consecutive calls that may overlap run together."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._group: list[anyio.Event] = []  # the latest calls, which run together
        self._group_before: list[anyio.Event] = []
        self._group_overlaps = False

    def place(self, name: str) -> tuple[list[anyio.Event], anyio.Event]:
        """Put a call of a tool behind the others. Return the endings that it must wait for, and its own to set."""
        overlaps = bool((tool := self._toolbox.get(name)) and tool.parallel)
        if not (overlaps and self._group_overlaps):
            self._group_before, self._group, self._group_overlaps = self._group, [], overlaps
        self._group.append(ended := anyio.Event())
        return self._group_before, ended


class CallSchedule:
    """Runs one reply's calls in the model's order, as they arrive."""

    def __init__(self, pipeline: Pipeline, scope: CallScope, tasks: TaskGroup) -> None:
        self._pipeline, self._scope, self._tasks = pipeline, scope, tasks
        self.calls: list[Call] = []  # those that have ended
        self._ended: dict[str, anyio.Event] = {}  # by call id
        self._order = CallOrder(pipeline.toolbox)
        self._put_off: set[anyio.Event] = set()  # the calls that wait for approval, or behind one that does

    def start(self, use: ToolUse, may_begin: Callable[[], Awaitable[bool]] | None = None) -> None:
        """Schedule a call. When its time comes it is dropped, unless `may_begin` returns True."""
        self._tasks.start_soon(self._run, use, self._place(use), may_begin)

    async def run_rest(self, uses: Sequence[ToolUse]) -> None:
        """Schedule those of the calls that are not scheduled yet. The task group's exit waits for them all."""
        if rest := [use for use in uses if use.id not in self._ended]:
            for use in rest[:-1]:
                self.start(use)
            after = self._place(rest[-1])
            if len(self._ended) > 1:
                await anyio.lowlevel.checkpoint()  # lets the earlier calls begin first
            await self._run(rest[-1], after, None)  # in this task, since most replies have just one call

    def _place(self, use: ToolUse) -> list[anyio.Event]:
        """Put a call behind the others, and return the endings that it must wait for."""
        after, self._ended[use.id] = self._order.place(use.name)
        return after

    async def _run(
        self, use: ToolUse, after: list[anyio.Event], may_begin: Callable[[], Awaitable[bool]] | None
    ) -> None:
        for ended in after:
            if not ended.is_set():
                await ended.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()
        if not self._put_off.isdisjoint(after):
            self._put_off.add(self._ended[use.id])
        elif may_begin is None or await may_begin():
            self.calls.append(call := await self._pipeline.run(use, self._scope))
            if call.closed.outcome == "deferred":
                self._put_off.add(self._ended[use.id])
        self._ended[use.id].set()
