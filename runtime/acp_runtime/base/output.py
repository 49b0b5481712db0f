"""Fitting a tool's output into a number of bytes, and relaying it live at a bounded rate."""

import codecs
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from acp_runtime.base.concurrency import background

MAX_OUTPUT_BYTES = 48 * 1024
KEPT_BYTES = 4 * 1024 * 1024  # of a command's output; what the model is not shown of that becomes an artifact

MAX_PIECE_BYTES = 32 * 1024
BYTES_PER_SECOND = 32 * 1024

BODY_BYTES = MAX_OUTPUT_BYTES - 512  # the rest is for the notes that say what was left out


def head(text: str, max_bytes: int) -> str:
    """Return the whole characters in the first `max_bytes` of the text."""
    return text[:max_bytes].encode()[:max_bytes].decode(errors="ignore")


def tail(text: str, max_bytes: int) -> str:
    """Return the whole characters in the last `max_bytes` of the text."""
    return text[-max_bytes:].encode()[-max_bytes:].decode(errors="ignore")


def one_line(text: str) -> str:
    """Return the start of the text, for a title."""
    start = text.strip().partition("\n")[0][:200]
    return start if start == text.strip() else f"{start} …"


class HeadAndTail:
    """Keeps the two ends of a stream of any length."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head = bytearray()
        self._tail = bytearray()  # a ring, so that no byte is copied twice
        self._tail_end = 0
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        self._head += data[: self._max_bytes - len(self._head)]
        newest, at = data[-self._max_bytes :], self._tail_end
        fitting, wrapped = newest[: self._max_bytes - at], newest[self._max_bytes - at :]
        self._tail[at : at + len(fitting)] = fitting
        self._tail[: len(wrapped)] = wrapped
        self._tail_end = (at + len(newest)) % self._max_bytes

    def text(self) -> str:
        """Return at most `max_bytes` of the stream, and a note in place of the rest."""
        start = self._head.decode(errors="replace")
        end = (self._tail[self._tail_end :] + self._tail[: self._tail_end]).decode(errors="replace")
        if self._total <= self._max_bytes and len(start.encode()) <= self._max_bytes:
            return start
        note = f"[Cut from {self._total} bytes. To see the middle, redirect the output to a file and read or grep it.]"
        third = self._max_bytes // 3  # errors and summaries come last, so the end gets more
        return f"{head(start, third)}\n{note}\n{tail(end, 2 * third)}"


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
        """Relay output while the block runs, and what is left when it ends."""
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
