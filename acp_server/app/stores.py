"""Opening the store that the settings name."""

from contextlib import AsyncExitStack

from anyio.abc import TaskGroup

from acp_runtime.base.errors import Failure, MissingExtra
from acp_runtime.store.engine import Engine
from acp_runtime.store.sql import SqlStore
from acp_runtime.store.sqlite import SqliteEngine
from acp_server.settings.folders import Folders
from acp_server.settings.schema import POSTGRES_SCHEMES
lazy from acp_runtime.store.postgres.address import Address
lazy from acp_runtime.store.postgres.engine import PostgresEngine
lazy from acp_runtime.store.postgres.link import Link, Timeouts
lazy from acp_runtime.workspace.checkpoints.storage import Storage


def open_store(url: str | None, folders: Folders, tenant: str, tasks: TaskGroup, owned: AsyncExitStack) -> SqlStore:
    """Return the store at a URL. With none it is the embedded one. Either is opened at first use."""
    engine = _sqlite(folders.store, tasks, owned) if url is None else _postgres(url, tasks, owned)
    return _store(engine, folders, tenant)


def for_tenant(store: SqlStore, folders: Folders, tenant: str) -> SqlStore:
    """Return a tenant's part of a store that is open, over the same connection."""
    return _store(store.engine, folders, tenant)


def _store(engine: Engine, folders: Folders, tenant: str) -> SqlStore:
    return SqlStore(engine, tenant, lambda session_id: Storage(folders.checkpoints, tenant).forget(session_id))


def _sqlite(folder: str, tasks: TaskGroup, owned: AsyncExitStack) -> Engine:
    engine = SqliteEngine(folder, tasks)
    owned.push_async_callback(engine.aclose)
    return engine


def _postgres(url: str, tasks: TaskGroup, owned: AsyncExitStack) -> Engine:
    if not url.startswith(POSTGRES_SCHEMES):
        raise Failure("invalid_input", "the session store's URL must start with postgresql://")
    try:
        link = Link(Address(url), Timeouts())
    except ImportError as error:
        raise MissingExtra("a PostgreSQL store", "postgres", error) from None
    tasks.start_soon(link.keep_alive)
    owned.push_async_callback(link.aclose)
    return PostgresEngine(link)
