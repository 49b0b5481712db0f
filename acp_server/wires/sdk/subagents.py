"""The `subagent/*` methods."""

import os
from collections.abc import Callable, Iterable

from msgspec.structs import asdict

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.capabilities import Done
from acp_runtime import Runtime, SubagentSpec
from acp_runtime.log.events import Child
from acp_server.wires.inputs import to_content, to_goal


class SubagentMethods:
    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime

    def routes(self) -> Iterable[Route]:
        return (
            sdk.SUBAGENT_PROVIDERS.to(self._providers),
            sdk.SUBAGENT_START.to(self._start),
            sdk.SUBAGENT_WAIT.to(self._wait),
            sdk.SUBAGENT_SEND.to(self._send),
            sdk.SUBAGENT_RESUME.to(self._resume),
            sdk.SUBAGENT_CANCEL.to(self._cancel),
            sdk.SUBAGENT_LIST.to(self._list),
        )

    async def _providers(self, _: Done) -> sdk.ProviderList:
        providers = self._runtime().subagent_providers(os.getcwd())
        return sdk.ProviderList(tuple(sdk.ProviderInfo(name, can) for name, can in providers.items()))

    async def _start(self, params: sdk.StartSubagent) -> sdk.AboutSubagent:
        session = await self._runtime().get(params.session_id)
        spec = SubagentSpec(
            prompt=await to_content(params.prompt),
            provider=params.provider,
            description=params.description,
            agent=params.agent,
            model=params.model,
            mode=params.mode,
            max_depth=params.max_depth,
            tool_filter=params.tool_filter,
            output_schema=params.output_schema,
            isolated=params.isolated,
            goal=to_goal(params.until),
        )
        return sdk.AboutSubagent(await session.start_subagent(spec))

    async def _wait(self, params: sdk.AboutSubagent) -> sdk.SubagentResult:
        parent = await self._runtime().parent_of(params.subagent_id)
        result = await parent.wait_for_subagent(params.subagent_id)
        fields = asdict(result)
        return sdk.SubagentResult(last_assistant_message=fields.pop("text"), **fields)

    async def _send(self, params: sdk.SendToSubagent) -> Done:
        parent = await self._runtime().parent_of(params.subagent_id)
        await parent.send_to_subagent(params.subagent_id, await to_content(params.input), params.output_schema)
        return Done()

    async def _resume(self, params: sdk.AboutSubagent) -> sdk.SubagentInfo:
        async with self._runtime().opening(await self._runtime().parent_id(params.subagent_id)) as parent:
            return _info(parent.resumable_subagent(params.subagent_id))

    async def _cancel(self, params: sdk.AboutSubagent) -> Done:
        parent = await self._runtime().parent_of(params.subagent_id)
        await parent.cancel_subagent(params.subagent_id)
        return Done()

    async def _list(self, params: sdk.AboutSession) -> sdk.SubagentList:
        session = await self._runtime().get(params.session_id)
        return sdk.SubagentList(tuple(map(_info, await session.subagents())))


def _info(child: Child) -> sdk.SubagentInfo:
    started = child.started
    about = started.subagent, started.provider, started.title, started.depth
    return sdk.SubagentInfo(*about, running=child.stop_reason is None, stop_reason=child.stop_reason)
