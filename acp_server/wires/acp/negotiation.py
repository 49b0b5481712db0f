"""Choosing the version of ACP that a connection speaks. The other one is never loaded."""

import msgspec

from acp_protocol.acp.common import Version
from acp_protocol.errors import RpcError
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject, Value
from acp_server.app.assembly import Assembly
from acp_server.wires.dialect import Dialect
lazy from acp_server.wires.acp.v1 import open_agent as open_v1
lazy from acp_server.wires.acp.v2 import open_agent as open_v2

UNSUPPORTED_VERSION = -32022


class _RequestedVersion(Value, frozen=True):
    protocol_version: Version


def open_dialect(peer: Peer, assembly: Assembly, params: JsonObject) -> Dialect:
    version = msgspec.convert(params, _RequestedVersion).protocol_version
    if version == 0:
        data = {"requested": version, "supported": [1, 2]}
        raise RpcError(UNSUPPORTED_VERSION, "this agent speaks versions 1 and 2 of ACP", data)
    return (open_v1 if version == 1 else open_v2)(peer, assembly, params)
