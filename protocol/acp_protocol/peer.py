"""One end of a JSON-RPC 2.0 connection. It knows no domain, and both ends use it.

- Messages take effect in the order they arrive: a notification is handled on the spot, and a request's handler, in a
  task of its own, runs until it first waits before the next message is read.
- Every request is answered once, whatever its handler does. Notifications and responses are never answered.
- `$/cancel_request` cancels a handler. Cancelling `request` sends one.
- No message, however bad, ends the connection.
"""

import itertools
import logging
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import msgspec
from anyio.abc import TaskGroup
from msgspec import UNSET, Raw, Struct

from acp_protocol import errors
from acp_protocol.errors import ConnectionClosed, RpcError
from acp_protocol.framing import MAX_LINE_BYTES, LineSplitter
from acp_protocol.methods import Notification, Request, Route, read
from acp_protocol.outbox import Outbox
from acp_protocol.values.base import Value, decode, too_deep

RequestId = int | float | str | None

MAX_OPEN_REQUESTS = 10_000
FLUSH_SECONDS = 2

log = logging.getLogger(__name__)


class Transport(Protocol):
    async def receive(self) -> bytes:
        """Return the next bytes, or empty bytes at the end."""

    async def send(self, data: bytes) -> None:
        """Write all the data. Raises `OSError` if the reader has gone."""


class Router(Protocol):
    def route(self, method: str) -> Route:
        """Return a method's route. Raises `RpcError` if it cannot be called."""

    def explain(self, error: Exception) -> RpcError | None:
        """Return the error response for a handler's exception, or None if the exception is a bug."""


class _Envelope(Struct):
    jsonrpc: Any = None
    id: Any = UNSET
    method: Any = None
    params: Raw = Raw()
    result: Raw = Raw()
    error: Raw = Raw()


class _ErrorObject(Struct):
    code: int
    message: str
    data: Any = None


class _Cancellation(Value, frozen=True):
    request_id: RequestId


_CANCEL = Notification("$/cancel_request", _Cancellation)
_envelopes = msgspec.json.Decoder(_Envelope)


