"""Reading and changing files of any size on the local disk. These calls block."""

import codecs
import os
import stat
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain, islice
lazy import shutil

from acp_runtime import system
from acp_runtime.base.advice import READ_AGAIN
from acp_runtime.base.errors import WorkspaceError
from acp_runtime.base.files import version_of
from acp_runtime.base.text import BOM, UTF8, encoding_of, fingerprint_of_bytes, is_binary
from acp_runtime.ports.checkpoints import id_of
from acp_runtime.ports.workspace import Excerpt, FileForm, Revise

CHUNK_BYTES = 256 * 1024
MAX_EDIT_BYTES = 64 * 2**20


def require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise WorkspaceError(f"{path} is a directory.")
    if not stat.S_ISREG(status.st_mode):
        raise WorkspaceError(f"{path} is a device, a pipe or a socket, not a regular file.")


def read_start(path: str, max_bytes: int) -> bytes:
    with open(system.open_without_waiting(path), "rb") as file:
        require_regular(path, os.fstat(file.fileno()))
        return file.read(max_bytes)


def read_chunks(path: str) -> Generator[bytes]:
    """Yield the bytes of a text file. There is always a first chunk, if only an empty one."""
    descriptor = system.open_without_waiting(path)
    try:
        require_regular(path, os.fstat(descriptor))
        head = os.read(descriptor, CHUNK_BYTES)
        if is_binary(head):
            raise WorkspaceError(f"{path} is a binary file. Use shell to work with it.")
        yield head
        while chunk := os.read(descriptor, CHUNK_BYTES):
            yield chunk
    finally:
        os.close(descriptor)


def read_excerpt(path: str, first_line: int, max_bytes: int, check_cancelled: Callable[[], None]) -> Excerpt:
    """Return a file's text from a line on, with the version of the whole file."""
    # The version comes first, so that a change between the two reads counts as unseen.
    size = os.stat(path).st_size
    version, lines = _measure(path, version_of(path)) if size <= MAX_EDIT_BYTES else (None, None)
    return Excerpt(read_from_line(path, first_line, max_bytes, check_cancelled), version, size, lines)


@lru_cache(maxsize=64)
def _measure(path: str, _stamp: Hashable) -> tuple[str | None, int]:
    """Return a file's fingerprint and number of lines, once for all its pages. The stamp is only a key of the cache."""
    most = MAX_EDIT_BYTES // CHUNK_BYTES  # a file may grow while it is read, and the kernel's do not tell their size
    with closing(read_chunks(path)) as chunks, closing(read_chunks(path)) as again:
        return fingerprint_of_bytes(next(chunks), islice(chunks, most)), count_lines(_as_utf8(islice(again, most + 1)))


def count_lines(chunks: Iterable[bytes]) -> int:
    line_ends, last = 0, b"\n"
    for chunk in filter(None, chunks):
        line_ends, last = line_ends + chunk.count(b"\n"), chunk
    return line_ends + (not last.endswith(b"\n"))


def read_from_line(path: str, first_line: int, max_bytes: int, check_cancelled: Callable[[], None]) -> str:
    with closing(read_chunks(path)) as chunks:
        return from_line(path, _as_utf8(chunks), first_line, max_bytes, check_cancelled)


def from_line(
    path: str,
    chunks: Iterable[bytes],
    first_line: int,
    max_bytes: int,
    check_cancelled: Callable[[], None] = lambda: None,
) -> str:
    to_skip = first_line - 1
    kept = b""
    unfinished_line = False
    for chunk in chunks:
        check_cancelled()
        if to_skip and (line_ends := chunk.count(b"\n")) < to_skip:
            to_skip -= line_ends
            unfinished_line = not chunk.endswith(b"\n") if chunk else unfinished_line
            continue
        kept += chunk.split(b"\n", to_skip)[-1]
        to_skip, unfinished_line = 0, False
        if len(kept) >= max_bytes:
            break
    if first_line > 1 and not kept:
        lines = first_line - 1 - to_skip + unfinished_line
        raise WorkspaceError(f"Line {first_line} is past the end: {path} ends at line {lines}.")
    text = kept[:max_bytes].decode(errors="replace")
    return text.removeprefix(BOM) if first_line == 1 else text


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(chunks)
    encoding = encoding_of(head)
    whole = chain([head], chunks)
    return whole if encoding is UTF8 else map(str.encode, codecs.iterdecode(whole, encoding.name, "replace"))


