"""Deleting in two steps: a session is hidden at once, and its rows are then erased in batches that block no writer.

A hidden session's rows are its remains. A sweep erases all of a tenant's, including those that a dead process left.
"""

from functools import partial

from acp_runtime.store.engine import Engine, Sql, StoreFull

_BATCH_EVENTS = 1000
_BATCH_BYTES = 1024 * 1024
_SHARED = "SELECT coalesce(max(forks.base_seq), 0) FROM sessions AS forks WHERE forks.base = sessions.number"
_REMAINS = "id IS NULL AND staged IS NULL"
# The newest artifacts belong to the next event, which was never written, so `last_seq` goes up by one.
_ABANDON = "id = NULL, staged = NULL, cwd = '', place = NULL, title = NULL, parent = NULL, last_seq = last_seq + 1"


async def unlist(engine: Engine, root: int) -> None:
    """Hide a session and its subagents, leaving their rows for `sweep`."""
    try:
        await engine.background(partial(_unlist, root=root))
    except StoreFull:
        await engine.make_room()
        await engine.background(partial(_unlist, root=root))


async def _unlist(sql: Sql, root: int) -> None:
    statement = """WITH RECURSIVE tree AS (
        SELECT number, tenant, id FROM sessions WHERE number = $1 AND id IS NOT NULL
        UNION ALL SELECT child.number, child.tenant, child.id
        FROM sessions AS child JOIN tree ON child.tenant = tree.tenant AND child.parent = tree.id
    ) SELECT number FROM sessions WHERE number IN (SELECT number FROM tree) ORDER BY number FOR UPDATE"""
    locked = None
    while (tree := await sql.query(statement, root)) != locked:  # until it is locked, a session can gain a child
        locked = tree
    await sql.for_each(f"UPDATE sessions SET {_ABANDON} WHERE number = $1", tree)
    await sql.for_each("DELETE FROM inbox WHERE session = $1", tree)


async def sweep(engine: Engine, tenant: str) -> bool:
    """Erase all the remains that no fork shares, and all that was staged by an import that has ended.

    Returns False if traces of them are left in the store's files for now.
    """
    nameless = "FROM sessions WHERE tenant = $1 AND id IS NULL"
    for (lease,) in await engine.query(f"SELECT DISTINCT staged {nameless} AND staged IS NOT NULL", tenant):
        if await engine.acquire(lease):
            await engine.release(lease)  # no import takes it a second time
            abandon = f"UPDATE sessions SET {_ABANDON} WHERE tenant = $1 AND id IS NULL AND staged = $2"
            await engine.query(abandon, tenant, lease)

    unshared = f"SELECT number {nameless} AND staged IS NULL AND last_seq > ({_SHARED}) ORDER BY number DESC"
    while remains := await engine.query(unshared, tenant):  # erasing a fork may leave its base unshared
        for (number,) in remains:
            await _erase(engine, number)
    return await engine.scrub()


async def _erase(engine: Engine, number: int) -> None:
    """Erase one session's remains. On a full disk the batches get smaller, since each takes room until it is done."""
    max_events, has_made_room = _BATCH_EVENTS, False
    while True:
        try:
            if not await engine.background(partial(_trim, number=number, max_events=max_events)):
                return
            has_made_room = False
        except StoreFull:
            if has_made_room:
                if max_events == 1:
                    raise
                max_events = max(1, max_events // 4)
            await engine.make_room()
            has_made_room = True


async def _trim(sql: Sql, number: int, max_events: int) -> bool:
    """Erase a batch from the end of a log, and return whether any is left to erase."""
    statement = f"SELECT base_seq, last_seq, ({_SHARED}) FROM sessions WHERE number = $1 AND {_REMAINS} FOR UPDATE"
    if not (rows := await sql.query(statement, number)):
        return False
    [(base_seq, last_seq, shared)] = rows
    kept = await _batch_start(sql, number, max(shared, base_seq, last_seq - max_events))
    for table in ("events", "artifacts"):  # the last batch takes all that is left, at any seq
        await sql.query(f"DELETE FROM {table} WHERE session = $1 AND seq > $2", number, kept if kept > base_seq else 0)
    await sql.query("DELETE FROM inbox WHERE session = $1", number)
    if kept == base_seq:
        await sql.query("DELETE FROM sessions WHERE number = $1", number)
    else:
        await sql.query("UPDATE sessions SET last_seq = $2 WHERE number = $1", number, kept)
    return bool(kept > max(shared, base_seq))


async def _batch_start(sql: Sql, number: int, earliest: int) -> int:
    """Return the event after which a batch begins: `earliest`, or a later one if the rows are large."""
    sizes = """SELECT seq, sum(size) FROM (
        SELECT seq, length(body) AS size FROM events WHERE session = $1 AND seq > $2
        UNION ALL SELECT seq, length(body) FROM artifacts WHERE session = $1 AND seq > $2
    ) AS both_tables GROUP BY seq ORDER BY seq DESC"""
    total = 0
    for seq, size in await sql.query(sizes, number, earliest):
        if total and total + size > _BATCH_BYTES:
            return int(seq)
        total += size
    return earliest
