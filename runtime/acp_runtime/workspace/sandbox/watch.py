"""When to compare the workspace with a sandboxed command's baseline, and which changes the user has approved."""

import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
from anyio import to_thread

from acp_runtime.base.paths import is_within
from acp_runtime.permissions.bounds import Bounds, Scan
from acp_runtime.permissions.guarded import is_guarded
from acp_runtime.ports.workspace import Launch
lazy from acp_runtime.workspace.sandbox.baseline import Baseline
lazy from acp_runtime.workspace.sandbox.recovery import recovery

CHECK_EVERY_S = 1
_MAX_LISTED = 10


class Watch:
    """Watches the workspace for one sandboxed command, until `end`."""

    def __init__(self, baseline: Baseline, bounds: Bounds, launch: Launch) -> None:
        self._baseline, self._bounds, self._launch = baseline, bounds, launch
        self._approvals: list[Callable[[str], bool]] = []  # of the changes that are under way
        self._is_unattended = launch.background  # nothing waits for the command's end
        self._ended = anyio.Event()
        self._checking = anyio.Lock(fast_acquire=True)
        _watches.append(self)
        _save_for_recovery()

    async def keep_checking(self) -> None:
        """Check now and then while a job or a leftover process runs. A copy that it may be working on is spared."""
        while not self._ended.is_set():
            with anyio.move_on_after(CHECK_EVERY_S):
                await self._ended.wait()
                return
            if self._is_unattended:
                await self._check(spare_copies=True)

    async def check(self) -> None:
        """Check now that the command's shell has exited. What it started may still be running."""
        self._is_unattended = True
        await self._check()

    async def end(self) -> None:
        """Check for the last time, now that nothing of the command is running."""
        await self._check(last=True)

    async def _check(self, *, last: bool = False, spare_copies: bool = False) -> None:
        def is_excused(path: str) -> bool:
            return any(covers(path) for covers in self._approvals) or (spare_copies and self._baseline.is_copy(path))

        with anyio.CancelScope(shield=True):
            async with self._checking:
                if self._ended.is_set():
                    return
                changes = await to_thread.run_sync(self._baseline.take_back, await self._scan(), is_excused)
                if last:
                    self._ended.set()
                    _watches.remove(self)
                    _save_for_recovery()
                if changes:
                    more = f"; and {len(changes) - _MAX_LISTED} more" if len(changes) > _MAX_LISTED else ""
                    await self._launch.report(
                        "Files that are denied, or can grant permissions or make commands run, changed while a "
                        f"sandboxed command ran: {'; '.join(changes[:_MAX_LISTED])}{more}. "
                        "Such a change needs the user's approval."
                    )

    async def _scan(self) -> Scan:
        return await self._bounds.scan(self._launch.roots, self._launch.roots)

    async def _accept(self, covers: Callable[[str], bool]) -> None:
        async with self._checking:
            await to_thread.run_sync(self._baseline.accept, await self._scan(), covers)
        _save_for_recovery()

    def _guards(self, path: str) -> bool:
        roots = self._launch.roots
        if not any(is_within(path, root) for root in roots):
            return False
        return is_guarded(path, roots) or bool(self._bounds.rules.restricting().against_paths("edit", roots)(path))


_watches: list[Watch] = []  # of every session in the process, since they may share a workspace


def approved_writes(*paths: str) -> AbstractAsyncContextManager[None]:
    """Let these files stand when the block writes them, although they are guarded and a sandboxed job is running."""
    watches = [watch for watch in _watches if any(map(watch._guards, paths))]
    return _approving(watches, lambda new: any(is_within(path, new) for path in paths))


def approved_command(line: str, roots: Sequence[str]) -> AbstractAsyncContextManager[None]:
    """Let the guarded files stand that an unsandboxed command names, as `npx husky init` names `.husky`.

    Any other that appears meanwhile may be a sandboxed job's.
    """

    def covers(new: str) -> bool:
        root = next((root for root in roots if is_within(new, root)), None)
        names = [os.path.basename(new), *re.findall(r"/(\.git)/", new.removeprefix(root or ""))]
        stems = (re.escape(name.lstrip(".").partition(".")[0]) for name in names)
        return root is not None and any(stem and re.search(rf"\b{stem}\b", line) for stem in stems)

    def overlaps(watch: Watch) -> bool:
        return any(is_within(a, b) or is_within(b, a) for a in roots for b in watch._launch.roots)

    return _approving([*filter(overlaps, _watches)], covers)


@asynccontextmanager
async def _approving(watches: list[Watch], covers: Callable[[str], bool]) -> AsyncIterator[None]:
    for watch in watches:
        if watch._is_unattended:
            await watch._check(spare_copies=True)
    for watch in watches:
        watch._approvals.append(covers)
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            for watch in watches:
                await watch._accept(covers)
                watch._approvals.remove(covers)


def _save_for_recovery() -> None:
    recovery.save([(watch._baseline, watch._bounds.protected, watch._bounds.rules) for watch in _watches])
