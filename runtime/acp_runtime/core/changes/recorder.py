"""One session's part in recording changes: which spans it opens, and what its running turn has changed.

Nothing is loaded or scanned until something may write, so a turn that only reads pays nothing.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property

import anyio

from acp_protocol.values.progress import ChangedFile
from acp_protocol.values.tools import Diff
from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.base.text import well_formed
from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Services
from acp_runtime.log.journal import Journal
from acp_runtime.ports.checkpoints import Change, Checkpoints, Copy, NoCheckpoint
from acp_runtime.ports.store import StoredSession
from acp_runtime.ports.tool import SessionEnvironment
lazy from acp_runtime.core.changes.contents import Contents
lazy from acp_runtime.core.changes.rewrite import roll_back
lazy from acp_runtime.core.changes.span import Span, changed_files
lazy from acp_runtime.core.changes.tracker import Tracker


class Recorder:
    """Records one session's changes.

    A subagent that works in its parent's files has a `parent`, whose log it uses. An isolated one has a `copy`.
    """

    def __init__(
        self,
        journal: Journal,
        where: SessionEnvironment,
        roots: Callable[[], tuple[str, ...]],
        services: Callable[[], Services],
        parent: Recorder | None,
        copy: Copy | None,
    ) -> None:
        self._journal, self._where, self._roots, self._services, self._parent = journal, where, roots, services, parent
        self.copy = copy
        self.caller_turn: str | None = None  # of a subagent: its parent's turn that set it to work
        self.has_jobs: Callable[[], bool] = lambda: False  # or background hooks
        self._of_jobs: Span | None = None
        self._following = anyio.Lock(fast_acquire=True)
        self._in_turn: list[Change] = []

    @property
    def in_turn(self) -> Sequence[Change]:
        """What the running turn and its subagents have changed so far, in order."""
        return self._in_turn

    @cached_property
    def tracker(self) -> Tracker:
        if self._parent:
            return self._parent.tracker
        contents, where = self.contents_in(self._journal.stored), self._where
        return Tracker(self._journal, self._checkpoints, contents, self._roots, where.tasks, where.notify)

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        return self._services().open_checkpoints(self._where.root_id)

    def contents_in(self, stored: StoredSession) -> Contents:
        """Return the contents that this session or a subagent has stored, screened as this session's."""
        # A worker's contents reach its parent only through the store.
        return Contents(stored, self._checkpoints, self._screen, share_large=self._journal.state.is_remote)

    @asynccontextmanager
    async def watching(
        self, turn: str | None, paths: Iterable[str] = (), *, is_unconfined: bool = False, takes_large: bool = False
    ) -> AsyncIterator[Span]:
        """Record what the block changes for a turn: in the `paths`, or without any in the whole workspace."""
        span = self._span(turn, set(paths), is_unconfined)
        span.takes_large = takes_large
        async with self.tracker.watching(span):
            try:
                yield span
            finally:
                await self._follow_jobs(turn)

    async def end_turn(self) -> tuple[ChangedFile, ...]:
        """Stop watching the turn's jobs, and return the files that the turn has changed."""
        with suppress(Failure, OSError):  # the turn must end, and `recover` tries again
            await self.stop_following_jobs()
        if "tracker" in vars(self):
            self.tracker.expect_changes()
        changes, self._in_turn = self._in_turn, []
        return changed_files(changes) if changes else ()

    async def recover(self) -> None:
        """Deal with what a crash left: revert a half-made rewrite, and log the changes of open spans."""
        state = self._journal.state
        if not (state.watching or state.rewriting) or self._journal.is_elsewhere:
            return
        if self.copy and not os.path.isdir(self.copy.folder):  # it was on another machine, or a restart removed it
            return
        try:
            async with self._journal.held():
                await roll_back(self.tracker)
                await self.tracker.recover()
        except (WorkspaceError, NoCheckpoint, OSError) as error:  # the session stays usable, and this is tried again
            self._where.notify(well_formed(f"An interrupted undo or merge cannot be reverted yet: {error}"))
        except Failure as failure:
            if failure.reason != "session_busy":  # then nothing has crashed: another process is at work
                raise

    def _span(self, turn: str | None, paths: set[str], is_unconfined: bool) -> Span:
        return Span(
            self._undone_with(turn),
            paths,
            is_whole=not paths or self.has_jobs(),
            is_unconfined=is_unconfined,
            on_changes=lambda changes: self._count(turn, changes),
        )

    def _undone_with(self, turn: str | None) -> str | None:
        """Return the turn, in the log that takes the changes, whose undo takes back this turn's."""
        return self._parent._undone_with(self.caller_turn) if self._parent and turn else turn

    def _count(self, turn: str | None, changes: Sequence[Change]) -> None:
        if turn and turn == self._journal.state.run:
            self._in_turn += changes
        if turn and self._parent:
            self._parent._count(self.caller_turn, changes)

    async def _follow_jobs(self, turn: str | None) -> None:
        """Keep watching for as long as jobs run in this turn. Later, their changes cannot be told from the user's."""
        if not self.has_jobs():
            await self.stop_following_jobs()
        elif turn and turn == self._journal.state.run:
            async with self._following:
                if self._of_jobs is None:
                    await self.tracker.open(span := self._span(turn, set(), is_unconfined=False))
                    self._of_jobs = span

    async def stop_following_jobs(self) -> None:
        span, self._of_jobs = self._of_jobs, None
        if span:
            span.left_running = self.has_jobs()
            await self.tracker.close(span)

    async def paths_with_secrets(self, diffs: Sequence[Diff]) -> set[str]:
        """Return the paths whose diffs must not be stored. Even the lines around an edit can hold a secret."""
        files = [(each.path, well_formed(f"{each.old_text or ''}\n{each.new_text}").encode()) for each in diffs]
        return {path for (path, _), secret in zip(files, await self._are_secret(files), strict=True) if secret}

    async def _are_secret(self, files: Sequence[tuple[str, bytes]]) -> list[bool]:
        return await self._checkpoints.are_secret(files, self._roots(), self._where.originals[:1]) if files else []

    async def _screen(self, files: Sequence[tuple[str, bytes]]) -> list[bool]:
        screen = Screen(self._services().host.security, self._journal.id, self._journal.state.options.agent)
        is_secret = await self._are_secret(files)
        return [
            not secret and await screen.passes(data.decode(errors="replace"), "diff")
            for (_, data), secret in zip(files, is_secret, strict=True)
        ]
