"""Text files as an editor has them, unsaved changes included.

The editor does not say whether its text is newer or older than the disk's. Where they differ its text is used, unless
it stayed the same while the disk's changed, or one of our commands wrote the file before we had seen either.
"""

import math
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio
from anyio import to_thread
from msgspec import Struct

from acp_protocol.acp import v1_workspace as wire
from acp_protocol.errors import RpcError
from acp_protocol.peer import Peer
from acp_runtime.base.advice import LEAVE_TO_USER, READ_AGAIN
from acp_runtime.base.concurrency import KeyedLock, background
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.text import BOM, fingerprint, is_binary
from acp_runtime.ports.workspace import Excerpt, Revise, Workspace, require_approval
from acp_runtime.tools.replace import rewrite
from acp_runtime.workspace.files import count_lines, detach_hard_links, from_line
from acp_runtime.workspace.locking import FolderLock

_MAX_COMMANDS = 1000
_CLOCK_TICK_S = 0.01  # the clock that stamps files lags by up to this


MAX_FILE_BYTES = 4 * 2**20
READ_TIMEOUT_S = 30
WRITE_TIMEOUT_S = 30
_WRITE_CHECK_S = 1
_LATE_ANSWER_S = 0.5
_MAX_LOCKED_S = 2


class TextHashes(Struct, frozen=True):
    """Hashes of a file's text on disk and in the editor."""

    disk: int
    buffer: int


class CommandRun(Struct):
    background: bool
    started: float
    ended: float = math.inf

    def end(self) -> None:
        self.ended = min(self.ended, time.time())


class BufferState:
    def __init__(self) -> None:
        self.seen: dict[str, TextHashes] = {}
        self.omits_final_newline = False  # avante joins a buffer's lines, and leaves off the last line end
        self._commands: deque[CommandRun] = deque(maxlen=_MAX_COMMANDS)

    def command_starts(self, *, background: bool) -> CommandRun:
        self._commands.append(CommandRun(background, time.time() - _CLOCK_TICK_S))
        return self._commands[-1]

    def running_when_changed(self, path: str) -> list[CommandRun]:
        changed = os.stat(path).st_ctime
        return [each for each in self._commands if each.started <= changed <= each.ended]


_file_locks = KeyedLock()  # shared by every session in the process


class _File(NamedTuple):
    disk: str | None
    text: str | None  # the one that counts, with the disk's byte order mark and line ends
    sent: str | None = None  # as the editor sent it
    diverged: bool = False  # each side may hold something that the other lacks


