"""Reads guides, with the files that they import by `@path`."""

import os
import re
from collections.abc import Callable, Iterator

from acp_runtime.base.paths import is_within
from acp_runtime.base.text import well_formed
from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.front_matter import without_front_matter
from acp_runtime.customize.reading import read_text, resolve_within

MAX_GUIDE_BYTES = 64 * 1024
MAX_TOTAL_BYTES = 512 * 1024
MAX_IMPORT_DEPTH = 4  # as in Claude Code
MAX_MENTIONS = 1000  # `@` words in all, since each is looked for on disk

_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |[^\s#])+)")
_NOT_PROSE = re.compile(
    r"^[ \t]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+\n(?s:.*?)(?:^[ \t]*+(?P=fence)|\Z)"  # a code block
    r"|<!--(?s:.*?)(?:-->|\Z)"
    r"|``[^\n]{1,500}?``|`[^`\n]++`",
    re.MULTILINE,
)
_PUNCTUATION = ".,;:!?)*_"


class GuideReader:
    """Collects guides and their imports, each file once, and a notice about each file that is left out or cut.

    `is_forbidden` says whether a path is one that the model could not read unasked.
    """

    def __init__(self, is_forbidden: Callable[[str], bool]) -> None:
        self.texts: dict[str, str] = {}  # by resolved path
        self.notices: list[str] = []
        self._is_forbidden = is_forbidden
        self._seen: set[str] = set()
        self._contents: set[tuple[str, str]] = set()  # with the folder, since a copy elsewhere has other imports
        self._room, self._mentions_left = MAX_TOTAL_BYTES, MAX_MENTIONS

    def add(self, path: str, root: str | None, *, is_rule: bool = False) -> None:
        """Read a guide. It and its imports must stay in `root`, if there is one."""
        try:
            self._read(path, resolve_within(path, root), root, (), is_rule)
        except BrokenFile as problem:
            self.report(f"{path} {problem.message}")

    def exclude(self, path: str) -> None:
        """Leave a file out, even where another one links to it or imports it."""
        self._seen.add(os.path.realpath(path))

    def report(self, notice: str) -> None:
        self.notices.append(well_formed(notice))

    def _read(self, path: str, resolved: str, root: str | None, importers: tuple[str, ...], is_rule: bool) -> None:
        if resolved in self._seen:
            return
        if any(map(self._is_forbidden, {path, resolved})):
            raise BrokenFile("may hold secrets, or a deny or ask rule covers it, so it was not read")
        self._seen.add(resolved)
        if self._room <= 0:
            raise BrokenFile(f"was not read: the guides have reached {MAX_TOTAL_BYTES // 1024} KB in all")
        text, is_cut = read_text(resolved, MAX_GUIDE_BYTES)
        text = (without_front_matter(text) if is_rule else text).strip()
        folder = os.path.dirname(resolved)
        if (folder, text) in self._contents:
            return
        self._contents.add((folder, text))
        self._room -= len(text.encode())
        if is_cut:
            self.report(f"{path} is cut at {MAX_GUIDE_BYTES // 1024} KB. Move the rest into files that it imports.")
        if text:
            ending = "\n[The file goes on: read the rest when you need it.]" if is_cut else ""
            section = f'<instructions from="{path}">\n{text}{ending}\n</instructions>'
            self.texts[well_formed(resolved)] = well_formed(section)
        mentions, allowed = _mentions(text), self._mentions_left
        self._mentions_left = max(allowed - len(mentions), 0)
        if len(mentions) > allowed:
            self.report(f"{path} brings the guides to more than {MAX_MENTIONS} `@` words: the rest were not imported")
        for target in _imports(mentions[:allowed], folder):
            try:
                self._import(target, root, (*importers, resolved))
            except BrokenFile as problem:
                self.report(f"{path} imports {target}, which {problem.message}")

    def _import(self, path: str, root: str | None, importers: tuple[str, ...]) -> None:
        resolved = os.path.realpath(path)
        if resolved in importers:
            cycle = " -> ".join((*importers[importers.index(resolved) :], resolved))
            raise BrokenFile(f"makes an import cycle: {cycle}. Each file was read once; remove one of these imports.")
        if root and not is_within(resolved, root):
            raise BrokenFile("is outside the project, so it was not read. Import it from your own AGENTS.md instead.")
        if len(importers) > MAX_IMPORT_DEPTH and resolved not in self._seen:
            raise BrokenFile(f"is more than {MAX_IMPORT_DEPTH} imports deep, so it was not read")
        self._read(path, resolved, root, importers, is_rule=False)


def _mentions(text: str) -> list[str]:
    """Return the words after an `@`, outside code and comments."""
    return [*dict.fromkeys(_IMPORT.findall(_NOT_PROSE.sub(" ", text)))] if "@" in text else []


def _imports(mentions: list[str], folder: str) -> Iterator[str]:
    """Yield the paths to import. A word such as `@alice` or `@types/node` counts only if it is a file."""
    for written in mentions:
        name = written.replace("\\ ", " ").rstrip(_PUNCTUATION)
        path = os.path.normpath(os.path.join(folder, os.path.expanduser(name) if name.startswith("~/") else name))
        if os.path.isfile(path) or name.lower().endswith(".md") or name.startswith(("./", "../", "~/")):
            yield path
