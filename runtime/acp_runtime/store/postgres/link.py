"""A process's one connection to the database, with the leases that live on it, kept up through outages.

A lease is an advisory lock of the connection that also carries the writes. So no write can outlive its lease.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
import psycopg
from psycopg import errors
from psycopg.types.array import ListBinaryDumper

from acp_runtime.base.errors import Failure
from acp_runtime.store.engine import Sql, Work
from acp_runtime.store.postgres import setup
from acp_runtime.store.postgres.address import Address

_DEFAULTS = {"connect_timeout": 5, "application_name": "acp-server"}
_REMEDY = ". Check that PostgreSQL is running, and that the URL, user and password are right"
_RETRY_SECONDS = 0.1


class Timeouts(NamedTuple):
    silence_s: float = 15  # either end drops the connection after this long without traffic
    outage_s: float = 30  # how long calls wait for a database that went down to come back


class _Connection:
    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self.raw = connection
        connection.adapters.register_dumper(list, ListBinaryDumper)  # as text, a list of events is twice the size

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        cursor = psycopg.AsyncRawCursor(self.raw)
        await cursor.execute(statement, arguments, binary=True)
        return [] if cursor.rownumber is None else await cursor.fetchall()

    async def for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        await psycopg.AsyncRawCursor(self.raw).executemany(statement, rows)


class Link:
    def __init__(self, address: Address, timeouts: Timeouts, clock: Callable[[], float] = anyio.current_time) -> None:
        self._address, self.timeouts, self._now = address, timeouts, clock
        self.name = address.name
        self._connection: _Connection | None = None
        self._backend: tuple[object, ...] | None = None  # the server's process for our latest connection
        self._lock = anyio.Lock(fast_acquire=True)
        self._heartbeat = anyio.CancelScope()
        self._down_since, self._failed_at = math.inf, -math.inf
        self._claimed: set[int] = set()  # acquired and not released, though perhaps lost
        self.held: set[int] = set()

    async def run[T](self, work: Work[T]) -> T:
        """Run `work`, retrying while the database is down. It can be cancelled before an attempt, never during one."""
        deadline = self._now() + self.timeouts.outage_s
        async with self._lock:
            cause = "it is too slow to answer"
            while self._now() < deadline:
                try:
                    return await self._attempt(work)
                except TimeoutError:
                    cause = f"it gave no answer in {self.timeouts.silence_s:g} s"
                except psycopg.Error as error:
                    if self._connection and not isinstance(error, errors.DeadlockDetected):
                        raise self._address.failure(error.diag.message_primary or error) from None
                    cause = str(error)
                if self._backend is None or self._now() > self._down_since + self.timeouts.outage_s:
                    break  # a wrong address, or an outage that has already been waited for
                await anyio.sleep(_RETRY_SECONDS)
            raise self._address.failure(cause, _REMEDY)

    async def acquire(self, lease: int) -> bool:
        async def lock(sql: Sql) -> bool:
            if lease in self._claimed or not await _try_lock(sql, [lease]):
                return False
            self._claimed.add(lease)
            self.held.add(lease)
            return True

        return await self.run(lock)

    async def release(self, lease: int) -> None:
        """Release a lease. This never fails or reconnects, since a lock is freed with its connection anyway."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                locked = lease in self.held
                self._claimed.discard(lease)
                self.held.discard(lease)
                if locked and self._connection:
                    try:
                        await self._attempt(lambda sql: sql.query("SELECT pg_advisory_unlock($1)", setup.LOCKS + lease))
                    except psycopg.Error, TimeoutError:
                        await self._drop()

    async def keep_alive(self) -> None:
        """Until `aclose`, send heartbeats, and take the leases back promptly after the server restarts."""
        with self._heartbeat:
            while True:
                await anyio.sleep(self.timeouts.silence_s / 15)
                async with self._lock:
                    if self._connection or self.held:
                        with suppress(psycopg.Error, TimeoutError, Failure):  # the next call that matters reports it
                            await self._attempt(lambda sql: sql.query("SELECT 1"))

    async def aclose(self) -> None:
        self._heartbeat.cancel()
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._drop()

    async def _attempt[T](self, work: Work[T]) -> T:
        if self._now() > self._failed_at + self.timeouts.outage_s / 6:
            self._down_since = math.inf  # nothing has been tried for a while, so that outage may be over
        # Shielded, because psycopg closes a connection whose statement is cancelled, and all the leases would go.
        try:
            with anyio.fail_after(self.timeouts.silence_s, shield=True):
                result = await work(self._connection or await self._connect())
        except (psycopg.Error, TimeoutError) as error:
            if isinstance(error, TimeoutError) or self._connection is None or self._connection.raw.closed:
                await self._drop()
                self._failed_at = self._now()
                self._down_since = min(self._down_since, self._failed_at)
            raise
        self._down_since = math.inf
        return result

    async def _connect(self) -> _Connection:
        parameters: dict[str, Any] = _DEFAULTS | self._address.parameters | {"client_encoding": "UTF8"}
        sql = _Connection(await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=1, **parameters))
        try:
            if (encoding := sql.raw.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                remedy = ". Make one with `createdb --encoding UTF8 --template template0`"
                raise self._address.failure(
                    f"the database's encoding is {encoding}, which lacks most characters", remedy
                )
            await setup.configure(sql, self.timeouts.silence_s)
            await self._take_over(sql)
        except BaseException as error:
            lost = sql.raw.closed
            await sql.raw.close()
            if isinstance(error, errors.LockNotAvailable):
                cause = "its upgrade needs tables that another transaction holds, perhaps a backup"
                raise self._address.failure(cause, ". Try again when that has ended") from None
            if isinstance(error, psycopg.Error) and not lost:
                remedy = ". It needs PostgreSQL 14 or later, and a user who may create and use the schema acp_server"
                raise self._address.failure(error.diag.message_primary or error, remedy) from None
            raise
        self._connection = sql
        return sql

    async def _take_over(self, sql: _Connection) -> None:
        """Take over from the connection before this one, which the server may not know to be dead."""
        if self._backend:
            end = "SELECT pg_terminate_backend(pid, 100) FROM pg_stat_activity WHERE pid = $1 AND backend_start = $2"
            while await sql.query(end, *self._backend):
                pass
        await setup.migrate(sql, self._address.name)
        [self._backend] = await sql.query(
            "SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        )
        if self.held:
            self.held = await _try_lock(sql, list(self.held))

    async def _drop(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.raw.close()


async def _try_lock(sql: Sql, leases: list[int]) -> set[int]:
    statement = "SELECT lease FROM unnest($2::bigint[]) AS lease WHERE pg_try_advisory_lock($1 + lease)"
    return {lease for (lease,) in await sql.query(statement, setup.LOCKS, leases)}
