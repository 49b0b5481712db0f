"""Reading the export format into a store, whole or not at all."""

import codecs
from typing import BinaryIO

import anyio
import msgspec

from acp_runtime.failure import Failure
from acp_runtime.inbox import Item
from acp_runtime.log import events
from acp_runtime.log.state import State
from acp_runtime.store import incoming, outgoing
from acp_runtime.store.port import NewSession, Row
from acp_runtime.store.schema import FORMAT_VERSION
from acp_runtime.store.sql import SqlStore
from acp_server.cli.sessions_file import AnyLine, Artifact, End, Event, Export, Inbox, Session

_MAX_LINE_BYTES = 512 * 1024 * 1024
_READ_BYTES = 1024 * 1024

_lines: msgspec.json.Decoder[AnyLine] = msgspec.json.Decoder(AnyLine)
_events: msgspec.json.Decoder[events.Event] = msgspec.json.Decoder(events.Event)


async def import_session(store: SqlStore, file: BinaryIO, name: str) -> str:
    """Returns the session's id."""
    number = 0
    async with incoming.staging(store) as staging:
        reader = _Reader(staging)
        try:
            # In a thread, since a slow pipe must not stop the store's heartbeat.
            while texts := await anyio.to_thread.run_sync(_some_lines, file):
                for text in texts:
                    number += 1
                    if line := text.removeprefix(codecs.BOM_UTF8).strip():
                        await reader.take(_lines.decode(line))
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
    """Stages lines, and lets nothing in that could not be loaded afterwards."""

    def __init__(self, staging: incoming.Staging) -> None:
        self._staging = staging
        self._count = 0
        self._ended = False
        self._writers: dict[str, incoming.Writer] = {}
        self._writer: incoming.Writer | None = None
        self._state = State()
        self._base_seq = 0
        self._awaited: set[str] = set()  # the subagents that a log has named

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
            case _ if self._writer:
                await self._writer.add(self._record(line))
            case _:
                raise _Damaged("it belongs to no session")
        self._count += 1

    def finish(self) -> str:
        if not self._ended:
            raise _Damaged("the file stops before the end of the export")
        return next(iter(self._writers))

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

    def _record(self, line: Event | Artifact | Inbox) -> outgoing.Record:
        if isinstance(line, Artifact):
            if not self._base_seq < line.seq <= self._state.seq + 1:
                raise _Damaged("the artifact belongs to no event of its session")
            return outgoing.Artifact(line.seq, line.name, line.data)
        if isinstance(line, Inbox):
            if msgspec.json.decode(line.item, type=Item).id != line.id:
                raise _Damaged("the item has another id")
            return outgoing.Waiting(line.id, bytes(line.item))
        if line.seq != self._state.seq + 1:
            raise _Damaged(f"event {self._state.seq + 1} was expected, and this is event {line.seq}")
        event = _events.decode(line.event)
        if 0 < self._base_seq == self._state.seq and not isinstance(event, events.Forked):
            raise _Damaged("a fork's own events begin with `Forked`")
        try:
            self._state.apply(event)
        except (AssertionError, LookupError):
            raise _Damaged("the event does not follow from those before it") from None
        return Row(line.seq, line.at, bytes(line.event))

    async def _close_session(self) -> None:
        if self._writer:
            if not self._state.options.cwd:
                raise _Damaged(f"the log of session {self._writer.stored.id!r}, which ends here, has no beginning")
            self._awaited.update(self._state.children)
            await self._writer.flush()

    async def _end(self, line: End) -> None:
        await self._close_session()
        if line.lines != self._count:
            raise _Damaged(f"the export had {line.lines} lines before this one, and the file has {self._count}")
        if missing := self._awaited - self._writers.keys():
            raise _Damaged(f"subagent {min(missing)!r} is missing")
        if not self._writers:
            raise _Damaged("the export holds no session")
        self._ended = True
