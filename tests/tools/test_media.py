import base64

import pytest

from acp_runtime.base.errors import Failure
from acp_runtime.toolkit.media import MAX_IMAGE_BYTES, checked_image
from support.documents import pdf

pytestmark = pytest.mark.anyio

GIF = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


async def test_an_image_is_known_by_its_bytes(bench):
    bench.file("a.png", GIF)
    (image,) = (await bench.call("read_file", path="a.png")).images
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/gif", GIF)
    assert checked_image(f"{image.data[:8]}\r\n{image.data[8:]}", "image/png", "a.png") == image


@pytest.mark.parametrize(
    "data",
    [
        "",
        "é",
        "not base64!",
        "R0lGODlh=AAA",
        "R0lGODlhA",
        "R0lGODlhA===",
        "R0lGODlh\ud800AAA",
        base64.b64encode(b"<svg/>").decode(),
    ],
)
def test_what_is_not_an_image_is_named(data):
    with pytest.raises(Failure, match=r"a\.png .* is not"):
        checked_image(data, "image/png", "a.png")


async def test_a_pdf_is_read_by_the_page(bench):
    bench.file("a.pdf", pdf("one", "two", "x" * 60_000, "four", password=""))
    more = "[More follows from page 3. Continue with offset=3.]"
    assert await bench.text("read_file", path="a.pdf") == f"[Page 1 of 4]\none\n[Page 2 of 4]\ntwo\n{more}"
    assert await bench.text("read_file", path="a.pdf", offset=2, limit=1) == f"[Page 2 of 4]\ntwo\n{more}"
    assert "cut here.]\n[More follows from page 4" in await bench.text("read_file", path="a.pdf", offset=3)
    bench.file("scan.pdf", pdf("", ""))
    assert "may be scanned" in await bench.text("read_file", path="scan.pdf")


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: GIF + bytes(MAX_IMAGE_BYTES), "too large: the limit is 20 MB"),
        (lambda: pdf("a", password="secret"), "encrypted"),
        (lambda: pdf("a")[:200], "not a PDF that can be read"),
    ],
)
async def test_a_file_that_cannot_be_read_is_named(bench, make, complaint):
    bench.file("bad", make())
    with pytest.raises(Failure, match=f"bad is {complaint}"):
        await bench.call("read_file", path="bad")
