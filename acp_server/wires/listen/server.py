"""The listener: it decides who may connect, and serves each socket as a connection of its own."""

import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from ipaddress import ip_address

import anyio
from msgspec.structs import replace

from acp_protocol.framing import MAX_LINE_BYTES
from acp_protocol.peer import FLUSH_SECONDS, Peer
from acp_runtime import Failure, system
from acp_runtime.base.errors import MissingExtra
from acp_server.app.assembly import Assembly, Guest
from acp_server.settings.schema import ListenSettings
from acp_server.wires.connection import Connection
from acp_server.wires.listen.tokens import Tokens

try:
    from websockets.asyncio.server import ServerConnection, serve
    from websockets.frames import CloseCode
    from websockets.http11 import Request, Response

    from acp_server.wires.listen.transport import SocketTransport
except ImportError as error:
    raise MissingExtra("`acp-server listen`", "listen", error) from None

PATH = "/acp"
MAX_UNSENT_BYTES = 16 * 1024 * 1024  # a client that is further behind is disconnected

_FILES_PER_CONNECTION = 4  # its socket, and its turn's model connection and pipes


class Listener:
    """Listens at a numeric address. Raises `Failure` if the settings do not make that safe."""

    def __init__(self, assembly: Assembly, address: str, port: int) -> None:
        self._assembly, self._address, self._port = assembly, address, port
        self._config = config = assembly.settings.config.listen
        self._tls = _tls_context(config)
        is_local = ip_address(address).is_loopback
        if not (is_local or self._tls or config.behind_tls_proxy):
            remedy = "set `listen.tls_cert`, or `listen.behind_tls_proxy = true` if a proxy provides it"
            raise Failure("invalid_settings", f"{address} is not a loopback address, so it needs TLS: {remedy}")
        self.tokens = Tokens(assembly, is_exposed=not is_local or config.behind_tls_proxy)
        self._origins = set(config.origins)
        self._peers: set[Peer] = set()
        self._is_ending = False

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Serve during the block, and yield the URL. In the end, clients first see their turns stop."""
        system.allow_open_files(_FILES_PER_CONNECTION * self._config.max_connections)
        logging.getLogger("websockets").addFilter(_is_our_fault)
        async with serve(
            self._serve_socket,
            self._address,
            self._port,
            ssl=self._tls,
            backlog=socket.SOMAXCONN,
            process_request=self._check_request,
            process_response=_add_connection_id,
            compression=None,  # it costs tens of kilobytes for each connection
            server_header=None,
            max_size=MAX_LINE_BYTES,
            max_queue=1,
            close_timeout=FLUSH_SECONDS,
            logger=logging.getLogger("websockets"),
        ) as server:
            host = f"[{self._address}]" if ":" in self._address else self._address
            place = f"{'s' if self._tls else ''}://{host}:{server.sockets[0].getsockname()[1]}"
            self._origins.add(f"http{place}")  # some libraries send it, and no page is served from there
            try:
                yield f"ws{place}{PATH}"
            finally:
                self._is_ending = True
                server.close(close_connections=False)
                with anyio.CancelScope(shield=True):
                    await self._assembly.end_sessions()
                for peer in self._peers:
                    peer.stop()

    def _check_request(self, client: ServerConnection, request: Request) -> Response | None:
        """Return the refusal of an opening handshake, or None to accept it."""
        if request.path.partition("?")[0] != PATH:
            return client.respond(HTTPStatus.NOT_FOUND, f"The endpoint is {PATH}.\n")
        if not self._origins.issuperset(request.headers.get_all("Origin")):
            return client.respond(HTTPStatus.FORBIDDEN, "This origin is not in `listen.origins`.\n")
        if self._guest_of(request) is None:
            refusal = client.respond(HTTPStatus.UNAUTHORIZED, "Send `Authorization: Bearer` and a valid token.\n")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        if len(self._peers) >= (limit := self._config.max_connections):
            return client.respond(HTTPStatus.SERVICE_UNAVAILABLE, f"`listen.max_connections` ({limit}) is reached.\n")
        return None

    def _guest_of(self, request: Request) -> Guest | None:
        return self.tokens.guest_for(", ".join(request.headers.get_all("Authorization")))

    async def _serve_socket(self, client: ServerConnection) -> None:
        guest = client.request and self._guest_of(client.request)
        assert guest
        transport = SocketTransport(client, self._config.max_messages_per_s)
        assembly = self._assembly.for_guest(replace(guest, disconnect=transport.abort))
        peer = Peer(transport, MAX_UNSENT_BYTES, transport.abort)
        self._peers.add(peer)
        try:
            await peer.serve(Connection(peer, assembly), assembly.leave)
        finally:
            self._peers.remove(peer)
        with anyio.move_on_after(FLUSH_SECONDS):
            await client.close(CloseCode.GOING_AWAY if self._is_ending else CloseCode.NORMAL_CLOSURE)
        transport.abort()


async def resolve(host: str) -> str:
    """Return the first numeric address of a host."""
    try:
        return (await anyio.getaddrinfo(host, 0, type=socket.SOCK_STREAM))[0][4][0]
    except (OSError, UnicodeError) as error:
        raise Failure("invalid_input", f"the host {host[:100]!r} has no address: {error}") from None


def _tls_context(config: ListenSettings) -> ssl.SSLContext | None:
    if config.tls_cert is None:
        if config.tls_key is not None:
            raise Failure("invalid_settings", "`listen.tls_key` needs `listen.tls_cert`")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    cert, key = (os.path.expanduser(path) for path in (config.tls_cert, config.tls_key or config.tls_cert))
    try:
        context.load_cert_chain(cert, key, password="")  # or OpenSSL would ask on the terminal
    except OSError as error:
        raise Failure("invalid_settings", f"`listen.tls_cert` and `listen.tls_key` cannot be used: {error}") from None
    return context


def _add_connection_id(client: ServerConnection, _: Request, response: Response) -> None:
    if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
        response.headers["Acp-Connection-Id"] = client.id.hex


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Keep the tracebacks of bugs, and drop those of clients that hang up or do not speak WebSocket."""
    return record.msg not in ("opening handshake failed", "keepalive ping failed")
