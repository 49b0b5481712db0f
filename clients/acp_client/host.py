"""The client's side of the connection: the requests and notifications that the server may send."""

import logging
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from acp_client.callbacks import describe
from acp_client.capabilities import routes_of
from acp_client.events import EventHub
from acp_client.host_model import HostModel
from acp_client.tools import ToolTable
from acp_protocol import errors
from acp_protocol.errors import RpcError
from acp_protocol.framing import MAX_LINE_BYTES
from acp_protocol.methods import Request, Route
from acp_protocol.peer import Peer
from acp_protocol.sdk.host import MODEL_COMPLETE, TOOL_CALL
from acp_protocol.sdk.methods import PROGRESS

_ENVELOPE_BYTES = 1024

log = logging.getLogger(__name__)


class Host:
    def __init__(self, capabilities: Mapping[str, object]) -> None:
        self.events = EventHub()
        self.tools = ToolTable()
        self._routes = [route for name, provider in capabilities.items() for route in routes_of(name, provider)]
        self._complete = getattr(capabilities.get("model"), "complete", None)

    def router(self, peer: Peer) -> _Router:
        routes = [PROGRESS.to(self.events.publish), TOOL_CALL.to(self.tools.call), *self._routes]
        if self._complete:
            routes.append(MODEL_COMPLETE.to(HostModel(self._complete, peer).complete))
        return _Router(_checked(routes))


class _Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = {route.method.name: route for route in routes}

    def route(self, method: str) -> Route:
        if method not in self._routes:
            raise RpcError(errors.METHOD_NOT_FOUND, f"the host does not answer {method}")
        return self._routes[method]

    def explain(self, error: Exception) -> RpcError:
        log.warning("a capability failed", exc_info=error)
        return RpcError(errors.INTERNAL_ERROR, describe(error))


def check_size[T](value: T) -> T:
    """Refuse a message that is too long.

    The server could not tell which request it was, so nobody would get an answer.
    """
    if len(msgspec.json.encode(value)) > MAX_LINE_BYTES - _ENVELOPE_BYTES:
        message = f"the message is longer than {MAX_LINE_BYTES >> 20} MiB"
        raise RpcError(errors.INVALID_REQUEST, message, {"reason": "too_large"})
    return value


def _checked(routes: Iterable[Route]) -> Iterator[Route]:
    for route in routes:

        async def answer(params: object, route: Route = route) -> object:
            return check_size(await route.handler(params))

        yield route.method.to(answer) if isinstance(route.method, Request) else route
