"""The most that a client may do: its highest mode, and the folders that it may use."""

import os
from typing import get_args

from msgspec import Struct

from acp_protocol.values.tools import Access, Mode
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.ports.options import SessionOptions

_STRICTEST_FIRST: tuple[Mode, ...] = get_args(Mode)


class Ceiling(Struct, frozen=True):
    """`folders` are resolved paths. None stands for every folder."""

    mode: Mode = "full"
    folders: tuple[str, ...] | None = None

    @property
    def is_confined(self) -> bool:
        """Whether nothing may get the client out of its folders. One that can approve commands always could."""
        return self.mode == "plan" and self.folders is not None

    def lower(self, mode: Mode) -> Mode:
        """Return this mode, or the highest allowed one if that is lower."""
        return min(mode, self.mode, key=_STRICTEST_FIRST.index)

    def covers(self, path: str) -> bool:
        return self.folders is None or any(is_within(os.path.realpath(path), each) for each in self.folders)

    def excludes(self, access: Access) -> bool:
        """Return whether it is not for this client to approve an access."""
        if access.kind in ("read", "write"):
            return not (access.sandboxed or self.covers(access.target))  # a sandboxed one is in the private /tmp
        return access.kind == "execute" and self.is_confined

    def require_folder(self, path: str) -> None:
        if not self.covers(path):
            allowed = ", ".join(self.folders or ()) or "none"
            raise Failure("denied", f"this client may not use {path}. Its folders are: {allowed}")

    def require(self, options: SessionOptions) -> None:
        """Raise `denied` unless the client may use a session with these options."""
        if self.lower(options.mode) != options.mode:
            raise Failure("denied", f"this client may not use {options.mode} mode. Its highest is {self.mode}")
        for folder in (options.cwd, *options.directories):
            self.require_folder(folder)


NO_CEILING = Ceiling()
