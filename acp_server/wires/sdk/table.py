"""The SDK's methods in one table, from which every dialect that carries them takes its routes."""

from collections.abc import Collection, Iterator
from functools import partial

from msgspec.structs import replace

from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.sdk import host
from acp_protocol.sdk import methods as sdk
from acp_runtime import Runtime
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.wires.dialect import shut_down
from acp_server.wires.sdk.progress import FollowMethods
from acp_server.wires.sdk.remote import RemoteHost
from acp_server.wires.sdk.sessions import SessionMethods
from acp_server.wires.sdk.subagents import SubagentMethods
from acp_server.wires.sdk.tools import ToolMethods
from acp_server.wires.sdk.turns import TurnMethods


class SdkTable:
    """The SDK's routes. `client` is the given one, with the named capabilities answered by reverse requests."""

    def __init__(
        self, peer: Peer, assembly: Assembly, client: ClientSetup, capabilities: Collection[str], prefix: str
    ) -> None:
        self._peer, self._assembly, self._prefix = peer, assembly, prefix
        self._remote = RemoteHost(peer, assembly, capabilities, prefix)
        open_model = self._remote.models.open if "model" in capabilities else None
        self.client = replace(client, answers={**client.answers, **self._remote.answers}, open_model=open_model)

    def routes(self) -> Iterator[Route]:
        routes = (
            *SessionMethods(self._runtime).routes(),
            *FollowMethods(self._runtime, self._peer, self._prefix).routes(),
            *TurnMethods(self._runtime).routes(),
            *ToolMethods(self._runtime, self._remote).routes(),
            *SubagentMethods(self._runtime).routes(),
            host.MODEL_DELTA.to(self._remote.models.on_delta),
            sdk.SHUTDOWN.to(partial(shut_down, self._peer, self._assembly)),
        )
        return (Route(method.prefixed(self._prefix), handler) for method, handler in routes)

    def _runtime(self) -> Runtime:
        return self._assembly.runtime(self.client)
