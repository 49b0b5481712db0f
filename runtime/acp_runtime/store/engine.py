"""What the store needs from a database: running shared SQL, and the few operations that differ between engines.

Shared statements are written for PostgreSQL, with `$1` for an argument and `FOR UPDATE` to lock rows.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from acp_runtime.base.errors import Failure

INSERT_EVENT = "INSERT INTO events (tenant, session, seq, at, body) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
ADVANCE_LOG = """UPDATE sessions SET last_seq = $3, updated_at = $4
    WHERE number = $1 AND last_seq = $2 AND id IS NOT NULL"""
SET_TITLE = "UPDATE sessions SET title = $2 WHERE number = $1 AND id IS NOT NULL"


class StoreFull(Failure):
    def __init__(self, message: str) -> None:
        super().__init__("store_failed", message)


class Sql(Protocol):
    async def query(self, statement: str, *arguments: object) -> list[Any]: ...

    async def for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None: ...


type Work[T] = Callable[[Sql], Awaitable[T]]


class Append(Struct, frozen=True):
    tenant: str
    session: int
    after: int
    at: int
    bodies: Sequence[bytes]
    consumed: Sequence[str]

    @property
    def advance(self) -> tuple[int, int, int, int]:
        """The arguments of `ADVANCE_LOG`."""
        return self.session, self.after, self.after + len(self.bodies), self.at

    @property
    def events(self) -> list[tuple[str, int, int, int, bytes]]:
        """The arguments of `INSERT_EVENT`."""
        return [(self.tenant, self.session, seq, self.at, body) for seq, body in enumerate(self.bodies, self.after + 1)]


class Engine(Protocol):
    """A database. Every call ends in bounded time, and cancellation never interrupts a statement or a transaction.

    If a commit's response is lost, the query or transaction is run again, so each must be idempotent.
    """

    @property
    def name(self) -> str:
        """The store's file or address, for messages."""

    def current(self) -> Engine:
        """Return this engine or, if its database was removed or replaced, one for the database that is there now."""

    async def query(self, statement: str, *arguments: object) -> list[Any]: ...

    async def insert(self, statement: str, *arguments: object) -> bool:
        """Run an insert, and return whether it added a row."""

    async def transaction[T](self, work: Work[T]) -> T:
        """Run `work` in a transaction. It must await nothing but its argument's methods."""

    async def background[T](self, work: Work[T]) -> T:
        """Run a transaction that may be long, or one of many, without holding up others. It may run in a thread."""

    async def acquire(self, lease: int) -> bool:
        """Take a lease, numbered from 1 to 2**48 - 1. Returns False if anyone holds it, this process included."""

    async def release(self, lease: int) -> None: ...

    async def append(self, append: Append, may_defer: Callable[[], bool] | None = None) -> bool:
        """Add events. Returns False unless the session's lease is held and its log ends at `after`.

        Once `may_defer` returns True, an engine that is locked may keep the events, and the lease, to write them later.
        """

    def deferred(self, session: int) -> Sequence[Append]:
        """Return the appends that were accepted and are not yet written, oldest first."""

    async def set_title(self, session: int, title: str | None) -> None: ...

    async def search(self, tenant: str, shelf: str, words: Sequence[str], limit: int) -> list[bytes]:
        """Return the bodies that best match the words, which hold only letters and digits."""

    async def make_room(self) -> None:
        """Free what space it can for a deletion that got `StoreFull`."""

    async def scrub(self) -> bool:
        """Remove what traces it can of deleted rows. Returns False if that has to be finished later."""
