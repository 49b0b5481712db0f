"""Serving one client on standard input and output, until it leaves or a signal ends us."""

import logging

import anyio

from acp_protocol.peer import Peer
from acp_protocol.stdio import claim_stdio
from acp_runtime import system
from acp_server import startup
from acp_server.app.assembly import assemble
from acp_server.settings.sources import Flags
from acp_server.wires.connection import Connection

_STARTUP_S = 0.5


def serve(flags: Flags) -> None:
    logging.basicConfig(format="acp-server: %(message)s")
    system.run(_serve, flags)


async def _serve(flags: Flags) -> None:
    with claim_stdio() as stdio:
        peer = Peer(stdio)
        async with assemble(flags) as assembly:

            def stop() -> None:
                assembly.halt()  # first, or a question that the peer drops would count as refused
                peer.stop()

            assembly.tasks.start_soon(_end_startup)
            assembly.tasks.start_soon(system.on_signal, stop)
            await peer.serve(Connection(peer, assembly), assembly.halt)


async def _end_startup() -> None:
    await anyio.sleep(_STARTUP_S)
    startup.end()
