"""Keep-alive, cancellation, back-pressure, TLS and proxies, on real sockets."""

import select
import socket
import socketserver
import ssl
import threading
from contextlib import aclosing, suppress

import anyio
import pytest
import trustme

from acp_runtime.models.http import MAX_UNREAD_BYTES, HttpClient
from acp_runtime.models.providers import Network
from support.model import Model, Reply, chat_chunk, in_order, say
from support.model_client import NAME, client_of, serving, user
from support.model_streams import STREAMS

pytestmark = pytest.mark.anyio

OK = in_order(say("ok"))


async def test_one_connection_serves_every_step_and_retry(api):
    async with serving(api, Reply(status=503), say("ok")) as (client, server):
        await client.ask()
        await client.ask(user("x" * 2_000_000))
    assert server.connections == 1
    assert "expect" not in server.requests[-1].headers


async def test_a_response_that_stays_open_after_its_last_event_is_not_waited_for(api, hold):
    async with serving(api, Reply(raw=hold(*STREAMS[api](say("ok"))))) as (client, _):
        assert (await client.ask()).usage is not None


async def test_cancelling_hangs_up_and_leaves_the_client_usable():
    hung_up = threading.Event()

    def endless():
        try:
            while True:
                yield chat_chunk({"content": "more"})
        finally:
            hung_up.set()

    replies = [say("ok"), Reply(raw=endless(), pause=0.001)]
    with Model(lambda _: replies.pop()) as server:
        async with client_of(server.url) as client:
            with anyio.CancelScope() as scope:
                client.heard.text = lambda _: scope.cancel()
                await client.ask()
            assert scope.cancelled_caught
            assert await anyio.to_thread.run_sync(hung_up.wait, 30)
            assert (await client.ask()).message.content[0].text == "ok"


async def test_requests_run_side_by_side():
    everyone = threading.Barrier(8, timeout=30)

    def echo(request):
        everyone.wait()
        return say(request.items[-1].text)

    answers = {}
    with Model(echo) as server:
        async with client_of(server.url) as client, anyio.create_task_group() as group:

            async def ask(word):
                answers[word] = (await client.ask(user(word))).message.content[0].text

            for word in "abcdefgh":
                group.start_soon(ask, word)
    assert answers == {word: word for word in "abcdefgh"}


async def test_a_slow_reader_holds_up_the_transfer_and_loses_nothing():
    frames = [bytes([at]) * 100_000 for at in range(80)]
    body = b'{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}'
    reads = []
    with Model(in_order(Reply(raw=frames))) as server:
        async with aclosing(HttpClient(Network())) as http:
            with http.post(f"{server.url}/chat/completions", {}, body) as response:
                while chunk := await response.read():
                    reads.append(chunk)
                    await anyio.sleep(0.02)
    assert b"".join(reads) == b"".join(frames)
    assert max(map(len, reads)) < MAX_UNREAD_BYTES + 100_000


async def test_time_spent_on_a_slow_listener_is_not_silence(monkeypatch):
    clock, lost = anyio.current_time, []

    async def drain():
        lost.append(10_000)

    monkeypatch.setattr(anyio, "current_time", lambda: clock() + sum(lost))
    async with serving("openai-chat", Reply(list("abc"), pause=0.005), max_retries=0) as (client, _):
        client.heard.drain = drain
        await client.ask()
    assert (client.heard.said, bool(lost)) == ("abc", True)


async def test_a_redirect_is_not_followed():
    with Model(OK) as elsewhere:
        moved = Reply(status=307, headers={"Location": f"{elsewhere.url}/chat/completions"})
        async with serving("openai-chat", moved) as (client, _):
            assert elsewhere.url in (await client.failure()).message
    assert elsewhere.connections == 0


async def test_only_http_is_spoken(tmp_path):
    (tmp_path / "responses").write_bytes(b"".join(STREAMS["openai-responses"](say("from a file"))))
    async with client_of(tmp_path.as_uri(), "openai-responses") as client:
        assert '"file"' in (await client.failure()).message


async def test_a_header_cannot_smuggle_another():
    async with serving("openai-chat", say("ok"), network=Network(user_agent="a\r\nX-Evil: 1")) as (client, server):
        await client.failure()
    assert server.connections == 0


