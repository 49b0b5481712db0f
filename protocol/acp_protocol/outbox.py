"""The one ordered writer of a connection.

Messages are taken at once and written in order. Whatever gathers while a write is under way goes out in the next one,
with adjacent pieces of the same text merged. Producers bound the queue by awaiting `drain`.
"""

import math
from collections.abc import Awaitable, Callable, Hashable

import anyio
import msgspec

HIGH_WATER_BYTES = 1024 * 1024

_encode = msgspec.json.Encoder().encode


class Outbox:
    """If more than `limit` bytes are waiting when another message comes, it closes and calls `on_overflow`."""

    def __init__(self, limit: float = math.inf, on_overflow: Callable[[], None] = lambda: None) -> None:
        self._limit, self._on_overflow = limit, on_overflow
        self._lines: list[bytes] = []
        self._size = 0
        self._text: tuple[Hashable, list[str], Callable[[str], object]] | None = None
        self._filled = anyio.Event()
        self._emptied = anyio.Event()
        self._closed = False

    def put(self, message: object) -> None:
        if self._has_room():
            self._seal_text()
            self._add(message)
            self._filled.set()

    def put_text(self, key: Hashable, piece: str, wrap: Callable[[str], object]) -> None:
        """Queue `wrap(piece)`. Unwritten pieces that follow each other under one key are wrapped together."""
        if not self._has_room():
            return
        self._size += len(piece)
        if self._text and self._text[0] == key:
            self._text[1].append(piece)
        else:
            self._seal_text()
            self._text = key, [piece], wrap
            self._filled.set()

    async def drain(self) -> None:
        while self._size > HIGH_WATER_BYTES and not self._closed:
            await self._emptied.wait()

    def close(self) -> None:
        """Stop accepting messages. `write_to` returns once it has written the rest."""
        self._closed = True
        self._filled.set()
        self._emptied.set()

    async def write_to(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        while self._lines or self._text or not self._closed:
            await self._filled.wait()
            await send(self._take())

    def _has_room(self) -> bool:
        if self._size > self._limit and not self._closed:
            self.close()
            self._on_overflow()
        return not self._closed

    def _take(self) -> bytes:
        self._seal_text()
        lines, self._lines, self._size = self._lines, [], 0
        if not self._closed:
            self._emptied.set()
            self._filled, self._emptied = anyio.Event(), anyio.Event()
        return b"".join(lines)

    def _add(self, message: object) -> None:
        line = _encode(message)
        self._lines += line, b"\n"
        self._size += len(line)

    def _seal_text(self) -> None:
        if self._text:
            _, pieces, wrap = self._text
            self._text = None
            self._add(wrap("".join(pieces)))
