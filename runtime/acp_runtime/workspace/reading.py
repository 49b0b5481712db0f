"""Reading text files of any size on the local disk. These calls block."""

import codecs
import os
import stat
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice

from acp_runtime import system
from acp_runtime.stamps import version_of
from acp_runtime.workspace.port import Excerpt, WorkspaceError
from acp_runtime.workspace.text import BOM, UTF8, encoding_of, fingerprint_of_bytes, is_binary

CHUNK_BYTES = 256 * 1024
MAX_EDIT_BYTES = 64 * 2**20


def require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise WorkspaceError(f"{path} is a directory. Use glob to list its files.")
    if not stat.S_ISREG(status.st_mode):
        raise WorkspaceError(f"{path} is a device, a pipe or a socket, not a regular file.")


def read_start(path: str, max_bytes: int) -> bytes:
    with open(system.open_without_waiting(path), "rb") as file:
        require_regular(path, os.fstat(file.fileno()))
        return file.read(max_bytes)


def read_chunks(path: str) -> Generator[bytes, None, None]:
    """The bytes of a text file. There is always a first chunk, if only an empty one."""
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
    version = _fingerprint_of_file(path, version_of(path)) if os.stat(path).st_size <= MAX_EDIT_BYTES else None
    return Excerpt(read_from_line(path, first_line, max_bytes, check_cancelled), version)


@lru_cache(maxsize=64)
def _fingerprint_of_file(path: str, _stamp: Hashable) -> str | None:
    """Digest a file once for all its pages. The stamp is only a key of the cache."""
    with closing(read_chunks(path)) as chunks:
        # A file may grow while it is read, and the kernel's files do not tell their size.
        return fingerprint_of_bytes(next(chunks), islice(chunks, MAX_EDIT_BYTES // CHUNK_BYTES))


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
