"""How resolved paths relate to each other."""

import os
from collections.abc import Iterable


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def may_be_within(path: str, folder: str) -> bool:
    """`is_within` as a file system that ignores case would see it: the test for what must be kept out."""
    return is_within(path.casefold(), folder.casefold())


def as_spelled(path: str, roots: Iterable[str]) -> str:
    """A resolved path by way of the root that holds it, which may be named through a link."""
    for root in roots:
        if is_within(path, resolved := os.path.realpath(root)):
            return os.path.normpath(os.path.join(root, os.path.relpath(path, resolved)))
    return path


def shortened(path: str, cwd: str) -> str:
    """Relative inside `cwd`, and absolute outside it."""
    return "." if path == cwd else path.removeprefix(os.path.join(cwd, ""))


def slashed(path: str) -> str:
    """With the separator that globs use, on Windows too."""
    return path.replace(os.sep, "/")
