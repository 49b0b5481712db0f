"""The text at a URL, from the one host that was allowed."""

import re
from contextlib import suppress
lazy import zlib
lazy from email.message import Message
lazy from urllib.parse import quote, urljoin, urlsplit

import anyio
from msgspec import Struct

from acp_runtime.base.text import is_binary
from acp_runtime.ports.tool import ToolError, ToolResult
from acp_runtime.toolkit import media
lazy from acp_runtime.models.errors import Fault
lazy from acp_runtime.models.http import HttpClient
lazy from acp_runtime.system.isolated import run_isolated

MAX_URL_CHARS = 8192
MAX_BODY_BYTES = 5 * 2**20
MAX_REDIRECTS = 10
TIMEOUT_S = 30
MAX_MARKDOWN_S = 10

_PAGES = "acp_runtime.tools.pages"
_PORTS = {"http": 80, "https": 443}
_REDIRECTS = 301, 302, 303, 307, 308
_HEADERS = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "Accept-Encoding": "gzip"}


class Address(Struct, frozen=True):
    """A URL that is put together again from its parts, so that libcurl sees the same host as the gate."""

    scheme: str
    host: str
    port: int
    url: str

    @classmethod
    def parse(cls, url: str, base: str = "") -> Address:
        try:
            parts = urlsplit(urljoin(base, url.strip()))
            if parts.scheme not in _PORTS:
                raise ValueError("it must begin with http:// or https://")
            if "@" in parts.netloc:
                raise ValueError("it must not hold a user name or a password")
            host, port = (parts.hostname or "").removesuffix(".").encode("idna").decode(), parts.port
            if not re.fullmatch(r"[\w.-]+|[0-9a-f:.]+", host):
                raise ValueError("its host is not valid")
        except ValueError as error:
            raise ToolError(f"The URL cannot be fetched: {error}.") from None
        authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        rest = quote(parts.path + (f"?{parts.query}" if parts.query else ""), "%/?:@!$&'()*+,;=[]")
        return cls(parts.scheme, host, port or _PORTS[parts.scheme], f"{parts.scheme}://{authority}{rest}")

    def may_lead_to(self, other: Address) -> bool:
        upgrade = ("http", 80), ("https", 443)
        move = (self.scheme, self.port), (other.scheme, other.port)
        return other.host == self.host and (move[0] == move[1] or move == upgrade)


class _Answer(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    body: bytes  # longer than `MAX_BODY_BYTES` if it was cut


async def fetch(http: HttpClient, address: Address, first_page: int) -> ToolResult:
    with anyio.move_on_after(TIMEOUT_S):
        return await _follow(http, address, first_page)
    return ToolResult(f"{address.url} took more than {TIMEOUT_S} s.", "timeout")


async def _follow(http: HttpClient, start: Address, first_page: int) -> ToolResult:
    address = start
    for _ in range(MAX_REDIRECTS + 1):
        answer = await _get(http, address.url)
        if answer.status not in _REDIRECTS or "location" not in answer.headers:
            return await _readable(answer, address.url, first_page)
        location = answer.headers["location"].encode("latin-1").decode(errors="replace")
        following = Address.parse(location[:MAX_URL_CHARS], address.url)
        if not address.may_lead_to(following):
            return ToolResult(f"{address.url} redirects to {following.url}\nTo go there, fetch that URL.")
        address = following
    raise ToolError(f"{start.url} redirects more than {MAX_REDIRECTS} times.")


async def _get(http: HttpClient, url: str) -> _Answer:
    body = bytearray()
    try:
        with http.get(url, _HEADERS) as response:
            await response.read_into(body, MAX_BODY_BYTES)
            if response.headers.get("content-encoding", "").lower() == "gzip":
                unpacked = zlib.decompressobj(wbits=31).decompress(body, MAX_BODY_BYTES + 1)
                return _Answer(response.status, response.headers, unpacked)
            return _Answer(response.status, response.headers, bytes(body))
    except (Fault, zlib.error) as error:
        raise ToolError(f"{url} could not be fetched: {error}") from None


async def _readable(answer: _Answer, url: str, first_page: int) -> ToolResult:
    kind, cut = media.media_type(answer.body), len(answer.body) > MAX_BODY_BYTES
    succeeded = 200 <= answer.status < 300
    if kind and succeeded:
        if cut:
            raise ToolError(f"{url} is larger than {MAX_BODY_BYTES >> 20} MB.")
        if kind == media.PDF:
            return ToolResult(await media.pdf_text(answer.body, url, first_page))
        return ToolResult(f"[The image {url}]", images=(media.image_of(answer.body, url),))
    text = await _text(answer, url)
    if not succeeded:
        return ToolResult(f"{url} answered with HTTP status {answer.status}.\n{text[:2000]}".strip(), "failure")
    note = f"\n[Only the first {MAX_BODY_BYTES >> 20} MB were fetched.]" if cut else ""
    return ToolResult((text or "[The page has no text.]") + note)


async def _text(answer: _Answer, url: str) -> str:
    header = Message()
    header["content-type"] = answer.headers.get("content-type", "")
    kind, charset, body = header.get_content_type(), header.get_content_charset(), answer.body[:MAX_BODY_BYTES]
    if is_binary(body):
        return f"[Binary data, sent as {kind}.]"
    if "html" in kind:
        with suppress(TimeoutError):
            return await run_isolated(f"{_PAGES}:markdown", body, charset, url, timeout_s=MAX_MARKDOWN_S)
        text = await run_isolated(f"{_PAGES}:without_markup", body, charset, timeout_s=TIMEOUT_S)
        return f"[The page took too long to convert, so this is its text without links or formatting.]\n{text}"
    if charset in (None, "utf-8"):
        with suppress(UnicodeDecodeError):
            return body.decode("utf-8-sig")
    return await run_isolated(f"{_PAGES}:plain_text", body, charset, timeout_s=TIMEOUT_S)
