import contextlib

import anyio
import pytest

from acp_server.app.stores import open_store
from acp_server.settings.folders import Folders


@pytest.fixture
async def connect(store_url, tmp_path):
    """Opens the test's store, each time over a connection of its own."""
    folders = Folders(str(tmp_path), str(tmp_path))
    async with anyio.create_task_group() as tasks, contextlib.AsyncExitStack() as owned:
        yield lambda tenant="ours", url=store_url: open_store(url, folders, tenant, tasks, owned)


@pytest.fixture
async def store(connect):
    return connect()
