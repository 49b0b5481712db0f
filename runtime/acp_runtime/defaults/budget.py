"""The built-in `BudgetGate`: limits on the tokens and dollars of one turn and all that it delegates."""

from acp_protocol.values.capabilities import AcquireBudget, Allowance, Done, RecordUsage


class LimitedBudget:
    """A limit stops the next call once it is reached, so calls that are under way can pass it."""

    def __init__(self, max_tokens: int | None, max_cost_usd: float) -> None:
        self._max_tokens, self._max_cost_usd = max_tokens, max_cost_usd
        self._tokens = 0
        self._cost = 0.0
        self._estimated = False

    async def acquire(self, request: AcquireBudget) -> Allowance:
        if self._max_tokens is not None and self._tokens >= self._max_tokens:
            reason = f"this work has used {self._tokens} tokens, and limits.max_tokens is {self._max_tokens}"
            return Allowance(False, reason=reason)
        if self._cost >= self._max_cost_usd:
            reason = f"this work has cost ${self._cost:.4g}, and limits.max_cost_usd is {self._max_cost_usd:g}"
            if self._estimated:
                reason += ". That cost is an estimate: if it is far off, set the provider's `price` or `free`"
            return Allowance(False, reason=reason)
        return Allowance(True)

    async def record(self, request: RecordUsage) -> Done:
        self._tokens += request.usage.total
        self._cost += request.cost_usd or 0
        self._estimated |= request.cost_estimated
        return Done()
