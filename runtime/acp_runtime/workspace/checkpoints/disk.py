"""Reading and replacing files, links and empty folders exactly as they are. These calls block."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from acp_runtime import system
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.paths import is_within
from acp_runtime.permissions import secret_files
from acp_runtime.ports.checkpoints import (
    EMPTY_FOLDER,
    EXECUTABLE,
    LINK,
    MAX_FILE_BYTES,
    MAX_REWRITTEN_BYTES,
    MAX_WHOLE_BYTES,
    REGULAR,
    File,
    Version,
    id_of,
)
from acp_runtime.workspace.checkpoints.storage import Contents
from acp_runtime.workspace.files import draft_stem, is_linked_into

_NOTHING = File(None)
_PART_BYTES = 8 * 2**20


class Disk:
    """The local disk, but for the `private` folders. The `store` is among them, and its files are never opened.

    The parts of very large files are kept in `contents`.
    """

    def __init__(self, private: Sequence[str], store: str, contents: Contents) -> None:
        self.private, self._store, self._contents = private, store, contents

    def is_private(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.private)

    def read(self, path: str, max_bytes: int = MAX_FILE_BYTES) -> File:
        """Return what is at a path. Nothing is at a path that leads through a link, or in a folder's own place."""
        try:
            status = os.lstat(path)
            if os.path.realpath(folder := os.path.dirname(path)) != folder:
                return _NOTHING
            if stat.S_ISLNK(status.st_mode):
                return File.of(LINK, os.fsencode(os.readlink(path)))
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as listing:
                    return _NOTHING if next(listing, None) else File(EMPTY_FOLDER)
            if status.st_size > max_bytes:  # a copy of the file has the same version
                return File(f"large {status.st_size}-{status.st_mtime_ns}-{status.st_mode:o}")
            if stat.S_ISREG(status.st_mode) and not (self.is_private(path) or is_linked_into(self._store, status)):
                with open(system.open_without_waiting(path), "rb") as file:
                    mode = EXECUTABLE if system.IS_POSIX and status.st_mode & stat.S_IXUSR else REGULAR
                    if status.st_size <= MAX_WHOLE_BYTES:
                        return File.of(mode, file.read())
                    return File.in_parts(mode, map(self._keep_part, iter(partial(file.read, _PART_BYTES), b"")))
        except FileNotFoundError, NotADirectoryError:
            return _NOTHING
        except OSError:
            pass
        return File(f"unreadable {stamp([path])}")

    def write(self, files: Mapping[str, File], expected: Mapping[str, Version], roots: Sequence[str]) -> None:
        """Write all the new files aside, and then remove and rename, which takes next to no room."""
        try:
            drafts = {path: _write_draft(path, file, self._bytes_of(file)) for path, file in files.items() if file.mode}
            for path, version in expected.items():
                # A draft may have filled an empty folder.
                if (now := self.read(path, MAX_REWRITTEN_BYTES).version) != version and {now, version} != {
                    None,
                    EMPTY_FOLDER,
                }:
                    raise WorkspaceError(f"Another program changed {path} just now, so nothing was written.")
            removed = sorted((path for path, file in files.items() if not file.mode), reverse=True)
            for path in removed:
                _remove(path, keep_folder=files[path].version == EMPTY_FOLDER)
            for path, draft in drafts.items():
                _remove_empty_folders(path)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.replace(draft, path)
        except BaseException:
            remove_drafts(files)
            raise
        folders = {path for path, file in files.items() if file.version == EMPTY_FOLDER}
        for path in folders:
            if _nearest_folder(path) == next(each for each in _parents(path) if os.path.lexists(each)):
                os.makedirs(path, exist_ok=True)
        for path in removed:
            _prune(path, {*roots, *folders})

    def _keep_part(self, data: bytes) -> str:
        self._contents.put(part := id_of(data), data)
        return part

    def _bytes_of(self, file: File) -> Iterator[bytes]:
        if not file.parts:
            yield file.data
        for part in file.parts:
            if (data := self._contents.get(part)) is None:
                raise WorkspaceError("A large file is no longer kept, so nothing was written.")
            yield data


