"""A command's output on its way to the user."""

import codecs
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from acp_runtime.concurrency import background

MAX_PIECE_BYTES = 32 * 1024
BYTES_PER_SECOND = 32 * 1024


class LiveOutput:
    """Relays output at a bounded rate. Of what comes faster, only the newest is shown, so the command never waits."""

    def __init__(self, show: Callable[[str], Awaitable[None]]) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._arrived = anyio.Event()
        self._pending = b""
        self._skipped = 0

    def add(self, data: bytes) -> None:
        waiting = self._pending + data
        self._pending = waiting[-MAX_PIECE_BYTES:]
        self._skipped += len(waiting) - len(self._pending)
        self._arrived.set()

    @asynccontextmanager
    async def relaying(self) -> AsyncIterator[None]:
        async with background() as tasks:
            tasks.start_soon(self._relay)
            yield
        await self._flush(final=True)

    async def _relay(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = anyio.Event()
            pause = max(len(self._pending) / BYTES_PER_SECOND, 0.02)
            await self._flush(final=False)
            await anyio.sleep(pause)

    async def _flush(self, *, final: bool) -> None:
        note = f"\n[{self._skipped} bytes skipped]\n" if self._skipped else ""
        text = note + self._decoder.decode(self._pending, final)
        self._pending, self._skipped = b"", 0
        if text:
            await self._show(text)
