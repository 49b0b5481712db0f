"""A connection that speaks the SDK protocol."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.sdk import methods as sdk
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_server import __version__
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
from acp_server.wires.dialect import Dialect
from acp_server.wires.sdk.table import SdkTable


class _Progress:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.drain = peer.drain

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.Token | progress.Thought | progress.ToolOutput | progress.JobOutput):
            self._peer.notify_text(
                sdk.PROGRESS,
                replace(event, text=""),  # pieces that differ in nothing else belong together
                event.text,
                lambda text: sdk.ProgressReport(session_id, replace(event, text=text)),
            )
        else:
            self._peer.notify(sdk.PROGRESS, sdk.ProgressReport(session_id, event))


class _Sdk:
    def __init__(self, table: SdkTable) -> None:
        self._table = table

    def greeting(self) -> sdk.Initialized:
        return sdk.Initialized(sdk.SDK_VERSION, sdk.Info("acp-server", __version__))

    def routes(self) -> Iterable[Route]:
        return self._table.routes()


def open_dialect(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    initialize = msgspec.convert(params, sdk.Initialize)
    client = ClientSetup(_Progress(peer), {}, assembly.tenant(initialize.tenant))
    return _Sdk(SdkTable(peer, assembly, client, initialize.capabilities, prefix=""))
