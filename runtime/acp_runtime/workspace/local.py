"""The workspace on this machine's own disk."""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property

import anyio
from anyio import from_thread, to_thread
from anyio.abc import TaskGroup

from acp_runtime import system
from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.paths import is_within, may_be_within, moved
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.ports.workspace import Command, Excerpt, FileForm, Hits, Launch, Revise, Search
from acp_runtime.workspace.files import (
    CHUNK_BYTES,
    is_linked_into,
    read_excerpt,
    read_start,
    require_regular,
    status_of,
    update_file,
)
from acp_runtime.workspace.locking import FolderLock
lazy from acp_runtime.permissions.command_output import OutputRedactor
lazy from acp_runtime.permissions.secret_values import find_secrets
lazy from acp_runtime.workspace.commands import Commands
lazy from acp_runtime.workspace.sandbox.probe import obstacle
lazy from acp_runtime.workspace.search import Ripgrep, list_folder

_file_locks = KeyedLock()  # shared by every session in the process
MAX_SEARCHES = 32  # at once in the process: each is a child with two pipes, and macOS gives us 256 descriptors
_searches = anyio.Semaphore(MAX_SEARCHES, fast_acquire=True)


class LocalWorkspace:
    """Files, searches and commands on this machine.

    `env` is the whole environment of commands, and `bounds` returns those of the current settings.
    If `cwd` is an isolated copy, a path in one of its `originals` stands for the same path in the copy.

    Files in the `private` folders are never opened: closing one would drop the POSIX locks that this process has on it.
    """

    def __init__(
        self,
        cwd: str,
        env: Mapping[str, str],
        private: Sequence[str],
        tasks: TaskGroup,
        bounds: Callable[[], Bounds],
        originals: Sequence[str] = (),
    ) -> None:
        self._originals = originals
        self._bounds = bounds
        self._cwd = cwd
        self._env = env
        self._private = private
        self._tasks = tasks

    @cached_property
    def _commands(self) -> Commands:
        """The runner of commands. With its sandbox it takes 10 ms to load, which a turn that only reads is spared."""
        return Commands(self._cwd, self._env, self._tasks, self._originals[:1])

    def resolve(self, path: str) -> str:
        if path.partition("/")[0] == "~" and (home := self._env.get(system.HOME_VARIABLE)):
            path = home + path[1:]
        if not is_within(os.path.normpath(path), self._cwd):
            for original in self._originals:
                path = moved(path, os.path.normpath(original), self._cwd)
        return system.resolve(self._cwd, path)

    def is_restricted(self, path: str, roots: Sequence[str]) -> bool:
        return self._bounds().restricts(path, roots)

    async def read_bytes(self, path: str, max_bytes: int) -> bytes:
        status = self._require_existing(path)
        require_regular(path, status)
        if status.st_size and min(status.st_size, max_bytes) <= CHUNK_BYTES:
            return read_start(path, max_bytes)
        return await to_thread.run_sync(read_start, path, max_bytes)

    async def read(self, path: str, first_line: int, max_bytes: int) -> Excerpt:
        status = self._require_existing(path)
        require_regular(path, status)
        # A thread would cost more than reading one chunk. The kernel's files claim to be empty, whatever they hold.
        if 0 < status.st_size <= CHUNK_BYTES:
            return read_excerpt(path, first_line, max_bytes, lambda: None)
        return await to_thread.run_sync(read_excerpt, path, first_line, max_bytes, from_thread.check_cancelled)

    async def list_folder(self, path: str, roots: Sequence[str]) -> list[str]:
        self._require_existing(path)
        hidden = self._bounds().hidden_from_search(path, roots, secrets=False)
        return await to_thread.run_sync(list_folder, path, self._private, hidden)

    async def update[T](
        self, path: str, revise: Revise[T], *, dry_run: bool = False, like: FileForm | None = None
    ) -> T:
        async with _file_locks[path.casefold()], nullcontext() if dry_run else FolderLock(path):
            self._require_public(path)
            return await to_thread.run_sync(update_file, path, revise, dry_run, like)  # a cancellation waits for this

    async def unsaved_text(self, path: str) -> str | None:
        return None

    async def search(self, search: Search) -> Hits:
        if not stat.S_ISDIR(self._require_existing(search.root).st_mode):
            await self.read(search.root, 1, 1)  # refuses what is not a text file
        hides_secrets = search.regex is not None and not search.with_secrets
        hidden = self._bounds().hidden_from_search(search.root, search.roots, secrets=hides_secrets)
        async with _searches:
            return await Ripgrep(search, self._cwd, self._env, self._private, hidden).run()

    def in_sandbox_tmp(self, path: str, roots: Sequence[str]) -> str | None:
        is_outside = not any(is_within(path, root) for root in roots)
        return self._commands.sandbox.private_path(path, roots) if is_outside and self.has_sandbox() else None

    def has_sandbox(self) -> bool:
        return obstacle() is None

    async def start(self, launch: Launch, on_output: Callable[[bytes], None]) -> Command:
        redactor = await self.redactor(launch, on_output)
        await anyio.lowlevel.checkpoint_if_cancelled()
        return await self._commands.start(launch, self._bounds(), redactor)

    async def redactor(self, launch: Launch, on_output: Callable[[bytes], None]) -> OutputRedactor:
        """Return the filter that takes the secrets out of a command's output, wherever that command runs."""
        bounds = self._bounds()
        secrets = await find_secrets(bounds, self._originals[:1] or launch.roots, launch.environment)
        return OutputRedactor(secrets, on_output, bounds.hidden_in_diffs(launch.roots, secrets=launch.read_only))

    async def aclose(self) -> None:
        if "_commands" in vars(self):
            await self._commands.aclose()

    def _require_existing(self, path: str) -> os.stat_result:
        if (status := self._require_public(path)) is None:
            raise WorkspaceError(f"{path} does not exist.")
        return status

    def _require_public(self, path: str) -> os.stat_result | None:
        status = status_of(path)
        if any(may_be_within(path, folder) or (status and is_linked_into(folder, status)) for folder in self._private):
            raise WorkspaceError(f"{path} belongs to the agent's own session store, which tools may not open.")
        return status
