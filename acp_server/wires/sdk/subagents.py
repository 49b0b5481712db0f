"""The `subagent/*` methods."""

import os
from collections.abc import Callable, Iterable

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.capabilities import Done
from acp_runtime.core.runtime import Runtime
from acp_runtime.core.subagents.run import Caller
from acp_runtime.core.subagents.spec import SubagentSpec, provider_called, unsupported
from acp_runtime.log.state import Child
from acp_runtime.ports.store import UnknownSession
from acp_server.wires.inputs import to_content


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
        providers = self._runtime().services_for(os.getcwd()).providers
        return sdk.ProviderList(tuple(sdk.ProviderInfo(name, each.capabilities) for name, each in providers.items()))

    async def _start(self, params: sdk.StartSubagent) -> sdk.AboutSubagent:
        session = await self._runtime().get(params.session_id)
        choices = params.agent, params.model, params.max_depth, params.tool_filter, params.output_schema
        spec = SubagentSpec(await to_content(params.prompt), params.provider, params.description, *choices)
        run = await session.subagents.start(spec, Caller(session.context.current_ledger()))
        return sdk.AboutSubagent(run.child.id)

    async def _wait(self, params: sdk.AboutSubagent) -> sdk.SubagentResult:
        parent = await self._runtime().parent_of(params.subagent_id)
        result = await parent.subagents.wait(params.subagent_id)
        return sdk.SubagentResult(result.stop_reason, result.text, result.usage, result.structured, result.error)

    async def _send(self, params: sdk.SendToSubagent) -> Done:
        parent = await self._runtime().parent_of(params.subagent_id)
        caller = Caller(parent.context.current_ledger())
        await parent.subagents.send(params.subagent_id, await to_content(params.input), caller, params.output_schema)
        return Done()

    async def _resume(self, params: sdk.AboutSubagent) -> sdk.SubagentInfo:
        if (parent_id := (await self._runtime().store.open(params.subagent_id)).parent) is None:
            raise UnknownSession(params.subagent_id, "is not a subagent")
        async with self._runtime().opening(parent_id) as parent:
            child = parent.subagents.children.record(params.subagent_id)
            if not provider_called(parent.context, child.started.provider).capabilities.resume:
                raise unsupported(child.started.provider, "resume")
            return _info(child)

    async def _cancel(self, params: sdk.AboutSubagent) -> Done:
        await (await self._runtime().parent_of(params.subagent_id)).subagents.cancel(params.subagent_id)
        return Done()

    async def _list(self, params: sdk.AboutSession) -> sdk.SubagentList:
        session = await self._runtime().get(params.session_id)
        await session.journal.refresh()
        return sdk.SubagentList(tuple(map(_info, session.state.children.values())))


def _info(child: Child) -> sdk.SubagentInfo:
    started = child.started
    about = started.subagent, started.provider, started.title, started.depth
    return sdk.SubagentInfo(*about, running=child.stop_reason is None, stop_reason=child.stop_reason)
