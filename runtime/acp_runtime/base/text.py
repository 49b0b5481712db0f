"""Converting between a file's bytes and text without loss, and making text safe to encode and show."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
lazy import hashlib

from msgspec import Struct

BOM = "\ufeff"
SNIFFED_BYTES = 8192  # a file is binary if its start holds a NUL
_SLICE_LENGTH = 1 << 16  # a multiple of four, so that base64 can be decoded slice by slice


class Encoding(Struct, frozen=True):
    """A codec, and the error handler that lets invalid input survive a round trip."""

    name: str
    errors: str


UTF8 = Encoding("utf-8", "surrogateescape")
_BY_MARK = {
    codecs.BOM_UTF16_LE: Encoding("utf-16-le", "surrogatepass"),
    codecs.BOM_UTF16_BE: Encoding("utf-16-be", "surrogatepass"),
}


def encoding_of(head: bytes) -> Encoding:
    return _BY_MARK.get(head[:2], UTF8)


def is_binary(head: bytes) -> bool:
    return "\0" in head[:SNIFFED_BYTES].decode(encoding_of(head).name, "replace")


def decode_file(data: bytes) -> str | None:
    """Return a file's text, from which `encode_file` makes the same bytes again, or None if it is not text."""
    encoding = encoding_of(data)
    try:
        return None if is_binary(data) else data.decode(encoding.name, encoding.errors)
    except UnicodeDecodeError:
        return None


def encode_file(text: str, *, like: bytes) -> bytes:
    """Return a file's bytes, in the encoding of an earlier version."""
    encoding = encoding_of(like)
    return text.encode(encoding.name, encoding.errors)


def well_formed(text: str) -> str:
    """Return the text with U+FFFD for each lone surrogate, which JSON encoders refuse."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def fenced(text: str, language: str = "") -> str:
    """Return the text as a Markdown code block, in a fence that it cannot close."""
    fence = "`" + max(re.findall("```+", text) if "```" in text else ["``"], key=len)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def fingerprint(text: str) -> str:
    """Return the digest that identifies one version of a file's text."""
    return _digest([text])


def fingerprint_of_bytes(head: bytes, rest: Iterable[bytes] = ()) -> str | None:
    """Return the `fingerprint` of the text in a file's chunks, or None if they are not text that can be edited."""
    if is_binary(head):
        return None
    encoding = encoding_of(head)
    try:
        return _digest(codecs.iterdecode(chain([head], rest), encoding.name, encoding.errors))
    except UnicodeDecodeError:
        return None


def _digest(pieces: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.encode(errors="surrogatepass"))
    return digest.hexdigest()[:32]


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Spell out the characters that could drive a terminal or reorder a line."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def slices(text: str) -> Iterator[str]:
    """Yield a text in slices. Work on one stays in the processor's cache, and lets other threads run after it."""
    return (text[start : start + _SLICE_LENGTH] for start in range(0, len(text), _SLICE_LENGTH))
