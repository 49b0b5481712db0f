"""Streaming requests on libcurl. No other module knows which HTTP library we use."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import anyio
import pycurl  # type: ignore[import-untyped]

from acp_runtime.models.errors import Fault
from acp_runtime.models.providers import Network

MAX_UNREAD_BYTES = 1 << 20
_MAX_IDLE_CONNECTIONS = 64
_CONNECT_TIMEOUT_S = 15
_STAYS_WARM_S = 30
_LOOPBACK = "localhost,127.0.0.0/8,::1"

# How many retries libcurl's errors are worth. The others are broken connections, which get them all.
_RETRIES = {
    pycurl.E_COULDNT_CONNECT: 2,
    pycurl.E_COULDNT_RESOLVE_HOST: 2,
    pycurl.E_COULDNT_RESOLVE_PROXY: 2,
    pycurl.E_OPERATION_TIMEDOUT: 2,
    pycurl.E_SSL_CONNECT_ERROR: 2,
    pycurl.E_PEER_FAILED_VERIFICATION: 0,
    pycurl.E_SSL_CACERT_BADFILE: 0,
    pycurl.E_UNSUPPORTED_PROTOCOL: 0,
    pycurl.E_URL_MALFORMAT: 0,
}


class Response:
    """A response as it arrives. `status` and `headers` are known once `read` has returned."""

    def __init__(self, multi: pycurl.AsyncCurlMulti, curl: pycurl.Curl) -> None:
        self.headers: dict[str, str] = {}  # by lower-case name
        self._curl = curl
        self._unread = bytearray()
        self._paused = False
        self._changed = anyio.Event()
        curl.setopt(pycurl.HEADERFUNCTION, self._on_header)
        curl.setopt(pycurl.WRITEFUNCTION, self._on_body)
        self._multi = multi
        self._transfer = multi.add_handle(curl)
        self._transfer.add_done_callback(lambda _: self._changed.set())

    @property
    def status(self) -> int:
        return int(self._curl.getinfo(pycurl.RESPONSE_CODE))

    async def read(self) -> bytes:
        """Return what has arrived since the last read, or nothing at the end. Raises `Fault` if it broke off."""
        while not self._unread and not self._transfer.done():
            self._changed = anyio.Event()
            await self._changed.wait()
        if not self._unread:
            self._check_end()
        data = bytes(self._unread)
        self._unread.clear()
        if self._paused and not self._transfer.done():
            self._paused = False
            self._curl.pause(pycurl.PAUSE_CONT)
        return data

    async def read_into(self, body: bytearray, limit: int) -> None:
        """Read to the end, or until `body` has more than `limit` bytes. It keeps them if an error is raised."""
        while len(body) <= limit and (chunk := await self.read()):
            body += chunk

    def when_over(self, callback: Callable[[], None]) -> None:
        self._transfer.add_done_callback(lambda _: callback())

    def close(self) -> None:
        """Hang up, unless the response is over: then its connection is already back in the pool."""
        if not self._transfer.done():
            self._multi.remove_handle(self._curl)
        elif not self._transfer.cancelled():
            self._transfer.exception()  # asyncio logs an error that nobody looked at

    def _check_end(self) -> None:
        if self._transfer.cancelled():
            raise Fault("the client was closed", retries=0)
        if error := self._transfer.exception():
            code, message = error.args
            if code == pycurl.E_PEER_FAILED_VERIFICATION:
                message += ". To trust a private CA, set SSL_CERT_FILE"
            raise Fault(message, retries=_RETRIES.get(code))

    def _on_header(self, line: bytes) -> None:
        name, _, value = line.decode("latin-1").partition(":")
        self.headers[name.lower()] = value.strip()

    def _on_body(self, data: bytes) -> int | None:
        if not self._unread:
            self._changed.set()
        elif len(self._unread) >= MAX_UNREAD_BYTES:
            self._paused = True
            return int(pycurl.WRITEFUNC_PAUSE)  # libcurl offers the same bytes again
        self._unread += data
        return None


class HttpClient:
    """A pool of connections. It follows no redirect, since the key would go along."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MAX_IDLE_CONNECTIONS)
        self._warmed: dict[str, float] = {}  # when, by origin
        self._warming: set[str] = set()

    def warm(self, url: str) -> None:
        """Start to connect to the host of `url`. Whatever goes wrong is left for a real request to report."""
        origin, now = _origin(url), anyio.current_time()
        if self._multi.closed or now < self._warmed.get(origin, -_STAYS_WARM_S) + _STAYS_WARM_S:
            return
        self._warmed[origin] = now
        curl = pycurl.Curl()
        try:
            self._prepare(curl, origin, {}, None)
        except Fault:
            return
        curl.setopt(pycurl.NOBODY, 1)  # HEAD, because libcurl never reuses what CONNECT_ONLY has opened
        curl.setopt(pycurl.TIMEOUT, _CONNECT_TIMEOUT_S)
        response = Response(self._multi, curl)
        self._warming.add(origin)

        def finish() -> None:
            self._warming.discard(origin)
            response.close()
            curl.close()

        response.when_over(finish)

    def get(self, url: str, headers: Mapping[str, str]) -> AbstractContextManager[Response]:
        return self._send(url, headers, None)

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AbstractContextManager[Response]:
        return self._send(url, headers, body)

    @contextmanager
    def _send(self, url: str, headers: Mapping[str, str], body: bytes | None) -> Iterator[Response]:
        curl = pycurl.Curl()
        try:
            self._prepare(curl, url, headers, body)
            response = Response(self._multi, curl)
            try:
                yield response
            finally:
                response.close()
        finally:
            curl.close()

    async def aclose(self) -> None:
        await self._multi.aclose()

    def _prepare(self, curl: pycurl.Curl, url: str, headers: Mapping[str, str], body: bytes | None) -> None:
        network = self._network
        proxy = network.https_proxy if url.lower().startswith("https:") else network.http_proxy
        no_proxy = (network.no_proxy or "").strip()
        lines = [f"{name}: {value}" for name, value in {"User-Agent": network.user_agent, **headers}.items()]
        if not all(line.isprintable() for line in lines):
            raise Fault("a request header holds a control character", retries=0)
        options = {
            pycurl.URL: url,
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTPHEADER: [*(line.encode() for line in lines), b"Expect:"],  # saves a round trip
            pycurl.POSTFIELDS: body,
            pycurl.CONNECTTIMEOUT: _CONNECT_TIMEOUT_S,
            pycurl.TCP_KEEPALIVE: 1,
            pycurl.NOSIGNAL: 1,
            pycurl.PIPEWAIT: bool(self._warming) and _origin(url) in self._warming,  # share a handshake under way
            # Left unset, these two would come from the environment.
            pycurl.PROXY: proxy or "",
            pycurl.NOPROXY: "*" if no_proxy == "*" else f"{_LOOPBACK},{no_proxy}",
            pycurl.CAINFO: network.ca_file,
            pycurl.CAPATH: network.ca_dir,
            pycurl.PROXY_CAINFO: network.ca_file,
            pycurl.PROXY_CAPATH: network.ca_dir,
        }
        try:
            for option, value in options.items():
                if value is not None:
                    curl.setopt(option, value.encode(errors="surrogateescape") if isinstance(value, str) else value)
        except (pycurl.error, ValueError) as error:
            raise Fault(f"the URL, proxy or CA setting cannot be used: {error}", retries=0) from None


def _origin(url: str) -> str:
    """Return the URL without its user, path and query, any of which may hold a key."""
    return re.sub(r"(?s)(?<=://)(?:[^/?#]*@)?([^/?#]*).*", r"\1/", url.strip(), count=1)
