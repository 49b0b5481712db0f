"""A connection that speaks the SDK protocol."""

from collections.abc import Iterable

import msgspec

from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.base import JsonObject
from acp_server import __version__
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.wires.dialect import Dialect
from acp_server.wires.sdk.progress import ProgressSender
from acp_server.wires.sdk.table import SdkTable


class _Sdk:
    def __init__(self, table: SdkTable) -> None:
        self._table = table

    def greeting(self) -> sdk.Initialized:
        return sdk.Initialized(sdk.SDK_VERSION, sdk.Info("acp-server", __version__))

    def routes(self) -> Iterable[Route]:
        return self._table.routes()


def open_dialect(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    initialize = msgspec.convert(params, sdk.Initialize)
    client = ClientSetup(ProgressSender(peer), {}, assembly.tenant(initialize.tenant))
    return _Sdk(SdkTable(peer, assembly, client, initialize.capabilities, prefix=""))
