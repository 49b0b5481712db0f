"""Standard input and output as a transport that nothing else in the process can reach."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

_READ_BYTES = 64 * 1024  # a pipe holds no more, and a larger buffer is mapped and unmapped for each read


class Descriptors:
    """A transport over two non-blocking descriptors. Each may be a pipe, a socket, a terminal or a file."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    async def receive(self) -> bytes:
        while True:
            try:
                return os.read(self._incoming, _READ_BYTES)
            except BlockingIOError:
                await anyio.wait_readable(self._incoming)
            except OSError:  # a reset socket or a terminal that hung up
                return b""

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._outgoing, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._outgoing)


class BlockingDescriptors(Descriptors):
    """A transport for Windows, whose event loop cannot watch descriptors. Threads wait, and are abandoned at exit."""

    async def receive(self) -> bytes:
        try:
            return await anyio.to_thread.run_sync(os.read, self._incoming, _READ_BYTES, abandon_on_cancel=True)
        except OSError:
            return b""

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await anyio.to_thread.run_sync(os.write, self._outgoing, rest, abandon_on_cancel=True) :]


@contextmanager
def claim_stdio() -> Iterator[Descriptors]:
    """Move the protocol to descriptors that no child inherits.

    From then on stdin is empty and stdout goes to stderr.
    """
    claimed = os.dup(0), os.dup(1)  # on Windows too they are binary, since Python makes them so as it starts
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":
        yield BlockingDescriptors(*claimed)
    else:
        blocking = {descriptor: os.get_blocking(descriptor) for descriptor in claimed}
        for descriptor in claimed:
            os.set_blocking(descriptor, False)
        try:
            yield Descriptors(*claimed)
        finally:
            for descriptor, was_blocking in blocking.items():
                os.set_blocking(descriptor, was_blocking)  # a terminal shares the flag with its shell
