"""Records written into a store, in short transactions that leave room for other processes."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from acp_runtime.failure import Failure
from acp_runtime.store import erasure
from acp_runtime.store.engine import INSERT_EVENT, Sql
from acp_runtime.store.outgoing import Artifact, Record, Waiting
from acp_runtime.store.port import NewSession, Row, UnknownSession
from acp_runtime.store.segments import END, PAGE_BYTES, PAGE_ROWS, Segment, through
from acp_runtime.store.sql import SqlSession, SqlStore, place_of, require_name, session_exists, storable

_INSERTS: dict[type, str] = {
    Row: INSERT_EVENT,
    Artifact: "INSERT INTO artifacts (tenant, session, seq, name, body) VALUES ($1, $2, $3, $4, $5) "
    "ON CONFLICT DO NOTHING",
    Waiting: "INSERT INTO inbox (tenant, session, item, body, copied) VALUES ($1, $2, $3, $4, TRUE) "
    "ON CONFLICT DO NOTHING",
}
_STAGING_LEASES = range(2**47, 2**48)  # beyond the number of any session


class Writer:
    """Adds to a session that is staged, or whose lease the caller holds."""

    def __init__(self, stored: SqlSession, last_seq: int, updated_at: int) -> None:
        self.stored, self.last_seq = stored, last_seq
        self._written, self._updated_at = last_seq, updated_at
        self._batch: list[Record] = []
        self._bytes = 0

    async def add(self, record: Record) -> None:
        if isinstance(record, Row):
            self.last_seq = record.seq
        self._batch.append(record)
        self._bytes += len(record.body)
        if len(self._batch) >= PAGE_ROWS or self._bytes >= PAGE_BYTES:
            await self.flush()

    async def flush(self) -> None:
        await self.stored.store.engine.background(self._write)
        self._written, self._batch, self._bytes = self.last_seq, [], 0

    async def forget_copied_inbox(self) -> None:
        await self.stored.store.engine.query("DELETE FROM inbox WHERE session = $1 AND copied", self.stored.number)

    async def _write(self, sql: Sql) -> None:
        tenant, number = self.stored.store.tenant, self.stored.number
        if not await sql.query(
            """UPDATE sessions SET last_seq = $3, updated_at = $4
            WHERE number = $1 AND last_seq IN ($2, $3) AND (id IS NOT NULL OR staged IS NOT NULL) RETURNING 1""",
            *(number, self._written, self.last_seq, self._updated_at),
        ):
            raise _interfered(self.stored.id)
        for kind, statement in _INSERTS.items():
            if rows := [(tenant, number, *record) for record in self._batch if type(record) is kind]:
                await sql.for_each(statement, rows)


class Staging:
    """New sessions, which nobody sees until they are published together."""

    def __init__(self, store: SqlStore, lease: int) -> None:
        self._store, self._lease = store, lease
        self._staged: dict[str, tuple[NewSession, SqlSession]] = {}

    async def begin(self, head: NewSession, updated_at: int) -> Writer:
        """Its parent and its base are in the store, or staged and flushed."""
        require_name(head.id, "a session's id")

        async def insert(sql: Sql) -> SqlSession:
            await self._require_free(sql, head.id)
            shared: tuple[Segment, ...] = ()
            if head.base:
                source, seq = head.base
                base = self._staged[source][1] if source in self._staged else await self._store.pin(sql, source)
                shared = through(base.segments, seq)
            [(number,)] = await sql.query(
                """INSERT INTO sessions (tenant, cwd, base, base_seq, last_seq, updated_at, staged)
                VALUES ($1, '', $2, $3, $3, $4, $5) RETURNING number""",
                *(self._store.tenant, *(shared[-1] if shared else (None, 0)), updated_at, self._lease),
            )
            return SqlSession(self._store, head.id, head.parent, (*shared, Segment(number, END)))

        stored = await self._store.engine.transaction(insert)
        self._staged[head.id] = head, stored
        return Writer(stored, head.base[1] if head.base else 0, updated_at)

    async def publish(self) -> None:
        async def name(sql: Sql) -> None:
            for head, stored in self._staged.values():
                if head.parent and head.parent not in self._staged:
                    await self._store.pin(sql, head.parent)
                if not await sql.query(
                    """UPDATE sessions SET id = $3, cwd = $4, title = $5, parent = $6, place = $8, staged = NULL
                    WHERE number = $1 AND (staged = $2 OR id = $3)
                    AND NOT EXISTS (SELECT 1 FROM sessions WHERE tenant = $7 AND id = $3 AND number <> $1)
                    RETURNING 1""",
                    *(stored.number, self._lease, head.id, storable(head.cwd), storable(head.title), head.parent),
                    *(self._store.tenant, place_of(head.cwd)),
                ):
                    await self._require_free(sql, head.id)
                    raise _interfered(head.id)

        await self._store.engine.transaction(name)

    async def _require_free(self, sql: Sql, session_id: str) -> None:
        with suppress(UnknownSession):
            await self._store.pin(sql, session_id)
            raise session_exists(session_id)


@asynccontextmanager
async def staging(store: SqlStore) -> AsyncIterator[Staging]:
    """All that the block stages is published when it ends, or erased if it fails."""
    lease = random.SystemRandom().choice(_STAGING_LEASES)
    while not await store.engine.acquire(lease):
        lease = random.SystemRandom().choice(_STAGING_LEASES)
    try:
        try:
            yield (staged := Staging(store, lease))
            await staged.publish()
        finally:
            await store.engine.release(lease)
    except BaseException:
        with anyio.CancelScope(shield=True), suppress(Failure):  # what is left goes with the next sweep
            await erasure.sweep(store.engine, store.tenant)
        raise


def _interfered(session_id: str) -> Failure:
    return Failure("session_busy", f"another process changed session {session_id!r} while it was written; try again")
