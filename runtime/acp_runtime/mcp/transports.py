"""The transports that the `mcp` package's client uses to reach a server."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from typing import Any
from urllib.request import proxy_bypass

import anyio
import httpx2
import msgspec
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from acp_protocol.values.base import decode
from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.mcp.names import EXITED
from acp_runtime.system.processes import ServerProcess

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_MAX_STRAY_LINES = 1000  # in a row
_OUTBOX_MESSAGES = 64  # so that cancelling a call need not wait for a server that has stopped reading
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


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str], on_status: Callable[[int], None]) -> AsyncIterator[Any]:
    """Yield streams over streamable HTTP. `on_status` gets each POST's status, which the package's errors omit."""

    async def observe(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            on_status(response.status_code)

    async with (
        httpx2.AsyncClient(
            headers={name: value.strip() for name, value in headers.items()},
            timeout=httpx2.Timeout(30, read=None),  # each request has its own deadline, and a stream may be silent
            trust_env=not _is_direct(httpx2.URL(url).host),
            verify=httpx2.create_ssl_context(),  # with the environment's CAs, even where its proxies do not count
            event_hooks={"response": [observe]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def _is_direct(host: str) -> bool:
    """Return whether to bypass the proxy, which would get a local server's token and could not reach it."""
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return True
    return host == "localhost" or bool(proxy_bypass(host))
