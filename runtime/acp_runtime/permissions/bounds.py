"""The files that are off limits, and finding them in a tree.

The gate judges one path at a time. A search, a recursive reader and the sandbox reach whole trees, so they ask here.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from anyio import from_thread, to_thread

from acp_runtime import system
from acp_runtime.base.files import version_of
from acp_runtime.base.paths import is_within, may_be_within
from acp_runtime.permissions import repositories, secret_files
from acp_runtime.permissions.guarded import is_guarded_name
from acp_runtime.permissions.rules import NO_RULES, Rules

MAX_FOLDERS = 200_000
MAX_NEAR_FOLDERS = 5000
_DEPENDENCY_FOLDERS = frozenset({"node_modules", "site-packages"})

Kind = Literal["env", "key", "store", "unreadable", "read_only", "guarded", "repository", "link", "unlistable"]


class Found(NamedTuple):
    kind: Kind
    path: str


class Scan(NamedTuple):
    found: list[Found]
    complete: bool  # False if there were too many folders

    def paths(self, *kinds: Kind) -> list[str]:
        return [each.path for each in self.found if each.kind in kinds]


class Bounds:
    """What one version of the settings keeps from the model.

    `protected` are the resolved folders of our own settings and data, and `skills` those among them whose scripts a
    command may run. `environment` is that of commands, and `writable` are the folders outside the workspace that a
    sandboxed command may write to.
    """

    def __init__(
        self,
        protected: Sequence[str] = (),
        rules: Rules = NO_RULES,
        skills: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        writable: Sequence[str] = (),
    ) -> None:
        self.protected, self.rules, self.skills, self.writable = protected, rules, skills, writable
        self.environment = environment or {}
        self.home = self.environment.get(system.HOME_VARIABLE, "")
        self.secrets_seen: dict[str, dict[str, str]] = {}  # by file: all that it has held, and their replacements
        self._index = lru_cache(maxsize=8)(lambda roots: _Index(rules.restricting(), roots, self.home))

    def is_protected(self, path: str) -> bool:
        return any(may_be_within(path, folder) for folder in self.protected)

    def is_secret(self, path: str, roots: Sequence[str]) -> bool:
        """Return whether a resolved path holds secrets, unless an allow rule singles it out from its neighbours."""
        if self.is_protected(path):
            return False  # it has a stricter rule, and opening our store would drop our locks on it
        secret = secret_files.secret_around(path, self.home) or _linked_env_file(path, roots)
        if secret is None:
            return False
        neighbour = os.path.join(os.path.dirname(secret), "an ordinary file")
        singles = (Rules(allow=(rule,)) for rule in self.rules.allow)
        return not any(
            rule.allows_path("read", path, roots) and not rule.allows_path("read", neighbour, roots) for rule in singles
        )

    def restricts(self, path: str, roots: Sequence[str]) -> bool:
        """Return whether a rule or a secret keeps a path from being read unasked, wherever it is."""
        return bool(self.rules.restricting().against_paths("read", roots)(path)) or self.is_secret(path, roots)

    def hidden_in_diffs(self, roots: Sequence[str], *, secrets: bool) -> Callable[[str], bool]:
        """Return the test for the files whose text a diff leaves out. A diff names them from its repository's top."""

        @cache  # most commands print no diff
        def prepared() -> tuple[set[str], Callable[[str], object]]:
            tops = {*roots, *filter(None, map(repositories.work_tree_of, roots))}
            return tops, self.rules.against_paths("read", roots)

        def is_hidden(name: str) -> bool:
            tops, denied = prepared()
            paths = (os.path.join(top, name) for top in tops if "\0" not in name)
            return any(denied(path) or (secrets and self.is_secret(path, roots)) for path in paths)

        return is_hidden

    def hidden_from_search(self, start: str, roots: Sequence[str], *, secrets: bool) -> Callable[[str], bool]:
        """Return the test for the files that a search leaves out. What its `start` needed approval for, it may show."""
        denied, asked = self.rules.against_paths("read", roots), self.rules.asking().against_paths("read", roots)
        hides_asked, hides_secrets = not asked(start), secrets and not self.is_secret(start, roots)

        @lru_cache(maxsize=1)  # a file's hits come together
        def is_hidden(path: str) -> bool:
            return bool(
                denied(path) or (hides_asked and asked(path)) or (hides_secrets and self.is_secret(path, roots))
            )

        return is_hidden

    async def scan(self, folders: Sequence[str], roots: Sequence[str], *, quick: bool = False) -> Scan:
        """Find what is off limits below `folders`. A `quick` scan takes only the nearest, and no dependency's."""
        return await to_thread.run_sync(self._index(tuple(roots)).scan, folders, self.protected, quick)

    async def scan_for_sandbox(self, roots: Sequence[str]) -> Scan:
        """Scan the workspace, and add what denying globs match outside it, in the folders nearest to their start."""
        scan = await self.scan(roots, roots)
        folders = self.rules.restricting().folders_to_scan(roots)
        if outside := [each for each in folders if not any(is_within(each, root) for root in roots)]:
            found = (await self.scan(outside, roots, quick=True)).found
            scan.found.extend(each for each in found if each.kind == "unreadable")
        return scan