def obstacles(files: Mapping[str, File]) -> Iterator[str]:
    """Yield each path that cannot be written, given that those of `files` that are not to be files are removed."""

    def stays(path: str) -> bool:
        return os.path.lexists(path) and (path not in files or files[path].mode is not None)

    for path, file in files.items():
        if not file.mode:
            continue
        folder = _nearest_folder(path)
        between = (each for each in _parents(path) if len(each) > len(folder))
        if any(_is_folder(os.path.dirname(each)) and stays(each) for each in between) or (
            _is_folder(path) and any(stays(each) for each in _files_below(path))
        ):
            yield path


def remove_drafts(paths: Iterable[str]) -> None:
    """Remove what a rewrite or an edit of these paths left in their folders, or in any above."""
    stems: defaultdict[str, set[str]] = defaultdict(set)
    for path in paths:
        for folder in _parents(path):
            stems[folder].add(draft_stem(path))
    for folder, wanted in stems.items():
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".tmp") and name.rpartition("-")[0] in wanted:
                    os.unlink(os.path.join(folder, name))


def stamp(paths: Iterable[str]) -> str:
    """Return a short text that changes when any of the files does."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode))
    return id_of(repr(stamps).encode())[:12]


def _write_draft(path: str, file: File, pieces: Iterable[bytes]) -> str:
    """Write a file's next version near its place, under a name that a later process can work out."""
    folder = _nearest_folder(path)
    draft = os.path.join(folder, f"{draft_stem(path)}-rewrite.tmp")
    with suppress(FileNotFoundError):
        os.unlink(draft)
    if file.mode == LINK:
        os.symlink(os.fsdecode(file.data), draft)
        return draft
    is_replaced = folder == os.path.dirname(path) and os.path.isfile(path) and not os.path.islink(path)
    # Checkpoints do not record who could read a file, so a secret comes back as its owner's alone.
    is_secret = secret_files.secret_around(path, "") or b"PRIVATE KEY" in file.data
    permissions = (0o777 if file.git_mode == EXECUTABLE else 0o666) & (0o700 if is_replaced or is_secret else 0o777)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as written:
        written.writelines(pieces)
    if is_replaced:
        status = os.stat(path)
        system.copy_owner(status, draft)
        os.chmod(draft, _with_run_bit(stat.S_IMODE(status.st_mode), file.git_mode == EXECUTABLE))
    return draft


def _with_run_bit(permissions: int, is_executable: bool) -> int:
    if is_executable == bool(permissions & stat.S_IXUSR):
        return permissions
    return permissions | stat.S_IXUSR | (permissions & 0o044) >> 2 if is_executable else permissions & ~0o111


def _remove(path: str, *, keep_folder: bool) -> None:
    if _nearest_folder(path) != os.path.dirname(path):
        return
    if not _is_folder(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
    elif not keep_folder:
        with suppress(OSError):  # something else is in it by now
            os.rmdir(path)


def _remove_empty_folders(top: str) -> None:
    for folder, _, _ in os.walk(top, topdown=False) if _is_folder(top) else ():
        os.rmdir(folder)


def _prune(path: str, kept: set[str]) -> None:
    """Remove the folders above a removed path that are now empty, up to one that is `kept`."""
    for folder in _parents(path):
        if folder in kept or (os.path.lexists(folder) and not _is_folder(folder)):
            return
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            continue
        except OSError:
            return


def _files_below(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        yield from (os.path.join(folder, name) for name in names)
        yield from filter(os.path.islink, (os.path.join(folder, name) for name in folders))


def _parents(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        yield path


def _is_folder(path: str) -> bool:
    """Return whether a path is a folder that is reached without a link."""
    return os.path.isdir(path) and os.path.realpath(path) == path


def _nearest_folder(path: str) -> str:
    return next(filter(_is_folder, _parents(path)))
