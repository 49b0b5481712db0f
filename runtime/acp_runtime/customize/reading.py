"""Reads users' files, with limits on size and links. `root` is a file's project, or None for the user's own files."""

import codecs
import os
import re
import stat
from collections.abc import Hashable, Sequence
from functools import lru_cache

from acp_runtime.base.files import shared_lookup, version_of
from acp_runtime.base.paths import is_within
from acp_runtime.base.text import BOM, encoding_of, is_binary
from acp_runtime.customize.document import BrokenFile, Document
from acp_runtime.customize.front_matter import parse
from acp_runtime.permissions.secret_files import secret_around

MAX_DOCUMENT_BYTES = 256 * 1024


@shared_lookup
def project_folders(cwd: str) -> Sequence[str]:
    """Return the resolved folders from the repository's root down to `cwd`, or only `cwd` outside a repository."""
    folders = [os.path.realpath(cwd)]
    while not os.access(os.path.join(folders[-1], ".git"), os.F_OK):
        if (parent := os.path.dirname(folders[-1])) == folders[-1]:
            return folders[:1]
        folders.append(parent)
    return folders[::-1]


def resolve_within(path: str, root: str | None) -> str:
    """Return the resolved path. Raises `BrokenFile` for a link that leaves `root` or leads to a secret."""
    resolved = os.path.realpath(path)
    if root and not is_within(resolved, root):
        raise BrokenFile("is a link that leaves the project, so it was not read")  # a clone could point it at a key
    if resolved != path and secret_around(resolved, ""):
        raise BrokenFile("is a link to a file that may hold secrets, so it was not read")
    return resolved


def read_text(path: str, max_bytes: int) -> tuple[str, bool]:
    """Return the start of a file, with LF line ends, and whether there is more."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise BrokenFile("is not a regular file")
        with open(path, "rb") as file:
            data, more = file.read(max_bytes), bool(file.read(1))
    except OSError as error:
        raise unreadable(error) from None
    if is_binary(data):
        raise BrokenFile("is not text: save it as UTF-8")
    try:
        text = codecs.getincrementaldecoder(encoding_of(data).name)().decode(data, final=not more)
    except UnicodeDecodeError:
        raise BrokenFile("is not UTF-8 text: save it as UTF-8") from None
    return re.sub("\r\n?", "\n", text.removeprefix(BOM)), more


def read_document(path: str, root: str | None, *, is_markdown: bool = True) -> Document:
    resolved = resolve_within(path, root)
    return _parse_once(resolved, version_of(resolved), is_markdown)


def unreadable(error: OSError) -> BrokenFile:
    return BrokenFile(f"cannot be read: {error.strerror}")


@lru_cache(maxsize=1024)
def _parse_once(path: str, _version: Hashable, is_markdown: bool) -> Document:
    text, more = read_text(path, MAX_DOCUMENT_BYTES)
    if more:
        raise BrokenFile(f"is larger than {MAX_DOCUMENT_BYTES // 1024} KB")
    return parse(text) if is_markdown else Document({}, text)
