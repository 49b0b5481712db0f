"""What a worker is told about a turn. Temporal stores it, so it holds no prompt, key or address."""

import os

from acp_protocol.values.base import Value
from acp_protocol.values.capabilities import Definition
from acp_protocol.values.messages import Usage
from acp_runtime.permissions.rules import Rules
from acp_runtime.ports.options import Limits


class Budget(Value, frozen=True):
    """The tree's limits, and how much had been spent when the turn was dispatched."""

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
        """Combine these rules with a worker's.

        Only the user's may allow; both may restrict, with `~` as either home.
        """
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
