"""The store, on any engine."""

import os
import re
import time
from collections.abc import Callable, Sequence
lazy import hashlib

from anyio import to_thread

from acp_runtime.base.errors import Failure
from acp_runtime.ports.store import Listing, NewSession, Row, SessionHead, UnknownSession
from acp_runtime.store import delete
from acp_runtime.store.engine import INSERT_EVENT, Append, Engine, Sql
from acp_runtime.store.segments import END, Segment, Segments, find_segments, read_page, through

MAX_NAME = 256
_INDEXED_CHARACTERS = 100_000
_HEADS_PER_QUERY = 500


def is_name(text: str) -> bool:
    """Return whether every engine can hold this text in an index."""
    return 0 < len(text) <= MAX_NAME and "\0" not in text


def require_name(text: str, of: str) -> str:
    if not is_name(text):
        raise Failure("invalid_input", f"{of} must have 1 to {MAX_NAME} characters, none of them NUL")
    return text


def storable(title: str | None) -> str | None:
    return title and title.replace("\0", "\ufffd")  # PostgreSQL's text has no NUL


def place_of(cwd: str) -> bytes:
    """Return the real path that all of a directory's names share. It is bytes, since it may not be valid text."""
    return os.fsencode(os.path.realpath(cwd.replace("\0", "")))


def session_exists(session_id: str) -> Failure:
    return Failure("session_exists", f"session {session_id!r} already exists")


class SqlStore:
    """The `Store` and the `Archive` of one tenant."""

    def __init__(self, engine: Engine, tenant: str, on_deleted: Callable[[str], None] = lambda _: None) -> None:
        self.on_deleted = on_deleted  # erases, in a thread, what is kept of a session outside the store
        self.engine, self.tenant = engine, require_name(tenant, "a tenant's name")

    async def create(self, session: NewSession, bodies: Sequence[bytes]) -> SqlSession:
        require_name(session.id, "a session's id")
        now = _now()

        async def insert(sql: Sql) -> SqlSession:
            if session.parent:
                await self.pin(sql, session.parent)
            shared = through((await self.pin(sql, session.base[0])).segments, session.base[1]) if session.base else ()
            base, base_seq = shared[-1] if shared else (None, 0)
            # A row with this exact timestamp is from an earlier attempt of this call, whose response was lost.
            rows = await sql.query(
                """INSERT INTO sessions (tenant, id, cwd, title, parent, base, base_seq, last_seq, updated_at, place)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
                ON CONFLICT (tenant, id) DO UPDATE SET updated_at = $9 WHERE sessions.updated_at = $9
                RETURNING number""",
                *(self.tenant, session.id, session.cwd, storable(session.title), session.parent),
                *(base, base_seq, base_seq + len(bodies), now, place_of(session.cwd)),
            )
            if not rows:
                raise session_exists(session.id)
            [(number,)] = rows
            await sql.for_each(INSERT_EVENT, Append(self.tenant, number, base_seq, now, bodies, ()).events)
            return SqlSession(self, session.id, session.parent, (*shared, Segment(number, END)))

        return await self._current().transaction(insert)

    async def open(self, session_id: str) -> SqlSession:
        return await self._find(self._current(), session_id)

    async def pin(self, sql: Sql, session_id: str) -> SqlSession:
        """Open a session, and keep it from being deleted until the transaction ends."""
        return await self._find(sql, session_id, " FOR UPDATE")

    async def ids_starting(self, prefix: str, limit: int) -> Sequence[str]:
        statement = "SELECT id FROM sessions WHERE tenant = $1 AND id >= $2 ORDER BY id LIMIT $3"
        rows = await self._current().query(statement, self.tenant, prefix, limit) if is_name(prefix) else ()
        return [session_id for (session_id,) in rows if session_id.startswith(prefix)]

    async def heads(self, session_ids: Sequence[str]) -> dict[str, SessionHead]:
        seen: dict[str, SessionHead] = {}
        for start in range(0, len(session_ids), _HEADS_PER_QUERY):
            some = session_ids[start : start + _HEADS_PER_QUERY]
            rows = await self.engine.query(
                f"""SELECT id, last_seq, EXISTS (SELECT 1 FROM inbox WHERE session = sessions.number) FROM sessions
                WHERE tenant = $1 AND id IN ({", ".join(f"${at + 2}" for at in range(len(some)))})""",
                *(self.tenant, *some),
            )
            seen |= {session_id: SessionHead(last_seq, bool(has_items)) for session_id, last_seq, has_items in rows}
        return seen

    async def with_item(self, item: str) -> Sequence[str]:
        rows = await self._current().query(
            """SELECT id FROM inbox JOIN sessions ON sessions.number = inbox.session
            WHERE sessions.tenant = $1 AND item = $2 AND id IS NOT NULL ORDER BY inbox.number""",
            *(self.tenant, item),
        )
        return [session_id for (session_id,) in rows]

    async def list(self, cwd: str | None, before: tuple[int, str] | None, limit: int) -> list[Listing]:
        updated_at, session_id = before or (END, "")
        rows = await self._current().query(
            """SELECT id, coalesce($2, cwd), title, updated_at FROM sessions
            WHERE tenant = $1 AND parent IS NULL AND id IS NOT NULL
            AND (cwd = coalesce($2, cwd) OR place = $6) AND (updated_at, id) < ($3, $4)
            ORDER BY updated_at DESC, id DESC LIMIT $5""",
            *(self.tenant, cwd, updated_at, storable(session_id), limit, place_of(cwd) if cwd else None),
        )
        return [Listing(*row) for row in rows]

    async def put(self, shelf: str, text: str, body: bytes) -> None:
        digest = hashlib.sha256(b"%b\0%b" % (shelf.encode(), body)).digest()
        await self._current().insert(
            "INSERT INTO archive (tenant, digest, shelf, words, body) VALUES ($1, $2, $3, $4, $5) "
            "ON CONFLICT DO NOTHING",
            *(self.tenant, digest, shelf, _words(text), body),
        )

    async def search(self, shelf: str, words: Sequence[str], limit: int) -> Sequence[bytes]:
        plain = _words(" ".join(words)).split()
        return await self.engine.search(self.tenant, shelf, plain, limit) if plain else []

    def _current(self) -> Engine:
        """Switch to the database file that is there now. Open sessions keep the one that they came from."""
        self.engine = self.engine.current()
        return self.engine

    async def _find(self, sql: Engine | Sql, session_id: str, lock: str = "") -> SqlSession:
        statement = f"SELECT parent, number, base, base_seq FROM sessions WHERE tenant = $1 AND id = $2{lock}"
        if not (is_name(session_id) and (rows := await sql.query(statement, self.tenant, session_id))):
            raise UnknownSession(session_id)
        [(parent, *origin)] = rows
        return SqlSession(self, session_id, parent, await find_segments(sql, *origin))


