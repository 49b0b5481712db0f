"""One client's connection. `initialize` picks the dialect that it speaks from then on."""

import re
from collections.abc import Iterator

import msgspec

from acp_protocol import errors
from acp_protocol.errors import RpcError
from acp_protocol.methods import Request, Route
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject
from acp_runtime import Failure
from acp_runtime.ports.store import UnknownSession
from acp_server.app.assembly import Assembly
from acp_server.wires.dialect import Dialect, error_code
lazy from acp_server.wires.acp.negotiation import open_dialect as open_acp
lazy from acp_server.wires.harness.dialect import open_dialect as open_harness
lazy from acp_server.wires.sdk.dialect import open_dialect as open_sdk

_INITIALIZE = Request("initialize", JsonObject, object)


class Connection:
    def __init__(self, peer: Peer, assembly: Assembly) -> None:
        self._peer, self._assembly = peer, assembly
        self._routes: dict[str, Route] = {}
        self._more_routes: Iterator[Route] | None = None
        self._in_use = False

    def route(self, method: str) -> Route:
        if method == _INITIALIZE.name:
            return _INITIALIZE.to(self._initialize)
        if self._more_routes is None:
            raise RpcError(errors.INVALID_REQUEST, "the first request must be initialize")
        while method not in self._routes:
            if (route := next(self._more_routes, None)) is None:
                raise RpcError(errors.METHOD_NOT_FOUND, f"there is no method {method[:100]!r}")
            self._routes[route.method.name] = route
        self._in_use = True
        return self._routes[method]

    def explain(self, error: Exception) -> RpcError | None:
        if not isinstance(error, Failure):
            return None
        data = {"reason": error.reason} | ({"sessionId": error.session_id} if isinstance(error, UnknownSession) else {})
        return RpcError(error_code(error.reason), error.message, data)

    async def _initialize(self, params: JsonObject) -> object:
        if self._in_use:
            raise RpcError(errors.INVALID_REQUEST, "the connection is already initialized and in use")
        dialect = self._dialect(params)
        self._routes, self._more_routes = {}, iter(dialect.routes())
        return dialect.greeting()

    def _dialect(self, params: JsonObject) -> Dialect:
        """Open the dialect that the `initialize` params belong to. The others are never loaded."""
        if re.fullmatch(r"\d{4}-\d\d-\d\d", str(params.get("protocolVersion"))):
            raise errors.InvalidParams("initialize", "this is an MCP client, so start the server as `acp-server mcp`")
        if "protocolVersion" in params:
            open_dialect = open_acp
        elif "sdkVersion" in params:
            open_dialect = open_sdk
        elif "cwd" in params and "provider" in params:
            open_dialect = open_harness
        else:
            raise errors.InvalidParams("initialize", "it needs protocolVersion (ACP) or sdkVersion (the SDK)")
        try:
            return open_dialect(self._peer, self._assembly, params)
        except msgspec.ValidationError as error:
            raise errors.InvalidParams("initialize", error) from None
