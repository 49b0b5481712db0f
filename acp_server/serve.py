"""Serving one client on standard input and output, until it leaves or a signal ends us."""

import logging

from acp_protocol.peer import Peer
from acp_protocol.stdio import claim_stdio
from acp_runtime import system
from acp_server.app.assembly import assemble
from acp_server.app.gc_tuning import resume_collection
from acp_server.settings.sources import Flags
from acp_server.wires.connection import Connection


def serve(flags: Flags) -> None:
    logging.basicConfig(format="acp-server: %(message)s")
    system.run(_serve, flags)


async def _serve(flags: Flags) -> None:
    resume_collection()
    with claim_stdio() as stdio:
        peer = Peer(stdio)
        async with assemble(flags) as assembly:

            def stop() -> None:
                assembly.halt()  # first, or a question that the peer drops would count as refused
                peer.stop()

            assembly.tasks.start_soon(system.on_signal, stop)
            await peer.serve(Connection(peer, assembly), assembly.halt)