class SqlSession:
    """One stored session. Only its tenant's store hands it out, so its number is enough to keep tenants apart."""

    def __init__(self, store: SqlStore, session_id: str, parent: str | None, segments: Segments) -> None:
        self.id, self.parent, self.segments = session_id, parent, segments
        self.number, self.inherited = segments[-1].session, segments[-2].last if len(segments) > 1 else 0
        self.store, self._engine = store, store.engine
        self.store_name = store.engine.name
        self._leased = False

    async def acquire(self) -> None:
        if not await self._engine.acquire(self.number):
            raise self._busy()
        self._leased = True

    async def release(self) -> None:
        if self._leased:
            self._leased = False
            await self._engine.release(self.number)

    async def read(self, after: int) -> list[Row]:
        if rows := await read_page(self._engine, self.segments, after):
            return rows
        return [
            Row(seq, append.at, body)
            for append in self._engine.deferred(self.number)
            for seq, body in enumerate(append.bodies, append.after + 1)
            if seq > after
        ]

    async def append(
        self, after: int, bodies: Sequence[bytes], consumed: Sequence[str], may_defer: Callable[[], bool] | None = None
    ) -> None:
        append = Append(self.store.tenant, self.number, after, _now(), bodies, consumed)
        if not (self._leased and await self._engine.append(append, may_defer)):
            await self._require_alive()
            raise self._busy()

    async def set_title(self, title: str | None) -> None:
        await self._engine.set_title(self.number, storable(title))

    async def set_cwd(self, cwd: str) -> None:
        statement = "UPDATE sessions SET cwd = $2, place = $3 WHERE number = $1 AND id IS NOT NULL"
        await self._engine.query(statement, self.number, cwd, place_of(cwd))

    async def post(self, item: str, body: bytes) -> None:
        await self._add("inbox (tenant, session, item, body) SELECT tenant, number, $2, $3", item, body)

    async def inbox_ids(self) -> list[str]:
        rows = await self._engine.query("SELECT item FROM inbox WHERE session = $1 ORDER BY number", self.number)
        consumed = self._consumed()
        return [item for (item,) in rows if item not in consumed]

    async def inbox(self) -> list[bytes]:
        rows = await self._engine.query("SELECT item, body FROM inbox WHERE session = $1 ORDER BY number", self.number)
        consumed = self._consumed()
        return [body for item, body in rows if item not in consumed]

    async def put_artifact(self, name: str, body: bytes) -> None:
        values = "SELECT tenant, number, last_seq + 1, $2, $3"
        await self._add(f"artifacts (tenant, session, seq, name, body) {values}", name, body)

    async def artifact(self, name: str) -> bytes | None:
        statement = "SELECT body FROM artifacts WHERE session = $1 AND seq <= $2 AND name = $3"
        for segment in self.segments if is_name(name) else ():
            if rows := await self._engine.query(statement, *segment, name):
                return bytes(rows[0][0])
        return None

    async def delete(self) -> bool:
        await self.acquire()
        try:
            await delete.unlist(self._engine, self.number)
        finally:
            await self.release()
        await to_thread.run_sync(self.store.on_deleted, self.id)
        return await delete.sweep(self._engine, self.store.tenant)

    def _consumed(self) -> set[str]:
        """Return the inbox items that deferred appends are going to remove."""
        return {item for append in self._engine.deferred(self.number) for item in append.consumed}

    async def _add(self, what: str, name: str, body: bytes) -> None:
        """Insert a row for this session, unless it exists. The lock keeps a concurrent deletion from missing it."""
        alive = "FROM sessions WHERE number = $1 AND id IS NOT NULL FOR UPDATE"
        statement = f"INSERT INTO {what} {alive} ON CONFLICT DO NOTHING"
        if not await self._engine.insert(statement, self.number, name, body):
            await self._require_alive()

    async def _require_alive(self) -> None:
        if not await self._engine.query("SELECT 1 FROM sessions WHERE number = $1 AND id IS NOT NULL", self.number):
            raise UnknownSession(self.id, "was deleted")

    def _busy(self) -> Failure:
        return Failure("session_busy", f"session {self.id} is in use by another process; try again when it is idle")


def _now() -> int:
    return time.time_ns() // 1000


def _words(text: str) -> str:
    """Return a text's words, split here so that the engines agree on what a word is."""
    return " ".join(re.findall(r"[^\W_]+", text[:_INDEXED_CHARACTERS].lower()))
