"""Checks and converts images and PDF documents for a model. Bad input raises `Failure`."""

import binascii
import re

import anyio.to_thread

from acp_protocol.values.messages import Image
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import BODY_BYTES
from acp_runtime.base.text import slices
lazy from acp_runtime.system.isolated import run_isolated
lazy from acp_runtime.toolkit import images

MAX_IMAGE_BYTES = 20 * 2**20
MAX_PDF_BYTES = 50 * 2**20
MAX_PDF_SECONDS = 30
MAX_SCALING_SECONDS = 30
SIGNATURE_BYTES = 16
PDF = "application/pdf"

_BASE64_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    PDF: rb"%PDF-\d",
}


def media_type(data: bytes) -> str | None:
    """Return the MIME type that the first bytes show, or None if it is not one that we read."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data)), None)


def image_of(data: bytes, name: str) -> Image:
    """Return the image in a file's bytes."""
    kind = _image_type(data, len(data), name)
    return Image(binascii.b2a_base64(data, newline=False).decode(), kind)


def checked_image(data_base64: str, mime_type: str, name: str) -> Image:
    """Return the image with its true type, whatever `mime_type` claims. Only its start is decoded, for speed."""
    name = f"{name} ({mime_type[:100]})" if mime_type else name
    others = b"".join(each.encode(errors="replace").translate(None, _BASE64_DIGITS) for each in slices(data_base64))
    padding = b"".join(others.split())
    data = data_base64 if padding == others else "".join(data_base64.split())
    if padding not in (b"", b"=", b"==") or not data.endswith(padding.decode()) or len(data) % 4:
        raise Failure("invalid_input", f"{name} is not an image: its data is not base64.")
    start = binascii.a2b_base64(data[: SIGNATURE_BYTES * 4])
    return Image(data, _image_type(start, len(data) // 4 * 3 - len(padding), name))


async def fitted(image: Image) -> Image:
    """Return the image, scaled down if it has more pixels or bytes than every provider takes."""
    # Even the import of Pillow is left to the thread.
    if await anyio.to_thread.run_sync(lambda: images.fits(image.data)):
        return image
    try:
        data = await run_isolated("acp_runtime.toolkit.images:scale", image.data, timeout_s=MAX_SCALING_SECONDS)
    except TimeoutError:
        raise Failure("invalid_input", f"An image took more than {MAX_SCALING_SECONDS} s to scale down.") from None
    return checked_image(data, "", "The scaled image")


def _image_type(start: bytes, size: int, name: str) -> str:
    kind = media_type(start)
    if kind is None or kind == PDF:
        raise Failure("invalid_input", f"{name} is not a PNG, JPEG, GIF or WebP image.")
    _require_at_most(MAX_IMAGE_BYTES, size, name)
    return kind


async def pdf_text(data: bytes, name: str, first_page: int = 1, max_pages: int | None = None) -> str:
    """Return the text of as many pages as fit in a tool's output, and a note on where the rest begins."""
    _require_at_most(MAX_PDF_BYTES, len(data), name)
    try:
        return await run_isolated(
            "acp_runtime.toolkit.pdf:read_pages",
            data,
            name,
            first_page,
            max_pages,
            BODY_BYTES,
            timeout_s=MAX_PDF_SECONDS,
        )
    except TimeoutError:
        raise Failure(
            "invalid_input", f"{name} took more than {MAX_PDF_SECONDS} s to read. Ask for fewer pages."
        ) from None


def _require_at_most(max_bytes: int, size: int, name: str) -> None:
    if size > max_bytes:
        raise Failure("invalid_input", f"{name} is too large: the limit is {max_bytes >> 20} MB.")
