"""The `Engine` on PostgreSQL. Each operation of a turn takes one round trip."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from acp_runtime.store.engine import ADVANCE_LOG, SET_TITLE, Append, Sql, Work
from acp_runtime.store.postgres.link import Link

_APPEND = f"""WITH advanced AS ({ADVANCE_LOG} RETURNING tenant),
    added AS (
        INSERT INTO events (tenant, session, seq, at, body)
        SELECT tenant, $1, $2 + place, $4, body FROM advanced, unnest($5::bytea[]) WITH ORDINALITY AS new (body, place)
    ),
    consumed AS (DELETE FROM inbox USING advanced WHERE session = $1 AND item = ANY ($6::text[]))
    SELECT 1 FROM advanced"""
_LANDED = "SELECT 1 FROM events WHERE session = $1 AND seq = $2 AND at = $3 AND body = $4"


class PostgresEngine:
    def __init__(self, link: Link) -> None:
        self._link, self.name = link, link.name

    def current(self) -> PostgresEngine:
        return self

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        return await self._link.run(lambda sql: sql.query(statement, *arguments))

    async def insert(self, statement: str, *arguments: object) -> bool:
        return bool(await self.query(f"{statement} RETURNING 1", *arguments))

    async def transaction[T](self, work: Work[T]) -> T:
        async def atomically(sql: Sql) -> T:
            await sql.query("BEGIN")
            try:
                result = await work(sql)
            except Exception:
                with suppress(psycopg.Error):  # the connection is lost, and the first error says why
                    await sql.query("ROLLBACK")
                raise
            await sql.query("COMMIT")
            return result

        return await self._link.run(atomically)

    background = transaction  # it locks only its own rows

    async def acquire(self, lease: int) -> bool:
        return await self._link.acquire(lease)

    async def release(self, lease: int) -> None:
        await self._link.release(lease)

    async def append(self, append: Append, may_defer: Callable[[], bool] | None = None) -> bool:
        sent = False

        async def at_most_once(sql: Sql) -> bool:
            nonlocal sent
            # An earlier attempt may have been committed, though its answer never came.
            if sent and await sql.query(_LANDED, append.session, append.after + 1, append.at, append.bodies[0]):
                return True
            if append.session not in self._link.held:
                return False
            sent = bool(append.bodies)
            return bool(await sql.query(_APPEND, *append.advance, list(append.bodies), list(append.consumed)))

        return await self._link.run(at_most_once)

    def deferred(self, session: int) -> Sequence[Append]:
        return ()  # other sessions' writers never lock this one out

    async def set_title(self, session: int, title: str | None) -> None:
        await self.query(SET_TITLE, session, title)

    async def search(self, tenant: str, shelf: str, words: Sequence[str], limit: int) -> list[bytes]:
        rows = await self.query(
            """SELECT body FROM archive, to_tsquery('english', $1) AS wanted
            WHERE stems @@ wanted AND tenant = $2 AND shelf = $3
            ORDER BY ts_rank(stems, wanted) DESC, number DESC LIMIT $4""",
            *(" | ".join(words), tenant, shelf, limit),
        )
        return [body for (body,) in rows]

    async def make_room(self) -> None:
        """Do nothing: the server manages its own disk."""

    async def scrub(self) -> bool:
        return True  # the rest is left to the server's own vacuuming
