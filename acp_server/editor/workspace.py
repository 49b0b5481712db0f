"""The workspace as an ACP v1 editor offers it. What the editor does not offer, or should not get, stays local."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import anyio
from anyio.abc import TaskGroup

from acp_protocol.acp import v1_workspace as wire
from acp_protocol.peer import Peer
from acp_runtime import system
from acp_runtime.base.paths import as_spelled, is_within
from acp_runtime.ports.workspace import Command, Excerpt, FileForm, Hits, Launch, ObservedCommand, Revise, Search
from acp_runtime.workspace.commands import unattended
from acp_runtime.workspace.local import LocalWorkspace
from acp_server.editor.files import BufferState, EditorFiles
from acp_server.editor.terminal import EditorTerminal

__all__ = ["EditorWorkspace", "LocalWorkspace"]


MAX_TERMINAL_BYTES = 2**20


class EditorWorkspace:
    """A `Workspace` that uses the editor's buffers and terminals.

    `session_id` is the session that the editor knows, and `roots` gives its directories.

    `environment` is that of local commands, and `key_variables` name what it was cleared of: the editor's own
    environment may hold them too. `on_terminal` takes the ids of a call and of the terminal that runs it.
    """

    def __init__(
        self,
        peer: Peer,
        session_id: str,
        local: LocalWorkspace,
        tasks: TaskGroup,
        buffers: BufferState,
        *,
        roots: Callable[[], tuple[str, ...]],
        environment: Mapping[str, str],
        key_variables: Collection[str],
        on_terminal: Callable[[str, str], None],
        read: bool,
        write: bool,
        terminal: bool,
    ) -> None:
        self._peer, self._session_id, self._local, self._tasks = peer, session_id, local, tasks
        self._roots, self._environment, self._key_variables = roots, environment, key_variables
        self._on_terminal, self._buffers = on_terminal, buffers
        self._reads, self._writes, self._runs = read, write, terminal and system.IS_POSIX  # it needs `env -u`
        self._files = EditorFiles(
            peer, session_id, local, buffers, lambda path: as_spelled(path, roots()), read=read, write=write
        )
        self._terminals: set[EditorTerminal] = set()

    def resolve(self, path: str) -> str:
        return self._local.resolve(path)

    def is_restricted(self, path: str, roots: Sequence[str]) -> bool:
        return self._local.is_restricted(path, roots)

    async def read_bytes(self, path: str, max_bytes: int) -> bytes:
        return await self._local.read_bytes(path, max_bytes)

    async def read(self, path: str, first_line: int, max_bytes: int) -> Excerpt:
        files = self._files if self._reads and self._is_editors(path) else self._local
        return await files.read(path, first_line, max_bytes)

    async def list_folder(self, path: str, roots: Sequence[str]) -> list[str]:
        return await self._local.list_folder(path, roots)

    async def update[T](
        self, path: str, revise: Revise[T], *, dry_run: bool = False, like: FileForm | None = None
    ) -> T:
        if like:  # an editor cannot set a file's mode, or hold a binary file
            return await self._local.update(path, revise, dry_run=dry_run, like=like)
        files = self._files if (self._reads or self._writes) and self._is_editors(path) else self._local
        return await files.update(path, revise, dry_run=dry_run)

    async def unsaved_text(self, path: str) -> str | None:
        return await self._files.unsaved_text(path) if self._reads and self._is_editors(path) else None

    async def search(self, search: Search) -> Hits:
        return await self._local.search(search)

    def in_sandbox_tmp(self, path: str, roots: Sequence[str]) -> str | None:
        return self._local.in_sandbox_tmp(path, roots)

    def has_sandbox(self) -> bool:
        return self._local.has_sandbox()

    async def start(self, launch: Launch, on_output: Callable[[bytes], None]) -> Command:
        running = self._buffers.command_starts(background=launch.background)
        try:
            return ObservedCommand(await self._start(launch, on_output), running.end)
        except BaseException:
            running.end()
            raise

    async def _start(self, launch: Launch, on_output: Callable[[bytes], None]) -> Command:
        # An editor cannot give only a job's new output.
        if launch.background or launch.sandboxed or not self._runs or self._peer.is_stopped:
            return await self._local.start(launch, on_output)
        redactor = await self._local.redactor(launch, on_output)
        await anyio.lowlevel.checkpoint_if_cancelled()
        terminal = EditorTerminal(self._peer, self._terminal_for(launch), redactor)
        self._terminals.add(terminal)
        on_created, on_end = partial(self._on_terminal, launch.call), partial(self._terminals.discard, terminal)
        self._tasks.start_soon(terminal.run, on_created, on_end)
        return terminal

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as endings:
                for terminal in self._terminals:
                    endings.start_soon(terminal.terminate)
                await self._local.aclose()

    def _is_editors(self, path: str) -> bool:
        """Return whether a file goes through the editor. A call that was prepared before it left uses the disk."""
        if self._peer.is_stopped:
            return False
        return path.isprintable() and any(is_within(path, self.resolve(root)) for root in self._roots())

    def _terminal_for(self, launch: Launch) -> wire.CreateTerminal:
        environment = unattended(self._environment)
        added = {name: value for name, value in environment.items() if self._environment.get(name) != value}
        unset = {*self._key_variables, *(self._environment.keys() - environment.keys())}
        without_keys = [word for name in sorted(unset) for word in ("-u", name)]
        shell = system.find_shell(self._environment)
        arguments = *without_keys, shell, "-c", f"exec </dev/null; {launch.line}"
        variables = tuple(wire.EnvVariable(*each) for each in {**added, **launch.environment}.items())
        cwd = launch.roots[0]
        return wire.CreateTerminal(self._session_id, "/usr/bin/env", arguments, variables, cwd, MAX_TERMINAL_BYTES)
