"""The embedded engine: an SQLite file that many processes share and only its owner can read.

A turn's statements run on the event loop, since a commit to the write-ahead log takes less time than a hand-over to a
thread. A transaction never suspends, so no task can step into another's: when the file is locked, the task sleeps and
then tries the whole of it again. Bulk work, large writes and checkpoints run in a thread, on a connection of their own.
"""

import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure
from acp_runtime.store.database import Database, Locked, explain, is_locked
from acp_runtime.store.engine import ADVANCE_LOG, INSERT_EVENT, SET_TITLE, Append, Work

_LOCK_WAIT_S = 10
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.02
_DEFER_AFTER_S = 0.02  # other servers' ordinary commits are waited for
_READER_WAIT_S = 0.5
_LARGE_BYTES = 1024 * 1024
_RETRY_S, _IDLE_POLL_S = 0.05, 2.0
_INSERT_BLANK_EVENT = "INSERT INTO events (tenant, session, seq, at, body) VALUES (?, ?, ?, ?, zeroblob(?))"


@cache
def _translate(statement: str) -> str:
    return statement.replace("$", "?").replace(" FOR UPDATE", "")  # a transaction locks the whole file


class _Statements:
    """The `Sql` of one connection."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        return self._connection.execute(_translate(statement), arguments).fetchall()

    async def for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self._connection.executemany(_translate(statement), rows)


class SqliteEngine:
    """The `Engine` on SQLite.

    It opens its file at first use, and fails permanently once that is removed or replaced.
    """

    def __init__(self, folder: str, tasks: TaskGroup) -> None:
        self.name = os.path.join(folder, "sessions.db")
        self._tasks = tasks
        self._database: Database | None = None
        self._successor: SqliteEngine | None = None
        self._deferred: dict[int, list[Append]] = {}  # by session
        self._deferred_titles: dict[int, str | None] = {}
        self._deferred_releases: set[int] = set()  # a lease is kept until its session's appends are written
        self._upkeep = anyio.CancelScope()
        self._upkeep_needed = anyio.Event()
        self._is_checkpointing = False

    def current(self) -> SqliteEngine:
        self._check_file()
        return self._successor.current() if self._successor else self

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        return await self._run(lambda database: _Statements(database.connection).query(statement, *arguments))

    async def insert(self, statement: str, *arguments: object) -> bool:
        async def attempt(database: Database) -> bool:
            return await self._write(database, sum(len(each) for each in arguments if isinstance(each, bytes)), add)

        def add(connection: sqlite3.Connection) -> bool:
            # With RETURNING, a large body would first be copied to a temporary table.
            return connection.execute(_translate(statement), arguments).rowcount > 0

        return await self._run(attempt)

    async def transaction[T](self, work: Work[T]) -> T:
        async def attempt(database: Database) -> T:
            await self._prepare_to_write(database)
            return await _transact(database.connection, work)

        return await self._run(attempt)

    async def background[T](self, work: Work[T]) -> T:
        async def attempt(database: Database) -> T:
            await self._prepare_to_write(database)
            began = time.monotonic()
            result = await anyio.to_thread.run_sync(_transact_in_thread, database, work)
            with anyio.CancelScope(shield=True):  # other writers poll for the lock, so they must find it free
                await anyio.sleep(min(time.monotonic() - began, 2 * _LONGEST_PAUSE_S))
            return result

        return await self._run(attempt)

    async def acquire(self, lease: int) -> bool:
        async def attempt(database: Database) -> bool:
            if lease in self._deferred_releases:
                self._deferred_releases.remove(lease)
                return True
            return database.leases.acquire(lease)

        self._check_file()
        return await self._run(attempt)

    async def release(self, lease: int) -> None:
        if lease in self._deferred:
            self._deferred_releases.add(lease)
        elif self._database:
            self._database.leases.release(lease)

    async def append(self, append: Append, may_defer: Callable[[], bool] | None = None) -> bool:
        began = time.monotonic()

        async def attempt(database: Database) -> bool:
            if append.session not in database.leases.held:
                return False
            try:
                return await self._write(database, sum(map(len, append.bodies)), partial(_append, append=append))
            except sqlite3.Error as error:
                has_waited = bool(self._deferred) or time.monotonic() - began > _DEFER_AFTER_S
                if not (is_locked(error) and has_waited and may_defer and may_defer()):
                    raise
            self._deferred.setdefault(append.session, []).append(append)
            self._upkeep_needed.set()
            return True

        return await self._run(attempt)

    def deferred(self, session: int) -> Sequence[Append]:
        return self._deferred.get(session, ())

    async def set_title(self, session: int, title: str | None) -> None:
        if session in self._deferred:
            self._deferred_titles[session] = title
        else:
            await self.query(SET_TITLE, session, title)

    async def search(self, tenant: str, shelf: str, words: Sequence[str], limit: int) -> list[bytes]:
        rows = await self.query(
            """SELECT body FROM archive_index JOIN archive ON number = archive_index.rowid
            WHERE archive_index MATCH $1 AND tenant = $2 AND shelf = $3 ORDER BY rank, number DESC LIMIT $4""",
            *(" OR ".join(f'"{word}"' for word in words), tenant, shelf, limit),
        )
        return [body for (body,) in rows]

    async def make_room(self) -> None:
        self._opened().reserve.release()
        with suppress(Failure):  # the reserve's space may be enough by itself
            await self._run(_empty_log, _READER_WAIT_S)

    async def scrub(self) -> bool:
        async def mark(database: Database) -> None:
            with suppress(OSError):  # a disk with no room for an empty file must not stop the attempt
                database.marks.add()

        await self._run(mark)
        try:
            await self._run(_finish_erasures, _READER_WAIT_S)
        except Failure:
            self._upkeep_needed.set()
            return False
        return True

    async def aclose(self) -> None:
        self._upkeep.cancel()
        with anyio.CancelScope(shield=True):
            if self._database:
                with suppress(Failure):  # the next process closes those turns as interrupted
                    await self._run(self._prepare_to_write)
                with suppress(Failure):
                    await self._run(self._catch_up, wait_s=0)
            if self._database:
                self._database.close()
                self._database = None
            if self._successor:
                await self._successor.aclose()

    async def _run[T](self, attempt: Callable[[Database], Awaitable[T]], wait_s: float = _LOCK_WAIT_S) -> T:
        """Try again while the file is locked. It can be cancelled between attempts, and never during one."""
        deadline, pause = time.monotonic() + wait_s, _FIRST_PAUSE_S
        while True:
            try:
                return await attempt(self._database or self._opened())
            except (sqlite3.Error, OSError, Locked) as error:
                if not is_locked(error):
                    raise explain(self.name, error) from error
                if time.monotonic() >= deadline:
                    cause = f"another process has kept it locked for {wait_s:g} s. Let that one go on, or end it"
                    raise Failure("store_failed", f"the session store {self.name} cannot be used: {cause}") from error
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)

    def _opened(self) -> Database:
        if self._successor:
            remedy = "Start a new session. If this one is in the store that is there now, close it and load it again"
            raise Failure(
                "store_failed", f"the session store {self.name} was removed or replaced while in use. {remedy}"
            )
        if self._database is None:
            self._database = Database(self.name)
            self._tasks.start_soon(self._run_upkeep)
        return self._database

    def _check_file(self) -> None:
        """Switch to a new engine if the file is gone. Open sessions cannot follow, since their numbers are per file."""
        if self._database and not self._database.is_in_place():
            self._database.close()
            self._database = None
            self._deferred.clear()
            self._upkeep.cancel()
            self._successor = SqliteEngine(os.path.dirname(self.name), self._tasks)

    async def _write(self, database: Database, size: int, write: Callable[[sqlite3.Connection], bool]) -> bool:
        """Write about `size` bytes in one transaction."""

        def commit(connection: sqlite3.Connection) -> bool:
            database.reserve_room(connection, size)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return write(connection)

        def in_thread() -> bool:
            with closing(database.connect(checkpoints=False)) as connection:
                return commit(connection)

        await self._prepare_to_write(database)
        return commit(database.connection) if size < _LARGE_BYTES else await anyio.to_thread.run_sync(in_thread)

    async def _prepare_to_write(self, database: Database) -> None:
        """Check that a write would last, and write the deferred appends, since it may build on them."""
        self._check_file()
        if self._opened().has_shrunk:
            await anyio.to_thread.run_sync(database.verify)
        if database.has_long_log and not self._is_checkpointing:
            self._is_checkpointing = True
            self._upkeep_needed.set()
        if self._deferred:
            self._write_deferred(database)

    def _write_deferred(self, database: Database) -> None:
        with database.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            for appends in self._deferred.values():
                for append in appends:
                    _append(connection, append)  # it adds nothing if the session was deleted meanwhile
            connection.executemany(_translate(SET_TITLE), self._deferred_titles.items())
        self._deferred.clear()
        self._deferred_titles.clear()
        while self._deferred_releases:
            database.leases.release(self._deferred_releases.pop())

    async def _run_upkeep(self) -> None:
        """Until `aclose`, write deferred appends, finish any process's erasures and keep the write-ahead log short."""
        with self._upkeep:
            while self._database:
                self._upkeep_needed, pause = anyio.Event(), _IDLE_POLL_S
                try:
                    await self._run(self._catch_up, wait_s=0)
                    if self._is_checkpointing:
                        await self._run(_empty_log, _RETRY_S)
                        self._is_checkpointing = False
                except Failure:
                    pause = _RETRY_S if self._deferred else _READER_WAIT_S
                with anyio.move_on_after(pause):
                    await self._upkeep_needed.wait()

    async def _catch_up(self, database: Database) -> None:
        if self._deferred or database.marks.list():
            await self._prepare_to_write(database)
            if database.marks.list():
                await _finish_erasures(database)


