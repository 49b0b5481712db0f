"""`acp-server worker`: run the subagents that sessions hand to Temporal, until a signal ends it."""

import logging
import sys
from argparse import Namespace

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_server.app.assembly import Assembly, assemble
from acp_server.settings.sources import Flags, SettingsError
from acp_server.subagents.temporal.connection import connect
lazy from acp_server.worker.turns import TurnWorker


def worker(arguments: Namespace, flags: Flags) -> int:
    if arguments.max_active is not None and arguments.max_active < 1:
        raise Failure("invalid_input", "--max-active must be at least 1")
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # we say why a turn failed, without a traceback
    system.run(_run, flags, arguments.max_active)
    return 0


async def _run(flags: Flags, max_active: int | None) -> None:
    async with assemble(flags) as assembly:
        await _serve(assembly, max_active or assembly.settings.config.subagents.max_active)


async def _serve(assembly: Assembly, max_active: int) -> None:
    settings = assembly.settings
    if (config := settings.config.subagents.temporal) is None:
        raise SettingsError(settings.folders.config_file, 'a worker needs [subagents.temporal] address = "HOST:PORT"')
    url, store = settings.config.store.url, assembly.open_store()
    await store.list(None, None, 1)  # a worker that cannot reach the store must take no work
    service = await connect(config)
    turns = TurnWorker(config, assembly.settings_owner, store, assembly.tasks, assembly.owned)
    assembly.tasks.start_soon(system.on_signal, turns.stopped.set)
    async with turns.polling(service, max_active):
        where = "" if url else " Its store is the embedded one, which only this machine's sessions share."
        print(f"Working on the queue {config.task_queue!r}, {max_active} at a time.{where}", file=sys.stderr)
        await turns.stopped.wait()
    if turns.obsolete:
        raise turns.obsolete
