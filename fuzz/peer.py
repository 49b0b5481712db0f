"""Whatever a peer is sent, it lives on, writes only valid responses, and answers each request once and nothing else.

The standard library's JSON parser says what a line is. Where JSON leaves parsers free, either reading is allowed.
"""

import json
import logging
from collections import Counter

import anyio

from acp_protocol.errors import METHOD_NOT_FOUND, RpcError
from acp_protocol.methods import Notification, Request
from acp_protocol.peer import Peer
from acp_protocol.values.base import too_deep
from fuzz.inputs import pieces

MAX_BYTES = 8000
SEEDS = [
    b'{"jsonrpc":"2.0","id":1,"method":"echo","params":{"a":[1]}}\r\n{"jsonrpc":"2.0","method":"tell","params":{}}\n',
    b'{"jsonrpc":"2.0","id":"w","method":"wait"}\n'
    b'{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":"w"}}\n',
    b'{"jsonrpc":"2.0","id":7,"method":"ask"}\n{"jsonrpc":"2.0","id":1,"result":{"a":0}}\n',
    b'{"jsonrpc":"2.0","id":8,"method":"ask"}\n{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"m","data":0}}\n',
]
WORDS = [b'"%b"' % word for word in b"id method params result error data echo wait ask tell".split()] + [b"\n"]
_LAST = b'\n{"jsonrpc":"2.0","id":"the last","method":"echo","params":{"alive":true}}\n'
_ECHO = Request("echo", dict, dict)


class _Bugs(logging.Handler):
    def emit(self, record):
        raise AssertionError(record.getMessage())


logging.getLogger().addHandler(_Bugs(logging.ERROR))


class _OtherEnd:
    def __init__(self, data):
        self.unsent, self.written, self.peer = [_LAST, *pieces(data)[::-1]], b"", Peer(self)

    async def receive(self):
        return self.unsent.pop() if self.unsent else b""

    async def send(self, data):
        self.written += data

    def route(self, method):
        async def echo(params):
            return {} if too_deep(params) else params

        routes = (
            _ECHO.to(echo),
            Request("wait", dict, dict).to(lambda _: anyio.sleep_forever()),
            Request("ask", dict, dict).to(self._ask),
            Notification("tell", dict).to(lambda _: None),
        )
        for route in routes:
            if route.method.name == method:
                return route
        raise RpcError(METHOD_NOT_FOUND, f"no method {method}")

    def explain(self, error):
        return None

    async def _ask(self, _):
        await self.peer.request(_ECHO, {})
        return {}


def check(data):
    async def converse():
        other = _OtherEnd(data)
        await other.peer.serve(other)
        return other.written

    written = [json.loads(line) for line in anyio.run(converse).split(b"\n")[:-1]]
    assert not any(too_deep(message.get("error", {}).get("data")) for message in written)
    responses = [message for message in written if "method" not in message]
    assert {"jsonrpc": "2.0", "id": "the last", "result": {"alive": True}} in responses
    for response in responses:
        assert response.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
        assert type(response["id"]) in (int, float, str, type(None))
        assert "result" in response or (type(response["error"]["code"]), type(response["error"]["message"])) == (
            int,
            str,
        )

    due, free = Counter(), 0
    for line in filter(bytes.strip, (data + _LAST).split(b"\n")):
        message = _read(line)
        if message is None or message.get("jsonrpc") != "2.0":
            free += 1
        elif isinstance(message.get("method"), str):
            due.update([message["id"]] if "id" in message else [])
        elif "method" in message or not message.keys() & {"result", "error"}:
            free += 1
    answered = Counter(response["id"] for response in responses)
    assert answered >= due
    assert answered.total() <= due.total() + free


def _read(line):
    """The message, if every parser must agree on it."""
    try:
        message = json.loads(line.decode(), object_pairs_hook=_without_repeats)
        json.dumps(message, allow_nan=False, ensure_ascii=False).encode()
    except ValueError, RecursionError:
        return None
    plain = isinstance(message, dict) and not too_deep(message) and type(message.get("id", 0)) in (int, float, str)
    return message if plain else None


def _without_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return dict(pairs)
