"""Where checkpoints are kept in the data folder, and when they are removed. These calls block.

    projects/<key>/   the baselines of one directory, their git objects, and a mark for each session that used them
    sessions/<key>/   contents that one session's checkpoints hold, and its heartbeat
    copies/<key>/     the baseline of an isolated copy

All of it is a cache. What a turn changed is also in the session's store, except for secrets and very large changes.
"""

import os
import shutil
import time
import zlib
from contextlib import suppress
from pathlib import Path

from acp_runtime.ports.checkpoints import NoCheckpoint, id_of

KEPT_DAYS = 30
MAX_SESSION_BYTES = 2**30
MAX_TOTAL_BYTES = 5 * 2**30
DAY_S = 86400


class Storage:
    """One tenant's part of the checkpoints in `folder`."""

    def __init__(self, folder: str, tenant: str) -> None:
        self.folder, self._tenant = Path(folder), tenant

    def key(self, name: str) -> str:
        return id_of(os.fsencode(f"{self.folder}\0{self._tenant}\0{name}"))[:20]

    def session(self, session_id: str) -> Path:
        return self.folder / "sessions" / self.key(session_id)

    def project(self, root: str, session_id: str) -> Path:
        """Return the folder for a directory's baselines, and mark it as used by the session."""
        project = self.folder / "projects" / self.key(root)
        self.make(project / "sessions")
        (project / "sessions" / self.key(session_id)).touch()
        project.touch()
        return project

    def make(self, folder: Path) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)

    def forget(self, session_id: str) -> None:
        """Remove a session's contents, and the baselines that no other session has used."""
        remove_tree(self.session(session_id))
        for mark in self.folder.glob(f"projects/*/sessions/{self.key(session_id)}"):
            mark.unlink(missing_ok=True)
            if not any(mark.parent.iterdir()):
                remove_tree(mark.parent.parent)

    def collect(self) -> None:
        """Remove what is too old, and then the least recently used until the rest fits. This acts once an hour."""
        mark = self.folder / "collected"
        if age_of(mark) < 3600:
            return
        self.make(self.folder)
        mark.touch()
        for baseline in self.folder.glob("projects/*/baselines/*"):
            if age_of(baseline) > KEPT_DAYS * DAY_S or (age_of(baseline) > DAY_S and not _is_current(baseline)):
                remove_tree(baseline)
        total = 0
        for folder in sorted([*self.folder.glob("projects/*"), *self.folder.glob("sessions/*")], key=age_of):
            total += _size_of(folder)
            if total > MAX_TOTAL_BYTES or age_of(folder) > KEPT_DAYS * DAY_S:
                remove_tree(folder)


class Contents:
    """Contents in a folder, each in a file that is named by its id."""

    def __init__(self, storage: Storage, folder: Path) -> None:
        self._storage, self._folder = storage, folder
        self._written_bytes = 0  # by this process

    def put(self, content_id: str, data: bytes) -> None:
        """Keep a content. Raises `NoCheckpoint` past the limit."""
        if (path := self._folder / content_id).exists():
            return
        if self._written_bytes > MAX_SESSION_BYTES:
            raise NoCheckpoint(f"this session's checkpoints have reached {MAX_SESSION_BYTES >> 30} GB")
        self._storage.make(self._folder)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        try:
            self._written_bytes += draft.write_bytes(zlib.compress(data, 1))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def get(self, content_id: str) -> bytes | None:
        try:
            data = zlib.decompress((self._folder / content_id).read_bytes())
        except OSError, zlib.error:
            return None
        return data if id_of(data) == content_id else None


def age_of(path: Path) -> float:
    """Return the seconds since a path was last changed. One that is not there is older than any other."""
    try:
        return time.time() - path.stat().st_mtime
    except OSError:
        return time.time()


def _is_current(baseline: Path) -> bool:
    with suppress(OSError):
        return (baseline.parent.parent / "current").read_text() == baseline.name
    return False


def _size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in folder.walk():
        for name in names:
            with suppress(OSError):
                total += (parent / name).lstat().st_size
    return total


def remove_tree(path: Path) -> None:
    """Remove a file, a link or a whole folder, as far as that is possible. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # some tools, such as Go's, make their folders read-only
        for parent, folders, _ in path.walk():
            for name in folders:
                with suppress(OSError):
                    (parent / name).chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)
