"""Moving stored sessions: to a file, from a file, and from one store to another."""

import os
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO

from msgspec import Struct

from acp_runtime.base.errors import Failure
from acp_runtime.base.files import create_private
from acp_runtime.ports.store import require_root
from acp_runtime.store.copy import Copier
from acp_runtime.store.export import export_session
from acp_runtime.store.importing import Defaults, import_session
from acp_server.app.assembly import Assembly


class CopyReport(Struct, frozen=True):
    """How many sessions and subagents had each outcome, and how many memories and experiences were copied."""

    new: int = 0
    extended: int = 0
    unchanged: int = 0
    failed: int = 0
    memories: int = 0


async def export_to(assembly: Assembly, session_id: str, target: str | BinaryIO) -> None:
    """Write a session and its subagents to a stream, or to a new private file, which is removed if that fails."""
    store = assembly.open_store()
    require_root(await store.open(session_id))
    if not isinstance(target, str):
        await export_session(store, session_id, target)
        return
    with create_private(target) as file:
        try:
            await export_session(store, session_id, file)
            file.flush()
        except BaseException:
            os.unlink(target)
            raise


async def import_from(assembly: Assembly, file: BinaryIO, name: str) -> tuple[str, list[str]]:
    """Add an exported session under this user's mode and limits. Return its id, and notices of what was changed."""

    def defaults_for(cwd: str) -> Defaults:
        settings = assembly.settings_for(cwd) if os.path.isdir(cwd) else assembly.settings
        return Defaults(settings.mode, settings.limits)

    report = await import_session(assembly.open_store(), file, name, defaults_for)
    return report.session_id, list(report.notices)


async def copy_store(
    assembly: Assembly, source: str | None, target: str | None, on_failure: Callable[[str, Failure], None]
) -> CopyReport:
    """Copy sessions and memory between the stores at two URLs, where None is the embedded store."""
    copier = Copier(assembly.open_store_at(source), assembly.open_store_at(target))
    counts = Counter[str]()
    async for session_id, outcome in copier.sessions():
        if isinstance(outcome, Failure):
            on_failure(session_id, outcome)
        counts["failed" if isinstance(outcome, Failure) else outcome] += 1
    return CopyReport(**counts, memories=await copier.archive())
