"""Passing an agent's permission requests to the user."""

import anyio
import anyio.lowlevel

from acp_protocol.acp.v1 import RequestPermission
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Authorization
from acp_runtime.core.approval import Denied, ask_user
from acp_runtime.core.context import Context
from acp_server.subagents.acp.transcript import Transcript

CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Permissions:
    """Answers the requests of one prompt. The user decides on one call, so an "always" option is never chosen."""

    def __init__(self, context: Context, transcript: Transcript, provider: str) -> None:
        self._context, self._transcript, self._provider = context, transcript, provider
        self._asking: set[anyio.CancelScope] = set()
        self._withdrawn = False

    async def answer(self, request: RequestPermission) -> JsonObject:
        if self._withdrawn:
            return CANCELLED
        with anyio.CancelScope() as asking:
            self._asking.add(asking)
            try:
                return await self._decide(request)
            finally:
                self._asking.remove(asking)
        return CANCELLED

    def withdraw(self) -> None:
        """Cancel the open questions, and any that come later."""
        self._withdrawn = True
        for asking in self._asking:
            asking.cancel()

    async def _decide(self, request: RequestPermission) -> JsonObject:
        options = {each.kind: each.option_id for each in reversed(request.options) if each.option_id}
        call, opening = await self._transcript.asked_about(request.tool_call)
        await anyio.lowlevel.checkpoint_if_cancelled()
        call.denied = options.get("allow_once") is None
        if call.denied:
            self._context.feed.notice(f"Refused {opening.view.title}: {self._provider} cannot allow it just once.")
        elif self._context.options.mode != "full":
            try:
                why = Authorization("ask", f"The agent {self._provider} asks for this.")
                await ask_user(self._context, opening, why, call.result().diffs)
            except Denied:
                call.denied = True
        chosen = options.get("reject_once" if call.denied else "allow_once")
        return CANCELLED if chosen is None else {"outcome": {"outcome": "selected", "optionId": chosen}}
