"""Polling any number of sessions with one query per tick. Nothing runs while no session is watched."""

from collections.abc import Awaitable, Callable, Collection, Mapping

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import SessionHead, Store


class Poller:
    def __init__(self, store: Store, poll_s: float, tasks: TaskGroup) -> None:
        self.store, self.poll_s, self._tasks = store, poll_s, tasks
        self._wanted: set[str] = set()
        self._seen: anyio.Future[Mapping[str, SessionHead]] | None = None

    async def next_heads(self, sessions: Collection[str]) -> Mapping[str, SessionHead]:
        """Wait for the next tick, and return the heads.

        A deleted session is left out, as are all if the store fails.
        """
        self._wanted.update(sessions)
        if self._seen is None:
            self._seen = anyio.Future()
            self._tasks.start_soon(self._tick, self._seen)
        return await self._seen

    async def _tick(self, seen: anyio.Future[Mapping[str, SessionHead]]) -> None:
        await anyio.sleep(self.poll_s)
        wanted, self._wanted, self._seen = self._wanted, set(), None
        try:
            seen.return_value = await self.store.heads(list(wanted))
        except Failure:
            seen.return_value = {}


async def retry_during_outage(work: Callable[[], Awaitable[object]], pause_s: float) -> None:
    """Retry `work` for as long as the store fails. Any other `Failure` is raised."""
    while True:
        try:
            await work()
            return
        except Failure as failure:
            if failure.reason != "store_failed":
                raise
        await anyio.sleep(pause_s)
