"""What `run` sends with its prompt: named files, and piped input."""

import binascii
import os
import queue
import sys
import threading
from collections.abc import Sequence

from acp_protocol.acp.content import EmbeddedResource, ResourceContents
from acp_runtime import Failure
from acp_runtime.toolkit.media import MAX_PDF_BYTES
from acp_server.cli.display import warn

STANDARD_INPUT = "-"
MAX_BYTES = MAX_PDF_BYTES
# A parent program often leaves our input open and never writes to it, so its end cannot simply be awaited.
FIRST_BYTE_SECONDS = 3
SILENCE_SECONDS = 10


def read_file(path: str) -> bytes:
    """Return the whole of a file, or of standard input for `-`."""
    if path == STANDARD_INPUT:
        return _within_limit(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"", "standard input")
    with open(path, "rb") as file:
        return _within_limit(file.read(MAX_BYTES + 1), path)


def attachments(paths: Sequence[str], *, with_piped_input: bool) -> list[EmbeddedResource]:
    """Return the named files and, unless it is among them or empty, what is piped to us."""
    found = [_attachment("standard input" if path == STANDARD_INPUT else path, read_file(path)) for path in paths]
    if with_piped_input and STANDARD_INPUT not in paths and sys.stdin and not sys.stdin.isatty():
        data, has_ended = _read_until_silent()
        if not has_ended:
            taken = f"its first {len(data):,} bytes are" if data else "nothing is"
            warn(f"Standard input is open and silent, so {taken} attached. To wait for its end, add `--attach -`.")
        if data.strip():
            found.append(_attachment("standard input" if has_ended else "standard input, which may be cut short", data))
    return found


def _attachment(name: str, data: bytes) -> EmbeddedResource:
    return EmbeddedResource(ResourceContents(name, blob=binascii.b2a_base64(data, newline=False).decode()))


def _read_until_silent() -> tuple[bytes, bool]:
    """Return standard input up to its end or a long pause, and whether it has ended."""
    pieces: queue.Queue[bytes] = queue.Queue(maxsize=1)

    def read() -> None:  # in a thread, since Windows cannot wait for a pipe with a timeout
        try:
            while piece := os.read(sys.stdin.fileno(), 2**16):
                pieces.put(piece)
        except OSError:
            pass  # it is not open for reading, as under `nohup`
        pieces.put(b"")

    threading.Thread(target=read, daemon=True).start()
    data = bytearray()
    try:
        while piece := pieces.get(timeout=SILENCE_SECONDS if data else FIRST_BYTE_SECONDS):
            data += piece
            _within_limit(data, "standard input")
    except queue.Empty:
        return bytes(data), False
    return bytes(data), True


def _within_limit[T: (bytes, bytearray)](data: T, name: str) -> T:
    if len(data) > MAX_BYTES:
        raise Failure("invalid_input", f"{name} is larger than {MAX_BYTES >> 20} MB")
    return data
