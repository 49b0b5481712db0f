"""Importing an export, whole or not at all, and the staged writes that an import shares with a copy.

Records are written in short transactions that leave room for other writers, and published together at the end.
"""

import codecs
import os
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import BinaryIO, NamedTuple

import anyio
import msgspec
from msgspec import Raw
from msgspec.structs import replace

from acp_protocol.values.messages import Content
from acp_protocol.values.tools import Mode
from acp_runtime.base.errors import Failure
from acp_runtime.log import events, repair
from acp_runtime.log.inbox import Item, cancel_mark
from acp_runtime.log.state import State
from acp_runtime.ports.options import Limits, SessionOptions
from acp_runtime.ports.store import NewSession, UnknownSession
from acp_runtime.store import delete
from acp_runtime.store.engine import INSERT_EVENT, Sql
from acp_runtime.store.export import AnyLine, Artifact, End, Event, Export, Inbox, Record, Session
from acp_runtime.store.schema import FORMAT_VERSION
from acp_runtime.store.segments import END, PAGE_BYTES, PAGE_ROWS, Segment, through
from acp_runtime.store.sql import SqlSession, SqlStore, place_of, require_name, session_exists, storable

_MAX_LINE_BYTES = 512 * 1024 * 1024
_READ_BYTES = 1024 * 1024
_INSERTS: dict[type, str] = {
    Event: INSERT_EVENT,
    Artifact: "INSERT INTO artifacts (tenant, session, seq, name, body) VALUES ($1, $2, $3, $4, $5) "
    "ON CONFLICT DO NOTHING",
    Inbox: "INSERT INTO inbox (tenant, session, item, body, copied) VALUES ($1, $2, $3, $4, TRUE) "
    "ON CONFLICT DO NOTHING",
}
_STAGING_LEASES = range(2**47, 2**48)  # beyond the number of any session


class Writer:
    """Writes records to a session that is staged, or whose lease the caller holds."""

    def __init__(self, stored: SqlSession, last_seq: int, updated_at: int) -> None:
        self.stored, self.last_seq = stored, last_seq
        self._written, self._updated_at = last_seq, updated_at
        self._batch: dict[type, list[tuple[object, ...]]] = {}  # rows, by the type of their record
        self._rows = self._bytes = 0

    async def add(self, record: Record) -> None:
        if isinstance(record, Event):
            self.last_seq = record.seq
        *keys, body = msgspec.structs.astuple(record)  # a record's fields are its table's columns
        row = self.stored.store.tenant, self.stored.number, *keys, bytes(body)
        self._batch.setdefault(type(record), []).append(row)
        self._rows += 1
        self._bytes += len(body)
        if self._rows >= PAGE_ROWS or self._bytes >= PAGE_BYTES:
            await self.flush()

    async def flush(self) -> None:
        await self.stored.store.engine.background(self._write)
        self._written, self._batch = self.last_seq, {}
        self._rows = self._bytes = 0

    async def forget_copied_inbox(self) -> None:
        await self.stored.store.engine.query("DELETE FROM inbox WHERE session = $1 AND copied", self.stored.number)

    async def _write(self, sql: Sql) -> None:
        if not await sql.query(
            """UPDATE sessions SET last_seq = $3, updated_at = $4
            WHERE number = $1 AND last_seq IN ($2, $3) AND (id IS NOT NULL OR staged IS NOT NULL) RETURNING 1""",
            *(self.stored.number, self._written, self.last_seq, self._updated_at),
        ):
            raise _changed_meanwhile(self.stored.id)
        for kind, rows in self._batch.items():
            await sql.for_each(_INSERTS[kind], rows)


class Staging:
    """New sessions, which nobody sees until they are published together."""

    def __init__(self, store: SqlStore, lease: int) -> None:
        self._store, self._lease = store, lease
        self._staged: dict[str, tuple[NewSession, SqlSession]] = {}

    async def begin(self, head: NewSession, updated_at: int) -> Writer:
        """Stage a new session. Its parent and its base must be in the store, or staged and flushed."""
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

    def set_cwd(self, session_id: str, cwd: str) -> None:
        head, stored = self._staged[session_id]
        self._staged[session_id] = replace(head, cwd=cwd), stored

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
                    raise _changed_meanwhile(head.id)

        await self._store.engine.transaction(name)

    async def _require_free(self, sql: Sql, session_id: str) -> None:
        with suppress(UnknownSession):
            await self._store.pin(sql, session_id)
            raise session_exists(session_id)


@asynccontextmanager
async def staging(store: SqlStore) -> AsyncIterator[Staging]:
    """Stage sessions in the block. They are published when it ends, or erased if it fails."""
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
            await delete.sweep(store.engine, store.tenant)
        raise


