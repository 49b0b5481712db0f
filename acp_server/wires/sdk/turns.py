"""The `turn/*` methods."""

from collections.abc import Callable, Iterable

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.base import JsonObject, traceparent_of
from acp_protocol.values.capabilities import Done
from acp_protocol.values.progress import TurnResult
from acp_runtime.core.runtime import Runtime
from acp_runtime.core.subagents.run import Caller
from acp_server.wires.inputs import to_content


class TurnMethods:
    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime

    def routes(self) -> Iterable[Route]:
        return (
            sdk.TURN_START.to(self._start),
            sdk.TURN_WAIT.to(self._wait),
            sdk.TURN_STEER.to(self._steer),
            sdk.TURN_INJECT.to(self._inject),
            sdk.TURN_CANCEL.to(self._cancel),
        )

    async def _start(self, params: sdk.StartTurn) -> sdk.TurnStarted:
        session = await self._runtime().get(params.session_id)
        if session.options.lineage:
            return sdk.TurnStarted(await self._through_parent(params, params.output_schema))
        turn = await session.turns.submit(
            await to_content(params.input),
            output_schema=params.output_schema,
            key=params.idempotency_key,
            traceparent=traceparent_of(params.meta),
            durable=True,
            interrupt=params.if_busy == "interrupt",
        )
        return sdk.TurnStarted(turn.id)

    async def _through_parent(self, params: sdk.AddInput, output_schema: JsonObject | None) -> str:
        """A subagent works only as its parent allows and sees."""
        parent, content = await self._runtime().parent_of(params.session_id), await to_content(params.input)
        caller = Caller(parent.context.current_ledger())
        return (await parent.subagents.send(params.session_id, content, caller, output_schema)).turn

    async def _wait(self, params: sdk.AboutTurn) -> TurnResult:
        session = await self._runtime().get(params.session_id)
        return await (await session.turns.find(params.turn_id)).result()

    async def _steer(self, params: sdk.AddInput) -> sdk.Steered:
        session = await self._runtime().get(params.session_id)
        if session.options.lineage:
            return sdk.Steered(await self._through_parent(params, None))
        turn = await session.turns.steer(await to_content(params.input))
        return sdk.Steered(turn.id if turn else None)

    async def _inject(self, params: sdk.AddInput) -> Done:
        session = await self._runtime().get(params.session_id)
        await session.turns.inject(await to_content(params.input))
        return Done()

    async def _cancel(self, params: sdk.CancelTurns) -> Done:
        session = await self._runtime().get(params.session_id)
        if params.turn_id is None:
            session.cancel()
            await session.turns.cancel_for_good()
        else:
            await session.turns.cancel_for_good([await session.turns.find(params.turn_id)])
        return Done()
