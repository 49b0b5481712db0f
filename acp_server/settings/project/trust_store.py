"""What the user has trusted: one file for each folder, in our data folder, so that no project can bring its own."""

import json
import os
from contextlib import suppress

import msgspec

from acp_runtime.base.files import write_private
from acp_runtime.base.text import fingerprint
from acp_server.settings.folders import Folders
from acp_server.settings.sources import Table

Digests = dict[str, str]  # by path, relative to the folder


class TrustRecord(msgspec.Struct, frozen=True):
    folder: str
    files: Digests  # of what in each file needs trust
    scripts: Digests
    restrictions: list[str] = []  # which the user may have counted on when trusting the rest
    hooks: Table | None = None  # by file, so that the user is asked in their place if the trust lapses


class TrustStore:
    def __init__(self, folders: Folders) -> None:
        self._folder = os.path.join(folders.data, "trust")

    def has(self, folder: str) -> bool:
        return os.path.isdir(self._folder) and os.path.exists(self._path(folder))

    def get(self, folder: str) -> TrustRecord | None:
        return _read(self._path(folder))

    def list(self) -> list[TrustRecord]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else ()
        found = (_read(os.path.join(self._folder, name)) for name in names if name.endswith(".json"))
        return sorted(filter(None, found), key=lambda record: record.folder)

    def put(self, record: TrustRecord) -> None:
        # Unlike msgspec, json takes names that are not UTF-8.
        text = json.dumps(msgspec.structs.asdict(record), default=str)
        write_private(self._path(record.folder), text.encode())

    def remove(self, folder: str) -> bool:
        with suppress(FileNotFoundError):
            os.unlink(self._path(folder))
            return True
        return False

    def _path(self, folder: str) -> str:
        return os.path.join(self._folder, f"{fingerprint(folder)}.json")


def _read(path: str) -> TrustRecord | None:
    """Return the record in a file, or None if it is missing or damaged."""
    try:
        with open(path, "rb") as file:
            return msgspec.convert(json.load(file), TrustRecord)
    except OSError, ValueError:
        return None
