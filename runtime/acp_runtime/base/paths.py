"""How resolved paths relate to each other."""

import os
from collections.abc import Iterable


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def may_be_within(path: str, folder: str) -> bool:
    """Return `is_within` for a file system that ignores case. Use it to decide what to keep out."""
    return is_within(path.casefold(), folder.casefold())


def folders_above(path: str) -> list[str]:
    """Return the folders that hold a path, the nearest first."""
    folders = []
    while (folder := os.path.dirname(path)) != path:
        folders.append(path := folder)
    return folders


def as_spelled(path: str, roots: Iterable[str]) -> str:
    """Return a resolved path under its root as the client spells that, which may be through a link."""
    for root in roots:
        if is_within(path, resolved := os.path.realpath(root)):
            return os.path.normpath(os.path.join(root, os.path.relpath(path, resolved)))
    return path


def moved(path: str, old: str, new: str) -> str:
    """Return where a path would be if the folder `old` were at `new`. One outside that folder stays as it is."""
    return os.path.normpath(os.path.join(new, shortened(path, old))) if is_within(path, old) else path


def shortened(path: str, cwd: str) -> str:
    """Return the path relative to `cwd` if it is inside, or else unchanged."""
    return "." if path == cwd else path.removeprefix(os.path.join(cwd, ""))


def slashed(path: str) -> str:
    """Return the path with forward slashes, as globs have them on Windows too."""
    return path.replace(os.sep, "/")
