"""The path that a call names."""

from typing import Literal

from acp_protocol.values.tools import Access
from acp_runtime.base.paths import shortened
from acp_runtime.base.text import well_formed
from acp_runtime.ports.tool import ToolContext, ToolError

MAX_NAME_CHARS = 4096


def require_plain(name: str, value: str, max_chars: int = MAX_NAME_CHARS) -> None:
    """Refuse what the operating system cannot take as a path or as a program's argument."""
    if "\0" in value:
        raise ToolError(f"`{name}` must not contain a NUL character.")
    if len(value) > max_chars:
        raise ToolError(f"`{name}` is longer than {max_chars} characters.")


class Target:
    """Resolved once for the gate and the user, and again at the moment of use."""

    def __init__(self, given: str, context: ToolContext) -> None:
        require_plain("path", given)
        self._given = given
        self._context = context
        self._resolved, self._is_in_sandbox = self._resolve()
        self.absolute = well_formed(self._resolved)
        self.name = shortened(self.absolute, context.cwd)

    def access(self, kind: Literal["read", "write"]) -> Access:
        return Access(kind, self.absolute, self._is_in_sandbox)

    def confirmed(self) -> str:
        """The path to open, provided that it still leads to what was allowed."""
        if self._resolve()[0] != self._resolved:
            raise ToolError(f"{self._given} leads somewhere else than when the call was allowed. Nothing was done.")
        return self._resolved

    def _resolve(self) -> tuple[str, bool]:
        """Return the path, and whether it is in the private /tmp that `auto` mode's commands see."""
        context = self._context
        path = context.workspace.resolve(self._given)
        private = context.workspace.in_sandbox_tmp(path, context.roots) if context.mode == "auto" else None
        return private or path, private is not None
