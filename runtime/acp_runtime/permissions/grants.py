"""What the user chose to "always allow".

Each grant is one small file, named by its hash, and nothing is cached. So processes share the folder without locks,
and a revocation binds the next call in all of them.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
lazy import hashlib

import msgspec

from acp_runtime.base.files import write_private

Grant = tuple[str, str]  # a workspace and a rule


class Grants:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def allows(self, workspace: str, rule: str) -> bool:
        return os.path.exists(self._path((workspace, rule)))

    def add(self, workspace: str, rules: Iterable[str]) -> None:
        for rule in rules:
            write_private(self._path((workspace, rule)), msgspec.json.encode((workspace, rule)))

    def list(self) -> list[Grant]:
        return sorted(self._stored())

    def revoke(self, workspace: str, rule: str | None) -> int:
        """Forget one of a workspace's rules, or with None all of them, and return how many there were."""
        chosen = [(workspace, rule)] if rule is not None else [each for each in self.list() if each[0] == workspace]
        revoked = 0
        for grant in chosen:
            with suppress(FileNotFoundError):
                os.unlink(self._path(grant))
                revoked += 1
        return revoked

    def _stored(self) -> Iterator[Grant]:
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            if name.endswith(".json"):
                path = os.path.join(self._folder, name)
                with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
                    yield msgspec.json.decode(file.read(), type=Grant)

    def _path(self, grant: Grant) -> str:
        return os.path.join(self._folder, f"{hashlib.sha256(msgspec.json.encode(grant)).hexdigest()}.json")
