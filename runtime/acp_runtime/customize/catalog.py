"""Finds the agent, skill or command files in the project and in the user's folders."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import Struct

from acp_runtime.base.files import StatCache, shared_lookup
from acp_runtime.base.text import well_formed
from acp_runtime.customize.document import BrokenFile, Document
from acp_runtime.customize.reading import project_folders, read_document, resolve_within, unreadable

MAX_FILES = 300  # of one kind
MAX_DESCRIPTION_CHARS = 1024
_MAX_FOLDERS = 1000
_NAME = r"\w[\w.:-]{0,63}"


class Source(Struct, frozen=True):
    """A parsed file, with the name of the item that it defines."""

    name: str
    path: str
    document: Document


class Kind[T](Struct, frozen=True):
    """Where one kind of file is kept, and how it is named and read."""

    folder: str
    build: Callable[[Source], T]  # may raise `BrokenFile`
    name: Callable[[list[str], Document], str]  # from the parts of the path below `folder`, without the suffix
    main_file: str | None = None  # if each item is a folder, the lower-case name of its main file
    is_shared: bool = False  # other agents keep these in `~/.agents`, so that is searched too
    suffix: str = ".md"


class FileFinder:
    """Walks folders for the files with a suffix, visiting each folder once, and notes what it could not read."""

    def __init__(self, main_file: str | None = None, suffix: str = ".md") -> None:
        self.notices: list[str] = []
        self.stat_cache = StatCache()
        self._main_file, self._suffix = main_file, suffix
        self._visited: set[str] = set()

    def walk(self, top: str, root: str | None) -> Iterator[str]:
        """Yield the files below `top`, or only the main file of each folder that has one."""
        main_file = self._main_file
        folders = [top]
        for folder in folders:  # grows as subfolders are found
            if len(self._visited) == _MAX_FOLDERS:
                self.report(top, "holds too many folders: the rest were not read")
                return
            entries = self._entries(folder, root)
            if folder != top and (path := next((e.path for e in entries if e.name.lower() == main_file), None)):
                self.stat_cache.take(path)
                yield path
                continue
            for entry in entries:
                self.stat_cache.take(entry.path)
                if os.path.isdir(entry):
                    folders.append(entry.path)
                elif not main_file and entry.name.endswith(self._suffix) and entry.name != "README.md":
                    yield entry.path

    def report(self, path: str, problem: str) -> None:
        self.notices.append(well_formed(f"{path} {problem}"))

    def _entries(self, folder: str, root: str | None) -> list[os.DirEntry[str]]:
        """Return a folder's visible entries, or none if it was already visited through a link."""
        try:
            if (resolved := resolve_within(folder, root)) not in self._visited:
                self._visited.add(resolved)
                with os.scandir(folder) as entries:
                    return sorted((each for each in entries if each.name[0] != "."), key=lambda each: each.name)
        except BrokenFile as problem:
            self.report(folder, problem.message)
        except OSError as error:
            self.report(folder, unreadable(error).message)
        return []


class Catalog[T]:
    """The items of one kind, by name. The nearest file with a name wins, even if it is broken."""

    def __init__(self, kind: Kind[T], folders: tuple[str, ...], user_folders: tuple[str, ...]) -> None:
        self.items: dict[str, T] = {}
        self.broken: dict[str, str] = {}  # what is wrong, by name
        self._kind, self._finder = kind, FileFinder(kind.main_file, kind.suffix)
        self.notices, self.stat_cache = self._finder.notices, self._finder.stat_cache
        for count, (top, path, root) in enumerate(self._files(folders, user_folders)):
            if count == MAX_FILES:
                self._finder.report(top, f"brings the {kind.folder} to more than {MAX_FILES}: the rest were not read")
                break
            self._add(top, path, root)

    def _files(self, folders: tuple[str, ...], user_folders: tuple[str, ...]) -> Iterator[tuple[str, str, str | None]]:
        homes = [(os.path.join(each, home), folders[0]) for each in folders[::-1] for home in (".agents", ".claude")]
        for home, root in (*homes, *((each, None) for each in user_folders)):
            self.stat_cache.take(top := os.path.join(home, self._kind.folder), top=True)
            if os.path.isdir(top):
                yield from ((top, path, root) for path in self._finder.walk(top, root))

    def _add(self, top: str, path: str, root: str | None) -> None:
        parts = os.path.relpath(path, top).removesuffix(self._kind.suffix).split(os.sep)
        name = self._kind.name(parts, Document({}, ""))  # in case the file cannot be read
        try:
            document = read_document(path, root, is_markdown=self._kind.suffix == ".md")
            name = self._kind.name(parts, document)
            if not re.fullmatch(_NAME, name):
                raise BrokenFile(f"cannot be called {name[:80]!r}: a name has up to 64 letters, digits and _ . : -")
            if name not in self.items and name not in self.broken:
                self.items[name] = self._kind.build(Source(name, well_formed(path), document))
        except BrokenFile as problem:
            self._finder.report(path, problem.message)
            if name not in self.items:
                self.broken.setdefault(name, self.notices[-1])


def catalog_of[T](kind: Kind[T], cwd: str, user_folder: str) -> Catalog[T]:
    """Return the catalog for a directory. It is cached until a file changes, so do not modify it."""
    return _current_catalog(kind, cwd, user_folder)


@shared_lookup
def _current_catalog(kind: Kind[Any], cwd: str, user_folder: str) -> Catalog[Any]:
    shared = (os.path.expanduser(os.path.join("~", ".agents")),) if kind.is_shared else ()
    place = tuple(project_folders(cwd)), (user_folder, *shared)
    known = _catalogs(*place)
    if kind.folder not in known or not known[kind.folder].stat_cache.hold():
        known[kind.folder] = Catalog(kind, *place)
    return known[kind.folder]


@lru_cache(maxsize=64)
def _catalogs(_folders: tuple[str, ...], _user_folders: tuple[str, ...]) -> dict[str, Catalog[Any]]:
    return {}


def describe(document: Document) -> str:
    """Return the description, or else the first line of the body."""
    text = document.line("description") or document.body.partition("\n")[0].lstrip("# ").strip()
    if not text:
        raise BrokenFile("has no description and no text")
    return text[:MAX_DESCRIPTION_CHARS]
