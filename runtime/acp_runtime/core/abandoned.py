"""Closing the sessions that every client has left, once their work is done."""

from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

from acp_runtime.core.open_session import OpenSession

POLL_S = 1

type CloseIf = Callable[[OpenSession, Callable[[], bool]], Awaitable[None]]


class AbandonedSessions:
    """Background jobs get `idle_s` more. `close_if` checks its condition while nobody is opening the session."""

    def __init__(self, tasks: TaskGroup, idle_s: float, close_if: CloseIf) -> None:
        self._tasks, self._idle_s, self._close_if = tasks, idle_s, close_if
        self._watched: set[OpenSession] = set()

    def watch(self, session: OpenSession) -> None:
        """Close a session in due time, unless it has a client or one comes back."""
        if _is_abandoned(session) and session not in self._watched:
            self._watched.add(session)
            self._tasks.start_soon(self._close_when_done, session)

    async def _close_when_done(self, session: OpenSession) -> None:
        idle_for = 0
        while _is_abandoned(session):
            await anyio.sleep(POLL_S)
            idle_for = 0 if session.is_at_work else idle_for + POLL_S
            if idle_for > (self._idle_s if session.pipeline.jobs.running else 0):
                await self._close_if(session, lambda: _is_abandoned(session) and not session.is_at_work)
        self._watched.remove(session)


def _is_abandoned(session: OpenSession) -> bool:
    return not (session.context.subscribers.clients or session.context.requests.closed)
