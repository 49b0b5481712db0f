"""JSON-RPC errors, with the codes that ACP adds."""

from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800
AUTH_REQUIRED = -32000
NOT_FOUND = -32002


class RpcError(Exception):
    """An error response. A handler raises it to send one, and a caller gets it on receiving one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    @property
    def reason(self) -> str | None:
        reason = self.data.get("reason") if isinstance(self.data, dict) else None
        return reason if isinstance(reason, str) else None


class InvalidParams(RpcError):
    """A request's params do not have the shape that its method declares."""

    def __init__(self, method: str, problem: object) -> None:
        super().__init__(INVALID_PARAMS, f"invalid params for {method}: {problem}", {"reason": "invalid_params"})


class ConnectionClosed(RpcError):
    """The other end went away before it answered."""

    def __init__(self) -> None:
        super().__init__(INTERNAL_ERROR, "the connection is closed", {"reason": "connection_closed"})
