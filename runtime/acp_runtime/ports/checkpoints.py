"""Checkpoints: snapshots of a session's directories, which tell what a command changed and what was there before.

A *version* names what is at a path. For a file or a link it is git's mode and the id of the content, as in
`100644 e69de29...`, and for an empty folder it is `EMPTY_FOLDER`. For what checkpoints do not cover, it is the reason
and a stamp that changes with it, as in `ignored 5f2c...`. None stands for nothing.

A file that is too large for memory can be read *in parts*. Its mode then starts with `IN_PARTS`, and its content is the
list of its parts' ids.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, Protocol, get_args
lazy import hashlib

from msgspec import Struct

from acp_protocol.values.base import Value
from acp_runtime.base.errors import Failure

MAX_FILE_BYTES = 16 * 2**20
MAX_WHOLE_BYTES = 64 * 2**20  # of a file in memory: as much as the edit tools take, since their records can be undone
MAX_REWRITTEN_BYTES = 2**30  # of a file that a merge or an undo writes

REGULAR, EXECUTABLE, LINK = "100644", "100755", "120000"
IN_PARTS = "110"
_MODES = REGULAR, EXECUTABLE, LINK, f"{IN_PARTS}644", f"{IN_PARTS}755"
EMPTY_FOLDER = "folder"

type Version = str | None

# `late` changed after a crash, so nobody knows who did it. `unwatched` is a whole directory that had no checkpoint.
# `shared` changed while a job ran between turns, so it may be the job's doing or the user's.
Gap = Literal["ignored", "large", "unreadable", "repository", "late", "unwatched", "shared", "outside"]
_GAPS: dict[str, Gap] = {gap: gap for gap in get_args(Gap)}


def content_id(version: Version) -> str | None:
    """Return the id of a version's content, or None unless it is that of a file or a link."""
    return version[7:] if version and version[:6] in _MODES else None


def gap_of(version: Version) -> Gap | None:
    """Return why checkpoints do not cover a version, if they do not."""
    reason = (version or "").partition(" ")[0]
    return _GAPS.get(reason)


def id_of(data: bytes) -> str:
    """Return the id that git gives to this content."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class File(Struct, frozen=True):
    """A version with its content. A link's content is its target."""

    version: Version
    data: bytes = b""

    @classmethod
    def of(cls, mode: str, data: bytes) -> File:
        return cls(f"{mode} {id_of(data)}", data)

    @classmethod
    def in_parts(cls, mode: str, parts: Iterable[str]) -> File:
        return cls.of(IN_PARTS + mode[3:], "".join(f"\0{part}" for part in parts).encode())  # NULs make it binary

    @property
    def parts(self) -> list[str]:
        """The ids of its parts, if it was read in parts."""
        return self.data.decode().split("\0")[1:] if (self.version or "").startswith(IN_PARTS) else []

    @property
    def git_mode(self) -> str | None:
        """The mode, however the file was read."""
        return self.mode and self.mode.replace(IN_PARTS, "100")

    @property
    def content_id(self) -> str | None:
        return content_id(self.version)

    @property
    def mode(self) -> str | None:
        """The version's mode, or None unless this is a file or a link."""
        return self.version[:6] if self.version and content_id(self.version) else None


def contents_of(files: Iterable[File]) -> dict[str, bytes]:
    """Return the contents of those that are files or links, by their ids."""
    return {file.content_id: file.data for file in files if file.content_id}


