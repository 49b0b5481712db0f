"""The paths that a command line names, for the changes that checkpoints cannot see or cannot tell from the user's.

Any word may be a path, in a script in quotes too. That finds too many, which is harmless: a path counts only if it
changes. What a program writes without being told where is not found. These calls block.
"""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from acp_runtime.base.paths import is_within
from acp_runtime.ports.checkpoints import id_of

_MAX_WORDS = 200
_MAX_FOLDERS = 8  # in which the other words are looked for, as after a `cd`
_MAX_MATCHES = 100  # of one pattern

_BARE = r"""[^\s;&|<>()`"'=,\0]+"""
_QUOTED = r'"[^"\n\0]+"', r"'[^'\n\0]+'"
_NOT_FILES = "/dev", "/proc", "/sys"


class NamedPaths(NamedTuple):
    outside: frozenset[str] = frozenset()  # of the workspace
    outputs: frozenset[str] = frozenset()  # in the workspace: those that it redirects to, or that do not exist yet

    def joined(self, other: NamedPaths) -> NamedPaths:
        return NamedPaths(self.outside | other.outside, self.outputs | other.outputs)


def named_by(line: str, roots: Sequence[str]) -> NamedPaths:
    """Return what a line names. It is about to run in the first of the `roots`."""
    words = _unique((word for kind in (_BARE, *_QUOTED) for word in re.findall(kind, line)), _MAX_WORDS)
    redirected = _unique(re.findall(rf">\s?({'|'.join((_BARE, *_QUOTED))})", line), _MAX_WORDS)
    paths = [*_resolved(words, roots[:1])]
    folders = _unique(filter(os.path.isdir, paths), _MAX_FOLDERS)
    paths += _resolved((word for word in words if not os.path.isabs(word)), folders)
    inside = {path for path in paths if any(is_within(path, root) for root in roots)}
    outside = (path for path in paths if path not in inside and not any(is_within(path, top) for top in _NOT_FILES))
    written = set(_resolved(redirected, [roots[0], *folders]))
    outputs = (path for path in inside if not os.path.exists(path) or (path in written and os.path.isfile(path)))
    return NamedPaths(frozenset(outside), frozenset(outputs))


def versions_outside(paths: Iterable[str]) -> dict[str, str]:
    """Return a version for each path, which changes with it. A folder that all users share always has the same."""
    versions = dict.fromkeys(paths, "outside")
    for path in versions:
        with suppress(OSError):
            if not (status := os.stat(path)).st_mode & stat.S_ISVTX:
                versions[path] += " " + id_of(repr((status.st_ino, status.st_size, status.st_ctime_ns)).encode())[:12]
    return versions


def _unique(words: Iterable[str], limit: int) -> list[str]:
    return [*dict.fromkeys(word.strip("\"'") for word in words)][:limit]


def _resolved(words: Iterable[str], folders: Sequence[str]) -> Iterator[str]:
    for word in words:
        name = os.path.expanduser(re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", word))
        for folder in folders:
            # A pattern over several levels could take long to match nothing.
            is_pattern = glob.has_magic(name) and not glob.has_magic(os.path.dirname(name))
            for match in islice(glob.iglob(name, root_dir=folder), _MAX_MATCHES) if is_pattern else [name]:
                yield os.path.realpath(os.path.join(folder, match))
