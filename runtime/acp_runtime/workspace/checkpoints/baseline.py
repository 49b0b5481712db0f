"""Baselines: git indexes of a whole directory, against which checkpoints are taken. These calls block.

A baseline's entries never change, so any number of sessions and processes can use it at once. A checkpoint holds only
what differs from it, and when that has grown large, a new baseline is made from the old one.
"""

import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.files import write_private
from acp_runtime.base.paths import is_within, slashed
from acp_runtime.ports.checkpoints import MAX_FILE_BYTES, NoCheckpoint, id_of
from acp_runtime.workspace.checkpoints.git import Git, Repository, name_list, names_in, small_file

MAX_FILES = 200_000
MAX_COPIED_BYTES = 2**30
LISTING_TIMEOUT_S = 10

# Git does not look inside another repository, unless the index has an entry there.
PLACEHOLDER = ".acp-server-placeholder"
COPY_PREFIX = "acp-server-copy-"  # of an isolated copy's folder

_ALWAYS_IGNORED = b"node_modules", b".venv", b"__pycache__", b".acp-server-*.tmp", COPY_PREFIX.encode() + b"*"
_MAX_UNBORROWED_FILES = 2000  # a project this small is copied whole, and so survives the loss of its own repository
_MAX_UNBORROWED_BYTES = 32 * 2**20
_MAX_AGE_S = 7 * 86400  # the project's `git gc` may drop an object two weeks after its last use
_AUTHOR = {f"GIT_{who}_{what}": "acp-server" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


class Baselines:
    """The baselines of one directory, which are kept in `folder`. They leave out the `private` folders."""

    def __init__(self, folder: str, root: str, private: Sequence[str]) -> None:
        if is_within(os.path.realpath(os.path.expanduser("~")), root):
            raise NoCheckpoint(f"{root} is the home folder, or holds it")
        self._folder, self._root, self._private = folder, root, private
        self.repository = Repository.around(root)

    def current(self) -> Git | None:
        name = small_file(os.path.join(self._folder, "current")).decode()
        return self._git(name) if name and time.time() - int(name.partition("-")[0]) < _MAX_AGE_S else None

    def build(self, earlier: Git | None) -> Git:
        """Make a baseline of the files as they are now. With an `earlier` one, only what differs from it is read."""
        born = os.path.basename(earlier.directory).partition("-")[0] if earlier else int(time.time())
        name = f"{born}-{os.urandom(6).hex()}"
        git = self._git(name)
        try:
            git.create(self._ignore_rules())
            if earlier:
                shutil.copy2(os.path.join(earlier.directory, "index"), git.directory)
            self._add(git, {*_differing(git), *self._tracked(git, earlier)})
            commit(git)
        except BaseException:
            shutil.rmtree(git.directory, ignore_errors=True)
            raise
        write_private(os.path.join(self._folder, "current"), name.encode())
        return git

    def _git(self, name: str) -> Git:
        borrowed = None
        if self.repository and b"objectformat" not in small_file(os.path.join(self.repository.common, "config")):
            borrowed = os.path.join(self.repository.common, "objects")
        return Git(os.path.join(self._folder, "baselines", name), self._root, self._folder + "/objects", borrowed)

    def _ignore_rules(self) -> Iterator[bytes]:
        """Yield the rules that git would not find by itself, since its work tree starts at our root."""
        yield from _ALWAYS_IGNORED
        if repository := self.repository:
            yield from _rules_for(self._root, repository.top, os.path.join(repository.common, "info", "exclude"))
            above = repository.top
            for name in os.path.relpath(self._root, above).split(os.sep) if above != self._root else ():
                yield from _rules_for(self._root, above, os.path.join(above, ".gitignore"))
                above = os.path.join(above, name)
        for folder in self._private:
            if is_within(folder, self._root):
                yield rule_for(folder, self._root)

    def _tracked(self, git: Git, earlier: Git | None) -> Iterator[str]:
        """Yield the files that the project tracks, since its ignore rules do not apply to those."""
        if self.repository and not earlier:
            prefix = "" if self.repository.top == self._root else _relative(self._root, self.repository.top) + "/"
            for entry in self.repository.index_entries(git):
                if (name := entry.partition("\t")[2]).startswith(prefix) and not entry.startswith("160000"):
                    yield name.removeprefix(prefix)

    def _add(self, git: Git, names: set[str]) -> None:
        require_few_files(len(names), self._root)
        sizes = dict(self._sizes(names))
        _update_index(git, names - sizes.keys(), "--force-remove")
        is_small = len(sizes) <= _MAX_UNBORROWED_FILES and sum(sizes.values()) <= _MAX_UNBORROWED_BYTES
        if git.borrowed and not is_small:
            _update_index(git, sizes, "--add", "--remove", "--replace", "--info-only")
            sizes = {name: sizes[name] for name in _without_content(git) if name in sizes}
            _update_index(git, sizes, "--force-remove")
        if sum(sizes.values()) > MAX_COPIED_BYTES:
            raise NoCheckpoint(f"{self._root} has over {MAX_COPIED_BYTES >> 30} GB of files that are not committed")
        _update_index(git, sizes, "--add", "--remove", "--replace")

    def _sizes(self, names: Iterable[str]) -> Iterator[tuple[str, int]]:
        """Yield the name and size of each that a baseline can hold."""
        is_plain: dict[str, bool] = {}  # for each folder, whether it is reached without a link
        for name in until_cancelled(names):
            path = os.path.normpath(os.path.join(self._root, name))
            if (folder := os.path.dirname(path)) not in is_plain:
                is_private = any(is_within(folder, each) for each in self._private)
                is_plain[folder] = os.path.realpath(folder) == folder and not is_private
            with suppress(OSError):
                status = os.lstat(path)
                is_file = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK)
                if is_plain[folder] and (is_file or stat.S_ISLNK(status.st_mode)):
                    yield name, status.st_size


