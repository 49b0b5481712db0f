"""Changing a text file on the local disk, and nothing about it but its text. These calls block."""

import os
from contextlib import suppress
from typing import TypeVar

from acp_runtime import system
from acp_runtime.workspace.port import Revise, WorkspaceError
from acp_runtime.workspace.reading import MAX_EDIT_BYTES, read_chunks, require_regular
from acp_runtime.workspace.text import encoding_of, is_binary

T = TypeVar("T")


def update_file(path: str, revise: Revise[T], dry_run: bool) -> T:
    status = status_of(path)
    old = _read_writable(path, status) if status else b""
    encoding = encoding_of(old)
    try:
        text = old.decode(encoding.name, encoding.errors) if status else None
    except UnicodeDecodeError:
        raise WorkspaceError(f"{path} begins as UTF-16 but ends in half a character.") from None
    revised, report = revise(text)
    new = (revised or "").encode(encoding.name, encoding.errors)
    if is_binary(new):
        raise WorkspaceError(f"A NUL character would make {path} a binary file. Use shell to write one.")
    if dry_run or revised == text:
        return report
    if revised is None:
        _require_unchanged(path, status)
        os.unlink(path)
    else:
        _replace(path, new, status)
    return report


def detach_hard_links(path: str) -> None:
    """Give a hard-linked file its own copy of its content, so that a write in place leaves the other links alone."""
    status = status_of(path)
    if status and status.st_nlink > 1:
        _replace(path, _read_writable(path, status), status, keep_time=True)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _read_writable(path: str, status: os.stat_result) -> bytes:
    require_regular(path, status)
    # Renaming would replace a read-only file, and for root `access` always says yes.
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise WorkspaceError(f"{path} is read-only.")
    if status.st_size > MAX_EDIT_BYTES:
        raise WorkspaceError(f"{path} is larger than {MAX_EDIT_BYTES >> 20} MB. Use shell to change it.")
    return b"".join(read_chunks(path))


def _replace(path: str, data: bytes, status: os.stat_result | None, *, keep_time: bool = False) -> None:
    """Put a new file at `path` in one step. Other hard links to the old file keep the old content."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".acp-server-{os.urandom(6).hex()}.tmp")
    # A new file gets the umask's mode. A copy stays private until it has the original's.
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if status else 0o666)
    try:
        _write(descriptor, data)
        if status is None:
            _create(path, draft)
            return
        _copy_metadata(path, status, draft)
        if not keep_time:
            os.utime(draft)  # build tools must see that the file changed
        _require_unchanged(path, status)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _create(path: str, draft: str) -> None:
    """Give the draft a name that must not be taken. No lock ensures that, since the folder may be new too."""
    try:
        os.link(draft, path)
    except FileExistsError:
        raise _changed_meanwhile(path) from None
    except OSError:  # this file system has no hard links
        _require_unchanged(path, None)
        os.replace(draft, path)


def _write(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)


def _copy_metadata(path: str, status: os.stat_result, draft: str) -> None:
    import shutil

    system.copy_owner(status, draft)
    shutil.copystat(path, draft)


def _require_unchanged(path: str, status: os.stat_result | None) -> None:
    """Refuse to go on if another program, which takes none of our locks, has changed the file."""
    before, now = (each and (each.st_ino, each.st_size, each.st_mtime_ns) for each in (status, status_of(path)))
    if before != now:
        raise _changed_meanwhile(path)


def _changed_meanwhile(path: str) -> WorkspaceError:
    return WorkspaceError(f"Another program changed {path} just now, so nothing was written. Read it again.")
