"""What a connection needs from a dialect, and what dialects share."""

from collections.abc import Iterable
from typing import Protocol

from acp_protocol import errors
from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.values.capabilities import Done
from acp_server.app.assembly import Assembly

_WRONG_PARAMS = """blocked delegation_denied denied depth_limit invalid_input invalid_schema invalid_tool_name
tenant_fixed tool_name_clash unknown_agent unknown_capability unknown_provider unknown_tool unsupported_capability"""
_CODES = dict.fromkeys(_WRONG_PARAMS.split(), errors.INVALID_PARAMS) | {
    "unknown_session": errors.NOT_FOUND,
    "unknown_turn": errors.NOT_FOUND,
    "no_model": errors.AUTH_REQUIRED,
    "model_auth": errors.AUTH_REQUIRED,
}


class Dialect(Protocol):
    def greeting(self) -> object:
        """Return the result of `initialize`."""

    def routes(self) -> Iterable[Route]:
        """Return the routes. They are read only up to the method that is called, so slow ones come last."""


async def shut_down(peer: Peer, assembly: Assembly, _: Done) -> Done:
    await assembly.end_sessions()
    peer.stop()
    return Done()


def error_code(reason: str) -> int:
    return _CODES.get(reason, errors.INTERNAL_ERROR)