def update_file[T](path: str, revise: Revise[T], dry_run: bool, like: FileForm | None = None) -> T:
    status = status_of(path)
    may_be_binary = like is not None and like.is_binary
    old = _read_writable(path, status, may_be_binary=may_be_binary) if status else b""
    encoding = like.encoding if like and (may_be_binary or status is None) else encoding_of(old)
    try:
        text = old.decode(encoding.name, encoding.errors) if status else None
    except UnicodeDecodeError:
        raise WorkspaceError(f"{path} begins as UTF-16 but ends in half a character.") from None
    revised, report = revise(text)
    new = (revised or "").encode(encoding.name, encoding.errors)
    if is_binary(new) and not may_be_binary:
        raise WorkspaceError(f"A NUL character would make {path} a binary file. Use shell to write one.")
    if dry_run or revised == text:
        return report
    if revised is None:
        _require_unchanged(path, status)
        os.unlink(path)
    else:
        _replace(path, new, status, mode=like.mode if like else None)
    return report


def detach_hard_links(path: str) -> None:
    """Give a hard-linked file its own copy of its content, so that a write in place leaves the other links alone."""
    status = status_of(path)
    if status and status.st_nlink > 1:
        _replace(path, _read_writable(path, status), status, keep_time=True)


def is_linked_into(folder: str, status: os.stat_result) -> bool:
    """Return whether a file is a hard link to one in a folder."""
    if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
        return False
    others = (status_of(os.path.join(parent, name)) for parent, _, names in os.walk(folder) for name in names)
    return any(other and os.path.samestat(other, status) for other in others)


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _read_writable(path: str, status: os.stat_result, *, may_be_binary: bool = False) -> bytes:
    require_regular(path, status)
    # Renaming would replace a read-only file, and for root `access` always says yes.
    if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise WorkspaceError(f"{path} is read-only.")
    if status.st_size > MAX_EDIT_BYTES:
        raise WorkspaceError(f"{path} is larger than {MAX_EDIT_BYTES >> 20} MB. Use shell to change it.")
    return read_start(path, MAX_EDIT_BYTES) if may_be_binary else b"".join(read_chunks(path))


def draft_stem(path: str) -> str:
    """Return how the names of a file's drafts begin, by which a later process finds those that a crash left."""
    return f".acp-server-{id_of(os.fsencode(path))[:16]}"


def _replace(
    path: str, data: bytes, status: os.stat_result | None, *, keep_time: bool = False, mode: int | None = None
) -> None:
    """Put a new file at `path` in one step. Other hard links to the old file keep the old content."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f"{draft_stem(path)}-{os.urandom(6).hex()}.tmp")
    # A new file gets the umask's mode. A copy stays private until it has the original's.
    descriptor = os.open(
        draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if status is None and mode is None else 0o600
    )
    try:
        _write(descriptor, data)
        if status is None:
            if mode is not None:
                os.chmod(draft, mode)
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
    system.copy_owner(status, draft)
    shutil.copystat(path, draft)


def _require_unchanged(path: str, status: os.stat_result | None) -> None:
    """Refuse to go on if another program, which takes none of our locks, has changed the file."""
    before, now = (each and (each.st_ino, each.st_size, each.st_mtime_ns) for each in (status, status_of(path)))
    if before != now:
        raise _changed_meanwhile(path)


def _changed_meanwhile(path: str) -> WorkspaceError:
    return WorkspaceError(f"Another program changed {path} just now, so nothing was written.{READ_AGAIN}")
