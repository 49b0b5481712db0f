"""What the user has trusted: one file for each folder, in our data folder, so that no project can bring its own."""

import json
import os
from contextlib import suppress

import msgspec

from acp_runtime.private_file import write_private
from acp_runtime.workspace.text import fingerprint
from acp_server.settings.folders import Folders
from acp_server.settings.project.scripts import Digests


class Record(msgspec.Struct, frozen=True):
    folder: str
    files: Digests
    scripts: Digests


class Records:
    def __init__(self, folders: Folders) -> None:
        self._folder = os.path.join(folders.data, "trust")

    def get(self, folder: str) -> Record | None:
        return _read(self._path(folder))

    def list(self) -> list[Record]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else ()
        found = (_read(os.path.join(self._folder, name)) for name in names if name.endswith(".json"))
        return sorted(filter(None, found), key=lambda record: record.folder)

    def put(self, record: Record) -> None:
        text = json.dumps(msgspec.structs.asdict(record))  # unlike msgspec, it takes names that are not UTF-8
        write_private(self._path(record.folder), text.encode())

    def remove(self, folder: str) -> bool:
        with suppress(FileNotFoundError):
            os.unlink(self._path(folder))
            return True
        return False

    def _path(self, folder: str) -> str:
        return os.path.join(self._folder, f"{fingerprint(folder)}.json")


def _read(path: str) -> Record | None:
    """A damaged record trusts nothing."""
    try:
        with open(path, "rb") as file:
            return msgspec.convert(json.load(file), Record)
    except (OSError, ValueError):
        return None
