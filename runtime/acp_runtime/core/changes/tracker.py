"""Finding out what is changed in a workspace while something that may write is running, and logging it.

The time for which such a thing runs is a *span*. An edit's span watches the files that the edit names, and a command's
watches the whole workspace. Whatever changes outside every span is the user's doing. Spans may overlap, so the
sessions that work in one place share a tracker, which logs each change once and in order.

Jobs that outlive their turn share the files with the user, and no system says who wrote a file. So only the outputs
that a job's command line names count as its changes then. The rest is logged as a gap, which undo names and leaves.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from acp_runtime.base.ids import new_call_id
from acp_runtime.base.paths import folders_above
from acp_runtime.core.changes.contents import Contents
from acp_runtime.core.changes.named_paths import versions_outside
from acp_runtime.core.changes.span import Span
from acp_runtime.log import events
from acp_runtime.log.journal import Journal
from acp_runtime.ports.checkpoints import (
    EMPTY_FOLDER,
    MAX_REWRITTEN_BYTES,
    Change,
    Checkpoint,
    Checkpoints,
    File,
    NoCheckpoint,
    contents_of,
)

_HEARTBEAT_S = 1
_EARLY_SCAN_AFTER_S = 0.1  # by when the next call of the same reply has begun


class Tracker:
    """Watches the directories that `roots` returns, and logs their changes in `journal`, which must be held."""

    def __init__(
        self,
        journal: Journal,
        checkpoints: Checkpoints,
        contents: Contents,
        roots: Callable[[], tuple[str, ...]],
        tasks: TaskGroup,
        notify: Callable[[str], None],
    ) -> None:
        self.journal, self.checkpoints, self.contents, self.roots = journal, checkpoints, contents, roots
        self._tasks, self._notify = tasks, notify
        self.rewrite_lock = anyio.Lock(fast_acquire=True)  # held from planning a rewrite until it has ended
        self._first: Checkpoint | None = None  # of an isolated copy, whose checkpoints all follow this one
        self._lock = anyio.Lock(fast_acquire=True)
        self._open: dict[str, Span] = {}
        self._named: dict[str, File] = {}  # the paths that open spans name, as last seen
        self._latest: Checkpoint | None = None
        self._is_fresh = False  # `_latest` serves in place of a new checkpoint
        self._early_scan = anyio.CancelScope()
        self._scanning_early = anyio.Lock(fast_acquire=True)
        self._is_off = False
        self.left_running: Span | None = None  # the closed span of the jobs that a turn has left
        self._heartbeat = anyio.CancelScope()

    @asynccontextmanager
    async def watching(self, span: Span) -> AsyncIterator[None]:
        await self.open(span)
        try:
            yield
        finally:
            await self.close(span)

    async def open(self, span: Span) -> None:
        """Log how things stand, so that the span's changes can be found even after a crash."""
        await self.recover()
        async with self._lock:
            span.is_whole |= self.left_running is not None
            await self._log_left_running()
            if span.is_whole and not self._whole_spans():
                await self._start_checkpoints()
            else:
                with anyio.CancelScope(shield=True):  # these changes are other spans'
                    await self._log_changes()
            await _changes_outside(span)
            named = await self._read_named(span)
            files = tuple(Change.of(path, file.version, None) for path, file in named.items())
            span.contents |= contents_of(named.values())
            if not self.contents.has_stored(span.contents):
                await self.contents.put_if_possible(files, span.contents)
            reference = None
            with suppress(OSError):  # then only a crash costs the span's changes
                reference = await self.checkpoints.save(self._latest) if span.is_whole and self._latest else None
            started = events.Watching(span.id, span.turn, time.time_ns(), reference, files)
            await self.journal.record(started)
            if not self._open:
                self._heartbeat = anyio.CancelScope()
                self._tasks.start_soon(self._keep_marking, self._heartbeat)
            self._open[span.id] = span
            self._named = named | self._named

    async def close(self, span: Span) -> None:
        """Log the span's last changes, which no cancellation prevents, and then store their contents."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                try:
                    await self._log_changes(closing=span)
                finally:
                    del self._open[span.id]
                    still_named = {path for each in self._open.values() for path in each.paths}
                    self._named = {path: file for path, file in self._named.items() if path in still_named}
                    if not self._open:
                        self._heartbeat.cancel()
        span.shown = await self.contents.put_if_possible(span.changes, span.contents)
        is_edit_in_turn = span.turn and span.turn == self.journal.state.run and span.changes and not span.is_whole
        if is_edit_in_turn and self._latest and self._latest.gains_from_early_scan:
            self._early_scan.cancel()
            self._early_scan = anyio.CancelScope()
            self._tasks.start_soon(self._scan_early, self._early_scan)

    async def end_turn(self) -> None:
        """Stop an early scan. Others may change the files before the next span."""
        self.expect_changes()
        self._early_scan.cancel()
        async with self._scanning_early:
            pass

    async def look_at_jobs(self) -> None:
        """Log what has changed since the last span, if jobs were left running."""
        async with self._lock:
            await self._log_left_running()

    async def leave_running(self, span: Span | None) -> None:
        """Go on watching the jobs of a closed span, if any, in place of those that were left before."""
        earlier, self.left_running = self.left_running, span
        if earlier:
            await self.journal.record(events.Changed(earlier.id, earlier.turn))

    def is_watching_all_for(self, turn: str | None) -> bool:
        return any(span.turn == turn for span in self._whole_spans())

    def expect_changes(self) -> None:
        """Make the next span start with a new checkpoint, since others may change the files before it."""
        self._is_fresh = False

    async def checkpoint(self) -> Checkpoint:
        """Return a checkpoint of the files as they are now. Raises `NoCheckpoint`."""
        async with self._lock:
            return await self.checkpoints.take(self.roots(), self._first)

    def start_in_copy(self, first: Checkpoint, *, has_changed: bool) -> None:
        """Watch a new isolated copy. No user works there, so a span need not start with a checkpoint of its own."""
        self._first = self._latest = first
        self._is_fresh = not has_changed

    async def recover(self) -> None:
        """Log the changes of the spans that a crash left open. It does nothing if there are none."""
        if self.journal.state.watching.keys() <= self._open.keys():
            return
        async with self._lock:
            state = self.journal.state
            for started in [each for each in state.watching.values() if each.span not in self._open]:
                span = Span(started.turn, id=started.span)
                await self.checkpoints.clean_up([each.path for each in started.files])
                found = await self._changes_after_crash(started, span)
                # An overlapping span may have logged a part of a change already.
                found = [Change(each.name, state.logged.get(each.name, each.before), each.after) for each in found]
                changes = tuple(each for each in found if each.before != each.after)
                await self.contents.put_if_possible(changes, await self.contents.gather(changes) | span.contents)
                await self.journal.record(events.Changed(span.id, span.turn, changes))

    async def log_all_since(self, earlier: Checkpoint, turn: str | None) -> None:
        """Log all that differs from a checkpoint, whoever changed it and whenever. Raises `NoCheckpoint`."""
        async with self._lock:
            changes = tuple((await self._take_after(earlier, is_quick=True))[1])
            await self.contents.put(changes, await self.contents.gather(changes))
            await self.journal.record(events.Changed(new_call_id(), turn, changes))

    def _whole_spans(self) -> list[Span]:
        return [span for span in self._open.values() if span.is_whole]

    async def _start_checkpoints(self) -> None:
        """Take the checkpoint that the only span over the whole workspace starts from."""
        if self._is_off or self._is_fresh:
            return
        try:
            self._latest = await self.checkpoints.take(self.roots(), self._first)
        except (NoCheckpoint, OSError) as error:
            self._latest, self._is_off = None, True
            self._notify(f"In this session, undo covers the edit tools and not commands: {error}.")

    async def _log_changes(self, closing: Span | None = None) -> None:
        """Log what has changed since the last look, each change for the span that most likely made it."""
        spans = [closing, *(each for each in self._open.values() if each is not closing)] if closing else []
        spans = spans or list(self._open.values())
        found: dict[str, list[Change]] = {span.id: [] for span in spans}
        for path, file in (await self._read(self._named, spans)).items() if self._named else ():
            span = next(each for each in spans if path in each.paths)
            before, after = span.as_edited(path, self._named[path], file)
            if before.version != after.version:
                found[span.id].append(Change.of(path, before.version, after.version))
                span.contents |= contents_of([before, after])
                self._is_fresh = False
            self._named[path] = file
        if whole := next((span for span in spans if span.is_whole), None):
            changes = [each for each in await self._scan() if each.path not in self._named]
            whole.contents |= await self.contents.gather(changes)
            found[whole.id] += changes
        if closing:
            found[closing.id] += await _changes_outside(closing)
        logged = [
            events.Changed(span.id, span.turn, tuple(found[span.id]), span is closing, span.left_running)
            for span in spans
            if found[span.id] or span is closing
        ]
        if logged:
            await self.journal.record(*logged)
        for span in spans:
            span.add(found[span.id])

    async def _log_left_running(self) -> None:
        if not (span := self.left_running) or self._whole_spans():
            return
        with anyio.CancelScope(shield=True):
            changes = [
                each
                if each.gap or not span.named.outputs.isdisjoint((each.path, *folders_above(each.path)))
                else Change(each.name, None, "shared")
                for each in await self._scan()
            ]
            if changes := changes + await _changes_outside(span):
                await self.contents.put_if_possible(changes, await self.contents.gather(changes))
                await self.journal.record(events.Changed(span.id, span.turn, tuple(changes), left_running=True))

    async def _scan(self) -> list[Change]:
        """Take the next checkpoint, and return what has changed since the latest."""
        earlier, self._latest, self._is_fresh = self._latest, None, False
        if earlier is None:
            return [self._unwatched()]
        try:
            self._latest, changes = await self._take_after(earlier)
        except NoCheckpoint, OSError:  # the next span starts afresh, or says why it cannot
            return [self._unwatched()]
        self._is_fresh = self._first is not None
        return changes

    async def _take_after(self, earlier: Checkpoint, *, is_quick: bool = False) -> tuple[Checkpoint, list[Change]]:
        checkpoint = await self.checkpoints.take((), earlier, is_quick=is_quick)
        return checkpoint, await to_thread.run_sync(checkpoint.changes_since, earlier)

    async def _read_named(self, span: Span) -> dict[str, File]:
        """Return the files that a span names. An empty folder that one of them will be made in is named too."""
        if not span.paths:
            return {}
        folders = {_nearest_existing(path) for path in span.paths} - {*self.roots()}
        files = await self._read({*span.paths, *folders}, [span])
        span.paths |= {folder for folder in folders if files[folder].version == EMPTY_FOLDER}
        return {path: files[path] for path in sorted(span.paths)}

    async def _read(self, paths: Iterable[str], spans: Iterable[Span]) -> dict[str, File]:
        large = {path for span in spans if span.takes_large for path in span.paths}
        files = await self.checkpoints.read({*paths} - large)
        return files | await self.checkpoints.read(large, MAX_REWRITTEN_BYTES) if large else files

    async def _changes_after_crash(self, started: events.Watching, span: Span) -> list[Change]:
        found: dict[str, Change] = {}
        if started.checkpoint:
            try:
                earlier = await self.checkpoints.load(started.checkpoint)
                found = {each.path: each for each in (await self._take_after(earlier))[1]}
            except NoCheckpoint, OSError:
                found = {self.roots()[0]: self._unwatched()}
        named = await self.checkpoints.read([each.path for each in started.files])
        span.contents |= contents_of(named.values())
        found |= {each.path: Change(each.name, each.before, named[each.path].version) for each in started.files}
        late = await self.checkpoints.changed_after_crash(found, started.started_ns)
        return [
            Change(each.name, each.before, "late") if path in late and not each.gap else each
            for path, each in found.items()
            if each.before != each.after
        ]

    def _unwatched(self) -> Change:
        return Change.of(self.roots()[0], None, "unwatched")

    async def _scan_early(self, scope: anyio.CancelScope) -> None:
        """Scan while the model replies to an edit, so that the checkpoint before its next command is quick."""
        with scope, suppress(NoCheckpoint, OSError):
            await anyio.sleep(_EARLY_SCAN_AFTER_S)
            async with self._scanning_early, self._lock:
                if not self._open:
                    await self.checkpoints.take(self.roots(), self._first)

    async def _keep_marking(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await anyio.sleep(_HEARTBEAT_S)
                self.checkpoints.mark_alive()


async def _changes_outside(span: Span) -> list[Change]:
    """Return the changes since the last look at what a span names outside the workspace."""
    if not span.named.outside:
        return []
    before, span.outside = span.outside, await to_thread.run_sync(versions_outside, span.named.outside)
    changed = {path for path, version in before.items() if version != span.outside[path]}
    changed -= {os.path.dirname(path) for path in changed}  # a folder changes with what is made in it
    return [Change.of(path, before[path], span.outside[path]) for path in sorted(changed)]


def _nearest_existing(path: str) -> str:
    while not os.path.lexists(path := os.path.dirname(path)):
        pass
    return path
