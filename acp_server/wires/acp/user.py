"""The person at an ACP client, asked for permission and for answers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from acp_protocol.acp import common
from acp_protocol.errors import RpcError
from acp_protocol.peer import Peer
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import Answer, Approval, Question, RequestApproval
from acp_runtime import Failure
from acp_server.wires.acp.options import MODES
from acp_server.wires.acp.renderer import Renderer
from acp_server.wires.acp.tool_content import with_editor_paths
from acp_server.wires.acp.view import View


class User:
    def __init__(self, peer: Peer, renderer: Renderer) -> None:
        self._peer, self._renderer = peer, renderer

    async def request(self, request: RequestApproval) -> Approval:
        return await self.decide(request) or Approval(approved=False)

    async def decide(self, request: RequestApproval) -> Approval | None:
        """Return the user's answer, or None if the client dismissed the question."""
        allowing = [common.PermissionOption("allow_once", "Allow", "allow_once")]
        if request.rules:
            name = f"Always allow here: {', '.join(request.rules)}"
            allowing.append(common.PermissionOption("allow_always", name, "allow_always"))
        if request.modes:
            modes = (each for each in MODES if each.value in request.modes)
            allowing = [
                common.PermissionOption(each.value, f"Yes, in {each.name} mode", "allow_once") for each in modes
            ]
        refusal = "No, keep planning" if request.modes else "Reject"
        options = *allowing, common.PermissionOption("reject_once", refusal, "reject_once")
        async with self._asking(request.session_id) as view:
            shown = with_editor_paths(request, view.cwd) if view.is_linked else request
            answer = (await self._renderer.ask_permission(view, shown, options)).outcome
        if answer.outcome != "selected":
            return None
        approved = any(answer.option_id == each.option_id for each in allowing)
        mode = next((each for each in request.modes if each == answer.option_id), None)
        return Approval(approved, remember=answer.option_id == "allow_always", mode=mode)

    async def ask(self, request: Question) -> Answer:
        async with self._asking(request.session_id) as view:
            session_id, who = self._renderer.address(view, request.call)
            form = common.Elicit(session_id, who + request.question, _form(request.options), request.call)
            reply = await self._peer.request(common.ELICIT, form)
        fields = reply.content or {} if reply.action == "accept" else {}
        said = [text for name in ("answer", "other") if isinstance(text := fields.get(name), str) and text.strip()]
        return Answer("\n".join(said) or None)

    @asynccontextmanager
    async def _asking(self, session_id: str) -> AsyncIterator[View]:
        try:
            async with self._renderer.asking(session_id) as view:
                yield view
        except RpcError as error:
            raise Failure("host_failed", f"the user could not be asked: {error.message}") from None


def _form(options: tuple[str, ...] | None) -> JsonObject:
    answer = {"type": "string", "title": "Answer"}
    if not options:
        return {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    other = {"type": "string", "title": "Or in your own words"}
    return {"type": "object", "properties": {"answer": {**answer, "enum": options}, "other": other}}
