"""Taking back the guarded and denied files that appear while a sandboxed command runs.

A mount can keep a file from changing, but no mount keeps a name from being created. So the workspace is compared with
what it held when the command started. What is new is renamed and never deleted, since the user may have made it.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple, Self

from msgspec import Struct

from acp_runtime.base.files import Stat, stat_of
from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.permissions import repositories
from acp_runtime.permissions.bounds import Scan
from acp_runtime.permissions.secret_files import small_file_content

SUFFIX = ".blocked"
_MAX_COMPARED_BYTES = 2**20


class _Identity(NamedTuple):
    """Stays the same when a folder above the file is renamed, and when the user's editor saves it anew."""

    folder: tuple[int, int]
    name: str
    link: str | None


class _Known(NamedTuple):
    path: str
    stats: list[Stat] | None = None  # of its files, if no mount keeps the command from changing them


class Baseline(Struct):
    """The guarded and denied files that may stay. Every method blocks."""

    roots: Sequence[str]
    writable: Sequence[str]
    originals: list[str]  # every guarded path at the start, those within others too
    known: dict[_Identity, _Known] = {}
    dangling: list[str] = []  # where guarded links lead, if nothing is there

    @classmethod
    def of(cls, scan: Scan, roots: Sequence[str], writable: Sequence[str], unmounted: Collection[str]) -> Self:
        baseline = cls(roots, writable, scan.paths("guarded"))
        accepted: set[str] = set()
        for identity, path in _candidates(scan, skipped=accepted):
            is_exposed = any(each in unmounted for each in (path, *folders_above(path)))
            if not (is_exposed and baseline._is_harmless(path, scan)):
                baseline._accept(identity, _Known(path, _stats(path) if is_exposed else None))
                accepted.add(path)
        return baseline

    def take_back(self, scan: Scan, is_excused: Callable[[str], bool] = lambda _: False) -> list[str]:
        """Rename what is new, restore the links that are gone, and return a phrase for each change."""
        new, present = self._compare(scan)
        paths = (*(path for _, path in new), *self.dangling)
        changes = [_set_aside(path) for path in paths if os.path.lexists(path) and not is_excused(path)]
        for identity, (path, stats) in self.known.items():
            if identity not in present and stats is None and not is_excused(path) and _restore_link(identity, path):
                changes.append(f"the link {path} is restored")
        return changes if scan.complete else [*changes, "the workspace now has too many folders to check them all"]

    def accept(self, scan: Scan, is_approved: Callable[[str], bool]) -> None:
        """Let the approved changes stand from now on."""
        new, present = self._compare(scan)
        self.known = {key: each for key, each in self.known.items() if key in present or not is_approved(each.path)}
        self.dangling = [path for path in self.dangling if not (is_approved(path) and os.path.lexists(path))]
        for identity, path in new:
            if is_approved(path):
                self._accept(identity, _Known(path))

    def is_copy(self, path: str) -> bool:
        """Return whether a path is a copy, perhaps unfinished, of a guarded one of the same name."""
        namesakes = (each for each in self.originals if os.path.basename(each) == os.path.basename(path) != "")
        return any(
            original != path and all(_begins(original + file.removeprefix(path), file) for file in _files(path))
            for original in namesakes
        )

    def _accept(self, identity: _Identity, known: _Known) -> None:
        self.known[identity] = known
        target = os.path.realpath(known.path) if identity.link else ""
        if any(is_within(target, root) for root in self.roots) and not os.path.lexists(target):
            self.dangling.append(target)

    def _compare(self, scan: Scan) -> tuple[list[tuple[_Identity, str]], set[_Identity]]:
        """Return what is new or changed, and which of the known files are still there."""
        new, present, settled = [], set(), set[str]()
        for identity, path in _candidates(scan, skipped=settled):
            known = self.known.get(identity)
            if known and (known.stats is None or known.stats == _stats(path)):
                present.add(identity)
            elif self._is_harmless(path, scan):
                continue
            else:
                new.append((identity, path))
            settled.add(path)
        return new, present

    def _is_harmless(self, path: str, scan: Scan) -> bool:
        """Return whether a path is a part of a repository that runs nothing, such as the user has just cloned."""
        folder, name = os.path.split(path)
        watched = scan.paths("repository")
        if name == ".git" and folder in self.roots and repositories.work_tree_of(os.path.dirname(folder)):
            return False  # it would cut the workspace off from the rules of the project around it
        if path in watched and name.casefold() == ".git":
            return True  # its hooks and its config are judged on their own
        if name == ".git" or (name == "commondir" and folder in watched):
            target = repositories.pointed_to(path)
            is_safe = target in watched or not any(is_within(target, each) for each in self.writable)
            return is_safe and not os.path.islink(path) and os.path.realpath(target) == target != folder
        return folder in watched and name in repositories.CONTROL_NAMES and repositories.runs_nothing(path)


def _candidates(scan: Scan, skipped: set[str]) -> Iterator[tuple[_Identity, str]]:
    """Yield the watched paths from the top down, but not those within a path that has been added to `skipped`.

    A folder that can be entered but not listed counts too, since it could hide any name.
    """
    unlistable = (each for each in scan.paths("unlistable") if os.access(each, os.X_OK))
    for path in sorted({*scan.paths("guarded", "read_only"), *unlistable}):
        folder, name = os.path.split(path)
        if not any(each in skipped or each.endswith(SUFFIX) for each in (path, *folders_above(path))):
            with suppress(OSError):
                yield _Identity(_inode(folder), name, os.readlink(path) if os.path.islink(path) else None), path


def _files(path: str) -> list[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        return [path]
    return sorted(file for entry in os.scandir(path) for file in _files(entry.path))


def _stats(path: str) -> list[Stat]:
    try:
        return [*map(stat_of, _files(path))]
    except OSError, RecursionError:
        return [None]


def _begins(original: str, copy: str) -> bool:
    """Return whether a file holds the start of another."""
    content = small_file_content(copy, _MAX_COMPARED_BYTES)
    is_whole = not os.path.islink(copy) and len(content) == os.path.getsize(copy)
    return (
        is_whole and os.path.isfile(original) and small_file_content(original, _MAX_COMPARED_BYTES).startswith(content)
    )


def _set_aside(path: str) -> str:
    names = (f"{path}{f'.{number}' if number else ''}{SUFFIX}" for number in count())
    new_path = next(name for name in names if not os.path.lexists(name))
    try:
        if not os.access(folder := os.path.dirname(path), os.W_OK):
            os.chmod(folder, os.stat(folder).st_mode | 0o200)
        os.rename(path, new_path)
    except OSError as error:
        return f"{path} is new, and could not be renamed ({error.strerror})"
    return f"{path} was new, and is renamed to {os.path.basename(new_path)}"


def _restore_link(identity: _Identity, path: str) -> bool:
    """Put back a link that was removed or replaced. Anything else was a mount point, which only the user can remove."""
    with suppress(OSError):
        if identity.link and _inode(os.path.dirname(path)) == identity.folder:
            os.symlink(identity.link, path)
            return True
    return False


def _inode(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
