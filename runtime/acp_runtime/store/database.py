"""One SQLite database file: opening it, noticing that it is gone, and explaining its errors.

Nothing here waits for a lock. SQLite's busy timeout would sleep on the event loop, so it is off, and callers retry.
"""

import os
import sqlite3
from contextlib import closing, suppress

from acp_runtime.base.errors import Failure
from acp_runtime.store import schema
from acp_runtime.store.engine import StoreFull
from acp_runtime.store.files import ErasureMarks, Leases, Reserve, is_disk_full

_OPENING_LEASE = 0  # sessions are numbered from 1
_MAX_COVERED_LOG_BYTES = 16 * 1024 * 1024  # an outside reader can make the log grow without bound
_LONG_LOG_BYTES = 4 * 1024 * 1024  # as for SQLite's own checkpoints
_FULL_CODES = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE
_DAMAGE_WITHOUT_A_CODE = "unsupported file format", "Could not decode to UTF-8"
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


class Locked(Exception):
    """Another process holds a lock, and a later attempt may succeed."""


def is_locked(error: Exception) -> bool:
    return isinstance(error, Locked) or _code(error) & 0xFF == sqlite3.SQLITE_BUSY


def explain(path: str, error: Exception) -> Failure:
    """Return the failure to report for an error of SQLite or of the file system."""
    if _is_full(error):
        remedy = "Free some space on its disk. `acp-server sessions delete` still works"
        return StoreFull(f"the session store {path} cannot be written: {error}. {remedy}")
    is_corrupt = _code(error) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    if is_corrupt or str(error).startswith(_DAMAGE_WITHOUT_A_CODE):
        return _damaged(path, str(error).partition(" with text")[0])  # without the row's contents
    return Failure("store_failed", f"the session store {path} cannot be used: {error}")


class Database:
    """An open database, in the current format. It keeps using the file that it opened, even if that is replaced."""

    def __init__(self, path: str) -> None:
        self._path, folder = path, os.path.dirname(path)
        os.makedirs(folder, 0o700, exist_ok=True)
        self.leases, self.reserve, self.marks = Leases(folder), Reserve(folder), ErasureMarks(folder)
        try:
            self._create()
            self.connection = self._open_with_room()
        except BaseException:
            self.leases.close()
            raise
        self._file, self._log = _stat(path), _stat(f"{path}-wal")
        self._size = self._file.st_size if self._file else 0
        self.has_shrunk = self.has_long_log = False
        self.reserve.refill()

    def connect(self, *, checkpoints: bool = True) -> sqlite3.Connection:
        """Open another connection, as a thread needs. With `checkpoints`, a commit may wait for the disk."""
        connection = sqlite3.connect(self._path, timeout=0, isolation_level=None)
        try:
            # NORMAL keeps every commit through a crash of the process, and the file sound through a loss of power.
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")
            if not checkpoints:
                connection.execute("PRAGMA wal_autocheckpoint = 0")
        except BaseException:
            connection.close()
            raise
        return connection

    def is_in_place(self) -> bool:
        """Return whether the path still leads to the open files. SQLite would go on writing to removed ones."""
        file, log = _stat(self._path), _stat(f"{self._path}-wal")
        if file is None or not _is_same(file, self._file) or not _is_same(log, self._log):
            return False
        self.has_long_log = log is not None and log.st_size > _LONG_LOG_BYTES
        self.has_shrunk |= file.st_size < self._size
        self._size = file.st_size
        return True

    def verify(self) -> None:
        """Raise if the file has shrunk by being cut off, and not by a VACUUM. It reads the whole file."""
        with closing(self.connect()) as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise _damaged(self._path, "it was truncated")
        self.has_shrunk = False

    def reserve_room(self, connection: sqlite3.Connection, write_bytes: int) -> None:
        """Raise `OSError` unless the disk would still have room to delete what is about to be written."""
        if self.reserve.is_due(write_bytes):
            [(pages,)] = connection.execute("PRAGMA page_count")
            [(page_bytes,)] = connection.execute("PRAGMA page_size")
            only_in_log = max(0, pages * page_bytes - self._size)
            self.reserve.cover(write_bytes, min(only_in_log, _MAX_COVERED_LOG_BYTES))

    def empty_log(self) -> None:
        """Move the write-ahead log into the database and truncate it, or raise `Locked`. It waits for the disk."""
        with closing(self.connect()) as connection:
            # Passive checkpoints do the bulk without keeping writers out. The second takes what came during the first.
            for mode in ("PASSIVE", "PASSIVE", "TRUNCATE"):
                [(busy, frames, moved)] = connection.execute(f"PRAGMA wal_checkpoint({mode})")
                if busy or moved < frames:
                    raise Locked("another process is reading it")
        self.has_long_log = False

    def close(self) -> None:
        log = _stat(f"{self._path}-wal")
        if not self.is_in_place() and (log is None or _is_same(log, self._log)):
            # The log must go with its own database: a file that was put in its place would be corrupted by it.
            with suppress(sqlite3.Error):
                self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with suppress(OSError):
                self._remove_log()
        self.connection.close()
        if not os.path.exists(f"{self._path}-wal"):  # this was the last connection
            self.reserve.trim()
        self.leases.close()

    def _create(self) -> None:
        """Make the file, private to the user, unless it exists. The log's files copy its mode."""
        if os.path.exists(self._path):
            return
        if not self.leases.acquire(_OPENING_LEASE):
            raise Locked("another process is creating it")
        try:
            if not os.path.exists(self._path):
                self._remove_log()  # that of a database that was moved away, which other processes may still have open
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        finally:
            self.leases.release(_OPENING_LEASE)

    def _remove_log(self) -> None:
        for suffix in ("-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.unlink(self._path + suffix)

    def _open_with_room(self) -> sqlite3.Connection:
        try:
            return self._open()
        except sqlite3.Error as error:
            if not _is_full(error):
                raise
        self.reserve.release_a_little()
        return self._open()

    def _open(self) -> sqlite3.Connection:
        connection = self.connect(checkpoints=False)
        try:
            is_outdated = schema.is_outdated(self._path, _format(connection))
            connection.execute("PRAGMA journal_mode = WAL")  # each time, since a backup comes back without it
            if is_outdated:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    for statement in schema.upgrade(self._path, _format(connection), _DIALECT):
                        connection.execute(statement)
                    connection.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
            _format(connection)  # the log's file exists from the first read on
        except BaseException:
            connection.close()
            raise
        return connection


def _format(connection: sqlite3.Connection) -> int:
    [(version,)] = connection.execute("PRAGMA user_version")
    return int(version)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _is_full(error: Exception) -> bool:
    return is_disk_full(error) if isinstance(error, OSError) else _code(error) in _FULL_CODES


def _damaged(path: str, cause: str) -> Failure:
    remedy = f"Move the folder {os.path.dirname(path)} away to start an empty store, or put a backup of it in its place"
    return Failure("store_failed", f"the session store {path} is damaged: {cause}. {remedy}")


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _is_same(first: os.stat_result | None, second: os.stat_result | None) -> bool:
    return os.path.samestat(first, second) if first and second else first is second
