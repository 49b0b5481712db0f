"""Deleting in two steps: sessions vanish at once, and their rows then go in batches that hold up no other writer.

A sweep takes all of a tenant's remains, so it also finishes what a process that died has left.
"""

from functools import partial

from acp_runtime.store.engine import Engine, Sql

_BATCH_EVENTS = 1000
_SHARED = "SELECT coalesce(max(forks.base_seq), 0) FROM sessions AS forks WHERE forks.base = sessions.number"
_REMAINS = "id IS NULL AND staged IS NULL"
# The newest artifacts belong to the event that never came, so remains count one event more.
_ABANDON = "id = NULL, staged = NULL, cwd = '', place = NULL, title = NULL, parent = NULL, last_seq = last_seq + 1"


async def unlist(sql: Sql, root: int) -> None:
    """Turn a session and its subagents into remains."""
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


async def sweep(engine: Engine, tenant: str) -> None:
    """Erase all the remains that no fork shares, and all that was staged by an import that has ended."""
    nameless = "FROM sessions WHERE tenant = $1 AND id IS NULL"
    for (lease,) in await engine.query(f"SELECT DISTINCT staged {nameless} AND staged IS NOT NULL", tenant):
        if await engine.acquire(lease):
            await engine.release(lease)  # no import takes it a second time
            abandon = f"UPDATE sessions SET {_ABANDON} WHERE tenant = $1 AND id IS NULL AND staged = $2"
            await engine.query(abandon, tenant, lease)

    unshared = f"SELECT number {nameless} AND staged IS NULL AND last_seq > ({_SHARED}) ORDER BY number DESC"
    while remains := await engine.query(unshared, tenant):  # erasing a fork may leave its base unshared
        for (number,) in remains:
            while await engine.background(partial(_trim, number=number)):
                pass
    await engine.scrub()


async def _trim(sql: Sql, number: int) -> bool:
    """Erase a batch from the end of a log, and say whether more is to go."""
    statement = f"SELECT base_seq, last_seq, ({_SHARED}) FROM sessions WHERE number = $1 AND {_REMAINS} FOR UPDATE"
    if not (rows := await sql.query(statement, number)):
        return False
    [(base_seq, last_seq, shared)] = rows
    kept = max(shared, base_seq, last_seq - _BATCH_EVENTS)
    for table in ("events", "artifacts"):  # with the last batch goes all that is left, wherever a copy has put it
        await sql.query(f"DELETE FROM {table} WHERE session = $1 AND seq > $2", number, kept if kept > base_seq else 0)
    await sql.query("DELETE FROM inbox WHERE session = $1", number)
    if kept == base_seq:
        await sql.query("DELETE FROM sessions WHERE number = $1", number)
    else:
        await sql.query("UPDATE sessions SET last_seq = $2 WHERE number = $1", number, kept)
    return bool(kept > max(shared, base_seq))
