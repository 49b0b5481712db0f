"""Noticing what other processes do to the sessions that are at work or followed here.

One query a tick covers all of them, and nothing runs while there are none.
"""

from contextlib import suppress
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import SessionHead, Store

POLL_S = 0.05


class Watched(Protocol):
    id: str

    @property
    def needs_watching(self) -> bool: ...

    def has_news(self, head: SessionHead) -> bool: ...

    async def sync(self) -> None: ...


class StoreWatch:
    def __init__(self, store: Store, tasks: TaskGroup) -> None:
        self._store, self._tasks = store, tasks
        self._sessions: set[Watched] = set()
        self._syncing: set[Watched] = set()
        self._running = False

    def add(self, session: Watched) -> None:
        """Watch a session for as long as it needs that."""
        self._sessions.add(session)
        if not self._running:
            self._running = True
            self._tasks.start_soon(self._run)

    async def _run(self) -> None:
        while self._sessions:
            await anyio.sleep(POLL_S)
            self._sessions = {session for session in self._sessions if session.needs_watching}
            if sessions := list(self._sessions - self._syncing):
                with suppress(Failure):  # after an outage, a later tick catches up
                    await self._look_at(sessions)
        self._running = False

    async def _look_at(self, sessions: list[Watched]) -> None:
        heads = await self._store.heads([session.id for session in sessions])
        for session in sessions:
            if session.id in heads and session.has_news(heads[session.id]):
                self._syncing.add(session)
                self._tasks.start_soon(self._sync, session)  # so that a slow one holds up no other

    async def _sync(self, session: Watched) -> None:
        with suppress(Failure):
            await session.sync()
        self._syncing.remove(session)
