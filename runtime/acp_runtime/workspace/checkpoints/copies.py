"""Isolated copies of a directory, in the temporary folder. These calls block.

A copy is disposable: all that is done in it is logged as changes, and it can be made again from those.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from acp_runtime import system
from acp_runtime.base.paths import is_within, moved, slashed
from acp_runtime.permissions.secret_files import is_env_file
from acp_runtime.ports.checkpoints import EMPTY_FOLDER, File, NoCheckpoint, Version, content_id, gap_of
from acp_runtime.workspace.checkpoints.baseline import COPY_PREFIX, rule_for
from acp_runtime.workspace.checkpoints.disk import Disk
from acp_runtime.workspace.checkpoints.git import Git, Repository, small_file
from acp_runtime.workspace.checkpoints.scan import Snapshot
from acp_runtime.workspace.checkpoints.storage import DAY_S, Storage, age_of, remove_tree
from acp_runtime.workspace.view import record_dependencies

# If these are ignored, a copy has links to the original's.
DEPENDENCY_FOLDERS = "node_modules", ".venv", "venv", "vendor", "bower_components", ".yarn", "Pods", "deps"

_OF_THE_WORK_TREE = "HEAD", "index", "sharedindex.*"
_OF_THE_REPOSITORY = "config", "packed-refs", "shallow", "refs", "reftable", "info"


class CopyFolder:
    """One subagent's copy of `source`. Its `folder` lies in it as `source` does in its repository."""

    def __init__(self, storage: Storage, key: str, source: str) -> None:
        self._storage, self._source = storage, source
        self._repository = Repository.around(source)
        self._record = storage.folder / "copies" / key  # it holds the baseline, and is locked while the copy is in use
        self._outer = _outer_folder(key)
        top = self._repository.top if self._repository else source
        self._top = os.path.join(self._outer, os.path.basename(top) or "root")
        self.folder = moved(source, top, self._top)
        self._baselines = storage.folder / "projects" / storage.key(self.folder)  # which only a worker's copy has
        self._lock: int | None = None

    def make_empty(self) -> None:
        """Start afresh. The folder itself stays if this process made it, since a subagent's process may be in it."""
        if self._lock is None:
            self._storage.make(self._record)
            self._record.touch()
            if (lock := system.try_lock_folder(str(self._record))) is None:
                raise NoCheckpoint("another process is using its copy")
            self._lock = lock
            remove_tree(Path(self._outer))
            os.mkdir(self._outer, 0o700)  # which fails if another user has taken the name
        for path in (*Path(self.folder).glob("*"), Path(self._top, ".git"), self._record / "baseline", self._baselines):
            remove_tree(path)
        os.makedirs(self.folder, exist_ok=True)

    def fill(
        self,
        snapshot: Snapshot,
        read: Callable[[Version], File],
        left_out: Collection[str],
        disk: Disk,
        *,
        in_parallel: bool,
    ) -> Snapshot:
        """Write a snapshot's files, and return what `Scanner.list` would say of them if none were left out."""
        git = Git(str(self._record / "baseline"), self.folder, snapshot.git.objects, snapshot.git.borrowed)
        shutil.copytree(snapshot.git.directory, git.directory, ignore=shutil.ignore_patterns("*.lock"))
        git.run_borrowing(
            "-c", f"checkout.workers={0 if in_parallel else 1}", "checkout-index", "--all", "--force", "--index"
        )
        files = {self._here(path): File(None) for path in snapshot.in_baseline}
        links, env_files = {}, {}
        for path, version in snapshot.versions.items():
            if content_id(version) or version == EMPTY_FOLDER:
                files[self._here(path)] = read(version)
            elif gap_of(version) == "ignored" and os.path.basename(path) in DEPENDENCY_FOLDERS:
                links[self._here(path)] = os.path.realpath(path)
            elif gap_of(version) == "ignored" and is_env_file(path) and os.path.isfile(path):  # tests may need it
                env_files[self._here(path)] = path
        hidden = [self._here(path) for path in left_out]
        kept = {path: file for path, file in files.items() if not any(is_within(path, each) for each in hidden)}
        disk.write(kept | dict.fromkeys(files.keys() - kept.keys(), File(None)), {}, [self.folder])
        for path, version in snapshot.versions.items():
            if gap_of(version) == "large":
                os.makedirs(os.path.dirname(self._here(path)), exist_ok=True)
                files[shutil.copy2(path, self._here(path))] = File(None)
        for here, path in (links | env_files).items():
            os.makedirs(os.path.dirname(here), exist_ok=True)
            if here in links:
                os.symlink(path, here, target_is_directory=True)
            elif os.access(path, os.R_OK):
                shutil.copy2(path, here)
        record_dependencies(self.folder, links)
        for path in hidden:
            remove_tree(Path(path))
        _ignore(os.path.join(git.directory, "info", "exclude"), links | env_files, self.folder)
        if self._repository:
            self._copy_repository(self._repository, links | env_files)
        in_baseline = {self._here(path): version for path, version in snapshot.in_baseline.items()}
        return Snapshot(git, dict.fromkeys(files), in_baseline)

    def remove(self) -> None:
        """Remove the copy, unless another process is using it."""
        lock, self._lock = self._lock, None
        _remove(self._record, lock, self._baselines)

    def _here(self, path: str) -> str:
        return moved(path, self._source, self.folder)

    def _copy_repository(self, repository: Repository, links: Iterable[str]) -> None:
        """Give the copy a repository that borrows the original's history. What is committed in it stays there."""
        own = Path(self._top, ".git")
        (own / "objects" / "info").mkdir(parents=True)
        (own / "objects" / "info" / "alternates").write_bytes(os.fsencode(os.path.join(repository.common, "objects")))
        for folder, patterns in (repository.directory, _OF_THE_WORK_TREE), (repository.common, _OF_THE_REPOSITORY):
            for path in (path for pattern in patterns for path in Path(folder).glob(pattern) if not path.is_symlink()):
                path.copy_into(own, follow_symlinks=False)
        top = slashed(self._top).replace("\\", "\\\\").replace('"', '\\"')
        with open(own / "config", "ab") as config:
            config.write(os.fsencode(f'\n[core]\nbare = false\nworktree = "{top}"\n'))
        _ignore(str(own / "info" / "exclude"), links, self._top)