class Change(Value, frozen=True):
    """One path's version before and after."""

    name: str  # the absolute path. JSON cannot hold a byte that is not UTF-8, so that is a NUL and two hex digits
    before: Version = None
    after: Version = None

    @classmethod
    def of(cls, path: str, before: Version, after: Version) -> Change:
        if path.isascii():
            return cls(path, before, after)
        return cls(re.sub("[\udc80-\udcff]", lambda byte: f"\0{ord(byte[0]) - 0xDC00:x}", path), before, after)

    @property
    def path(self) -> str:
        if "\0" not in self.name:
            return self.name
        return re.sub("\0([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), self.name)

    @property
    def gap(self) -> Gap | None:
        return gap_of(self.before) or gap_of(self.after)

    @property
    def content_ids(self) -> list[str]:
        return [each for each in (content_id(self.before), content_id(self.after)) if each]

    def reversed(self) -> Change:
        return Change(self.name, self.after, self.before)


class NoCheckpoint(Failure):
    """A directory is past a limit, or git failed. The message completes a sentence, as in "git is not installed"."""

    def __init__(self, why: str) -> None:
        super().__init__("no_checkpoint", why)


class Checkpoint(Protocol):
    """The state of some directories at one moment."""

    @property
    def gains_from_early_scan(self) -> bool:
        """Whether the next one is slow to take, and would be quick if another came between with no change after it."""

    def changes_since(self, earlier: Checkpoint) -> list[Change]:
        """Return what differs from a checkpoint that this one follows, directly or not."""


class Copy(Protocol):
    """The place of one subagent's isolated copy of a directory."""

    @property
    def folder(self) -> str: ...

    @property
    def checkpoints(self) -> Checkpoints:
        """The checkpoints that it is made with, which know its folders already."""

    async def make(self, checkpoint: Checkpoint) -> Checkpoint:
        """Fill it afresh from a checkpoint of the directory, and return its own first. Raises `NoCheckpoint`.

        It leaves out the files that rules keep from being read. It has links to the directory's ignored dependency
        folders, and a repository that borrows the directory's history.
        """

    async def make_empty(self) -> None: ...

    async def remove(self) -> None:
        """Remove it, unless another process is using it."""


class Checkpoints(Protocol):
    """The checkpoints of one root session and its subagents, on this machine. Any method may raise `OSError`."""

    async def take(self, roots: Sequence[str], follows: Checkpoint | None, *, is_quick: bool = True) -> Checkpoint:
        """Take a checkpoint of the directories, or of those of the one that it `follows`. Raises `NoCheckpoint`.

        A quick one skips the scan if the system has reported no change since the last. That misses only a write through
        a hard link elsewhere, or through a memory map that is still open.
        """

    async def files_in(self, checkpoint: Checkpoint, root: str) -> list[Change]:
        """Return the changes that would make one of a checkpoint's directories out of nothing."""

    def copy(self, subagent: str, source: str) -> Copy:
        """Return the place for a subagent's copy of a directory. Nothing is made yet."""

    async def save(self, checkpoint: Checkpoint) -> str:
        """Keep a checkpoint for a later process, and return its reference."""

    async def load(self, reference: str) -> Checkpoint:
        """Return a saved checkpoint. Raises `NoCheckpoint` if it is not on this machine."""

    async def contents(self, ids: Collection[str]) -> dict[str, bytes]:
        """Return those of the contents that are on this machine, by their ids."""

    async def keep(self, contents: Iterable[bytes]) -> None:
        """Keep contents on this machine, where only their owner can read them. Raises `NoCheckpoint`."""

    async def are_secret(
        self, files: Sequence[tuple[str, bytes]], roots: Sequence[str], originals: Sequence[str]
    ) -> list[bool]:
        """Return for each path and content whether a rule restricts the path, or either is that of a secret.

        If the `roots` are a copy, the secrets are those of its `originals`.
        """

    async def read(self, paths: Iterable[str], max_bytes: int = MAX_FILE_BYTES) -> dict[str, File]:
        """Return what is at each path now, ignored or not. No link is followed.

        The parts of a file over `MAX_WHOLE_BYTES` are kept on this machine, which may raise `NoCheckpoint`.
        """

    async def obstacles(self, files: Mapping[str, File]) -> list[str]:
        """Return the paths that cannot be written, because a folder is in the way or a parent is not one."""

    async def write(self, files: Mapping[str, File], expected: Mapping[str, Version], roots: Sequence[str]) -> None:
        """Put the files in place, and remove the folders below `roots` that this leaves empty.

        All is written aside first, so a full disk changes nothing. Raises `WorkspaceError`, and changes nothing, if a
        path does not have its `expected` version.
        """

    async def clean_up(self, paths: Iterable[str]) -> None:
        """Remove what an interrupted `write` or edit of these paths left beside them."""

    def mark_alive(self) -> None:
        """Note that this process is still at work, so that a later one can tell about when it ended."""

    async def changed_after_crash(self, paths: Iterable[str], since_ns: int) -> set[str]:
        """Return the paths that changed well after both `since_ns` and the last `mark_alive`."""
