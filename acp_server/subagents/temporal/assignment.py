"""What a worker is told about a turn. Temporal keeps it, so it holds no prompt, key or address."""

import os

from acp_protocol.values.base import Value
from acp_protocol.values.capabilities import Definition, ResolveModel
from acp_protocol.values.messages import Usage
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.permissions.rules import Rules
from acp_runtime.ports.options import Limits
from acp_server.subagents.temporal.provider import TemporalWorkers


class Budget(Value, frozen=True):
    """The tree's limits, and how much of them was gone when the turn was handed out."""

    max_tokens: int | None
    max_cost_usd: float
    usage: Usage
    cost_usd: float | None


class Permissions(Value, frozen=True):
    allow: tuple[str, ...]
    deny: tuple[str, ...]
    home: str  # what `~` stands for in them
    ask: tuple[str, ...] = ()

    @classmethod
    def of(cls, rules: Rules) -> Permissions:
        allow, deny, ask = (tuple(rule.text for rule in each) for each in (rules.allow, rules.deny, rules.ask))
        return cls(allow, deny, os.path.expanduser("~"), ask)

    def on_top_of(self, workers: Rules) -> Rules:
        """Add the worker's rules. Only the user may allow. Either may restrict, and `~` is then the home of both."""
        users = Rules.parse(self.allow, self.deny, self.home, self.ask)
        here = Rules.parse((), self.deny, os.path.expanduser("~"), self.ask)
        return Rules(users.allow, users.deny + here.deny + workers.deny, users.ask + here.ask + workers.ask)


class Assignment(Value, frozen=True):
    tenant: str
    session: str
    turn: str
    definition: Definition
    model: str
    limits: Limits
    budget: Budget
    permissions: Permissions
    needs_hooks: bool
    parent_timeout_s: float


async def assign(workers: TemporalWorkers, child: Context, turn: str, ledger: Ledger) -> Assignment:
    definition, config, tree = await child.definition(), workers.settings.config, ledger.root
    model = await child.host.model.resolve(
        ResolveModel(*child.about, "subagent", definition.model, child.options.model)
    )
    child.feed.notice_once(*filter(None, [model.notice]))
    return Assignment(
        tenant=workers.tenant,
        session=child.id,
        turn=turn,
        definition=definition,
        model=model.model,
        limits=child.services.limits,
        budget=Budget(config.limits.max_tokens, config.limits.max_cost_usd, tree.usage, tree.spent.cost_usd),
        permissions=Permissions.of(workers.settings.rules),
        needs_hooks=child.services.hooks is not None,
        parent_timeout_s=workers.config.parent_timeout_s,
    )
