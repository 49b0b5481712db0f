"""What a confined command may touch. Everything else is read-only, and there is no network."""

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

from acp_runtime.base.paths import is_within


class Policy(Struct, frozen=True):
    """All paths are resolved. Each list overrules the ones before it."""

    writable: Sequence[str] = ()
    read_only: Sequence[str] = ()
    hidden: Sequence[str] = ()
    shown: Sequence[str] = ()  # folders in hidden ones, which can be read
    movable: Collection[str] = ()  # those that the next command's policy would find by their names, wherever they are

    def may_write(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.writable)

    def pinned(self) -> list[str]:
        """Folders that must not be renamed, or the next command would find what they hold under another name."""
        pinned = set()
        for path in (*self.writable, *self.read_only, *self.hidden):
            if path in self.movable:
                continue
            folder = path
            while (folder := os.path.dirname(folder)) != "/" and self.may_write(folder):
                pinned.add(folder)
        return sorted(pinned)


class Wrapper(NamedTuple):
    """What goes before a command's own words, and the descriptors that it must inherit."""

    argv: Sequence[str] = ()
    descriptors: Sequence[int] = ()


class Confine(Protocol):
    def __call__(self, policy: Policy) -> AbstractContextManager[Wrapper]:
        """Start the command before leaving the context."""
