"""How many subagents of one family work at once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Place:
    """A session's claim on the places that its family shares. A root needs none."""

    def __init__(self, places: anyio.Semaphore, *, needed: bool) -> None:
        self.places, self._needed = places, needed
        self._wanted = self._held = False
        self._waits = 0

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        self._wanted = self._needed
        try:
            await self._settle()
            yield
        finally:
            self._wanted = False
            self._leave()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """While it waits for its own children, who could otherwise never start."""
        self._waits += 1
        self._leave()
        try:
            yield
        finally:
            self._waits -= 1
        await self._settle()

    async def _settle(self) -> None:
        if self._wanted and not self._waits and not self._held:
            await self.places.acquire()
            if self._wanted and not self._waits and not self._held:
                self._held = True
            else:
                self.places.release()

    def _leave(self) -> None:
        if self._held:
            self._held = False
            self.places.release()
