"""Finds the standing instructions that apply to a session: guides such as `AGENTS.md`, and rules files."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial

from anyio import to_thread

from acp_runtime.base.errors import Failure
from acp_runtime.base.globs import Glob
from acp_runtime.base.paths import is_within, slashed
from acp_runtime.customize.catalog import MAX_FILES, FileFinder
from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.imports import GuideReader
from acp_runtime.customize.reading import project_folders, read_document, resolve_within
from acp_runtime.permissions.bounds import Bounds
from acp_runtime.ports.guides import Guidance

_OVERRIDE, _AGENTS = "AGENTS.override.md", "AGENTS.md"
_GUIDES = _OVERRIDE, _AGENTS, "CLAUDE.md", os.path.join(".claude", "CLAUDE.md")
_LOCAL_GUIDE = "CLAUDE.local.md"

type _Folders = dict[str, str | None]  # each with its project


class Guides:
    """Reads guides and rules. `roots` are a session's resolved directories, with its working directory first."""

    def __init__(self, user_folder: str, bounds: Bounds) -> None:
        self._user_folder, self._bounds = user_folder, bounds

    def at_start(self, roots: Sequence[str]) -> Guidance:
        """Return the user's guides, then those from the top of each directory's project down to that directory."""
        reader = GuideReader(partial(self._is_forbidden, roots))
        for folder, root in self._outer_folders(roots).items():
            _add_guides(reader, folder, root)
        return Guidance(reader.texts, tuple(reader.notices))

    async def for_paths(self, roots: Sequence[str], paths: Collection[str]) -> Guidance:
        """Return the guides between the roots and these resolved paths, and the rules that match the paths."""
        outer, paths = self._outer_folders(roots), sorted(paths)
        inner = {each: outer[root] for root in roots for path in paths for each in _folders_between(root, path)}
        places = [_rules_folder(folder, root) for folder, root in (outer | inner).items()]
        places += (os.path.join(folder, name) for folder in inner for name in (*_GUIDES, _LOCAL_GUIDE))
        if not any(map(os.path.lexists, places)):  # as after most calls, which then need no thread
            return Guidance({}, ())
        return await to_thread.run_sync(self._read_for, roots, paths, outer, inner, abandon_on_cancel=True)

    def _read_for(self, roots: Sequence[str], paths: Sequence[str], outer: _Folders, inner: _Folders) -> Guidance:
        reader = GuideReader(partial(self._is_forbidden, roots))
        for folder, root in (outer | inner).items():
            if folder not in outer:
                _add_guides(reader, folder, root)
            base = folder if root else roots[0]
            relative = [slashed(os.path.relpath(path, base)) for path in paths if is_within(path, base)]
            for rule, patterns in _rules(reader, folder, root) if relative else ():
                if patterns and _matches(reader, rule, patterns, relative):
                    reader.add(rule, root, is_rule=True)
        return Guidance(reader.texts, tuple(reader.notices))

    def _outer_folders(self, roots: Sequence[str]) -> _Folders:
        """Return the folders whose guides apply from the start, each with its project. The user's has none."""
        projects = map(project_folders, roots)
        return {self._user_folder: None} | {folder: folders[0] for folders in projects for folder in folders}

    def _is_forbidden(self, roots: Sequence[str], path: str) -> bool:
        # Beside the user's own guides, the settings folder holds keys and the store.
        is_private = self._bounds.is_protected(path) and not path.lower().endswith(".md")
        return is_private or self._bounds.restricts(path, roots)


def _folders_between(root: str, path: str) -> list[str]:
    """Return the folders below `root` on the way to `path`, outermost first."""
    folders = []
    while path != root and is_within(path, root):
        if os.path.isdir(path):
            folders.append(path)
        path = os.path.dirname(path)
    return folders[::-1]


def _add_guides(reader: GuideReader, folder: str, root: str | None) -> None:
    """Read a folder's guides, and its rules that have no `paths`."""
    for name in _GUIDES:
        if os.path.lexists(path := os.path.join(folder, name)):
            reader.add(path, root)
            if name == _OVERRIDE and os.path.realpath(path) in reader.texts:
                reader.exclude(os.path.join(folder, _AGENTS))
    for rule, patterns in _rules(reader, folder, root):
        if not patterns:
            reader.add(rule, root, is_rule=True)
    if os.path.lexists(path := os.path.join(folder, _LOCAL_GUIDE)):
        reader.add(path, root)


def _rules_folder(folder: str, root: str | None) -> str:
    return os.path.join(folder, ".claude", "rules") if root else os.path.join(folder, "rules")


def _rules(reader: GuideReader, folder: str, root: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each of a folder's rules files with its `paths`. A rule whose `paths` cannot be read has none."""
    if not os.path.isdir(top := _rules_folder(folder, root)):
        return
    finder = FileFinder()
    for count, path in enumerate(finder.walk(top, root)):
        if count == MAX_FILES:
            reader.report(f"{top} holds more than {MAX_FILES} rules: the rest were not read")
            break
        try:
            resolve_within(path, root)
        except BrokenFile as problem:
            reader.report(f"{path} {problem.message}")
            continue
        try:
            patterns = read_document(path, root).globs("paths")
        except BrokenFile as problem:
            patterns = ()
            reader.report(f"{path} {problem.message}. Its `paths`, if it has any, are ignored.")
        yield path, patterns
    reader.notices += finder.notices


def _matches(reader: GuideReader, rule: str, patterns: Sequence[str], paths: Iterable[str]) -> bool:
    """Return whether the patterns match any of the paths. As in `.gitignore`, the last one that fits a path decides."""
    matched: set[str] = set()
    for pattern in patterns:
        try:
            fitting = set(filter(_glob(pattern.removeprefix("!")).matches, paths))
        except Failure:
            reader.report(f"{rule} has a pattern in `paths` that is too complex or leaves its folder: {pattern[:80]}")
            continue
        matched = matched - fitting if pattern.startswith("!") else matched | fitting
    return bool(matched)


@lru_cache(maxsize=1024)
def _glob(pattern: str) -> Glob:
    """Return a glob that also matches all that is in a matching folder. A leading slash ties it to the top."""
    name = pattern.rstrip("/")
    anchored = f"./{name.lstrip('/')}" if "/" in name else f"**/{name}"
    return Glob(anchored, f"{anchored}/**")
