"""The embedded engine: an SQLite file that many processes share and only its owner can read.

Statements run on the event loop, since a commit to the write-ahead log takes less time than a hand-over to a thread.
So a transaction never suspends, and no task can step into another's.
"""

import os
import sqlite3
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import anyio

from acp_runtime.failure import Failure
from acp_runtime.store import schema
from acp_runtime.store.engine import ADVANCE_LOG, INSERT_EVENT, Append, T, Work
from acp_runtime.store.leases import Leases

_BUSY_SECONDS = 10
_DIALECT = schema.Dialect(
    counter="INTEGER PRIMARY KEY AUTOINCREMENT",
    blob="BLOB",
    bytewise="BINARY",
    text_index=(
        "CREATE VIRTUAL TABLE archive_index USING fts5(words, content='', tokenize=porter)",
        """CREATE TRIGGER archive_indexing AFTER INSERT ON archive
        BEGIN INSERT INTO archive_index (rowid, words) VALUES (new.number, new.words); END""",
    ),
)


@cache
def _translate(statement: str) -> str:
    return statement.replace("$", "?").replace(" FOR UPDATE", "")  # a transaction locks the whole file


class _Explained:
    """Turns the faults of the block into `store_failed`. It is on every call's path, so it is no generator."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, sqlite3.Error | OSError):
            raise Failure("store_failed", f"the session store {self._path} cannot be used: {error}") from error


class SqliteEngine:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "sessions.db")
        self._explained = _Explained(self._path)
        with self._explained:
            os.makedirs(folder, 0o700, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))  # the WAL's files copy this mode
            self._connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare()
                self._leases = Leases(os.path.join(folder, "leases"))
            except BaseException:
                self._connection.close()
                raise

    async def query(self, statement: str, *arguments: object) -> list[Any]:
        with self._explained:
            return self._connection.execute(_translate(statement), arguments).fetchall()

    async def insert(self, statement: str, *arguments: object) -> bool:
        with self._explained:  # with RETURNING, a large body would first be copied to a temporary table
            return self._connection.execute(_translate(statement), arguments).rowcount > 0

    async def for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        with self._explained:
            self._connection.executemany(_translate(statement), rows)

    async def transaction(self, work: Work[T]) -> T:
        with self._explained, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            return await work(self)

    async def background(self, work: Work[T]) -> T:
        began = time.monotonic()
        result = await self.transaction(work)
        await anyio.sleep(time.monotonic() - began)  # other processes poll for the lock, so they must find it free
        return result

    async def acquire(self, lease: int) -> bool:
        with self._explained:
            return self._leases.acquire(lease)

    async def release(self, lease: int) -> None:
        self._leases.release(lease)

    async def append(self, append: Append) -> bool:
        if append.session not in self._leases.held:
            return False
        with self._explained, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute(_translate(ADVANCE_LOG), append.advance).rowcount:
                return False
            connection.executemany(_translate(INSERT_EVENT), append.events)
            for item in append.consumed:
                connection.execute("DELETE FROM inbox WHERE session = ? AND item = ?", (append.session, item))
        return True

    async def search(self, tenant: str, shelf: str, words: Sequence[str], limit: int) -> list[bytes]:
        rows = await self.query(
            """SELECT body FROM archive_index JOIN archive ON number = archive_index.rowid
            WHERE archive_index MATCH $1 AND tenant = $2 AND shelf = $3 ORDER BY rank, number DESC LIMIT $4""",
            *(" OR ".join(f'"{word}"' for word in words), tenant, shelf, limit),
        )
        return [body for (body,) in rows]

    async def scrub(self) -> None:
        await self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._connection.close()
        self._leases.close()

    def _prepare(self) -> None:
        # NORMAL keeps every commit through a crash of the process, and the file sound through a loss of power.
        for pragma in ("synchronous = NORMAL", "secure_delete = ON"):
            self._connection.execute(f"PRAGMA {pragma}")
        [(version,)] = self._connection.execute("PRAGMA user_version")
        outdated = schema.is_outdated(self._path, version)
        self._enable_wal()  # each time, since a backup comes back without it
        if outdated:
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in (*self._upgrade(), f"PRAGMA user_version = {schema.FORMAT_VERSION}"):
                    connection.execute(statement)

    def _upgrade(self) -> list[str]:
        [(version,)] = self._connection.execute("PRAGMA user_version")
        return schema.upgrade(self._path, version, _DIALECT)

    def _enable_wal(self) -> None:
        # When processes race to switch a new file, SQLite refuses the losers at once, whatever the timeout.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
