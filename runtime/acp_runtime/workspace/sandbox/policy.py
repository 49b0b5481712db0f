"""What a sandboxed command may touch. Everything else is read-only, and there is no network."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.workspace.view import View

TMP = "/tmp"
# Where programs are looked for in place of the PATH, which may name a folder that commands can write to.
SYSTEM_FOLDERS = "/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"


class Policy(Struct, frozen=True, kw_only=True):
    """All paths are resolved. Of the first four lists, each overrules those before it."""

    writable: Sequence[str] = ()
    read_only: Sequence[str] = ()
    hidden: Collection[str] = ()
    shown: Sequence[str] = ()  # paths in hidden folders, which can be read
    movable: Collection[str] = ()  # those that the next command's policy would find by their names, wherever they are

    # The rest needs namespaces, so only Linux has it.
    visible: Sequence[str] | None = None  # all that exists for the command, or None for the whole file system
    links: Mapping[str, str] = {}  # symbolic links to add to what is visible
    tmp: str | None = None  # the folder that takes the place of /tmp
    kept_in_tmp: Sequence[str] = ()  # the entries of the real /tmp that stay in sight
    overlaid: Sequence[str] = ()  # folders that take writes, which are dropped when the command ends
    view: View | None = None  # of a command in an isolated copy
    launcher: Sequence[str] = ()  # a program that enters a shared network first; without it the command has its own

    def may_write(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.writable)

    def is_mounted(self, path: str) -> bool:
        """Return whether a path of this machine is at the same place in the sandbox, hidden or not."""
        if self.view and self.view.hides(path):
            return False
        if self.visible is not None:
            return any(is_within(path, each) for each in self.visible)
        return not (self.tmp and is_within(path, TMP)) or any(is_within(path, each) for each in self.kept_in_tmp)

    def pinned(self) -> list[str]:
        """Return the folders that must not be renamed, or the next command would find their files under other names."""
        fixed = (path for path in (*self.writable, *self.read_only, *self.hidden) if path not in self.movable)
        above = {folder for parent in set(map(os.path.dirname, fixed)) for folder in (parent, *folders_above(parent))}
        return sorted(filter(self.may_write, above - {"/"}))


class Wrapper(NamedTuple):
    """What goes before a command's own words, and the descriptors that it must inherit."""

    argv: Sequence[str] = ()
    descriptors: Sequence[int] = ()


def outermost(paths: Iterable[str]) -> list[str]:
    """Return the paths that do not lie within another of them, in order."""
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(folders_above(path)))
