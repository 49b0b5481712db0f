"""What a tree of agents may spend: tokens, dollars and subagents."""

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.capabilities import AcquireBudget, Allowance, BudgetGate, Done, RecordUsage
from acp_protocol.values.messages import Usage
from acp_runtime.base.errors import Failure
from acp_runtime.ports.prices import Charge


class Quota:
    """Counts how many more subagents may be started."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def take(self) -> None:
        if self.left <= 0:
            raise Failure("total_limit", f"the limit of {self.limit} subagents (subagents.max_total) is reached")
        self.left -= 1

    def share(self) -> int:
        """Return how many of them a child process may start: a quarter, rounded up."""
        return (self.left + 3) // 4


class _CostLimit:
    """Puts a turn's own limit before another budget. Calls that are under way can exceed it."""

    def __init__(self, other: BudgetGate, max_cost_usd: float, cost: float) -> None:
        self._other, self._max_cost_usd, self._cost = other, max_cost_usd, cost

    async def acquire(self, request: AcquireBudget) -> Allowance:
        if self._cost >= self._max_cost_usd:
            reason = f"this turn has cost ${self._cost:.4g}, and its limit is ${self._max_cost_usd:g}"
            return Allowance(False, reason=reason)
        return await self._other.acquire(request)

    async def record(self, request: RecordUsage) -> Done:
        self._cost += request.cost_usd or 0
        return await self._other.record(request)


class Tree(Struct, frozen=True):
    """The limits shared by a turn and all that it delegates, or by all that a program starts between two turns."""

    budget: BudgetGate
    quota: Quota


class Ledger:
    """What one turn has spent, its subagents' turns included."""

    def __init__(self, tree: Tree, parent: Ledger | None = None) -> None:
        self.tree, self._parent = tree, parent
        self.spent = Charge()

    @property
    def usage(self) -> Usage:
        return self.spent.usage

    @property
    def root(self) -> Ledger:
        """The ledger of the whole tree."""
        return self._parent.root if self._parent else self

    def limit_cost(self, max_cost_usd: float, already_spent: float) -> None:
        """Add a limit for this turn, and for the subagents that it starts from now on."""
        self.tree = replace(self.tree, budget=_CostLimit(self.tree.budget, max_cost_usd, already_spent))

    def child(self) -> Ledger:
        return Ledger(self.tree, self)

    def add(self, charge: Charge) -> None:
        self.spent += charge
        if self._parent:
            self._parent.add(charge)