class EditorFiles:
    """Reads and writes files through the editor. `spelled` maps a resolved path to the one that the editor knows."""

    def __init__(
        self,
        peer: Peer,
        session_id: str,
        local: Workspace,
        buffers: BufferState,
        spelled: Callable[[str], str],
        *,
        read: bool,
        write: bool,
    ) -> None:
        self._peer, self._session_id, self._local, self._spelled = peer, session_id, local, spelled
        self._reads, self._writes = read, write
        self._buffers, self._seen = buffers, buffers.seen

    async def read(self, path: str, first_line: int, max_bytes: int) -> Excerpt:
        file = await self._current(path)
        if file is None or file.text is None or file.text == file.disk:
            return await self._local.read(path, first_line, max_bytes)
        data = [file.text.encode()]
        return Excerpt(
            from_line(path, data, first_line, max_bytes), fingerprint(file.text), len(data[0]), count_lines(data)
        )

    async def unsaved_text(self, path: str) -> str | None:
        file = await self._current(path)
        return file.text if file and file.text != file.disk else None

    async def update[T](self, path: str, revise: Revise[T], *, dry_run: bool) -> T:
        async with _file_locks[path.casefold()], _briefly_locked(path) as lock:
            file = await self._current(path)
            if file is None:
                return await self._local.update(path, revise, dry_run=dry_run)
            if file.diverged:
                raise WorkspaceError(
                    f"{path} changed on disk, and the editor holds other text that may be unsaved. "
                    f"It must be saved or reloaded there.{LEAVE_TO_USER}"
                )

            def revise_current(disk: str | None) -> tuple[str | None, tuple[str | None, T]]:
                if disk != file.disk:
                    raise WorkspaceError(f"Another program changed {path} just now.{READ_AGAIN}")
                new, report = revise(file.text)
                return new, (new, report)

            # The dry run makes the checks that any write gets.
            new, report = await self._local.update(path, revise_current, dry_run=True)
            if dry_run or new == file.text:
                return report
            if new is not None and self._writes:
                await self._write(path, new, file.sent, lock)
            else:
                lock.release()  # the local update takes it
                await self._local.update(path, lambda disk: (new, revise_current(disk)))
                # The buffer has nothing unsaved now: it is only out of date.
                self._seen[path] = TextHashes(_digest(file.text), _digest(file.text))
            return report

    async def _current(self, path: str) -> _File | None:
        """Return a file's text on disk and in the editor, or None if the editor could not hold it intact."""
        try:
            disk = await self._on_disk(path)
        except ValueError:
            return None
        sent = await self._buffer(path)
        if sent is None or (disk is None and not sent):
            return _File(disk, disk)
        sent = self._with_final_newline(sent, disk or "")
        text = rewrite(disk or "", sent)
        now, last = TextHashes(_digest(disk), _digest(text)), self._seen.get(path)
        if text != disk and (last is None or last.disk != now.disk):
            if last and last.buffer == now.buffer:
                return _File(disk, disk, sent, diverged=last.buffer != last.disk)
            if disk is not None and (commands := self._buffers.running_when_changed(path)):
                # A job may run for hours, and then it is more likely that the user saved the file.
                return _File(disk, text if all(each.background for each in commands) else disk, sent, diverged=True)
        self._seen[path] = now
        return _File(disk, text, sent)

    def _with_final_newline(self, sent: str, disk: str) -> str:
        """Return the editor's text with the file's last line end, if the editor has left that off."""
        saved, shown = (text.removeprefix(BOM).replace("\r\n", "\n") for text in (disk, sent))
        if not saved.endswith("\n"):
            return sent
        if saved in (shown, shown + "\n"):
            is_omitted = self._buffers.omits_final_newline = saved != shown
        else:  # something is unsaved
            ends_alike = shown.rpartition("\n")[2] == saved[:-1].rpartition("\n")[2]
            is_omitted = shown[-1:] not in "\n" and (ends_alike or self._buffers.omits_final_newline)
        return sent + ("\r\n" if "\r\n" in sent else "\n") if is_omitted else sent

    async def _on_disk(self, path: str) -> str | None:
        """Return the text on disk, or None if it is missing. Raises `ValueError` unless it is UTF-8 of modest size."""
        if not os.path.lexists(path):
            return None
        data = await self._local.read_bytes(path, MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES or is_binary(data):
            raise ValueError(path)
        return data.decode()

    async def _buffer(self, path: str) -> str | None:
        if not self._reads:
            return None
        try:
            with anyio.fail_after(READ_TIMEOUT_S):
                asked = wire.ReadTextFile(self._session_id, self._spelled(path))
                return (await self._peer.request(wire.READ_TEXT_FILE, asked)).content
        except RpcError:
            if os.path.lexists(path):  # the user may have told the editor to keep it private
                require_approval(path, f"The editor refused to give {path}. Allow this to read it from the disk.")
            return None
        except TimeoutError:
            raise WorkspaceError(f"The editor did not send {path} within {READ_TIMEOUT_S} s.") from None

    async def _write(self, path: str, new: str, sent: str | None, lock: FolderLock) -> None:
        # An editor that took the byte order mark and the carriage returns off puts them back when it saves.
        content = new if sent is None else rewrite(sent, new if sent.startswith(BOM) else new.removeprefix(BOM))
        await to_thread.run_sync(lambda: os.makedirs(os.path.dirname(path), exist_ok=True))
        await to_thread.run_sync(detach_hard_links, path)  # many editors write in place
        asked, written = wire.WriteTextFile(self._session_id, self._spelled(path), content), anyio.Event()
        try:
            with anyio.fail_after(WRITE_TIMEOUT_S):
                async with background() as tasks:
                    tasks.start_soon(self._cancel_once_saved, path, new, tasks.cancel_scope)
                    await self._ask_to_write(path, asked, written)
        except TimeoutError:
            raise WorkspaceError(
                f"The editor did not write {path} within {WRITE_TIMEOUT_S} s. It may yet, so read it before any retry."
            ) from None
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_LATE_ANSWER_S, shield=True):
                await written.wait()
            if not written.is_set():  # a write that happened ends as a normal edit, so that it can be undone
                raise

        def restore_line_ends(disk: str | None) -> tuple[str | None, int]:
            """Put back the byte order mark and carriage returns, since not every editor does."""
            text = new if disk is not None and rewrite(new, disk) == new else disk
            return text, _digest(text)

        lock.release()  # the local update takes it
        with anyio.CancelScope(shield=True):
            self._seen[path] = TextHashes(await self._local.update(path, restore_line_ends), _digest(new))

    async def _ask_to_write(self, path: str, asked: wire.WriteTextFile, answered_late: anyio.Event) -> None:
        try:
            await self._peer.request(wire.WRITE_TEXT_FILE, asked, on_late=lambda _: answered_late.set())
        except RpcError as error:
            raise WorkspaceError(f"The editor did not write {path}: {error.message}") from None

    async def _cancel_once_saved(self, path: str, new: str, waiting: anyio.CancelScope) -> None:
        """Stop waiting when the disk has the new text, since some editors write a file and never answer."""
        while not waiting.cancel_called:
            await anyio.sleep(_WRITE_CHECK_S)
            with suppress(ValueError, OSError, WorkspaceError):  # it may be half written
                if _digest(await self._on_disk(path)) == _digest(new):
                    waiting.cancel()


@asynccontextmanager
async def _briefly_locked(path: str) -> AsyncIterator[FolderLock]:
    """Keep other processes out while the editor answers, but not for as long as its user may review a write."""

    async def release_later() -> None:
        await anyio.sleep(_MAX_LOCKED_S)
        lock.release()

    async with FolderLock(path) as lock, background() as tasks:
        tasks.start_soon(release_later)
        yield lock


def _digest(text: str | None) -> int:
    """Hash a text without its byte order mark and carriage returns, which depend on the file on disk."""
    return hash(text and text.removeprefix(BOM).replace("\r\n", "\n"))
