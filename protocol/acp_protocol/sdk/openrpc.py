"""The SDK protocol as an OpenRPC document, derived from its declarations."""

from collections.abc import Iterator
from typing import Any

import msgspec

from acp_protocol.methods import Notification, Request
from acp_protocol.sdk import host, methods
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import CAPABILITIES

Method = Request[Any, Any] | Notification[Any]

_SCHEMAS = "#/components/schemas/"
_DESCRIPTION = (
    "JSON-RPC 2.0 on standard input and output, one message to a line. A method's `x-sender` is the side that sends"
    " it. One with an `x-capability` is used only if the client has named that capability in `initialize`. One"
    " without a result is a notification."
)


def document() -> JsonObject:
    declared = list(_declared())
    kinds = [method.params for method, _ in declared]
    kinds += [method.result for method, _ in declared if isinstance(method, Request)]
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
    reference_to = dict(zip(kinds, references, strict=True))

    def describe(method: Method, sender: str) -> JsonObject:
        params = schemas[reference_to[method.params]["$ref"].removeprefix(_SCHEMAS)]
        described: JsonObject = {
            "name": method.name,
            "summary": method.summary,
            "x-sender": sender,
            "paramStructure": "by-name",
            "params": _parameters(params),
        }
        if (subject := method.name.removeprefix("host/").partition("/")[0]) in CAPABILITIES:
            described["x-capability"] = subject
        if isinstance(method, Request):
            described["result"] = {"name": "result", "schema": reference_to[method.result]}
        return described

    return {
        "openrpc": "1.3.2",
        "info": {"title": "acp-server SDK protocol", "version": str(methods.SDK_VERSION), "description": _DESCRIPTION},
        "methods": [describe(method, sender) for method, sender in declared],
        "components": {"schemas": schemas},
    }


def _declared() -> Iterator[tuple[Method, str]]:
    """Yield each method with its sender. In each module, the side that answers requests sends the notifications."""
    for module, asker, answerer in ((methods, "client", "server"), (host, "server", "client")):
        for value in vars(module).values():
            if isinstance(value, Request | Notification):
                yield value, asker if isinstance(value, Request) else answerer
    for capability in CAPABILITIES:
        yield from ((request, "server") for request in host.requests_of(capability).values())


def _parameters(params: JsonObject) -> list[JsonObject]:
    """Return a method's params, the required ones first, as OpenRPC demands."""
    required = params["required"]
    names = sorted(params["properties"], key=lambda name: name not in required)
    return [{"name": name, "required": name in required, "schema": params["properties"][name]} for name in names]
