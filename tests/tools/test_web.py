import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from acp_runtime.models.http import HttpClient
from acp_runtime.models.providers import Network
from acp_runtime.ports.tool import ToolError
from acp_runtime.tools import fetching, web
from support.documents import pdf

pytestmark = pytest.mark.anyio


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, set(self.headers)))
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body() if callable(body) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
async def site(bench):
    http = HttpClient(Network())
    bench.tools.append(web.web_fetch(lambda: http))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.pages, site.asked, site.url = {}, [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.005,)).start()
        yield site
        site.shutdown()
    await http.aclose()


async def test_a_page_comes_as_markdown_after_a_redirect_and_nothing_of_ours_is_sent(bench, site):
    page = '<meta charset="cp1252"><script>x()</script><h1>Café</h1><a href="b">snake_case</a>'.encode("cp1252")
    site.pages["/"] = 302, {"Location": "docs/a b", "Set-Cookie": "a=b"}, b""
    site.pages["/docs/a%20b"] = 200, {"Content-Type": "text/html", "Content-Encoding": "gzip"}, gzip.compress(page)
    assert await bench.text("web_fetch", url=site.url) == f"# Café\n\n[snake_case]({site.url}/docs/b)"
    assert site.asked[-1][1] == {"Host", "User-Agent", "Accept", "Accept-Encoding"}


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<pre><div>if x:</div><div>    go()</div></pre>", "```\nif x:\n    go()\n```"),
        ("<pre>f() -> <b>T</b><div>where T: Copy</div></pre>", "```\nf() -> T\nwhere T: Copy\n```"),
        ('<a href="http://a.example/"><table><tr><th>b</table></a>', "<http://a.example/>\n\n| b |\n| --- |"),
        ("2<sup>32</sup>", "2<sup>32</sup>"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        ("<ol><li>a<li>b</ol>", "1. a\n2. b"),
        ('<ol start="9"><li>a<ul><li>b</ul><li>c</ol>', "9. a\n   * b\n10. c"),
        ('<base href="https://example.org/v2/"><a href="b">c</a>', "[c](https://example.org/v2/b)"),
        ("<font>" * 3000 + "deep", "deep"),
    ],
    ids=["code", "clause", "card", "power", "table", "list", "nested", "base", "deep"],
)
async def test_a_page_keeps_its_meaning(bench, site, page, text):
    site.pages["/"] = 200, {"Content-Type": "text/html"}, page.encode()
    assert await bench.text("web_fetch", url=site.url) == text


async def test_a_page_that_is_too_slow_to_convert_comes_as_plain_text(bench, site, monkeypatch):
    monkeypatch.setattr(fetching, "MAX_MARKDOWN_S", 0)
    site.pages["/"] = 200, {"Content-Type": "text/html"}, "<script>x()</script><h1>Café</h1><p>a &amp; b".encode()
    assert (await bench.text("web_fetch", url=site.url)).endswith("without links or formatting.]\nCafé\na & b")


async def test_a_long_numbered_list_is_converted(bench, site, monkeypatch):
    monkeypatch.setattr(fetching, "MAX_MARKDOWN_S", fetching.TIMEOUT_S)
    site.pages["/"] = 200, {"Content-Type": "text/html"}, b"<ol>" + b"<li>a" * 20_000
    assert (await bench.prepare("web_fetch", url=site.url).run()).text.endswith("\n20000. a")


@pytest.mark.parametrize("charset", ["utf-8", "cp1252"])
async def test_plain_text_is_decoded_as_its_header_says(bench, site, charset):
    site.pages["/"] = 200, {"Content-Type": f"text/plain; charset={charset}"}, "café".encode(charset)
    assert await bench.text("web_fetch", url=site.url) == "café"


async def test_a_redirect_to_another_host_is_handed_back(bench, site):
    other = f"http://localhost:{site.server_port}/b"
    site.pages["/a"] = 301, {"Location": other}, b""
    assert f"redirects to {other}" in await bench.text("web_fetch", url=f"{site.url}/a")
    assert [path for path, _ in site.asked] == ["/a"]


@pytest.mark.parametrize(
    ("start", "end", "followed"),
    [("http://a", "https://A./b", True), ("https://a", "http://a", False), ("http://a", "http://a:81", False)],
)
def test_only_an_upgrade_may_change_the_scheme_or_the_port(start, end, followed):
    assert fetching.Address.parse(start).may_lead_to(fetching.Address.parse(end)) == followed


@pytest.mark.parametrize(
    "url", ["file:///a", "a.test", "http://me:pw@a.test", "http://a.test\\b", "http://", "http://a:x"]
)
async def test_a_faulty_url_is_refused_before_anything_is_asked(bench, site, url):
    with pytest.raises(ToolError, match="cannot be fetched"):
        bench.prepare("web_fetch", url=url)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_size_is_bounded(bench, site, monkeypatch, encoding):
    monkeypatch.setattr(fetching, "MAX_BODY_BYTES", 10_000)
    body = b"a" * 5_000_000
    site.pages["/"] = 200, {"Content-Encoding": encoding}, gzip.compress(body) if encoding == "gzip" else body
    assert (await bench.text("web_fetch", url=site.url)).startswith("a" * 10_000 + "\n[Only the first")


async def test_errors_loops_and_silence_are_reported(bench, site, monkeypatch):
    released = threading.Event()
    site.pages = {"/gone": (404, {}, b"No such page"), "/loop": (307, {"Location": "/loop"}, b"")}
    site.pages["/slow"] = 200, {}, lambda: bytes(released.wait(10))
    result = await bench.call("web_fetch", url=f"{site.url}/gone")
    assert (result.outcome, result.text) == ("failure", f"{site.url}/gone answered with HTTP status 404.\nNo such page")
    with pytest.raises(ToolError, match="more than 10 times"):
        await bench.call("web_fetch", url=f"{site.url}/loop")
    monkeypatch.setattr(fetching, "TIMEOUT_S", 0.05)
    assert (await bench.call("web_fetch", url=f"{site.url}/slow")).outcome == "timeout"
    released.set()


async def test_a_long_pdf_can_be_read_on_as_the_result_says(bench, site):
    site.pages["/a"] = 200, {}, pdf("x" * 40_000, "y" * 40_000)
    assert (await bench.text("web_fetch", url=f"{site.url}/a")).endswith("Continue with offset=2.]")
    assert (await bench.text("web_fetch", url=f"{site.url}/a", offset=2)).startswith("[Page 2 of 2]")