def _changed_meanwhile(session_id: str) -> Failure:
    return Failure("session_busy", f"another process changed session {session_id!r} while it was written; try again")


class Defaults(NamedTuple):
    """The mode and limits that the importing user's own new session would get."""

    mode: Mode
    limits: Limits


class Report(NamedTuple):
    session_id: str
    notices: list[str]  # what was changed or set aside


async def import_session(store: SqlStore, file: BinaryIO, name: str, defaults_for: Callable[[str], Defaults]) -> Report:
    """Add an exported session, without the permissions that its exporter gave it or the work that was queued in it.

    Its events are kept as they are, and the changes are logged after them. `defaults_for` takes its directory.
    """
    number = 0
    decoder: msgspec.json.Decoder[AnyLine] = msgspec.json.Decoder(AnyLine)
    async with staging(store) as staged:
        reader = _Reader(staged, defaults_for)
        try:
            # In a thread, since a slow pipe must not stop the store's heartbeat.
            while texts := await anyio.to_thread.run_sync(_some_lines, file):
                for text in texts:
                    number += 1
                    if line := text.removeprefix(codecs.BOM_UTF8).strip():
                        await reader.take(decoder.decode(line))
            number += 1
            return reader.finish()
        except (_Damaged, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Failure("invalid_input", f"{name}, line {number}: {error}. Nothing was imported") from None


def _some_lines(file: BinaryIO) -> list[bytes]:
    texts, room = [], _READ_BYTES
    while room > 0 and (text := file.readline(_MAX_LINE_BYTES)):
        room -= len(text)
        texts.append(text)
    return texts


class _Damaged(Exception):
    pass


class _Reader:
    """Stages an export's lines, and refuses anything that could not be loaded afterwards."""

    def __init__(self, staging: Staging, defaults_for: Callable[[str], Defaults]) -> None:
        self._staging, self._defaults_for = staging, defaults_for
        self._root: tuple[str, Defaults] | None = None  # the directory and the defaults of the whole tree
        self._inbox: list[tuple[Inbox, Item]] = []
        self._notices: list[str] = []
        self._events: msgspec.json.Decoder[events.Event] = msgspec.json.Decoder(events.Event)
        self._count = 0
        self._ended = False
        self._writers: dict[str, Writer] = {}
        self._writer: Writer | None = None
        self._state = State()
        self._base_seq = 0
        self._named_subagents: set[str] = set()  # the subagents that a log has named

    async def take(self, line: AnyLine) -> None:
        if self._ended:
            raise _Damaged("there is more after the end of the export")
        if isinstance(line, Export) != (self._count == 0):
            raise _Damaged("an export has one line of the type `export`, and it comes first")
        match line:
            case Export():
                if line.format > FORMAT_VERSION:
                    found = f"it has format {line.format}, and this release reads up to {FORMAT_VERSION}"
                    raise _Damaged(f"{found}: upgrade acp-server")
            case Session():
                await self._begin(line)
            case End():
                await self._end(line)
            case Inbox() if self._writer:
                if (item := msgspec.json.decode(line.item, type=Item)).id != line.id:
                    raise _Damaged("the item has another id")
                self._inbox.append((line, item))
            case Event() | Artifact() if self._writer:
                self._check(line)
                await self._writer.add(line)
            case _:
                raise _Damaged("it belongs to no session")
        self._count += 1

    def finish(self) -> Report:
        if not self._ended:
            raise _Damaged("the file stops before the end of the export")
        return Report(next(iter(self._writers)), self._notices)

    async def _begin(self, line: Session) -> None:
        await self._close_session()
        if line.id in self._writers:
            raise _Damaged(f"session {line.id!r} comes twice")
        if line.parent not in (self._writers or (None,)):
            raise _Damaged("an export holds one session and then its subagents, each after its parent")
        self._state = self._inherited(*line.base) if line.base else State()
        self._base_seq = self._state.seq
        head = NewSession(line.id, line.cwd, line.title, line.parent, line.base)
        self._writer = self._writers[line.id] = await self._staging.begin(head, line.updated_at)

    def _inherited(self, source: str, seq: int) -> State:
        if source not in self._writers or not 0 < seq <= self._writers[source].last_seq:
            raise _Damaged(f"it is forked from event {seq} of {source!r}, which does not come before it")
        return State(skipped=seq)

    def _check(self, line: Event | Artifact) -> None:
        if isinstance(line, Artifact):
            if not self._base_seq < line.seq <= self._state.seq + 1:
                raise _Damaged("the artifact belongs to no event of its session")
            return
        if line.seq != self._state.seq + 1:
            raise _Damaged(f"event {self._state.seq + 1} was expected, and this is event {line.seq}")
        event = self._events.decode(line.event)
        if 0 < self._base_seq == self._state.seq and not isinstance(event, events.Forked):
            raise _Damaged("a fork's own events begin with `Forked`")
        try:
            self._state.apply(event)
        except AssertionError, LookupError:
            raise _Damaged("the event does not follow from those before it") from None

    async def _close_session(self) -> None:
        if (writer := self._writer) is None:
            return
        options, about = self._state.options, f"the log of session {writer.stored.id!r}, which ends here,"
        if not options.cwd:
            raise _Damaged(f"{about} has no beginning")
        if "\0" in options.cwd:
            raise _Damaged(f"{about} names an impossible directory")
        if (options.lineage.parent if options.lineage else None) != writer.stored.parent:
            raise _Damaged(f"{about} names another parent than its `session` line")
        self._named_subagents.update(self._state.children)
        await self._adopt(writer)
        await writer.flush()

    async def _adopt(self, writer: Writer) -> None:
        """End the log with the events that apply the importing user's mode and limits."""
        state, session_id = self._state, writer.stored.id
        self._root = self._root or (state.options.cwd, self._defaults_for(state.options.cwd))
        options = _confined(state.options, *self._root)
        self._staging.set_cwd(session_id, os.path.normpath(options.cwd))  # a listing must show where it really works
        if writer.stored.parent is None:
            self._notices += _describe(state.options, options)
        if state.remote or (state.is_remote and state.turn):
            self._notices.append(f"Subagent {session_id} is no longer connected to the agent or worker that ran it.")
        unsent = await self._sort_inbox(writer)
        if unsent:
            count = f"Waiting prompts and steers that will not run: {len(unsent)}."
            self._notices.append(f"{count} Read them with `acp-server sessions show {session_id}`.")
        added = [*_close_open_work(state), events.Imported(unsent), events.Configured(options)]
        now = time.time_ns() // 1000
        for seq, event in enumerate(added, state.seq + 1):
            await writer.add(Event(seq, now, Raw(msgspec.json.encode(event))))

    async def _sort_inbox(self, writer: Writer) -> tuple[tuple[Content, ...], ...]:
        """Stage the waiting items that only inform, and return the text of those that would start or extend a turn.

        Cancel marks and messages to and from workers, approvals among them, concern only work that ends here.
        """
        waiting, self._inbox = self._inbox, []
        ids = {item.id for _, item in waiting}
        unsent = []
        for line, item in waiting:
            if item.kind in ("inject", "note"):
                await writer.add(line)
            elif item.kind in ("prompt", "steer") and cancel_mark(item.id).id not in ids:
                unsent.append(item.content)
        return tuple(unsent)

    async def _end(self, line: End) -> None:
        await self._close_session()
        if line.lines != self._count:
            raise _Damaged(f"the export had {line.lines} lines before this one, and the file has {self._count}")
        if missing := self._named_subagents - self._writers.keys():
            raise _Damaged(f"subagent {min(missing)!r} is missing")
        if not self._writers:
            raise _Damaged("the export holds no session")
        self._ended = True


def _confined(options: SessionOptions, cwd: str, defaults: Defaults) -> SessionOptions:
    """Return the options without what grants more than the importer's defaults. Lower limits and tool filters stay."""

    def if_lower(chosen: int | None, limit: int) -> int | None:
        return chosen if chosen is not None and chosen <= limit else None

    return replace(
        options,
        cwd=cwd,
        mode=defaults.mode,
        directories=(),
        goal=None,  # its command would run unasked
        max_steps=if_lower(options.max_steps, defaults.limits.max_steps),
        max_depth=if_lower(options.max_depth, defaults.limits.max_depth),
        lineage=options.lineage and replace(options.lineage, keeps_plan=False),  # a plan holds tools and limits
    )


def _describe(exported: SessionOptions, imported: SessionOptions) -> Iterator[str]:
    """Yield what the importer should know of a session's options."""
    was = "" if exported.mode == imported.mode else f" (it was exported in {exported.mode} mode)"
    yield f"It works in {imported.cwd}, in {imported.mode} mode{was}."
    if exported.directories:
        yield f"It no longer has these additional directories: {', '.join(exported.directories)}."
    if (exported.max_steps, exported.max_depth) != (imported.max_steps, imported.max_depth):
        yield "Its limits on steps and depth were lowered to yours."
    if imported.model:
        yield f"It keeps its model, {imported.model}."
    if imported.system_prompt or imported.extra_prompt:
        yield "It keeps its own system prompt, which `acp-server sessions show` prints."


def _close_open_work(state: State) -> list[events.Event]:
    """Return the events that end open work as after a crash, including a worker's, so that none is resumed."""
    state.children = {
        subagent: replace(child, started=replace(child.started, remote=False))
        for subagent, child in state.children.items()
    }
    state.options = replace(state.options, lineage=None)
    return list(repair.after_crash(state))
