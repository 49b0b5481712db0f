"""The `turn/*` and `approval/*` methods."""

from collections.abc import Callable, Iterable

from acp_protocol.methods import Route
from acp_protocol.sdk import methods as sdk
from acp_protocol.values.base import traceparent_of
from acp_protocol.values.capabilities import Approval, Done
from acp_protocol.values.progress import TurnResult
from acp_runtime import Failure, Runtime
from acp_runtime.ports.options import TurnOverrides
from acp_server.wires.inputs import to_content, to_goal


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
            sdk.APPROVAL_LIST.to(self._list_approvals),
            sdk.APPROVAL_ANSWER.to(self._answer_approval),
        )

    async def _start(self, params: sdk.StartTurn) -> sdk.TurnStarted:
        session = await self._runtime().get(params.session_id)
        goal = to_goal(params.until, params.attempts)
        if session.options.lineage:  # it has no queue of its own: a message steers it or starts its next turn
            if params.max_cost_usd is not None:
                raise Failure("invalid_input", "a subagent spends from its parent's budget, so it takes no maxCostUsd")
            if goal:
                raise Failure("invalid_input", "a subagent keeps the goal that it was started with")
            turn_id = await session.steer(await to_content(params.input), params.output_schema)
            assert turn_id
            return sdk.TurnStarted(turn_id)
        turn = await session.prompt(
            await to_content(params.input),
            output_schema=params.output_schema,
            key=params.idempotency_key,
            traceparent=traceparent_of(params.meta),
            overrides=TurnOverrides(max_cost_usd=params.max_cost_usd, goal=goal),
            durable=True,
            interrupt=params.if_busy == "interrupt",
        )
        return sdk.TurnStarted(turn.id)

    async def _wait(self, params: sdk.AboutTurn) -> TurnResult:
        session = await self._runtime().get(params.session_id)
        return await session.wait(params.turn_id)

    async def _steer(self, params: sdk.AddInput) -> sdk.Steered:
        session = await self._runtime().get(params.session_id)
        return sdk.Steered(await session.steer(await to_content(params.input)))

    async def _inject(self, params: sdk.AddInput) -> Done:
        session = await self._runtime().get(params.session_id)
        await session.inject(await to_content(params.input))
        return Done()

    async def _cancel(self, params: sdk.CancelTurns) -> Done:
        session = await self._runtime().get(params.session_id)
        await session.cancel_turns(params.turn_id)
        return Done()

    async def _list_approvals(self, params: sdk.ListApprovals) -> sdk.ApprovalList:
        return sdk.ApprovalList(tuple(await self._runtime().approvals(params.session_id)))

    async def _answer_approval(self, params: sdk.AnswerApproval) -> sdk.TurnStarted:
        approval = Approval(params.approved, params.remember, params.reason, params.arguments, mode=params.mode)
        return sdk.TurnStarted(await self._runtime().answer_approval(params.approval_id, approval))
