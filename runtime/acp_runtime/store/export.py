"""The export format, and reading sessions out of a store for an export or a copy.

An export is JSON Lines. After the `export` line come a session and then its subagents, each as a `session` line
followed by its events, artifacts and inbox. The `end` line counts the lines before it, so that a lost line is noticed.
"""

from collections.abc import AsyncIterator, Mapping
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from msgspec import Meta, Raw

from acp_protocol.values.base import Value
from acp_runtime.ports.store import NewSession, UnknownSession
from acp_runtime.store.engine import Sql
from acp_runtime.store.schema import FORMAT_VERSION
from acp_runtime.store.segments import PAGE_ROWS, read_page, through
from acp_runtime.store.sql import MAX_NAME, SqlSession, SqlStore

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00]*$")]
_Seq = Annotated[int, Meta(ge=1, lt=2**62)]
_Time = Annotated[int, Meta(ge=0, lt=2**57)]  # microseconds since 1970, within the years that a date can have


class _Line(Value, frozen=True, tag=str.lower):
    pass


class Export(_Line, frozen=True):
    format: int


class Session(_Line, frozen=True):
    id: _Name
    cwd: str
    updated_at: _Time
    title: str | None = None
    parent: _Name | None = None
    base: tuple[_Name, _Seq] | None = None


class Event(_Line, frozen=True):
    seq: _Seq
    at: _Time
    event: Raw


class Artifact(_Line, frozen=True):
    seq: _Seq  # of the event that it is shared and erased with
    name: _Name
    data: bytes


class Inbox(_Line, frozen=True):
    id: _Name
    item: Raw


class End(_Line, frozen=True):
    lines: int


AnyLine = Export | Session | Event | Artifact | Inbox | End
Record = Event | Artifact | Inbox
Sent = Mapping[int, tuple[str, int]]  # by their numbers, the sessions that the other side has, and through which event


class Snapshot(NamedTuple):
    """A session at one moment. Its log only grows, so its events can be read later, while the session goes on."""

    stored: SqlSession
    head: NewSession
    updated_at: int
    last_seq: int
    inbox: list[Inbox]

    @property
    def base_seq(self) -> int:
        return self.head.base[1] if self.head.base else 0

    async def events(self, after: int) -> AsyncIterator[Event]:
        segments = through(self.stored.segments, self.last_seq)
        while after < self.last_seq:
            if not (rows := await read_page(self.stored.store.engine, segments, after)):
                raise UnknownSession(self.head.id, f"was deleted, or has lost event {after + 1}")
            for row in rows:
                yield Event(row.seq, row.at, Raw(row.body))
            after = rows[-1].seq

    async def artifacts(self) -> AsyncIterator[Artifact]:
        query = self.stored.store.engine.query
        for number, last in through(self.stored.segments, self.last_seq + 1):
            listed = "SELECT seq, name FROM artifacts WHERE session = $1 AND seq > $2 AND seq <= $3"
            for seq, name in sorted(await query(listed, number, self.base_seq, last)):
                for (body,) in await query("SELECT body FROM artifacts WHERE session = $1 AND name = $2", number, name):
                    yield Artifact(seq, name, body)

    async def records(self, after: int) -> AsyncIterator[Record]:
        """Yield the events after that one, then all of the session's own artifacts and its inbox."""
        async for event in self.events(after):
            yield event
        async for artifact in self.artifacts():
            yield artifact
        for waiting in self.inbox:
            yield waiting


async def snapshot(store: SqlStore, session_id: str, sent: Sent) -> Snapshot:
    """Take a snapshot. A fork shares with its nearest source that was `sent`, and carries its other events."""

    async def take(sql: Sql) -> Snapshot:
        stored = await store.pin(sql, session_id)
        about = "SELECT cwd, title, updated_at, last_seq FROM sessions WHERE number = $1"
        [(cwd, title, updated_at, last_seq)] = await sql.query(about, stored.number)
        inbox = await sql.query("SELECT item, body FROM inbox WHERE session = $1 ORDER BY number", stored.number)
        bases = [(sent[number][0], min(last, sent[number][1])) for number, last in stored.segments if number in sent]
        head = NewSession(session_id, cwd, title, stored.parent, bases[-1] if bases else None)
        return Snapshot(stored, head, updated_at, last_seq, [Inbox(item, Raw(body)) for item, body in inbox])

    return await store.engine.transaction(take)


async def export_session(store: SqlStore, root: str, file: BinaryIO) -> None:
    """Write a session and its subagents to a file."""
    count = 0
    async for line in _lines(store, root):
        file.write(msgspec.json.encode(line) + b"\n")
        count += 1
    file.write(msgspec.json.encode(End(count)) + b"\n")


async def _lines(store: SqlStore, root: str) -> AsyncIterator[AnyLine]:
    yield Export(FORMAT_VERSION)
    async for taken in _tree(store, root):
        head = taken.head
        yield Session(head.id, head.cwd, taken.updated_at, head.title, head.parent, head.base)
        async for record in taken.records(taken.base_seq):
            yield record


async def _tree(store: SqlStore, root: str) -> AsyncIterator[Snapshot]:
    """Yield a session and then its subagents. They are listed after its snapshot, so none that it names is missed."""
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
    """Return every id, oldest first, so that parents and sources come before their subagents and forks."""
    statement = "SELECT id FROM sessions WHERE tenant = $1 AND id IS NOT NULL ORDER BY number"
    return [session_id for (session_id,) in await store.engine.query(statement, store.tenant)]


async def archived(store: SqlStore) -> AsyncIterator[tuple[str, str, bytes]]:
    """Yield the shelf, text and body of everything in the archive."""
    page = "SELECT number, shelf, words, body FROM archive WHERE tenant = $1 AND number > $2 ORDER BY number LIMIT $3"
    number = 0
    while rows := await store.engine.query(page, store.tenant, number, PAGE_ROWS):
        for _, shelf, words, body in rows:
            yield shelf, words, body
        number = rows[-1][0]
