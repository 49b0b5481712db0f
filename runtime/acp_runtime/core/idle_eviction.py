"""Freeing the memory of sessions that nobody has used for a while."""

import anyio
from anyio.abc import TaskGroup

from acp_runtime import system
from acp_runtime.log.journal import Journal


class IdleEviction:
    """Unloads each journal `idle_s` seconds after its last use. No task runs while none is due."""

    def __init__(self, tasks: TaskGroup, idle_s: float) -> None:
        self._tasks, self._idle_s = tasks, idle_s
        self._due: dict[Journal, float] = {}  # soonest first
        self._watching = False

    def touch(self, journal: Journal) -> None:
        self.forget(journal)
        self._due[journal] = anyio.current_time() + self._idle_s
        if not self._watching:
            self._watching = True
            self._tasks.start_soon(self._watch)

    def forget(self, journal: Journal) -> None:
        self._due.pop(journal, None)

    async def _watch(self) -> None:
        while self._due:
            await anyio.sleep_until(next(iter(self._due.values())) + self._idle_s / 10)  # late, so as to take several
            now = anyio.current_time()
            if idle := [journal for journal, due in self._due.items() if due <= now]:
                for journal in idle:
                    self.forget(journal)
                    journal.sleep()
                system.return_free_memory()
        self._watching = False
