"""The `tool/*` methods."""

from collections.abc import Callable, Iterable
from functools import partial

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.capabilities import Done
from acp_protocol.values.messages import Image, text_of
from acp_runtime import Runtime
from acp_server.wires.sdk.remote import RemoteHost


class ToolMethods:
    def __init__(self, runtime: Callable[[], Runtime], remote: RemoteHost) -> None:
        self._runtime, self._remote = runtime, remote

    def routes(self) -> Iterable[Route]:
        return (
            sdk.TOOL_LIST.to(self._list),
            sdk.TOOL_REGISTER.to(self._register),
            sdk.TOOL_UNREGISTER.to(self._unregister),
            sdk.TOOL_CALL.to(self._call),
        )

    async def _list(self, params: sdk.AboutSession) -> sdk.ToolList:
        return sdk.ToolList(await (await self._runtime().get(params.session_id)).tools())

    async def _register(self, params: sdk.RegisterTools) -> Done:
        session = await self._runtime().get(params.session_id)
        session.register_tools(params.tools, partial(self._remote.call_tool, session.id), replacing=params.replace)
        return Done()

    async def _unregister(self, params: sdk.UnregisterTools) -> Done:
        (await self._runtime().get(params.session_id)).unregister_tools(params.names)
        return Done()

    async def _call(self, params: sdk.CallTool) -> sdk.ToolOutcome:
        closed = await (await self._runtime().get(params.session_id)).call_tool(params.name, params.arguments)
        images = tuple(part for part in closed.content if isinstance(part, Image))
        return sdk.ToolOutcome(closed.outcome == "success", text_of(closed.content), images)
