"""Limiting how many subagents of one root session work at once."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio

from acp_runtime.base.concurrency import background

MAX_LOOKUPS = 16
SLOW_HOST_S = 1


class FamilyLimits:
    """What a root session and its subagents may do at once."""

    def __init__(self, max_active: int) -> None:
        self.slots = anyio.Semaphore(max_active, fast_acquire=True)
        self.lookups = anyio.Semaphore(MAX_LOOKUPS, fast_acquire=True)  # reads, searches and fetches
        self.host_waits = 0  # for subagents that the host has started or is waiting for

    @contextmanager
    def awaited_by_host(self) -> Iterator[None]:
        self.host_waits += 1
        try:
            yield
        finally:
            self.host_waits -= 1


class Slot:
    """A subagent's claim on one of its family's concurrency slots. A root session needs none."""

    def __init__(self, family: FamilyLimits, *, needed: bool) -> None:
        self.family, self._needed = family, needed
        self._wanted = self._held = False
        self._waits = 0

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Wait for a slot, and hold it for the block."""
        self._wanted = self._needed
        try:
            await self._settle()
            yield
        finally:
            self._wanted = False
            self._leave()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """Give the slot up for the block, as while waiting for children that could otherwise never start."""
        self._waits += 1
        self._leave()
        try:
            yield
        finally:
            self._waits -= 1
        await self._settle()

    async def while_host_works[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """Run a host's tool. If it is slow, it may be waiting for a subagent that needs a slot, so give this one up."""
        if not self._needed:
            return await call()

        async def vacate_if_needed() -> None:
            await anyio.sleep(SLOW_HOST_S)
            while not self.family.host_waits:
                await anyio.sleep(SLOW_HOST_S)
            async with self.vacated():
                await anyio.sleep_forever()

        async with background() as tasks:
            tasks.start_soon(vacate_if_needed)
            result = await call()
        await self._settle()
        return result

    async def _settle(self) -> None:
        """Acquire a slot, if one is wanted now."""
        if self._wanted and not self._waits and not self._held:
            await self.family.slots.acquire()
            if self._wanted and not self._waits and not self._held:
                self._held = True
            else:
                self.family.slots.release()

    def _leave(self) -> None:
        if self._held:
            self._held = False
            self.family.slots.release()
