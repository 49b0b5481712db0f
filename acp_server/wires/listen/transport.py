"""A WebSocket as a peer's transport. Each text frame is one message."""

import anyio
import anyio.lowlevel
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

SEND_TIMEOUT_S = 30
_FRAMES_BETWEEN_PAUSES = 100  # so that a long replay holds up no other connection


class SocketTransport:
    """Reads at most `rate` messages a second, after a burst of as many. A client that sends faster is slowed down."""

    def __init__(self, socket: ServerConnection, rate: int) -> None:
        self._socket, self._interval = socket, 1 / rate
        self._next_due = 0.0

    async def receive(self) -> bytes:
        while True:
            try:
                frame = await self._socket.recv()
            except ConnectionClosed:
                return b""
            await self._keep_to_rate()
            if isinstance(frame, str):  # ACP has no binary frames
                # To JSON the two are alike: white space between values, and an error inside a string.
                return frame.encode().replace(b"\n", b"\r") + b"\n"

    async def send(self, data: bytes) -> None:
        """Send each line as a frame. A failure only closes the socket, so that `receive` reports every ending."""
        try:
            with anyio.fail_after(SEND_TIMEOUT_S) as patience:
                for count, line in enumerate(data.split(b"\n")[:-1], 1):
                    await self._socket.send(line, text=True)
                    if count % _FRAMES_BETWEEN_PAUSES == 0:
                        await anyio.lowlevel.checkpoint()
                    patience.deadline = anyio.current_time() + SEND_TIMEOUT_S
        except ConnectionClosed, TimeoutError:
            self.abort()

    def abort(self) -> None:
        """Close at once. A client that does not read would never get a closing frame."""
        self._socket.transport.abort()

    async def _keep_to_rate(self) -> None:
        now = anyio.current_time()
        self._next_due = max(self._next_due, now - 1) + self._interval
        if self._next_due > now:
            await anyio.sleep_until(self._next_due)