def _linked_env_file(path: str, roots: Sequence[str]) -> str | None:
    """Return the path if a root's `.env` is a link to it. The link's name has vanished from a resolved path."""
    links = filter(os.path.islink, (os.path.join(root, ".env") for root in roots))
    return path if os.path.isfile(path) and path in map(os.path.realpath, links) else None


class _Listing(NamedTuple):
    version: Hashable
    folders: tuple[str, ...]
    found: tuple[Found, ...]


class _Index:
    """Remembers each folder's listing, so that a later scan costs one `stat` for a folder that has not changed."""

    def __init__(self, rules: Rules, roots: Sequence[str], home: str) -> None:
        self._rules, self._roots, self._home = rules, roots, home
        self._listings: dict[str, _Listing] = {}

    def scan(self, tops: Sequence[str], skipped: Sequence[str], quick: bool) -> Scan:
        """Walk breadth first, following no link. This blocks, and runs in a worker thread."""
        unreadable = self._rules.against_paths("read", self._roots)
        read_only = self._rules.against_paths("edit", self._roots)
        found: list[Found] = []
        pending = deque(tops)
        for visited in range(MAX_NEAR_FOLDERS if quick else MAX_FOLDERS):
            if not pending:
                break
            if visited % 256 == 255:
                from_thread.check_cancelled()
            folder = pending.popleft()
            version, listing = version_of(folder), self._listings.get(folder)
            if listing is None or listing.version != version:
                listing = self._listings[folder] = _list(
                    folder, self._roots, self._home, version, unreadable, read_only
                )
            found += listing.found
            pending += (
                each for each in listing.folders if each not in skipped and not (quick and _is_skipped_when_quick(each))
            )
        return Scan(found, complete=not pending)


def is_in_dependency(folder: str, roots: Sequence[str]) -> bool:
    return all(_DEPENDENCY_FOLDERS.intersection(folder.removeprefix(root).split(os.sep)) for root in roots)


def _is_skipped_when_quick(folder: str) -> bool:
    name = os.path.basename(folder)
    return name in _DEPENDENCY_FOLDERS or name == ".git"


def _list(
    folder: str,
    roots: Sequence[str],
    home: str,
    version: Hashable,
    unreadable: Callable[[str], object],
    read_only: Callable[[str], object],
) -> _Listing:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except PermissionError:
        return _Listing(version, (), (Found("unlistable", folder),))
    except OSError:  # it has just gone
        return _Listing(version, (), ())

    folders: list[str] = []
    found: list[Found] = []
    # A dependency's code gets to run anyway, and its installer must be free to replace it.
    in_dependency = is_in_dependency(folder, roots)
    in_read_only = read_only(folder)
    is_own = not in_dependency and not re.search(r"[/\\](?:\.git|target|\.cache)(?:[/\\]|$)", folder)
    is_dot_git = os.path.basename(folder).casefold() == ".git"
    is_repository = is_dot_git or repositories.looks_like_git_folder([entry.name for entry in entries])
    if is_repository and not in_dependency:
        found.append(Found("repository", folder))
    for entry in entries:
        path, name = entry.path, entry.name
        controls_git = is_repository and name.casefold() in repositories.CONTROL_NAMES
        if (controls_git or is_guarded_name(name)) and not in_dependency:
            found.append(Found("guarded", path))
        if entry.is_symlink():
            found.append(Found("link", path))
        if kind := _off_limits(entry, home, unreadable, is_own=is_own):
            found.append(Found(kind, path))
            continue
        if not in_read_only and read_only(path):
            found.append(Found("read_only", path))
        if entry.is_dir(follow_symlinks=False) and not (name == "objects" and folder.endswith(".git")):
            folders.append(path)
    return _Listing(version, tuple(folders), tuple(found))


def _off_limits(
    entry: os.DirEntry[str], home: str, unreadable: Callable[[str], object], *, is_own: bool
) -> Kind | None:
    """Return why an entry may not be read. Among a project's own files, any without a suffix may be a key."""
    if unreadable(entry.path):
        return "unreadable"
    if secret_files.is_store(entry.path, home):
        return "store"
    if secret_files.is_env_file(entry.path):
        return "env"
    is_suspect = secret_files.may_be_private_key(entry.name) or (is_own and "." not in entry.name)
    if is_suspect and secret_files.is_private_key(entry.path):
        return "key"
    return None