def remove_abandoned(storage: Storage) -> None:
    """Remove the copies that a crash left more than a day ago, and whose sessions nobody has opened since."""
    for record in storage.folder.glob("copies/*"):
        if age_of(record) > DAY_S:
            _remove(record, None)


def environment_for(folder: str, original: str, env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment for commands in a copy, in which Python finds the project's own packages in the copy.

    The virtual environment is the original's, and an editable install in it names the original's folders.
    """
    own = []
    for name in (".venv", "venv"):
        for pattern in ("lib/*/site-packages/*.pth", "Lib/site-packages/*.pth"):
            lines = (line for path in Path(original, name).glob(pattern) for line in small_file(str(path)).splitlines())
            own += [moved(path, original, folder) for path in map(os.fsdecode, lines) if is_within(path, original)]
    inherited = [moved(path, original, folder) for path in env.get("PYTHONPATH", "").split(os.pathsep) if path]
    return {**env, "PYTHONPATH": os.pathsep.join([*inherited, *own])} if own or inherited else dict(env)


def _outer_folder(key: str) -> str:
    return os.path.join(os.path.realpath(tempfile.gettempdir()), COPY_PREFIX + key)


def _remove(record: Path, lock: int | None, *others: Path) -> None:
    with suppress(OSError):
        lock = system.try_lock_folder(str(record)) if lock is None else lock
    if lock is not None:
        for folder in (Path(_outer_folder(record.name)), *others, record):
            remove_tree(folder)
        os.close(lock)


def _ignore(exclude_file: str, links: Iterable[str], top: str) -> None:
    """Ignore the links. A rule such as `vendor/` is only for a folder."""
    os.makedirs(os.path.dirname(exclude_file), exist_ok=True)
    with open(exclude_file, "ab") as file:
        file.writelines(b"\n" + rule_for(link, top) for link in links)