async def test_a_base_url_may_have_a_slash_and_a_query():
    with Model(OK) as server:
        async with client_of(f"{server.url}/?api-version=1") as client:
            await client.ask()
    assert server.requests[0].target == "/v1/chat/completions?api-version=1"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A server's TLS context, and the file of the CA behind it."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    return context, str(path)


async def test_a_private_ca_is_trusted_only_when_it_is_named(authority):
    context, ca_file = authority
    with Model(OK, tls=context) as server:
        async with client_of(server.url) as client:
            assert "SSL_CERT_FILE" in (await client.failure()).message
        assert (client.heard.retries, server.requests) == ([], [])
        async with client_of(server.url, network=Network(ca_file=ca_file)) as client:
            await client.ask()
    assert client.heard.said == "ok"


async def test_the_first_request_uses_the_connection_that_was_opened_for_it(authority):
    context, ca_file = authority
    with Model(OK, tls=context) as server:
        url = server.url.replace("://", "://me:secret@") + "?key=secret"
        async with client_of(url, network=Network(ca_file=ca_file)) as client:
            for _ in range(3):
                client.catalog.warm(NAME)
            with anyio.fail_after(30):
                while client.catalog.http()._warming:
                    await anyio.sleep(0.005)
            assert server.connections == 1
            await client.ask()
    [(method, path, headers)] = server.lookups
    assert (server.connections, method, path, set(headers)) == (1, "HEAD", "/", {"Host", "Accept", "User-Agent"})


async def test_a_request_need_not_wait_until_the_connection_is_warm(authority):
    context, ca_file = authority
    with Model(OK, tls=context) as server:
        async with client_of(server.url, network=Network(ca_file=ca_file)) as client:
            client.catalog.warm(NAME)
            await client.ask()
    assert (client.heard.said, client.heard.retries) == ("ok", [])


async def test_warming_never_fails_and_ends_with_the_catalog(caplog):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with client_of(f"https://127.0.0.1:{mute.getsockname()[1]}") as client:
            for name in (NAME, "nobody/m", ""):
                client.catalog.warm(name)
            connection, _ = await anyio.to_thread.run_sync(mute.accept)
        with connection, suppress(ConnectionResetError):
            connection.settimeout(5)
            while connection.recv(65536):  # until the client hangs up
                pass
    await anyio.sleep(0)
    client.catalog.warm(NAME)
    assert not caplog.records


class Proxy(socketserver.ThreadingTCPServer):
    """Relays everything to one model, whichever host is asked for."""

    daemon_threads = True

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.asked = []
        self._model = model
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(self._model.server_address) as model, suppress(ConnectionError):
            head = client.recv(65536)
            self.asked.append(b" ".join(head.split()[:2]).decode())
            if head.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                model.sendall(head)
            while data := (source := select.select([client, model], [], [])[0][0]).recv(65536):
                (model if source is client else client).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


async def test_each_scheme_has_its_proxy(authority, monkeypatch):
    context, ca_file = authority
    monkeypatch.setenv("no_proxy", "*")
    with Model(OK) as plain, Proxy(plain) as first, Model(OK, tls=context) as secure, Proxy(secure) as second:
        network = Network(http_proxy=first.url, https_proxy=second.url, ca_file=ca_file)
        for scheme in ("http", "https"):
            async with client_of(f"{scheme}://model.test/v1", network=network) as client:
                await client.ask()
    assert (first.asked, second.asked) == (["POST http://model.test/v1/chat/completions"], ["CONNECT model.test:443"])


@pytest.mark.parametrize(
    ("host", "configured", "no_proxy", "proxied"),
    [
        ("0.0.0.0", True, "other.test", True),  # reaches our own server, and is not a loopback address
        ("0.0.0.0", True, "other.test, 0.0.0.0", False),
        ("0.0.0.0", True, "*", False),
        ("0.0.0.0", False, None, False),
        ("127.0.0.1", True, None, False),
        ("localhost", True, None, False),
    ],
)
async def test_what_is_proxied_does_not_depend_on_the_environment(monkeypatch, host, configured, no_proxy, proxied):
    with Model(OK) as server, Proxy(server) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        network = Network(http_proxy=proxy.url if configured else None, no_proxy=no_proxy)
        async with client_of(server.url.replace("127.0.0.1", host), network=network) as client:
            await client.ask()
    assert bool(proxy.asked) == proxied
