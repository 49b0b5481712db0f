"""What the client raises."""

from acp_protocol.errors import RpcError


class AcpError(Exception):
    """The base class of the errors that concern the server."""

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, as for a process pool, though the subclasses' constructors do not take `args`."""
        return type(self).__new__, (type(self), *self.args), self.__dict__


class ClientClosed(AcpError):
    def __init__(self) -> None:
        super().__init__("the client is not running: use it inside its `with` block, or between open() and close()")


class ServerDied(AcpError):
    """The server could not be started or reached, or has gone. `stderr` holds the end of its error output."""

    def __init__(self, problem: str, returncode: int | None = None, stderr: str = "") -> None:
        super().__init__(f"{problem}. Its stderr ends:\n{stderr}" if stderr else problem)
        self.returncode, self.stderr = returncode, stderr


class RequestFailed(AcpError):
    """The server refused a request. `reason` is a stable word, such as `depth_limit`."""

    def __init__(self, error: RpcError) -> None:
        super().__init__(error.message)
        self.code, self.reason = error.code, error.reason


class UnknownSession(RequestFailed):
    """There is no such session or subagent."""


class SessionBusy(RequestFailed):
    """The session is working, perhaps in another process."""


class Blocked(RequestFailed):
    """The security gate blocked the input."""


_BY_REASON = {"unknown_session": UnknownSession, "session_busy": SessionBusy, "blocked": Blocked}


def request_error(error: RpcError) -> RequestFailed:
    return _BY_REASON.get(error.reason or "", RequestFailed)(error)
