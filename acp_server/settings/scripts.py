"""The project's own programs that its commands run. Their content is part of what the user trusts.

What a command runs cannot be known in general. We take the scripts that it names, and those in `.claude/hooks`. Logs
and data that it names are left out, or a hook would void its own trust by writing to one.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from msgspec import Struct

from acp_runtime.base.files import version_of
from acp_runtime.base.paths import is_within, shortened
from acp_server.settings.sources import SettingsError

MAX_HOOK_FILES = 2000
PROJECT_VARIABLE = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(?::-[^}]{0,2000})?\}")
_ROOT = re.compile(rf"{PROJECT_VARIABLE.pattern}|\$PWD\b|\$\{{PWD\}}|\$\((?:pwd|git rev-parse --show-toplevel)\)")
_SUFFIX = re.compile(r"\.(?:(?:ba|z|fi)?sh|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk|jar|go)$")
_INTERPRETER = re.compile(r"(?:ba|da|z|fi)?sh|python[\d.]*|node|ruby|perl|php|source|\.")


class Scripts(Struct, frozen=True):
    folder: str
    digests: dict[str, str]  # by path, relative to the folder

    @classmethod
    def named_in(cls, folder: str, documents: object) -> Scripts:
        named = {path for path, before in _named(folder, documents) if _is_script(path, before)}
        named |= {path for path in _hook_files(folder) if _is_script(path, "")}
        return cls(folder, {shortened(path, folder): _digest(path) for path in sorted(named)})

    def changed(self, command: object) -> list[str]:
        """Return the scripts that a command may run and that have changed since they were hashed."""
        named = {path for path, _ in _named(self.folder, command)}
        return [
            name
            for name, digest in self.digests.items()
            if (path := os.path.join(self.folder, name)) in named or is_within(path, _hook_folder(self.folder))
            if _digest(path) != digest
        ]

    def anchored(self, value: Any) -> Any:
        """Return settings whose commands name these scripts by full path, since servers start in the session's
        directory.
        """
        if not isinstance(value, dict):
            return value
        table = {key: self.anchored(each) for key, each in value.items()}
        if isinstance(command := table.get("command"), list):
            table["command"] = [self._in_full(word, is_program=at == 0) for at, word in enumerate(command)]
        return table

    def _in_full(self, word: object, *, is_program: bool) -> object:
        if isinstance(word, str) and os.path.normpath(word) in self.digests and ("/" in word or not is_program):
            return os.path.join(self.folder, os.path.normpath(word))
        return word


def _named(folder: str, documents: object) -> Iterator[tuple[str, str]]:
    """Yield each word of a command that could be a path in the folder, with the word before it."""
    for words in _commands(documents):
        for before, word in pairwise(["", *words]):
            if is_within(path := os.path.normpath(os.path.join(folder, word)), folder):
                yield path, before


def _commands(value: object) -> Iterator[list[str]]:
    """Yield the words of every `command` with its `args`, at any depth.

    A word with spaces is also split, as a shell line.
    """
    if isinstance(value, dict):
        given = [value.get("command"), value.get("args")]
        parts = [each for part in given for each in (part if isinstance(part, list) else [part])]
        words = [_ROOT.sub(".", part) for part in parts if isinstance(part, str)]
        yield words
        for word in words:
            yield (split := _split(word))
            yield from (_split(quoted) for quoted in split if " " in quoted)  # as in `sh -c "..."`
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _commands(each)


def _split(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();<>|&`")
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    with suppress(ValueError):  # an open quote: the words before it still count
        words += lexer
    return words


def _hook_folder(folder: str) -> str:
    return os.path.join(folder, ".claude", "hooks")


def _hook_files(folder: str) -> list[str]:
    def walk() -> Iterator[str]:
        for parent, folders, files in os.walk(top):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
            yield from (os.path.join(parent, name) for name in files)

    top = _hook_folder(folder)
    if len(files := list(islice(walk(), MAX_HOOK_FILES + 1))) > MAX_HOOK_FILES:
        raise SettingsError(top, f"it holds more than {MAX_HOOK_FILES} files, which is too many to check")
    return sorted(files)


def _is_script(path: str, word_before: str) -> bool:
    interpreted = _SUFFIX.search(path) or _INTERPRETER.fullmatch(os.path.basename(word_before))
    return os.path.isfile(path) and bool(interpreted or os.access(path, os.X_OK))


def _digest(path: str) -> str:
    """Return a file's SHA-256, or an empty string if it cannot be read."""
    try:
        return _digest_once(path, version_of(path)) if os.path.isfile(path) else ""
    except OSError:
        return ""


@lru_cache(maxsize=MAX_HOOK_FILES)
def _digest_once(path: str, _version: Hashable) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
