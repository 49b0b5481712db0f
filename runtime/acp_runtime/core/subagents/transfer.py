"""Handing a worker the files for an isolated subagent's turn, through the store. Secret files stay behind."""

import os
from compression import zstd
from itertools import batched

import msgspec
from anyio import to_thread
from msgspec import Struct

from acp_runtime.base.paths import is_within, shortened, slashed
from acp_runtime.core.context import Context
from acp_runtime.ports.checkpoints import File, NoCheckpoint, content_id
from acp_runtime.ports.store import StoredSession

MAX_BYTES = 256 * 2**20
_FILES_PER_PART = 500

_Part = list[tuple[bytes, str, bytes]]  # each file's relative name, version and content


class _Manifest(Struct):
    parts: int
    merged_through: int


async def send(parent: Context, child: StoredSession, turn: str, merged_through: int) -> None:
    """Store the parent's files, as they are now, among the child's artifacts. Raises `NoCheckpoint`."""
    tracker, room, parts = parent.changes.tracker, MAX_BYTES, 0
    files = await tracker.checkpoints.files_in(await tracker.checkpoint(), parent.cwd)
    for batch in batched(files, _FILES_PER_PART, strict=False):
        contents = await tracker.checkpoints.contents({each for file in batch for each in file.content_ids})
        if (room := room - sum(map(len, contents.values()))) < 0:
            raise NoCheckpoint(f"a worker can be sent at most {MAX_BYTES >> 20} MB of files")
        passing = await tracker.contents.passing(batch, contents)
        part = [
            (_relative_name(file.path, parent.cwd), file.after, contents.get(content_id(file.after) or "", b""))
            for file in batch
            if file.after and passing.issuperset(file.content_ids)
        ]
        await child.put_artifact(_name(turn, parts), await to_thread.run_sync(_packed, part))
        parts += 1
    await child.put_artifact(_name(turn), msgspec.json.encode(_Manifest(parts, merged_through)))


async def receive(context: Context, turn: str, earlier: str | None) -> tuple[str, int]:
    """Fill a worker's empty copy with the files that were sent for a turn, or else with those for an `earlier` one.

    Returns which turn that was, and through which event the subagent's work is in those files already.
    """
    stored = context.journal.stored
    if (body := await stored.artifact(_name(turn))) is None and earlier:  # a message came just as that turn ended
        turn, body = earlier, await stored.artifact(_name(earlier))
    if body is None:
        raise NoCheckpoint("its files are not in the store")
    manifest = msgspec.json.decode(body, type=_Manifest)
    for number in range(manifest.parts):
        part = await to_thread.run_sync(_unpacked, await stored.artifact(_name(turn, number)) or b"")
        paths = (os.path.normpath(os.path.join(context.cwd, os.fsdecode(name))) for name, _, _ in part)
        files = {path: File(version, data) for path, (_, version, data) in zip(paths, part, strict=True)}
        inside = {path: file for path, file in files.items() if is_within(os.path.dirname(path), context.cwd)}
        await context.changes.tracker.checkpoints.write(inside, {}, [context.cwd])
    return turn, manifest.merged_through


def _relative_name(path: str, cwd: str) -> bytes:
    return os.fsencode(slashed(shortened(path, cwd)))


def _name(turn: str, part: int | None = None) -> str:
    return f"files for {turn}" + ("" if part is None else f", part {part}")


def _packed(part: _Part) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(part))


def _unpacked(body: bytes) -> _Part:
    try:
        return msgspec.msgpack.decode(zstd.decompress(body), type=_Part)
    except zstd.ZstdError, msgspec.DecodeError:
        raise NoCheckpoint("its files are damaged in the store") from None
