"""The path that a call names."""

import os
from collections.abc import Sequence
from typing import Literal

from acp_protocol.values.tools import Access
from acp_runtime.tools.port import ToolContext, ToolError
from acp_runtime.workspace.paths import is_within, shortened
from acp_runtime.workspace.text import well_formed

MAX_NAME_CHARS = 4096


def require_plain(name: str, value: str, max_chars: int = MAX_NAME_CHARS) -> None:
    """Refuse what the operating system cannot take as a path or as a program's argument."""
    if "\0" in value:
        raise ToolError(f"`{name}` must not contain a NUL character.")
    if len(value) > max_chars:
        raise ToolError(f"`{name}` is longer than {max_chars} characters.")


def require_folders(access: Access, roots: Sequence[str]) -> None:
    """Refuse a call that needs one of the session's directories, if that has moved or gone.

    A write or a command would make the directory again, and the work would be where the user does not look for it.
    """
    cwd = roots[0]
    for root in roots:
        is_inside = access.kind in ("read", "write") and is_within(access.target, root)
        is_needed = is_inside or access.kind == "execute" or (access.kind == "write" and root == cwd)
        if is_needed and not os.path.isdir(root):
            remedy = "at the project's new place" if root == cwd else "with the directories that it should have"
            raise ToolError(
                f"The directory {well_formed(root)} was moved or deleted, so nothing was done. Do not make it again. "
                f"Ask the user to restore it, or to reopen this session {remedy}."
            )


class Target:
    """Resolved once for the gate and the user, and again at the moment of use."""

    def __init__(self, given: str, context: ToolContext) -> None:
        require_plain("path", given)
        self._given = given
        self._workspace = context.workspace
        self._resolved = context.workspace.resolve(given)
        self.absolute = well_formed(self._resolved)
        self.name = shortened(self.absolute, context.cwd)

    def access(self, kind: Literal["read", "write"]) -> Access:
        return Access(kind, self.absolute)

    def confirmed(self) -> str:
        """The path to open, provided that it still leads to what was allowed."""
        if self._workspace.resolve(self._given) != self._resolved:
            raise ToolError(f"{self._given} leads somewhere else than when the call was allowed. Nothing was done.")
        return self._resolved
