"""The stored format: these tables, and the JSON of `log.events` and `inbox.Item`.

Any change that an earlier release could not read, or that could not read an earlier release's store, adds a step to
`_MIGRATIONS`. The number of steps taken is a store's format.
"""

from msgspec import Struct

from acp_runtime.base.errors import Failure


class Dialect(Struct, frozen=True):
    counter: str  # a primary key that never repeats, since a session's number names its lease
    blob: str
    bytewise: str  # the collation
    text_index: tuple[str, ...]


def _first(dialect: Dialect) -> tuple[str, ...]:
    counter, blob, bytewise = dialect.counter, dialect.blob, dialect.bytewise
    return (
        # A row with no id is either `staged` by the import that holds that lease, or what remains of a deleted session.
        f"""CREATE TABLE sessions (
            number {counter},
            tenant TEXT NOT NULL,
            id TEXT COLLATE {bytewise},
            cwd TEXT NOT NULL,
            title TEXT,
            parent TEXT COLLATE {bytewise},
            base BIGINT,
            base_seq BIGINT NOT NULL,
            last_seq BIGINT NOT NULL,
            updated_at BIGINT NOT NULL,
            staged BIGINT,
            UNIQUE (tenant, id)
        )""",
        "CREATE INDEX sessions_by_age ON sessions (tenant, updated_at, id) WHERE parent IS NULL",
        "CREATE INDEX sessions_by_parent ON sessions (tenant, parent) WHERE parent IS NOT NULL",
        "CREATE INDEX sessions_by_base ON sessions (base, base_seq) WHERE base IS NOT NULL",
        f"""CREATE TABLE events (
            tenant TEXT NOT NULL,
            session BIGINT NOT NULL,
            seq BIGINT NOT NULL,
            at BIGINT NOT NULL,
            body {blob} NOT NULL,
            PRIMARY KEY (session, seq)
        )""",
        f"""CREATE TABLE inbox (
            number {counter},
            tenant TEXT NOT NULL,
            session BIGINT NOT NULL,
            item TEXT NOT NULL,
            body {blob} NOT NULL,
            copied BOOLEAN NOT NULL DEFAULT FALSE,
            UNIQUE (session, item)
        )""",
        f"""CREATE TABLE artifacts (
            tenant TEXT NOT NULL,
            session BIGINT NOT NULL,
            seq BIGINT NOT NULL,
            name TEXT NOT NULL,
            body {blob} NOT NULL,
            PRIMARY KEY (session, name)
        )""",
        f"""CREATE TABLE archive (
            number {counter},
            tenant TEXT NOT NULL,
            digest {blob} NOT NULL,
            shelf TEXT NOT NULL,
            words TEXT NOT NULL,
            body {blob} NOT NULL,
            UNIQUE (tenant, digest)
        )""",
        *dialect.text_index,
    )


def _second(dialect: Dialect) -> tuple[str, ...]:
    return (f"ALTER TABLE sessions ADD place {dialect.blob}",)  # where `cwd` led when the session was stored


def _third(dialect: Dialect) -> tuple[str, ...]:
    return ()  # the tables are the same, but format 2's readers do not know the new events and stop reasons


_MIGRATIONS = _first, _second, _third
FORMAT_VERSION = len(_MIGRATIONS)


def is_outdated(store: str, version: int) -> bool:
    """Return whether a store of that format needs an upgrade. Raises `store_too_new`. An empty store has format 0."""
    if version > FORMAT_VERSION:
        found = f"has format {version}, and this release reads up to {FORMAT_VERSION}"
        raise Failure("store_too_new", f"the session store {store} {found}: upgrade acp-server")
    return version < FORMAT_VERSION


def upgrade(store: str, version: int, dialect: Dialect) -> list[str]:
    """Return the statements that bring the tables up to date. There may be none, though the format is older."""
    if not is_outdated(store, version):
        return []
    return [statement for step in _MIGRATIONS[version:] for statement in step(dialect)]
