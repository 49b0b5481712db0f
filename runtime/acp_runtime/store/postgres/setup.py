"""What is done on a new connection before it is used: its settings, and the schema."""

from acp_runtime.store import schema
from acp_runtime.store.engine import Sql

LOCKS = 0x6163 << 48  # where our advisory locks begin: this one guards the schema, and the leases follow

_DIALECT = schema.Dialect(
    counter="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    blob="BYTEA",
    bytewise='"C"',
    text_index=(
        "ALTER TABLE archive ADD stems TSVECTOR GENERATED ALWAYS AS (to_tsvector('english', words)) STORED",
        "CREATE INDEX archive_index ON archive USING GIN (stems)",
    ),
)


async def configure(sql: Sql, silence_s: float) -> None:
    """Have the server end the connection, and so free the leases, if this process stops responding."""
    milliseconds = round(silence_s * 1000)
    settings = {
        "search_path": "acp_server",
        "default_transaction_isolation": "read committed",
        "idle_session_timeout": milliseconds,
        "idle_in_transaction_session_timeout": milliseconds,
        "tcp_user_timeout": milliseconds,
        "tcp_keepalives_idle": 5,
        "tcp_keepalives_interval": 2,
        "tcp_keepalives_count": 5,
    }
    await sql.query("SELECT " + ", ".join(f"set_config('{name}', '{to}', false)" for name, to in settings.items()))


async def migrate(sql: Sql, store: str) -> None:
    """Create or upgrade the tables. On a failure the caller closes the connection, which rolls back and unlocks."""
    if not schema.is_outdated(store, await _version(sql)):
        return
    await sql.query("SELECT pg_advisory_lock($1)", LOCKS)
    await sql.query("BEGIN")  # after the lock, so that it sees the tables of a process that got there first
    await sql.query("SET LOCAL lock_timeout = '2s'")  # all other processes would wait behind us
    version = await _version(sql)
    if not await sql.query("SELECT 1 FROM pg_namespace WHERE nspname = 'acp_server'"):
        await sql.query("CREATE SCHEMA acp_server")  # IF NOT EXISTS would need the right to create it all the same
    if not version:
        await sql.query("CREATE TABLE format AS SELECT 0 AS version")
    for statement in schema.upgrade(store, version, _DIALECT):
        await sql.query(statement)
    await sql.query("UPDATE format SET version = $1", schema.FORMAT_VERSION)
    await sql.query("COMMIT")
    await sql.query("SELECT pg_advisory_unlock($1)", LOCKS)


async def _version(sql: Sql) -> int:
    if not await sql.query("SELECT 1 FROM pg_tables WHERE schemaname = 'acp_server' AND tablename = 'format'"):
        return 0
    [(version,)] = await sql.query("SELECT version FROM acp_server.format")
    return int(version)
