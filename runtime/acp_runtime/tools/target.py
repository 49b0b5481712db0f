"""The path that a call names."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal
lazy import unicodedata

lazy from rapidfuzz import fuzz, process

from acp_protocol.values.tools import Access
from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.base.paths import is_within, shortened
from acp_runtime.base.text import well_formed
from acp_runtime.ports.tool import ToolContext, ToolError
from acp_runtime.ports.workspace import Search

MAX_NAME_CHARS = 4096

_MAX_SUGGESTED = 3
_MIN_SIMILARITY = 75


def require_plain(name: str, value: str, max_chars: int = MAX_NAME_CHARS) -> None:
    """Refuse what the operating system cannot take as a path or as a program's argument."""
    if "\0" in value:
        raise ToolError(f"`{name}` must not contain a NUL character.")
    if len(value) > max_chars:
        raise ToolError(f"`{name}` is longer than {max_chars} characters.")


class Target:
    """A path, resolved once for the gate and the user, and again at the moment of use."""

    def __init__(self, given: str, context: ToolContext) -> None:
        require_plain("path", given)
        self._given = given
        self._context = context
        self._workspace = context.workspace
        self._resolved, self._is_in_sandbox = self._resolve()
        self.absolute = well_formed(self._resolved)
        self.name = shortened(self.absolute, context.cwd)
        self.is_notebook = self.absolute.lower().endswith(".ipynb")

    def access(self, kind: Literal["read", "write"]) -> Access:
        return Access(kind, self.absolute, self._is_in_sandbox)

    def confirmed(self) -> str:
        """Return the path to open, provided that it still leads to what was allowed."""
        if self._resolve()[0] != self._resolved:
            raise ToolError(f"{self._given} leads somewhere else than when the call was allowed. Nothing was done.")
        return self._resolved

    def _resolve(self) -> tuple[str, bool]:
        """Return the path, and whether it is in the private /tmp that `auto` mode's commands see."""
        context = self._context
        path = context.workspace.resolve(self._given)
        private = context.workspace.in_sandbox_tmp(path, context.roots) if context.mode == "auto" else None
        return private or path, private is not None

    @asynccontextmanager
    async def suggesting(self) -> AsyncIterator[None]:
        """Add near names to the error of a block that fails because the file is missing."""
        try:
            yield
        except (WorkspaceError, ToolError) as error:
            raise ToolError(error.message + await self.suggestions()) from None

    async def suggestions(self) -> str:
        """If the file is missing, return a sentence that names similar ones beside it, and its namesakes elsewhere."""
        if os.path.lexists(self._resolved):
            return ""
        try:
            self.confirmed()
            found = [*await self._similar_neighbours(), *await self._namesakes()]
        except Failure, OSError:
            return ""
        return f" Near names: {', '.join(map(_with_hidden_characters, dict.fromkeys(found)))}" if found else ""

    async def _similar_neighbours(self) -> list[str]:
        """Return paths with another name for the first part of this one that is missing."""
        folder, name = os.path.split(self._resolved)
        while not os.path.lexists(folder) and folder != os.path.dirname(folder):
            folder, name = os.path.split(folder)
        entries = await self._workspace.list_folder(folder, self._context.roots)
        similar = process.extract(
            name, entries, scorer=fuzz.ratio, processor=_comparable, limit=_MAX_SUGGESTED, score_cutoff=_MIN_SIMILARITY
        )
        return [well_formed(shortened(os.path.join(folder, entry), self._context.cwd)) for entry, _, _ in similar]

    async def _namesakes(self) -> list[str]:
        cwd, name = self._context.cwd, os.path.basename(self._resolved)
        if not (is_within(self._resolved, cwd) and re.fullmatch(r"[\w. -]+", name)):
            return []
        hits = await self._workspace.search(Search(cwd, name, None, 1000, self._context.roots))
        return hits.lines[:_MAX_SUGGESTED]


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _with_hidden_characters(path: str) -> str:
    """Point out what cannot be seen in a name, such as the narrow space in that of a macOS screenshot."""
    hidden = [f"U+{ord(each):04X}" for each in dict.fromkeys(path) if not each.isprintable()]
    return f"{path} (it holds {', '.join(hidden)})" if hidden else path
