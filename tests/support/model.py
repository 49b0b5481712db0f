"""A scripted model on loopback that speaks all three APIs, and is as strict as the real services.

A script is a function from a `Request` to a `Reply`. A request that a real service would refuse gets a 400 and never
reaches the script.
"""

import itertools
import json
import re
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

from support.model_history import Item, Json, Refused, read_history
from support.model_streams import STREAMS, Reply, chat_chunk, event, sse
from support.model_vendors import as_the_vendor_sends, check_vendor_rules

__all__ = ["APIS", "Item", "Model", "Reply", "Request", "call", "chat_chunk", "event", "in_order", "say", "sse"]

_PATHS = {"/v1/chat/completions": "openai-chat", "/v1/responses": "openai-responses", "/v1/messages": "anthropic"}
APIS = tuple(_PATHS.values())


@dataclass
class Request:
    api: str
    body: Json
    raw: bytes
    headers: dict[str, str]  # by lower-case name
    items: list[Item]
    target: str  # the path and query

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def text(self) -> str:
        return "\n".join(item.text for item in self.items)

    @property
    def wants_summary(self) -> bool:
        return "<summary-request>" in self.items[-1].text

    def since(self, marker: str) -> list[Item]:
        """The newest user entry that holds `marker`, and all that follows it."""
        starts = [at for at, item in enumerate(self.items) if item.kind == "user" and marker in item.text]
        return self.items[starts[-1] :] if starts else []

    def results(self, marker: str = "") -> list[str]:
        """The tool results since `marker`, or all of them."""
        return [item.text for item in (self.since(marker) if marker else self.items) if item.kind == "result"]


Script = Callable[[Request], Reply]


def read_strictly(api: str, body: Json) -> list[Item]:
    items = read_history(api, body)
    check_vendor_rules(api, body)
    return items


def say(text: str) -> Reply:
    return Reply([text])


def call(name: str, /, **arguments: Any) -> Reply:
    return Reply(calls=[(name, arguments)])


def in_order(*replies: Reply) -> Script:
    """A script that gives each reply once, and then repeats the last."""
    queue = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(queue)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def log_message(self, *_: Any) -> None:
        pass

    def setup(self) -> None:
        super().setup()
        self.server.connections += 1

    def do_HEAD(self) -> None:
        self._look_up()
        self.send_response(404)
        self.end_headers()

    def do_GET(self) -> None:
        self._look_up()
        page = self.server.pages.get(self.path)
        raw = [json.dumps(page).encode()]
        self._send(
            Reply(status=404) if page is None else Reply(raw=raw, headers={"Content-Type": "application/json"}), None
        )

    def _look_up(self) -> None:
        self.server.lookups.append((self.command, self.path, dict(self.headers)))

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        api = _PATHS.get(urlsplit(self.path).path)
        vertex = re.search(r"/publishers/anthropic/models/([^/]+):streamRawPredict$", self.path)
        if (api := "anthropic" if vertex else api) is None:
            return self._send(Reply([f"no such path: {self.path}"], status=404), api)
        body = json.loads(raw) | ({"model": vertex[1]} if vertex else {})
        try:
            items = self.server.read(api, body)
        except Refused as refusal:
            self.server.refusals.append(str(refusal))
            return self._send(Reply([str(refusal)], status=400), api)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(api, body, raw, headers, items, self.path)
        if self.server.keep:
            self.server.requests.append(request)
        return self._send(as_the_vendor_sends(self.server.script(request), api, body), api)

    def _send(self, reply: Reply, api: str | None) -> None:
        self.send_response(reply.status)
        kind = "text/event-stream" if reply.status == 200 else "application/json"
        for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        chunks = (b"%x\r\n%b\r\n" % (len(frame), frame) for frame in _frames(reply, api) if frame)
        chunks = itertools.chain(chunks, [] if reply.drop else [b"0\r\n\r\n"])
        # A raw generator may wait for something between its frames, so those are never held back.
        batch_size = 1 if reply.pause or reply.raw is not None else 64
        while batch := b"".join(itertools.islice(chunks, batch_size)):
            self.wfile.write(batch)
            if reply.pause:
                time.sleep(reply.pause)
        self.close_connection = reply.drop


def _frames(reply: Reply, api: str | None) -> Iterable[bytes]:
    if reply.raw is not None:
        return reply.raw
    if reply.status == 200:
        return STREAMS[api](reply)
    kind = "invalid_request_error" if reply.status < 500 else "api_error"
    error = {"error": {"type": kind, "message": "".join(reply.chunks)}}
    return [json.dumps({"type": "error", **error} if api == "anthropic" else error).encode()]


class Model(ThreadingHTTPServer):
    """`with Model(script) as model:` serves at `model.url`, which suits all three of our clients.

    It records the `requests` that it accepted (unless `keep` is false) and its `refusals` of the others.
    """

    request_queue_size = 1024

    def __init__(self, script: Script, keep: bool = True, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.keep = script, keep
        self.read = read_strictly
        self.requests: list[Request] = []
        self.refusals: list[str] = []
        self.pages: dict[str, Json] = {}  # what GET finds, by path
        self.lookups: list[tuple[str, str, dict[str, str]]] = []  # each GET and HEAD, with its path and headers
        self.connections = 0
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"

    @property
    def rejected(self) -> int:
        return len(self.refusals)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):  # a cancelled turn hangs up
            super().handle_error(request, client_address)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
