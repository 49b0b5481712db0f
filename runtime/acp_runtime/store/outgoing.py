"""Sessions read out of a store as records, for an export or a copy."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from acp_runtime.store.engine import Sql
from acp_runtime.store.port import NewSession, Row, UnknownSession
from acp_runtime.store.segments import PAGE_ROWS, read_page, through
from acp_runtime.store.sql import SqlSession, SqlStore


class Artifact(NamedTuple):
    seq: int  # of the event that it is shared and erased with
    name: str
    body: bytes


class Waiting(NamedTuple):
    item: str
    body: bytes


Record = Row | Artifact | Waiting
Sent = Mapping[int, tuple[str, int]]  # by their numbers, the sessions that the other side has, and through which event


class Snapshot(NamedTuple):
    """A session at one moment. Its log only grows, so the rest can be read later, while the session goes on."""

    stored: SqlSession
    head: NewSession
    updated_at: int
    last_seq: int
    inbox: list[Waiting]

    @property
    def base_seq(self) -> int:
        return self.head.base[1] if self.head.base else 0

    async def events(self, after: int) -> AsyncIterator[Row]:
        segments = through(self.stored.segments, self.last_seq)
        while after < self.last_seq:
            if not (rows := await read_page(self.stored.store.engine, segments, after)):
                raise UnknownSession(self.head.id, f"was deleted, or has lost event {after + 1}")
            for row in rows:
                yield row
            after = rows[-1].seq

    async def artifacts(self) -> AsyncIterator[Artifact]:
        query = self.stored.store.engine.query
        for number, last in through(self.stored.segments, self.last_seq + 1):
            listed = "SELECT seq, name FROM artifacts WHERE session = $1 AND seq > $2 AND seq <= $3"
            for seq, name in sorted(await query(listed, number, self.base_seq, last)):
                for (body,) in await query("SELECT body FROM artifacts WHERE session = $1 AND name = $2", number, name):
                    yield Artifact(seq, name, body)

    async def records(self, after: int) -> AsyncIterator[Record]:
        """The events after that one, and all of its own artifacts and inbox."""
        async for row in self.events(after):
            yield row
        async for artifact in self.artifacts():
            yield artifact
        for waiting in self.inbox:
            yield waiting


async def snapshot(store: SqlStore, session_id: str, sent: Sent) -> Snapshot:
    """A fork goes on sharing with the nearest of its sources that was `sent`, and takes the other events along."""

    async def take(sql: Sql) -> Snapshot:
        stored = await store.pin(sql, session_id)
        about = "SELECT cwd, title, updated_at, last_seq FROM sessions WHERE number = $1"
        [(cwd, title, updated_at, last_seq)] = await sql.query(about, stored.number)
        inbox = await sql.query("SELECT item, body FROM inbox WHERE session = $1 ORDER BY number", stored.number)
        bases = [(sent[number][0], min(last, sent[number][1])) for number, last in stored.segments if number in sent]
        head = NewSession(session_id, cwd, title, stored.parent, bases[-1] if bases else None)
        return Snapshot(stored, head, updated_at, last_seq, [*map(Waiting._make, inbox)])

    return await store.engine.transaction(take)


async def tree(store: SqlStore, root: str) -> AsyncIterator[Snapshot]:
    """A session and then its subagents, each listed after its parent's snapshot, so that none it names is missing."""
    sent: dict[int, tuple[str, int]] = {}
    ids = [root]
    for session_id in ids:
        taken = await snapshot(store, session_id, sent)
        if taken.head.base and taken.base_seq < taken.stored.inherited:  # forked since its parent's snapshot
            continue
        yield taken
        sent[taken.stored.number] = session_id, taken.last_seq
        children = "SELECT id FROM sessions WHERE tenant = $1 AND parent = $2 ORDER BY number"
        ids += [child for (child,) in await store.engine.query(children, store.tenant, session_id)]


async def all_ids(store: SqlStore) -> list[str]:
    """Oldest first, so parents and sources come before their subagents and forks."""
    statement = "SELECT id FROM sessions WHERE tenant = $1 AND id IS NOT NULL ORDER BY number"
    return [session_id for (session_id,) in await store.engine.query(statement, store.tenant)]


async def archived(store: SqlStore) -> AsyncIterator[tuple[str, str, bytes]]:
    """The shelf, text and body of everything in the archive."""
    page = "SELECT number, shelf, words, body FROM archive WHERE tenant = $1 AND number > $2 ORDER BY number LIMIT $3"
    number = 0
    while rows := await store.engine.query(page, store.tenant, number, PAGE_ROWS):
        for _, shelf, words, body in rows:
            yield shelf, words, body
        number = rows[-1][0]
