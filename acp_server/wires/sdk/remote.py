"""The client as a host: capabilities, tools and models that are answered over reverse requests."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import anyio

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
from acp_runtime.toolkit.media import checked_image
from acp_server.app.assembly import Assembly
from acp_server.wires.sdk.host_model import HostModels

_ACQUIRE, _RECORD = "host/budget/acquire", "host/budget/record"
_WAITS_FOR_A_PERSON = "host/approval/request", "host/questions/ask"
_TAKES_LONG = _ACQUIRE, host.TOOL_CALL.name, host.MODEL_COMPLETE.name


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
        call = host.CallHostTool(context.session_id, context.agent, context.call, tool.name, arguments, owner)
        try:
            outcome = await self.ask(host.TOOL_CALL, call)
            images = tuple(checked_image(each.data, each.mime_type, "The tool's image") for each in outcome.images)
        except Failure as failure:
            return ToolResult(failure.message, "timeout" if failure.reason == "host_timeout" else "failure")
        return ToolResult(outcome.output, "success" if outcome.success else "failure", images)

    async def ask[P, R](self, method: Request[P, R], params: P) -> R:
        """Send a reverse request.

        Raises `host_timeout`, or `host_failed` for an error, a bad answer or a client that left.
        """
        limits = self._assembly.settings.config.limits
        seconds = limits.host_work_timeout_s if method.name in _TAKES_LONG else limits.host_timeout_s
        on_late = partial(self._return_permit, params) if isinstance(params, AcquireBudget) else None
        with anyio.move_on_after(None if method.name in _WAITS_FOR_A_PERSON else seconds):
            try:
                asked: Request[P, Any] = method.prefixed(self._prefix)
                answer: R = await self._peer.request(asked, params, withdraw=method.name != _RECORD, on_late=on_late)
            except RpcError as error:
                said = Secrets.of_keys(self._assembly.settings.secrets).redact(error.message)  # it may be logged
                raise Failure("host_failed", f"{method.name} failed: {said[:2000]}") from None
            return answer
        raise Failure("host_timeout", f"{method.name} timed out: the client did not answer within {seconds:g} s")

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
