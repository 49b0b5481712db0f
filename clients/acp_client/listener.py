"""A running `acp-server listen` as a transport. This needs the `listen` extra, so it is imported on first use."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from acp_client.background import asyncio_loop
from acp_client.errors import ServerDied

try:
    import websockets.asyncio.client
    from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
except ImportError as error:
    raise ImportError("url= needs the `listen` extra: run `pip install '.[listen]'` in acp-server's source") from error
lazy import websockets.trio.client

type _Socket = websockets.asyncio.client.ClientConnection | websockets.trio.client.ClientConnection


class ListenerSocket:
    """Sends and receives one message in each text frame."""

    def __init__(self, socket: _Socket) -> None:
        self._socket = socket
        self._ending = "closed the connection"

    async def receive(self) -> bytes:
        try:
            return await self._socket.recv(decode=False) + b"\n"
        except ConnectionClosed as closed:
            self._ending = f"closed the connection: {closed}"
            return b""

    async def send(self, data: bytes) -> None:
        try:
            for line in data.split(b"\n")[:-1]:
                await self._socket.send(line, text=True)
        except ConnectionClosed as closed:
            raise BrokenPipeError from closed

    async def wait(self) -> None:
        """Return at once: a closed socket has no more to say."""

    def exit_error(self, problem: str | None = None) -> ServerDied:
        return ServerDied(f"the server {problem or self._ending}")

    async def aclose(self) -> None:
        await self._socket.__aexit__(None, None, None)  # the two backends name their closing methods differently


@asynccontextmanager
async def open_socket(url: str, token: str | None) -> AsyncIterator[ListenerSocket]:
    connect: Any = websockets.asyncio.client.connect if asyncio_loop() else websockets.trio.client.connect
    opening: AbstractAsyncContextManager[_Socket] = connect(
        url,
        additional_headers={"Authorization": f"Bearer {token}"} if token else None,
        proxy=url.startswith("wss:") or None,  # without TLS, a proxy would see the token
        compression=None,
        max_size=None,
    )
    async with AsyncExitStack() as stack:
        try:
            socket = await stack.enter_async_context(opening)
        except InvalidStatus as refusal:
            said = refusal.response.body.decode(errors="replace").strip()[:500]
            raise ServerDied(f"the listener answered HTTP {refusal.response.status_code}: {said}") from None
        except (OSError, WebSocketException) as error:
            raise ServerDied(f"the listener cannot be reached: {error}") from error
        yield ListenerSocket(socket)