def require_few_files(count: int, root: str) -> None:
    if count > MAX_FILES:
        raise NoCheckpoint(f"{root} has more than {MAX_FILES:,} files that are not ignored")


def rule_for(path: str, top: str) -> bytes:
    """Return the ignore rule for just this path, in a work tree at `top`."""
    return b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(_relative(path, top))).replace(b"\n", b"?")


def commit(git: Git) -> None:
    """Point HEAD at what the index holds, so that `git status` has nothing to say about the index itself."""
    tree = git.run("write-tree", "--missing-ok").decode().strip()
    git.write("HEAD", git.run("commit-tree", tree, "-m", "baseline", variables=_AUTHOR))


def _differing(git: Git) -> set[str]:
    """Return the names that differ from the index, in nested repositories too."""
    entered: set[str] = set()
    while True:
        listing = git.run("ls-files", "-z", "--others", "--modified", "--exclude-standard", timeout_s=LISTING_TIMEOUT_S)
        names = set(names_in(listing))
        require_few_files(len(names), git.root)
        if not (nested := {name for name in names if name.endswith("/")} - entered):
            return {name for name in names if not name.endswith(("/", PLACEHOLDER))}
        entered |= nested
        entries = (f"100644 {id_of(b'')}\t{folder}{PLACEHOLDER}" for folder in nested)
        git.run("update-index", "-z", "--add", "--replace", "--index-info", stdin=name_list(entries))


def _update_index(git: Git, names: Iterable[str], *options: str) -> None:
    # Git streams what it takes for big files into one pack, which is many times smaller than a file for each.
    # It compresses them even if it is only to hash them.
    packing = () if "--info-only" in options else ("-c", "core.bigFileThreshold=1")
    if listing := name_list(sorted(names)):
        git.run(*packing, "update-index", "-z", *options, "--stdin", stdin=listing)


def _without_content(git: Git) -> list[str]:
    """Return the names in the index whose content neither this repository nor the project's has."""
    entries = names_in(git.run("ls-files", "-z", "--stage"))
    ids = "".join(f"{entry[7:47]}\n" for entry in entries).encode()
    answers = git.run_borrowing("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=ids).splitlines()
    return [
        entry.partition("\t")[2] for entry, answer in zip(entries, answers, strict=True) if answer.endswith(b"missing")
    ]


def _rules_for(root: str, folder: str, ignore_file: str) -> Iterator[bytes]:
    """Yield the rules that are written for a folder above `root`, or for `root` itself, as they apply in `root`."""
    prefix = b"" if folder == root else os.fsencode(_relative(root, folder)) + b"/"
    for line in small_file(ignore_file).splitlines():
        negation, rule = (b"!", line[1:]) if line.startswith(b"!") else (b"", line)
        if b"/" not in rule.rstrip(b"/ ") or rule.startswith(b"**/"):
            yield line
        elif (rule := rule.removeprefix(b"/")).startswith(prefix) and not line.startswith(b"#"):
            yield negation + b"/" + rule.removeprefix(prefix)


def _relative(path: str, folder: str) -> str:
    return slashed(os.path.relpath(path, folder))
