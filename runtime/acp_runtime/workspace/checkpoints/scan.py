"""Taking a snapshot of one directory: one `git status` against a baseline, and a look at what it names.

These calls block.
"""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.files import stat_of, version_of
from acp_runtime.ports.checkpoints import EMPTY_FOLDER, Change, Version, content_id, gap_of, id_of
from acp_runtime.system.folder_watch import FolderWatch
from acp_runtime.workspace.checkpoints.baseline import COPY_PREFIX, PLACEHOLDER, require_few_files
from acp_runtime.workspace.checkpoints.disk import Disk, stamp
from acp_runtime.workspace.checkpoints.git import Git, Repository, names_in, small_file
from acp_runtime.workspace.checkpoints.storage import Contents

_STATUS = "status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching"
_REPOSITORY_FILES = "logs/HEAD", "packed-refs", "refs/heads", "refs/tags", "refs/stash", "config"
_STAMPED_ENTRIES = 50  # of an ignored folder at the top. A change deep in a large one goes unnoticed
_MAX_DIFFERING = 500
_STATUS_TIMEOUT_S = 30


class Snapshot(Struct, frozen=True):
    """One directory at one moment, by absolute path."""

    git: Git
    versions: dict[str, Version]  # all that differs from the baseline, and all that a baseline cannot hold
    in_baseline: dict[str, str]  # the versions that the baseline has for those paths

    @property
    def wants_new_baseline(self) -> bool:
        differing = sum(version is None or content_id(version) is not None for version in self.versions.values())
        return differing > _MAX_DIFFERING or "repository new" in self.versions.values()

    def changes_since(self, earlier: Snapshot) -> Iterator[Change]:
        in_baseline = earlier.in_baseline | self.in_baseline
        for path in self.versions.keys() | earlier.versions.keys():
            before, after = (each.versions.get(path, in_baseline.get(path)) for each in (earlier, self))
            if before != after:
                # A file that is no longer ignored is not a new file, and undo must not delete it.
                yield Change.of(path, before or earlier._gap_around(path), after)

    def _gap_around(self, path: str) -> Version:
        while len(path := os.path.dirname(path)) > len(self.git.root):
            if gap_of(version := self.versions.get(path)):
                return version
        return None


