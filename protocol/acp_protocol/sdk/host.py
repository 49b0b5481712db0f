"""What the server may ask of a client. The capabilities' requests derive from their declarations."""

from functools import cache
from typing import Any, get_type_hints

from acp_protocol.methods import Notification, Request
from acp_protocol.sdk.methods import ToolOutcome
from acp_protocol.values.base import JsonObject, Value
from acp_protocol.values.capabilities import CAPABILITIES, Complete, Completion, HostRequest


class CallHostTool(HostRequest, frozen=True):
    call: str
    name: str
    arguments: JsonObject
    owner: str  # the session for which the tool was registered: `sessionId` may be one of its subagents


class ModelDelta(Value, frozen=True):
    request: str
    text: str | None = None
    thought: str | None = None


TOOL_CALL = Request("host/tool/call", CallHostTool, ToolOutcome, "Run a tool that the client registered.")
MODEL_COMPLETE = Request("host/model/complete", Complete, Completion, "Write the next reply of a `host/...` model.")
MODEL_DELTA = Notification("model/delta", ModelDelta, "A piece of the reply that the client is writing.")


@cache
def requests_of(capability: str) -> dict[str, Request[Any, Any]]:
    """Return a capability's reverse requests, by the names of its protocol's methods."""
    requests = {}
    for name, method in vars(CAPABILITIES[capability]).items():
        if not name.startswith("_"):
            first, *rest = name.split("_")
            hints = get_type_hints(method)
            wire_name = f"host/{capability}/{first}{''.join(map(str.title, rest))}"
            requests[name] = Request(wire_name, hints["request"], hints["return"], method.__doc__ or "")
    return requests
