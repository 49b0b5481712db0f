"""The `Checkpoints` of a session on this machine. All the work is done in threads, and most of it by git."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import anyio
import msgspec
from anyio import to_thread
from anyio.lowlevel import RunVar
from msgspec import Struct

from acp_runtime.base.concurrency import KeyedLock
from acp_runtime.base.files import stat_of
from acp_runtime.base.text import decode_file
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.permissions.secret_files import PRIVATE_KEY, is_env_file
from acp_runtime.permissions.secret_values import find_secrets, remember_secrets
from acp_runtime.ports.checkpoints import (
    MAX_FILE_BYTES,
    Change,
    Checkpoint,
    File,
    NoCheckpoint,
    Version,
    content_id,
    gap_of,
    id_of,
)
from acp_runtime.system.folder_watch import CAN_WATCH
from acp_runtime.workspace.checkpoints.baseline import Baselines
from acp_runtime.workspace.checkpoints.copies import CopyFolder, remove_abandoned
from acp_runtime.workspace.checkpoints.disk import Disk, obstacles, remove_drafts
from acp_runtime.workspace.checkpoints.git import Git, names_in
from acp_runtime.workspace.checkpoints.scan import Scanner, Snapshot
from acp_runtime.workspace.checkpoints.storage import Contents, Storage
from acp_runtime.workspace.sandbox.watch import approved_writes

_MAX_THREADS = 8  # in the process, apart from those that tools use
_LARGE_INDEX_BYTES = 2**20  # about 10,000 files
_CRASH_MARGIN_NS = 3 * 10**9

_threads = RunVar[anyio.CapacityLimiter]("checkpoint threads")
_copying = RunVar[anyio.CapacityLimiter]("threads that make and remove copies")
_building = KeyedLock()  # by directory, so that sessions that start together share one baseline


class Snapshots(Struct, frozen=True):
    """A checkpoint: one snapshot for each directory."""

    snapshots: tuple[Snapshot, ...]

    @property
    def gains_from_early_scan(self) -> bool:
        indexes = (stat_of(os.path.join(each.git.directory, "index")) for each in self.snapshots)
        return CAN_WATCH and sum(index[1] for index in indexes if index) > _LARGE_INDEX_BYTES

    def changes_since(self, earlier: Checkpoint) -> list[Change]:
        assert isinstance(earlier, Snapshots)
        pairs = zip(self.snapshots, earlier.snapshots, strict=True)
        changes = {change.name: change for now, then in pairs for change in now.changes_since(then)}
        return [changes[name] for name in sorted(changes)]


class LocalCheckpoints:
    """The checkpoints of one root session. They leave out our own settings and data, and never open the `store`."""

    def __init__(self, storage: Storage, session_id: str, bounds: Callable[[], Bounds], store: str) -> None:
        self._storage, self._session_id, self._bounds = storage, session_id, bounds
        self._folder = storage.session(session_id)
        self._contents = Contents(storage, self._folder)
        self._disk = Disk(bounds().protected, store, self._contents)
        self._scanners: dict[str, Scanner] = {}
        self._repositories: dict[str, Git] = {}  # by their objects: those that may hold a checkpoint's contents

    async def take(self, roots: Sequence[str], follows: Checkpoint | None, *, is_quick: bool = True) -> Snapshots:
        if isinstance(follows, Snapshots):
            take_next = partial(self._next_snapshot, is_quick=is_quick)
            return await in_thread(lambda: Snapshots(tuple(map(take_next, follows.snapshots))))
        await find_secrets(self._bounds(), roots, {})  # now, since a command may remove their files
        snapshots = []
        for root in sorted(set(roots), key=len):  # so that a nested directory has the last word on its files
            async with _building[root]:
                snapshots.append(await in_thread(partial(self._first_snapshot, root, is_quick)))
        return Snapshots(tuple(snapshots))

    async def files_in(self, checkpoint: Checkpoint, root: str) -> list[Change]:
        def files() -> list[Change]:
            snapshot = _snapshot_of(checkpoint, root)
            entries = (entry.split("\t", 1) for entry in names_in(snapshot.git.run("ls-files", "-z", "--stage")))
            versions: dict[str, Version] = {os.path.normpath(f"{root}/{name}"): about[:47] for about, name in entries}
            versions |= dict.fromkeys(snapshot.in_baseline) | snapshot.versions
            return [Change.of(path, None, each) for path, each in sorted(versions.items()) if each and not gap_of(each)]

        return await in_thread(files)

    def copy(self, subagent: str, source: str) -> LocalCopy:
        copy = CopyFolder(self._storage, self._storage.key(subagent), source)
        return LocalCopy(copy, self, partial(self._fill, source))

    async def save(self, checkpoint: Checkpoint) -> str:
        def save() -> str:
            data = json.dumps(msgspec.to_builtins(checkpoint)).encode()  # msgspec refuses names that are not UTF-8
            self._contents.put(reference := id_of(data), data)
            return reference

        return await in_thread(save)

    async def load(self, reference: str) -> Snapshots:
        if (data := (await self.contents([reference])).get(reference)) is None:
            raise NoCheckpoint("its checkpoint is not on this machine")
        saved = json.loads(data)["snapshots"]
        return Snapshots(tuple(Snapshot(Git(**each["git"]), each["versions"], each["in_baseline"]) for each in saved))

    async def contents(self, ids: Collection[str]) -> dict[str, bytes]:
        def find() -> dict[str, bytes]:
            wanted = {each for each in ids if re.fullmatch("[0-9a-f]{40}", each)}  # an import may hold any text
            found = {each: data for each in wanted if (data := self._contents.get(each)) is not None}
            for git in list(self._repositories.values()):
                if missing := wanted - found.keys():
                    with suppress(NoCheckpoint):
                        found |= git.contents(missing)
            return found

        return await in_thread(find)

    async def keep(self, contents: Iterable[bytes]) -> None:
        def keep() -> None:
            for data in contents:
                self._contents.put(id_of(data), data)

        await in_thread(keep)

    async def are_secret(
        self, files: Sequence[tuple[str, bytes]], roots: Sequence[str], originals: Sequence[str]
    ) -> list[bool]:
        bounds = self._bounds()
        secrets = await find_secrets(bounds, originals or roots, {})

        def is_secret(path: str, data: bytes) -> bool:
            if bounds.restricts(path, (*roots, *originals)) or (b"PRIVATE KEY" in data and PRIVATE_KEY.search(data)):
                return True
            text = decode_file(data) or os.fsdecode(data)
            return secrets.redact(text) != text

        return await in_thread(lambda: [is_secret(*file) for file in files])

    async def read(self, paths: Iterable[str], max_bytes: int = MAX_FILE_BYTES) -> dict[str, File]:
        files = await in_thread(lambda: {path: self._disk.read(path, max_bytes) for path in paths})
        await remember_secrets(
            self._bounds(), [path for path, file in files.items() if file.data and is_env_file(path)]
        )
        return files

    async def obstacles(self, files: Mapping[str, File]) -> list[str]:
        return await in_thread(lambda: list(obstacles(files)))

    async def write(self, files: Mapping[str, File], expected: Mapping[str, Version], roots: Sequence[str]) -> None:
        async with approved_writes(*files):
            await in_thread(partial(self._disk.write, files, expected, roots))

    async def clean_up(self, paths: Iterable[str]) -> None:
        await in_thread(partial(remove_drafts, paths))

    def stop_watching(self) -> None:
        self._scanners.clear()

    def mark_alive(self) -> None:
        with suppress(OSError):
            self._storage.make(self._folder)
            (self._folder / "alive").touch()

    async def changed_after_crash(self, paths: Iterable[str], since_ns: int) -> set[str]:
        with suppress(OSError):
            since_ns = max(since_ns, (self._folder / "alive").stat().st_mtime_ns)

        def is_late(path: str) -> bool:
            with suppress(OSError):
                return os.lstat(path).st_ctime_ns > since_ns + _CRASH_MARGIN_NS
            return False

        return await in_thread(lambda: set(filter(is_late, paths)))

    async def _fill(self, source: str, copy: CopyFolder, checkpoint: Checkpoint) -> Snapshots:
        bounds = self._bounds()
        denied = (await bounds.scan([source], [source])).paths("unreadable") if bounds.rules.restricting().deny else []

        limiter = _copying_limiter()

        def read(version: Version) -> File:
            if (data := self._contents.get(wanted) if (wanted := content_id(version)) else b"") is None:
                raise NoCheckpoint("its checkpoint has just been removed")
            return File(version, data)

        def fill() -> Snapshot:
            is_alone = limiter.borrowed_tokens == 1
            copy.make_empty()
            listed = copy.fill(_snapshot_of(checkpoint, source), read, denied, self._disk, in_parallel=is_alone)
            scanner = self._scanner(copy.folder)
            return scanner.complete(scanner.list(listed.git) if denied else listed, None)

        return Snapshots((await to_thread.run_sync(fill, limiter=limiter),))

    def _first_snapshot(self, root: str, is_quick: bool) -> Snapshot:
        """Take a snapshot that follows no other, and so is free to start a new baseline."""
        self._storage.collect()
        remove_abandoned(self._storage)
        baselines = Baselines(str(self._storage.project(root, self._session_id)), root, self._disk.private)
        scanner, listed = self._scanner(root), None
        if current := baselines.current():
            with suppress(NoCheckpoint, OSError):  # a damaged baseline is replaced
                listed = scanner.list(current, is_quick=is_quick)
        if listed is None or listed.wants_new_baseline:
            listed = scanner.list(baselines.build(listed.git if listed else None))
        self._repositories[listed.git.objects] = listed.git
        return scanner.complete(listed, None)

    def _next_snapshot(self, follows: Snapshot, is_quick: bool) -> Snapshot:
        scanner = self._scanner(follows.git.root)
        self._repositories[follows.git.objects] = follows.git
        return scanner.complete(scanner.list(follows.git, is_quick=is_quick), follows)

    def _scanner(self, root: str) -> Scanner:
        if root not in self._scanners:
            self._scanners[root] = Scanner(root, self._disk, self._contents)
        return self._scanners[root]


class LocalCopy:
    def __init__(
        self,
        copy: CopyFolder,
        checkpoints: LocalCheckpoints,
        fill: Callable[[CopyFolder, Checkpoint], Awaitable[Checkpoint]],
    ) -> None:
        self._copy, self._fill, self.folder, self.checkpoints = copy, fill, copy.folder, checkpoints

    async def make(self, checkpoint: Checkpoint) -> Checkpoint:
        return await self._fill(self._copy, checkpoint)

    async def make_empty(self) -> None:
        await in_thread(self._copy.make_empty)

    async def remove(self) -> None:
        self.checkpoints.stop_watching()
        await to_thread.run_sync(self._copy.remove, limiter=_copying_limiter())


def _snapshot_of(checkpoint: Checkpoint, root: str) -> Snapshot:
    assert isinstance(checkpoint, Snapshots)
    return next(each for each in checkpoint.snapshots if each.git.root == root)


async def in_thread[T](work: Callable[[], T]) -> T:
    if (limiter := _threads.get(None)) is None:
        _threads.set(limiter := anyio.CapacityLimiter(_MAX_THREADS))
    return await to_thread.run_sync(work, limiter=limiter)


def _copying_limiter() -> anyio.CapacityLimiter:
    """Return the limiter for making and removing copies. With more at once than processors, each costs more."""
    if (limiter := _copying.get(None)) is None:
        _copying.set(limiter := anyio.CapacityLimiter(os.process_cpu_count() or 1))
    return limiter
