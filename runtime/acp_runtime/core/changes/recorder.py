"""One session's part in recording changes: which spans it opens, and what its running turn has changed.

Nothing is loaded or scanned until something may write, so a turn that only reads pays nothing.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property, reduce

import anyio
from anyio import to_thread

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
lazy from acp_runtime.core.changes.named_paths import NamedPaths, named_by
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
        self.job_lines: Callable[[], Sequence[str]] = tuple
        self._named: dict[str, NamedPaths] = {}  # by the line of a job, as things stood before it ran
        self._admitted: dict[str, list[Change]] = {}  # by message, what its hooks changed before its turn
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
        return self.copy.checkpoints if self.copy else self._services().open_checkpoints(self._where.root_id)

    def contents_in(self, stored: StoredSession) -> Contents:
        """Return the contents that this session or a subagent has stored, screened as this session's."""
        state = self._journal.state
        sources = [] if state.options.lineage else [*map(self._services().open_checkpoints, state.sources)]
        # A worker's contents reach its parent only through the store.
        return Contents(stored, self._checkpoints, self._screen, share_large=state.is_remote, sources=sources)

    @asynccontextmanager
    async def watching(
        self, turn: str | None, paths: Iterable[str] = (), *, line: str = "", takes_large: bool = False
    ) -> AsyncIterator[Span]:
        """Record what the block changes for a turn: in the `paths`, or without any in the whole workspace.

        `line` is the command that it runs.
        """
        if turn is None and self.tracker.is_watching_all_for(self._undone_with(self._journal.state.run)):
            turn = self._journal.state.run  # a host's tool may do its work through calls of the host's own
        span = self._span(turn, set(paths))
        span.takes_large = takes_large
        if line and not self._where.originals:
            span.named = await to_thread.run_sync(named_by, line, self._roots())
        async with self.tracker.watching(span):
            try:
                yield span
            finally:
                if line in self.job_lines():
                    self._named.setdefault(line, span.named)
                await self._follow_jobs(turn)

    @asynccontextmanager
    async def watching_admission(self, message: str) -> AsyncIterator[None]:
        """Record what the block changes for the turn that a message will start or join, unless that is elsewhere."""
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(self._journal.held())
            except Failure as failure:
                if failure.reason != "session_busy":
                    raise
            else:
                self._admitted.setdefault(message, [])
                await stack.enter_async_context(self.watching(message))
            yield

    def end_admission(self, message: str) -> bool:
        """Return whether anything was changed while a message was admitted."""
        if not self._admitted.get(message):
            self._admitted.pop(message, None)
        return message in self._admitted

    async def end_turn(self) -> tuple[ChangedFile, ...]:
        """Close the span of the turn's jobs, and return the files that the turn has changed."""
        with suppress(Failure, OSError):  # the turn must end, and `recover` tries again
            await self.stop_following_jobs()
        if not self.has_jobs():
            await self.look_at_jobs()
        if "tracker" in vars(self):
            await self.tracker.end_turn()
        ids = turn.before.turns if (turn := self._journal.state.turn) else ()
        changes = [change for each in ids for change in self._admitted.pop(each, ())] + self._in_turn
        self._in_turn = []
        return changed_files(changes) if changes else ()

    async def look_at_jobs(self) -> None:
        """Log what has changed while jobs ran on after their turn, and stop watching if none is left."""
        if not self._parent and "tracker" in vars(self) and self.tracker.left_running:
            with suppress(Failure, OSError):  # another process is at work, and a later look finds the same
                async with self._journal.held():
                    has_ended = not self.has_jobs()
                    await self.tracker.look_at_jobs()
                    if has_ended:
                        await self.tracker.leave_running(None)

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

    def _span(self, turn: str | None, paths: set[str]) -> Span:
        return Span(
            self._undone_with(turn),
            paths,
            is_whole=not paths or self.has_jobs(),
            on_changes=lambda changes: self._count(turn, changes),
        )

    def _undone_with(self, turn: str | None) -> str | None:
        """Return the turn, in the log that takes the changes, whose undo takes back this turn's."""
        return self._parent._undone_with(self.caller_turn) if self._parent and turn else turn

    def _count(self, turn: str | None, changes: Sequence[Change]) -> None:
        if turn and turn == self._journal.state.run:
            self._in_turn += changes
        elif turn in self._admitted:
            self._admitted[turn] += changes
        if turn and self._parent:
            self._parent._count(self.caller_turn, changes)

    async def _follow_jobs(self, turn: str | None) -> None:
        """Keep a span open for as long as jobs run in this turn."""
        if not self.has_jobs():
            await self.stop_following_jobs()
        elif turn and turn == self._journal.state.run:
            async with self._following:
                if self._of_jobs and self._of_jobs.named != self._named_by_jobs():
                    await self.tracker.close(self._of_jobs)
                    self._of_jobs = None
                if self._of_jobs is None:
                    span = self._span(turn, set())
                    span.named = self._named_by_jobs()
                    await self.tracker.open(span)
                    self._of_jobs = span

    def _named_by_jobs(self) -> NamedPaths:
        self._named = {line: self._named[line] for line in self.job_lines() if line in self._named}
        return reduce(NamedPaths.joined, self._named.values(), NamedPaths())

    async def stop_following_jobs(self) -> None:
        span, self._of_jobs = self._of_jobs, None
        if span:
            is_root = not self._journal.state.options.lineage  # a subagent's jobs end with its turn
            span.left_running = is_root and self.has_jobs()
            await self.tracker.close(span)
            if is_root:
                await self.tracker.leave_running(span if span.left_running else None)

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
