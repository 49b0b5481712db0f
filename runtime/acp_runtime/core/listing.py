"""The list of a tenant's sessions, a page at a time."""

import anyio.lowlevel

from acp_protocol.values.sessions import SessionList
from acp_runtime.base.errors import Failure
from acp_runtime.core.ceiling import Ceiling
from acp_runtime.log import events
from acp_runtime.log.journal import read_log
from acp_runtime.ports.store import PAGE_SESSIONS, Listing, Store, UnknownSession


async def list_sessions(
    store: Store, cwd: str | None, cursor: str | None, ceiling: Ceiling, *, with_empty: bool
) -> SessionList:
    """Return a page of the sessions in a client's folders, newest first, and the cursor of the next page."""
    before = None if cursor is None else _read_cursor(cursor)
    found: list[Listing] = []
    while len(found) <= PAGE_SESSIONS:
        rows = await store.list(cwd, before, PAGE_SESSIONS + 1)
        covered = (each for each in rows if ceiling.covers(each.cwd))
        found += [each for each in covered if with_empty or each.title or await _has_message(store, each.id)]
        if len(rows) <= PAGE_SESSIONS:
            break
        before = rows[-1].updated_at, rows[-1].id
        await anyio.lowlevel.checkpoint()
    page = found[:PAGE_SESSIONS]
    return SessionList(
        tuple(each.info for each in page),
        f"{page[-1].updated_at}:{page[-1].id}" if len(found) > len(page) else None,
    )


async def _has_message(store: Store, session_id: str) -> bool:
    await anyio.lowlevel.checkpoint()
    try:
        async for _, event in read_log(await store.open(session_id), 0):
            if isinstance(event, events.Said):
                return True
    except Failure as failure:  # a damaged session stays in view, so that it can be deleted
        return not isinstance(failure, UnknownSession)
    return False


def _read_cursor(cursor: str) -> tuple[int, str]:
    time, _, session_id = cursor.partition(":")
    if not (time.isascii() and time.isdigit() and len(time) < 19 and session_id):
        raise Failure("invalid_input", f"{cursor!r} is not a cursor that this server issued")
    return int(time), session_id
