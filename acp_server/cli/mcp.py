"""`acp-server mcp`: serve one MCP client on standard input and output, until it leaves or a signal ends us."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import cast

import anyio
from mcp.server.stdio import stdio_server

from acp_protocol.framing import LineSplitter
from acp_protocol.peer import Transport
from acp_protocol.stdio import claim_stdio
from acp_runtime import system
from acp_server.app.assembly import assemble
from acp_server.settings.sources import Flags
from acp_server.wires.mcp.server import TaskServer


class _TextFile:
    """A transport as the file that the MCP library takes. With its own, a signal could not end a read."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def __aiter__(self) -> AsyncIterator[str]:
        splitter = LineSplitter()
        while data := await self._transport.receive():
            for line in filter(None, splitter.feed(data)):
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        with suppress(OSError):  # the client has gone, which the end of its input shows
            await self._transport.send(text.encode())

    async def flush(self) -> None:
        """Nothing is buffered."""


def mcp(_: Namespace, flags: Flags) -> int:
    system.run(_serve, flags)
    return 0


async def _serve(flags: Flags) -> None:
    with claim_stdio() as stdio:
        async with assemble(flags) as assembly:
            server, file = TaskServer(assembly).server, cast(anyio.AsyncFile[str], _TextFile(stdio))
            with anyio.CancelScope() as serving:
                assembly.tasks.start_soon(system.on_signal, serving.cancel)
                async with stdio_server(file, file) as (incoming, outgoing):
                    await server.run(incoming, outgoing, server.create_initialization_options())
