"""A host's gate and budget on top of the built-in ones."""

from msgspec.structs import replace

from acp_protocol.values.capabilities import (
    AcquireBudget,
    Allowance,
    Authorization,
    AuthorizeTool,
    BudgetGate,
    Done,
    RecordUsage,
    Screening,
    ScreenInput,
    SecurityGate,
)


class StricterOf:
    def __init__(self, ours: SecurityGate, theirs: SecurityGate) -> None:
        self._ours, self._theirs = ours, theirs

    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        ours = await self._ours.authorize_tool(request)
        if ours.decision == "deny":
            return ours
        theirs = await self._theirs.authorize_tool(request)
        return ours if theirs.decision == "allow" else replace(theirs, rules=ours.rules)

    async def screen_input(self, request: ScreenInput) -> Screening:
        ours = await self._ours.screen_input(request)  # first, so that the host never sees our keys
        if ours.outcome == "block":
            return ours
        theirs = await self._theirs.screen_input(request if ours.text is None else replace(request, text=ours.text))
        return ours if theirs.outcome == "pass" else theirs


class BothBudgets:
    """Grants a call only if both budgets do. The permit and the advice to compact are the host's."""

    def __init__(self, ours: BudgetGate, theirs: BudgetGate) -> None:
        self._ours, self._theirs = ours, theirs

    async def acquire(self, request: AcquireBudget) -> Allowance:
        ours = await self._ours.acquire(request)  # first, so that the host grants nothing that goes unsettled
        return await self._theirs.acquire(request) if ours.granted else ours

    async def record(self, request: RecordUsage) -> Done:
        await self._ours.record(request)
        return await self._theirs.record(request)