class Peer:
    """`on_overflow` is called, and nothing more is sent, if the reader falls behind by more than `max_unsent` bytes."""

    def __init__(
        self, transport: Transport, max_unsent: float = math.inf, on_overflow: Callable[[], None] = lambda: None
    ) -> None:
        self._transport = transport
        self._outbox = Outbox(max_unsent, on_overflow)
        self._ids = itertools.count(1)
        self._outgoing: dict[RequestId, Callable[[_Envelope | None], None]] = {}
        self._incoming: dict[RequestId, anyio.CancelScope] = {}
        self._open = 0
        self._reading = anyio.CancelScope()

    @property
    def is_stopped(self) -> bool:
        return self._reading.cancel_called

    async def serve(self, router: Router, on_end: Callable[[], None] = lambda: None) -> None:
        """Run until the input ends, the output breaks or `stop` is called; then cancel the handlers and flush."""
        async with anyio.create_task_group() as writer:
            writer.start_soon(self._write)
            async with anyio.create_task_group() as handlers:
                try:
                    with self._reading:
                        await self._read(router, handlers)
                finally:
                    on_end()
                    self.stop()
                    handlers.cancel_scope.cancel()
            self._outbox.close()
            writer.cancel_scope.deadline = anyio.current_time() + FLUSH_SECONDS

    def stop(self) -> None:
        self._reading.cancel()
        while self._outgoing:
            self._outgoing.popitem()[1](None)

    async def request[P, R](
        self, method: Request[P, R], params: P, *, withdraw: bool = True, on_late: Callable[[R], None] | None = None
    ) -> R:
        """Send a request, and return its result.

        If the caller is cancelled, `$/cancel_request` is sent unless `withdraw` is false, and a result that still comes
        goes to `on_late`.
        """
        if self.is_stopped:
            raise ConnectionClosed
        number, pending = next(self._ids), anyio.Future[_Envelope | None]()
        self._outbox.put({"jsonrpc": "2.0", "id": number, "method": method.name, "params": params})
        self._outgoing[number] = partial(setattr, pending, "return_value")
        try:
            response = await pending
        except anyio.get_cancelled_exc_class():

            def deliver_late(late: _Envelope | None) -> None:
                with suppress(RpcError):
                    if on_late:
                        on_late(_result(method, late))

            if self._outgoing.pop(number, None) is None:
                deliver_late(pending.return_value)
                raise
            if withdraw:
                self.notify(_CANCEL, _Cancellation(number))
            if on_late:
                self._outgoing[number] = deliver_late
            raise
        return _result(method, response)

    def notify[P](self, method: Notification[P], params: P) -> None:
        self._outbox.put(_notification(method, params))

    def notify_text[P](self, method: Notification[P], key: Hashable, piece: str, wrap: Callable[[str], P]) -> None:
        """Send a piece of streamed text. If the reader lags, adjacent pieces with one key are sent as one."""
        self._outbox.put_text(key, piece, lambda text: _notification(method, wrap(text)))

    async def drain(self) -> None:
        """Wait while the reader is far behind."""
        await self._outbox.drain()

    async def _write(self) -> None:
        try:
            with suppress(OSError):
                await self._outbox.write_to(self._transport.send)
        finally:
            self._outbox.close()
            self.stop()

    async def _read(self, router: Router, handlers: TaskGroup) -> None:
        async def take(data: bytes) -> None:  # a separate function, so that a long line is freed once handled
            for line in splitter.feed(data):
                if line is None or not line.isspace():
                    await self._dispatch(line, router, handlers)

        splitter = LineSplitter()
        while data := await self._transport.receive():
            await take(data)
        await take(b"\n")

    async def _dispatch(self, line: bytes | None, router: Router, handlers: TaskGroup) -> None:
        message = _Envelope()
        try:
            message = _parse(line)
            if message.method is None and (message.result or message.error or message.id in self._outgoing):
                if deliver := self._outgoing.pop(message.id, None):
                    deliver(message)
            elif message.id is UNSET and isinstance(message.method, str):
                self._handle_notification(message, router)
            else:
                self._admit(message)
                self._incoming[message.id] = scope = anyio.CancelScope()
                handlers.start_soon(self._handle_request, message, router, scope)
                await anyio.lowlevel.checkpoint()
        except RpcError as error:
            self._send_error(None if message.id is UNSET else message.id, error)
            await self.drain()

    def _admit(self, message: _Envelope) -> None:
        if message.jsonrpc != "2.0" or not isinstance(message.method, str):
            raise RpcError(errors.INVALID_REQUEST, 'a request needs "jsonrpc": "2.0" and a "method" that is a string')
        if message.id in self._incoming:
            raise RpcError(errors.INVALID_REQUEST, "a request with this id is still open")
        if self._open >= MAX_OPEN_REQUESTS:
            raise RpcError(errors.INVALID_REQUEST, f"more than {MAX_OPEN_REQUESTS} requests are open")
        self._open += 1

    def _handle_notification(self, message: _Envelope, router: Router) -> None:
        try:
            method, handler = (
                _CANCEL.to(self._cancel) if message.method == _CANCEL.name else router.route(message.method)
            )
            if isinstance(method, Notification):
                handler(read(method.params, message.params))
        except (RpcError, msgspec.DecodeError) as error:
            log.debug("ignored %r: %s", message.method, error)
        except Exception:
            log.exception("the handler of %r failed", message.method)

    def _cancel(self, params: _Cancellation) -> None:
        if scope := self._incoming.get(params.request_id):
            scope.cancel()

    async def _handle_request(self, message: _Envelope, router: Router, scope: anyio.CancelScope) -> None:
        error: RpcError | None = RpcError(errors.REQUEST_CANCELLED, "the request was cancelled")
        try:
            with scope:
                result = await _call(router.route(message.method), message.params)
                self._outbox.put({"jsonrpc": "2.0", "id": message.id, "result": result})
                error = None
        except Exception as cause:
            error = cause if isinstance(cause, RpcError) else router.explain(cause)
            if error is None:
                log.exception("the handler of %r failed", message.method)
                error = RpcError(errors.INTERNAL_ERROR, f"internal error: {cause!r}")
        finally:
            if error:
                self._send_error(message.id, error)
            del self._incoming[message.id]
        await self.drain()  # the request stays open, so that a client that never reads cannot fill our memory
        self._open -= 1

    def _send_error(self, request: RequestId, error: RpcError) -> None:
        one_line = " ".join(error.message.split()).encode(errors="replace").decode()
        body = {"code": error.code, "message": one_line} | ({} if error.data is None else {"data": error.data})
        self._outbox.put({"jsonrpc": "2.0", "id": request, "error": body})


def _result[P, R](method: Request[P, R], response: _Envelope | None) -> R:
    if response is None:
        raise ConnectionClosed
    try:
        if bytes(response.error) in (b"", b"null"):
            return read(method.result, response.result)
        error = read(_ErrorObject, response.error)
    except msgspec.DecodeError as cause:
        message = f"the answer to {method.name} is not valid: {cause}"
        raise RpcError(errors.INTERNAL_ERROR, message, {"reason": "invalid_response"}) from None
    raise RpcError(error.code, error.message, None if too_deep(error.data) else error.data)


def _notification[P](method: Notification[P], params: P) -> object:
    return {"jsonrpc": "2.0", "method": method.name, "params": params}


def _parse(line: bytes | None) -> _Envelope:
    if line is None:
        raise RpcError(errors.INVALID_REQUEST, f"the message is longer than {MAX_LINE_BYTES >> 20} MiB")
    try:
        try:
            message = decode(_envelopes, line)
        except msgspec.ValidationError:
            decode(msgspec.json.Decoder(Raw), line)  # `not json` fails as a wrong type before it fails as JSON
            raise RpcError(errors.INVALID_REQUEST, "a message must be one JSON object") from None
    except msgspec.DecodeError as error:
        raise RpcError(errors.PARSE_ERROR, str(error)) from None
    if isinstance(message.id, bool | list | dict):
        raise RpcError(errors.INVALID_REQUEST, "an id must be a string or a number")
    return message


async def _call(route: Route, params: Raw) -> object:
    method, handler = route
    if isinstance(method, Notification):
        raise RpcError(errors.INVALID_REQUEST, f"{method.name} is a notification: send it without an id")
    try:
        decoded = read(method.params, params)
    except msgspec.DecodeError as error:
        raise errors.InvalidParams(method.name, error) from None
    return await handler(decoded)