class Scanner:
    """Takes snapshots of one directory, and remembers enough not to read a file or list a folder twice.

    Each file that differs from the baseline is kept in `contents`.
    """

    def __init__(self, root: str, disk: Disk, contents: Contents) -> None:
        self._root, self._disk, self._contents = root, disk, contents
        self._repository = Repository.around(root)
        self._files: dict[str, tuple[Hashable, Version]] = {}
        self._folders: dict[str, tuple[Hashable, list[str] | None]] = {}  # with its subfolders, or None if it is empty
        self._index: tuple[Hashable, str] = None, ""
        self._watch = FolderWatch()
        self._status: tuple[Hashable, Sequence[str]] = None, ()  # what git said last, and of which baseline and folder
        self._is_watched = False  # all the folders that were there then are watched
        self._is_unchanged = False  # since the last snapshot, so all that is remembered holds

    def list(self, git: Git, *, is_quick: bool = False) -> Snapshot:
        """Return a snapshot in which each file that differs from the baseline has None for its version."""
        versions: dict[str, Version] = {}
        in_baseline: dict[str, str] = {}
        os.utime(git.directory)  # which keeps it from being collected
        entries = self._status_entries(git, is_quick)
        require_few_files(len(entries), self._root)
        for entry in until_cancelled(entries):
            fields = entry.split(" ", 8 if entry.startswith("1") else 1)
            path = os.path.normpath(os.path.join(self._root, fields[-1]))
            if fields[0] == "!":
                if not self._disk.is_private(path):
                    versions[path] = f"ignored {self._stamp_of_ignored(path)}"
            elif entry.endswith("/"):
                versions |= dict.fromkeys(_files_in_repository(git, path), None)
                versions[os.path.join(path, ".git")] = "repository new"
            elif not entry.endswith(PLACEHOLDER):
                versions.setdefault(path, None)
            if fields[0] == "1":
                in_baseline[path] = f"{fields[4]} {fields[7]}"
        require_few_files(len(versions), self._root)
        return Snapshot(git, versions, in_baseline)

    def complete(self, listed: Snapshot, follows: Snapshot | None) -> Snapshot:
        """Return the snapshot with its files read, and with the empty folders and the state of the repository."""
        versions = dict(listed.versions)
        for path, version in follows.versions.items() if follows else ():
            if content_id(version) and follows and path not in follows.in_baseline:
                versions[path] = None  # git no longer names it if it has come to be ignored
        for path in until_cancelled([path for path, version in versions.items() if version is None]):
            versions[path] = self._version_of(path)
            if versions[path] is None and path not in listed.in_baseline:
                del versions[path]
        versions |= dict.fromkeys(self._empty_folders(versions), EMPTY_FOLDER)
        self._is_watched, self._is_unchanged = True, False
        if COPY_PREFIX not in self._root and (state := self._repository_state(listed.git)):  # a copy's is not merged
            versions[os.path.join(self._root, ".git")] = f"repository {state}"
        return Snapshot(listed.git, versions, listed.in_baseline)

    def _status_entries(self, git: Git, is_quick: bool) -> Sequence[str]:
        """Return what `git status` says, or, for a quick look after no change, what it said before."""
        is_watched, self._is_watched = self._is_watched, False
        subject = git, stat_of(self._root)
        self._is_unchanged = not self._watch.take_change() and is_quick and is_watched and subject == self._status[0]
        if not self._is_unchanged:
            # Git refuses a work tree that is gone. Against any empty folder, it lists every file as deleted.
            work_tree = {} if os.path.isdir(self._root) else {"GIT_WORK_TREE": os.path.join(git.directory, "refs")}
            self._status = subject, names_in(git.run(*_STATUS, timeout_s=_STATUS_TIMEOUT_S, variables=work_tree))
        return self._status[1]

    def _version_of(self, path: str) -> Version:
        if self._is_unchanged and path in self._files:
            return self._files[path][1]
        now, (then, version) = not os.path.islink(path) and version_of(path), self._files.get(path, (None, None))
        if not now or now != then:
            file = self._disk.read(path)
            if file.content_id:
                self._contents.put(file.content_id, file.data)
            self._files[path] = now, (version := file.version)
        return version

    def _stamp_of_ignored(self, path: str) -> str:
        inside = islice(_walk(path), _STAMPED_ENTRIES) if os.path.dirname(path) == self._root else ()
        return stamp([path, *inside])

    def _empty_folders(self, versions: dict[str, Version]) -> Iterator[str]:
        """Yield the empty folders, which git does not know. One that has not changed costs one `stat`."""
        pending, private = [] if self._disk.is_private(self._root) else [self._root], {*self._disk.private}
        while pending:
            folder = pending.pop()
            then, inside = self._folders.get(folder, (None, None))
            if not (now := then if self._is_unchanged and then else version_of(folder)) or now != then:
                self._watch.add(folder)
                self._folders[folder] = now, (inside := _subfolders(folder))
            if inside is None and folder != self._root:
                yield folder
            pending += (each for each in inside or () if not gap_of(versions.get(each)) and each not in private)

    def _repository_state(self, git: Git) -> str | None:
        """Return a stamp of the project's repository. It ignores the index's times, which `git status` rewrites."""
        self._repository = self._repository or Repository.around(self._root)
        if not (repository := self._repository) or not os.path.isdir(repository.directory):
            return None
        if (now := stat_of(os.path.join(repository.directory, "index"))) != self._index[0]:
            self._index = now, id_of(os.fsencode("\0".join(repository.index_entries(git))))
        head = small_file(os.path.join(repository.directory, "HEAD"))
        files = stamp(os.path.join(repository.common, name) for name in _REPOSITORY_FILES)
        return id_of(f"{self._index[1]} {head!r} {files}".encode())[:12]


def _files_in_repository(git: Git, top: str) -> Iterator[str]:
    """Yield the files in a nested repository that is newer than the baseline."""
    alone = Git(git.directory, top, git.objects)
    no_index = os.path.join(git.directory, "no index")
    listing = alone.run("ls-files", "-z", "--others", "--exclude-standard", variables={"GIT_INDEX_FILE": no_index})
    for name in names_in(listing):
        path = os.path.normpath(os.path.join(top, name))
        yield from _files_in_repository(git, path) if name.endswith("/") else [path]


def _subfolders(folder: str) -> list[str] | None:
    """Return the folders in a folder, or None if nothing at all is in it."""
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return []
    inside = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"]
    return inside if entries else None


def _walk(top: str) -> Iterable[str]:
    """Yield the paths below a folder, the nearest first."""
    folders = [] if os.path.islink(top) else [top]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                yield entry.path
                folders += [entry.path] if entry.is_dir(follow_symlinks=False) else []
