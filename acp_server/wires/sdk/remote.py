"""The client as a host: capabilities, tools and models that are answered over reverse requests."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from acp_protocol.errors import RpcError
from acp_protocol.methods import Request
from acp_protocol.peer import Peer
from acp_protocol.sdk import host
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import CAPABILITIES, AcquireBudget, Allowance, RecordUsage
from acp_protocol.values.messages import Usage
from acp_protocol.values.tools import ToolSpec
from acp_runtime import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.ports.tool import ToolContext, ToolResult
from acp_server.app.assembly import Assembly
from acp_server.app.host_model import HostModels
from acp_server.app.hosting import call_host_tool, within_time

_RECORD = "host/budget/record"


class RemoteHost:
    def __init__(self, peer: Peer, assembly: Assembly, capabilities: Collection[str], prefix: str) -> None:
        if unknown := [name for name in capabilities if name not in CAPABILITIES]:
            known = ", ".join(CAPABILITIES)
            raise Failure("unknown_capability", f"there is no capability {unknown[0][:100]!r}; there are: {known}")
        self._peer, self._assembly, self._prefix = peer, assembly, prefix
        self.answers = {name: self._proxy(name) for name in capabilities}
        self.models = HostModels(partial(self.ask, host.MODEL_COMPLETE))

    async def call_tool(self, owner: str, tool: ToolSpec, arguments: JsonObject, context: ToolContext) -> ToolResult:
        """Have the client run a tool that it registered on the session `owner`."""
        return await call_host_tool(partial(self.ask, host.TOOL_CALL), owner, tool, arguments, context)

    async def ask[P, R](self, method: Request[P, R], params: P) -> R:
        """Send a reverse request.

        Raises `host_timeout`, or `host_failed` for an error, a bad answer or a client that left.
        """
        on_late = partial(self._return_permit, params) if isinstance(params, AcquireBudget) else None
        with within_time(method.name, self._assembly.settings.config.limits, "the client"):
            try:
                asked: Request[P, Any] = method.prefixed(self._prefix)
                answer: R = await self._peer.request(asked, params, withdraw=method.name != _RECORD, on_late=on_late)
            except RpcError as error:
                said = Secrets.of_keys(self._assembly.settings.secrets).redact(error.message)  # it may be logged
                raise Failure("host_failed", f"{method.name} failed: {said[:2000]}") from None
            return answer

    def _proxy(self, capability: str) -> object:
        return SimpleNamespace(**{name: partial(self.ask, each) for name, each in host.requests_of(capability).items()})

    def _return_permit(self, request: AcquireBudget, allowance: Allowance) -> None:
        """Give back a budget permit that was granted after we had stopped waiting for it."""

        async def settle() -> None:
            unused = RecordUsage(request.session_id, request.agent, allowance.permit, request.model, Usage())
            with suppress(Failure):
                await self.ask(host.requests_of("budget")["record"], unused)

        if allowance.granted:
            self._assembly.tasks.start_soon(settle)
