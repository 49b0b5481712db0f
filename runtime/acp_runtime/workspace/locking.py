"""A lock that makes the edits of different processes take turns.

It is on the file's folder, since a write replaces the file itself and a lock file would be litter. The operating system
releases it when its holder dies.
"""

import os

import anyio

from acp_runtime import system
from acp_runtime.base.errors import WorkspaceError

LOCK_TIMEOUT_S = 10
_POLL_S = 0.002


class FolderLock:
    """Holds the lock on the folder of the file at `path` for an `async with` block, or until `release`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    async def __aenter__(self) -> FolderLock:
        folder, deadline = os.path.dirname(self._path), anyio.current_time() + LOCK_TIMEOUT_S
        while anyio.current_time() < deadline:
            try:
                self._descriptor = system.try_lock_folder(folder)
            except OSError:  # the folder is yet to be made, or its file system has no locks
                return self
            if self._descriptor is not None:
                return self
            await anyio.sleep(_POLL_S)
        raise WorkspaceError(
            f"{self._path} was not changed: another process has kept its folder locked for {LOCK_TIMEOUT_S} s."
        )

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
