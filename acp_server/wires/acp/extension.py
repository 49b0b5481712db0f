"""The SDK's methods and reverse requests on an ACP connection, each with an underscore before its name."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from acp_protocol.acp.common import SDK_EXTENSION, Extensible
from acp_protocol.methods import Route
from acp_protocol.peer import Peer
from acp_protocol.values.capabilities import CAPABILITIES
from acp_runtime import Failure
from acp_server.app.assembly import Assembly
from acp_server.app.client import ClientSetup
lazy from acp_server.wires.sdk.table import SdkTable

ADVERTISEMENT = {SDK_EXTENSION: {"version": 1, "prefix": "_", "capabilities": list(CAPABILITIES)}}


class Extension:
    """The SDK extension of one connection.

    `client` has the tenant and capabilities that `initialize` named in `_meta`.
    """

    def __init__(self, peer: Peer, assembly: Assembly, client: ClientSetup, meta_holders: Sequence[Extensible]) -> None:
        self._peer, self._assembly = peer, assembly
        self.capabilities = _from_meta(meta_holders, "capabilities", list[str]) or []
        self.client = replace(client, tenant=assembly.tenant(_from_meta(meta_holders, "tenant", str)))
        if self.capabilities:
            self.client = self._table.client

    def routes(self) -> Iterator[Route]:
        yield from self._table.routes()

    @cached_property
    def _table(self) -> SdkTable:
        return SdkTable(self._peer, self._assembly, self.client, self.capabilities, prefix="_")


def _from_meta[T](meta_holders: Sequence[Extensible], key: str, kind: type[T]) -> T | None:
    """Return the first value of a `_meta` key.

    A wrong type is refused: ignoring it could drop a gate or mix up tenants.
    """
    given = next((value for holder in meta_holders if (value := holder.extra(key)) is not None), None)
    try:
        return None if given is None else msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise Failure("invalid_input", f"invalid params for initialize: _meta.{key}: {error}") from None
