"""Writing a file that only its owner may read."""

import os
from contextlib import suppress
from typing import BinaryIO


def create_private(path: str, *, overwrite: bool = False) -> BinaryIO:
    return open(path, "wb" if overwrite else "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def write_private(path: str, data: bytes) -> None:
    """After a crash or a power cut, the file holds all of what it held or all of `data`."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with create_private(draft) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