def _append(connection: sqlite3.Connection, append: Append) -> bool:
    if not connection.execute(_translate(ADVANCE_LOG), append.advance).rowcount:
        return False
    for event in append.events:
        key, body = event[:-1], event[-1]
        if len(body) < _LARGE_BYTES:
            connection.execute(_translate(INSERT_EVENT), event)
        else:  # as an argument it would be copied twice
            row = connection.execute(_INSERT_BLANK_EVENT, (*key, len(body))).lastrowid
            assert row is not None
            with connection.blobopen("events", "body", row) as blob:
                blob.write(body)
    for item in append.consumed:
        connection.execute("DELETE FROM inbox WHERE session = ? AND item = ?", (append.session, item))
    return True


async def _transact[T](connection: sqlite3.Connection, work: Work[T]) -> T:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return await work(_Statements(connection))


def _transact_in_thread[T](database: Database, work: Work[T]) -> T:
    """Run a transaction without an event loop. It needs none, since `work` awaits only statements."""
    with closing(database.connect()) as connection:
        try:
            _transact(connection, work).send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
    raise AssertionError("a transaction awaited something other than its statements")


async def _empty_log(database: Database) -> None:
    await anyio.to_thread.run_sync(database.empty_log)


async def _finish_erasures(database: Database) -> None:
    marks = database.marks.list()
    await _empty_log(database)
    database.marks.remove(marks)
    database.reserve.refill()
