"""The transports that the `mcp` package's client uses to reach a server."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import msgspec
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from acp_protocol.values.base import decode
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.credentials.oauth import http_client, mcp_auth
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.mcp.names import EXITED
from acp_runtime.ports.options import McpConfig
from acp_runtime.system.processes import ServerProcess

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_MAX_STRAY_LINES = 1000  # in a row
_OUTBOX_MESSAGES = 64  # so that cancelling a call need not wait for a server that has stopped reading
_MIN_SSE_SESSION_S = 0.5  # so that a server which ends each stream at once cannot keep us busy
_JSON = msgspec.json.Decoder()


@asynccontextmanager
async def over_stdio(
    process: ServerProcess,
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[SessionMessage], MemoryObjectSendStream[SessionMessage]]]:
    """Yield streams to a process. The package's own transport has no limit on lines, and leaves children running."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, outbox = anyio.create_memory_object_stream[SessionMessage](_OUTBOX_MESSAGES)
    async with deliver, incoming, outgoing, outbox, background() as tasks:
        tasks.start_soon(_read, process, deliver)
        tasks.start_soon(_write, process, outbox)
        yield incoming, outgoing


async def _read(process: ServerProcess, deliver: ObjectSendStream[SessionMessage]) -> None:
    stdout = BufferedByteReceiveStream(process)
    strays = 0
    while strays < _MAX_STRAY_LINES:
        try:
            line = await stdout.receive_until(b"\n", MAX_MESSAGE_BYTES)
        except anyio.IncompleteRead:
            process.stray_output.add(stdout.buffer)
            raise Failure("mcp_failed", EXITED) from None
        except anyio.DelimiterNotFound:
            raise Failure("mcp_failed", f"it sent a line of over {MAX_MESSAGE_BYTES // 2**20} MB") from None
        try:
            value = decode(_JSON, line.decode("utf-8-sig", "replace"))
            message = jsonrpc_message_adapter.validate_python(value, by_name=False)
        except msgspec.DecodeError, ValueError:
            strays += 1
            process.stray_output.add(line + b"\n")
        else:
            strays = 0
            await deliver.send(SessionMessage(message))
    raise Failure("mcp_failed", "it does not speak MCP")


async def _write(process: ServerProcess, outbox: ObjectReceiveStream[SessionMessage]) -> None:
    async for each in outbox:
        with suppress(BrokenPipeError):  # the reader reports the exit, after the last output
            await process.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


class HttpEndpoint:
    """A server's URL, reached over streamable HTTP or the older HTTP+SSE, with its headers or the user's sign-in."""

    def __init__(self, config: McpConfig, tokens: TokenStore, user: str) -> None:
        self._config, self._tokens, self._user = config, tokens, user
        self._url = config.url or ""
        self.uses_sse = config.sse
        self.status = 0  # of the latest request that mattered, which the package's errors omit

    def switch_to_sse(self) -> bool:
        """Use HTTP+SSE from now on if the server refused the handshake as those servers do, and return whether it did.

        This is the test that the MCP specification gives, under "Backwards Compatibility".
        """
        if self.uses_sse or self.status not in (400, 404, 405):
            return False
        self.uses_sse = True
        return True

    def transport(self, on_stream_end: Callable[[], None]) -> Transport:
        """Return a new transport. `on_stream_end` is called when an SSE server ends the session's stream."""
        return self._over_sse(on_stream_end) if self.uses_sse else self._over_streamable_http()

    @asynccontextmanager
    async def _over_streamable_http(self) -> AsyncIterator[Any]:
        async with (
            self._http() as http,
            streamable_http_client(
                self._url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_sse(self, on_stream_end: Callable[[], None]) -> AsyncIterator[Any]:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        opened = sse_client(
            self._url, httpx_client_factory=lambda *_, **__: self._http(), max_sse_event_size=MAX_MESSAGE_BYTES
        )
        async with deliver, incoming, opened as (received, outgoing), background() as tasks:

            async def forward() -> None:
                earliest = anyio.current_time() + _MIN_SSE_SESSION_S
                async with deliver:
                    with suppress(anyio.BrokenResourceError):  # the client is closing
                        async for message in received:
                            await deliver.send(message)
                await anyio.sleep_until(earliest)
                on_stream_end()

            tasks.start_soon(forward)
            yield incoming, outgoing

    def _http(self) -> httpx2.AsyncClient:
        config, url = self._config, httpx2.URL(self._url)
        if url.scheme not in ("http", "https") or not url.host:
            raise Failure("mcp_failed", "its URL must start with http:// or https://")
        has_own_key = url.userinfo or any(name.lower() == "authorization" for name in config.headers)
        return http_client(
            self._url,
            headers={name: value.strip() for name, value in config.headers.items()},
            auth=None if has_own_key else mcp_auth(self._tokens, self._user, self._url, config.oauth),
            timeout=httpx2.Timeout(30, read=None),  # each request has its own deadline, and a stream may be silent
            event_hooks={"response": [self._observe]},
        )

    async def _observe(self, response: httpx2.Response) -> None:
        if self.uses_sse or response.request.method == "POST":
            self.status = response.status_code
