"""Scales images down with Pillow. These calls block, and `scale` is meant for a process of its own."""

import binascii
import io
import warnings

from PIL import GifImagePlugin, Image, ImageOps, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import slices

# Anthropic's limits, which are the strictest. The first applies once a request has more than 20 images.
MAX_SIDE = 2000
MAX_BASE64_BYTES = 5_000_000

_READERS = (
    *(PngImagePlugin.PngImageFile, JpegImagePlugin.JpegImageFile),
    *(GifImagePlugin.GifImageFile, WebPImagePlugin.WebPImageFile),
)


def fits(data_base64: str) -> bool:
    """Return whether an image is within the limits, by its header. One that is unreadable is left to the provider."""
    data = b"".join(map(binascii.a2b_base64, slices(data_base64)))
    for reader in _READERS:  # `Image.open` would print a warning for a very large image
        try:
            return max(reader(io.BytesIO(data)).size) <= MAX_SIDE and len(data_base64) <= MAX_BASE64_BYTES
        except Image.DecompressionBombError:
            return False
        except SyntaxError, OSError, ValueError:
            continue
    return True


def scale(data_base64: str) -> str:
    """Return the image within the limits, in base64. It is a PNG, unless it was a JPEG or a PNG would be too large."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(binascii.a2b_base64(data_base64)), formats=("PNG", "JPEG", "GIF", "WEBP"))
            is_photo = image.format in ("JPEG", "MPO")
            image.draft(None, (MAX_SIDE, MAX_SIDE))  # a JPEG is then decoded at a fraction of its size
            small = _with_eight_bits(ImageOps.exif_transpose(image))
        small.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    except (OSError, ValueError, SyntaxError, MemoryError, Image.DecompressionBombError) as error:
        raise Failure("invalid_input", f"An image is too large to send, and cannot be scaled down: {error}") from None
    if not is_photo and len(encoded := _encode(small, "PNG")) <= MAX_BASE64_BYTES:
        return encoded
    opaque = Image.new("RGB", small.size, "white")
    opaque.paste(small, mask=small if small.mode == "RGBA" else None)
    while len(encoded := _encode(opaque, "JPEG")) > MAX_BASE64_BYTES:
        opaque = opaque.reduce(2)
    return encoded


def _with_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white
        image = image.point(lambda value: value / 256)
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _encode(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=85)
    return binascii.b2a_base64(file.getbuffer(), newline=False).decode()
