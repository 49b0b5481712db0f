"""What the runtime needs from a store. A store works for one tenant, and its faults are `store_failed`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from msgspec import Struct

from acp_protocol.values.sessions import SessionInfo
from acp_runtime.base.errors import Failure

PAGE_SESSIONS = 100  # in one answer to a request for the list


class Row(NamedTuple):
    seq: int  # from 1, without gaps
    at: int  # microseconds since 1970
    body: bytes


class Listing(Struct, frozen=True):
    id: str
    cwd: str
    title: str | None
    updated_at: int

    @property
    def info(self) -> SessionInfo:
        updated = datetime.fromtimestamp(self.updated_at / 1e6, UTC).isoformat(timespec="milliseconds")
        return SessionInfo(self.id, self.cwd, self.title, updated)


class SessionHead(Struct, frozen=True):
    last_seq: int
    has_inbox_items: bool  # its inbox is not empty


class NewSession(Struct, frozen=True):
    id: str
    cwd: str
    title: str | None = None
    parent: str | None = None  # of a subagent, which is never listed and is deleted with it
    base: tuple[str, int] | None = None  # a fork shares that session's events up to that one, and numbers on from it


class UnknownSession(Failure):
    def __init__(self, session_id: str, state: str = "does not exist") -> None:
        super().__init__("unknown_session", f"session {session_id[:100]!r} {state}")
        self.session_id = session_id


class StoredSession(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def parent(self) -> str | None: ...

    @property
    def number(self) -> int:
        """The session's row number. An id can be used again after a deletion, but a number cannot."""

    @property
    def inherited(self) -> int:
        """How many of its first events it shares with the session that it was forked from."""

    @property
    def store_name(self) -> str:
        """The store's file or address, for messages."""

    async def acquire(self) -> None:
        """Take the lease, which dies with this process, or raise `session_busy`."""

    async def release(self) -> None: ...

    async def read(self, after: int) -> list[Row]:
        """Return the next page of events, which is empty at the end of the log."""

    async def append(
        self, after: int, bodies: Sequence[bytes], consumed: Sequence[str], may_defer: Callable[[], bool] | None = None
    ) -> None:
        """Add events and remove inbox items, all or nothing.

        Raises `session_busy` unless the lease is still held and the log ends at `after`. While the store is locked
        it waits, until `may_defer` returns True. Then the events are written as soon as they can be, and meanwhile only
        this process reads them, and it keeps the lease.
        """

    async def set_title(self, title: str | None) -> None: ...

    async def set_cwd(self, cwd: str) -> None:
        """List the session under another directory."""

    async def post(self, item: str, body: bytes) -> None:
        """Add to the inbox, unless that item is waiting there. This needs no lease."""

    async def inbox_ids(self) -> list[str]:
        """Return the ids of the waiting items, oldest first."""

    async def inbox(self) -> list[bytes]:
        """Return the waiting items, oldest first."""

    async def put_artifact(self, name: str, body: bytes) -> None:
        """Store a large result. It belongs to the next event, and is forked and deleted with that."""

    async def artifact(self, name: str) -> bytes | None: ...

    async def delete(self) -> bool:
        """Erase it and its subagents, but for what forks still share, or raise `session_busy`.

        Returns False if its text is still in the store's files, to be overwritten as soon as that is possible.
        """


def require_root(stored: StoredSession) -> StoredSession:
    if stored.parent:
        raise Failure("invalid_input", f"{stored.id} is a subagent: it goes with its session, {stored.parent}")
    return stored


class Store(Protocol):
    async def create(self, session: NewSession, bodies: Sequence[bytes]) -> StoredSession:
        """Store a session with its first events, or raise `session_exists`."""

    async def open(self, session_id: str) -> StoredSession:
        """Return a stored session, or raise `UnknownSession`."""

    async def ids_starting(self, prefix: str, limit: int) -> Sequence[str]:
        """Return the first ids of sessions and subagents that start with a prefix, in order."""

    async def heads(self, session_ids: Sequence[str]) -> Mapping[str, SessionHead]:
        """Return how far each of these sessions has got, leaving out those that do not exist."""

    async def with_item(self, item: str) -> Sequence[str]:
        """Return the ids of the sessions whose inbox holds an item with this id."""

    async def list(self, cwd: str | None, before: tuple[int, str] | None, limit: int) -> list[Listing]:
        """Return root sessions, newest first, starting after the one whose `(updated_at, id)` is `before`.

        A `cwd` finds the sessions of that directory under any of its names, and lists them under this one.
        """


async def complete_id(store: Store, prefix: str) -> str:
    """Return the one session id that is, or else starts with, what a user has typed."""
    if not (prefix and (ids := await store.ids_starting(prefix, 2))):
        raise UnknownSession(prefix)
    if len(ids) > 1 and ids[0] != prefix:
        raise Failure("invalid_input", f"several ids start with {prefix!r}, such as {ids[0]} and {ids[1]}")
    return ids[0]


class Archive(Protocol):
    """Records that outlive sessions, kept on named shelves and found by their words."""

    async def put(self, shelf: str, text: str, body: bytes) -> None:
        """Add a record, unless the shelf has an equal one."""

    async def search(self, shelf: str, words: Sequence[str], limit: int) -> Sequence[bytes]:
        """Return the records that have any of the words, the best match first."""
