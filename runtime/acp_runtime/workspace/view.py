"""What a command in an isolated copy finds at the original's path: the copy. These calls block.

The copy cannot simply be mounted there, since its dependency folders and its history are links into the original. So
those stay, and every other entry becomes a link into the copy.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from acp_runtime.base.paths import folders_above, is_within, moved

_MAX_LINKS = 1000  # bubblewrap takes 9,000 arguments. Any more entries are missing at the original's path


class View(NamedTuple):
    original: str
    links: Mapping[str, str]  # from a path in the original to the same in the copy
    kept: Sequence[str]  # what stays in sight of the original, and cannot be changed
    dependencies: Sequence[str]  # the folders that the copy has links to, wherever they are
    overlaid: Collection[str] = ()  # those of them that take writes, which are dropped when the command ends

    def hides(self, path: str) -> bool:
        return is_within(path, self.original) and not any(is_within(path, each) for each in self.kept)


def record_dependencies(copy: str, links: Mapping[str, str]) -> None:
    """Record a copy's links to dependency folders beside it, where no sandboxed command can change the record."""
    Path(f"{copy}.links").write_text(json.dumps(links))


def dependencies_of(copy: str) -> list[str]:
    """Return the dependency folders that a copy still has its links to."""
    with suppress(OSError, ValueError):
        links: dict[str, str] = json.loads(Path(f"{copy}.links").read_text())
        return [folder for link, folder in links.items() if os.path.realpath(link) == folder and os.path.isdir(folder)]
    return []


def view_of(copy: str, original: str, needed: Iterable[str], writable: Iterable[str] = ()) -> View | None:
    """Return a copy's view, unless the original is on another machine or holds the copy.

    The `writable` folders stay in sight, and so do the `needed` paths that the copy lacks.
    """
    if not os.path.isdir(original) or is_within(copy, original):
        return None
    dependencies = dependencies_of(copy)
    lacking = (path for path in needed if not os.path.lexists(moved(path, original, copy)))
    wanted = (*dependencies, os.path.realpath(os.path.join(original, ".git")), *writable, *lacking)
    kept = {path for path in wanted if is_within(os.path.dirname(path), original) and os.path.exists(path)}
    kept = {path for path in kept if kept.isdisjoint(folders_above(path))}
    entries = sorted(_entries(original, copy, kept))[:_MAX_LINKS]
    return View(original, {path: moved(path, original, copy) for path in entries}, sorted(kept), dependencies)


def _entries(original: str, copy: str, kept: set[str]) -> Iterator[str]:
    """Yield the copy's entries, as paths in the original, that lie beside a kept path or one of its folders."""
    folders = {original, *(folder for path in kept for folder in folders_above(path) if is_within(folder, original))}
    for folder in folders:
        with suppress(OSError):
            paths = (os.path.join(folder, name) for name in os.listdir(moved(folder, original, copy)))
            yield from (path for path in paths if path not in folders and path not in kept)
