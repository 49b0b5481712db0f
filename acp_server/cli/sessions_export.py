"""Writing a session and its subagents in the export format."""

from collections.abc import AsyncIterator
from typing import BinaryIO

import msgspec
from msgspec import Raw

from acp_runtime.store import outgoing
from acp_runtime.store.port import Row
from acp_runtime.store.schema import FORMAT_VERSION
from acp_runtime.store.sql import SqlStore
from acp_server.cli.sessions_file import AnyLine, Artifact, End, Event, Export, Inbox, Session


async def export_session(store: SqlStore, root: str, file: BinaryIO) -> None:
    count = 0
    async for line in _export(store, root):
        file.write(msgspec.json.encode(line) + b"\n")
        count += 1
    file.write(msgspec.json.encode(End(count)) + b"\n")


async def _export(store: SqlStore, root: str) -> AsyncIterator[AnyLine]:
    yield Export(FORMAT_VERSION)
    async for taken in outgoing.tree(store, root):
        head = taken.head
        yield Session(head.id, head.cwd, taken.updated_at, head.title, head.parent, head.base)
        async for record in taken.records(taken.base_seq):
            match record:
                case Row():
                    yield Event(record.seq, record.at, Raw(record.body))
                case outgoing.Artifact():
                    yield Artifact(*record)
                case outgoing.Waiting():
                    yield Inbox(record.item, Raw(record.body))
