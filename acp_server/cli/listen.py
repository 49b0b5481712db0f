"""`acp-server listen`: serve ACP and SDK clients over WebSocket, until a signal ends it."""

import sys
from argparse import Namespace

import anyio

from acp_runtime import Failure, system
from acp_server.app.assembly import assemble
from acp_server.settings.sources import Flags
from acp_server.wires.listen.server import Listener, resolve


def listen(arguments: Namespace, flags: Flags) -> int:
    if not 0 <= arguments.port <= 65535:
        raise Failure("invalid_input", "--port must be from 0 to 65535")
    system.run(_listen, flags, arguments.host, arguments.port)
    return 0


async def _listen(flags: Flags, host: str, port: int) -> None:
    async with assemble(flags) as assembly:
        listener, stopped = Listener(assembly, await resolve(host), port), anyio.Event()
        assembly.tasks.start_soon(system.on_signal, stopped.set)
        async with listener.serving() as url:
            if listener.tokens.stored_at:
                print(f"Clients need the token in {listener.tokens.stored_at}", file=sys.stderr)
            print(url, flush=True)
            await stopped.wait()
