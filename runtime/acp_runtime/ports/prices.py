"""What model calls cost."""

from msgspec import Struct

from acp_protocol.values.messages import Usage


class Charge(Struct, frozen=True):
    """The tokens and dollars of some model calls. Those of a free model have no cost."""

    usage: Usage = Usage()
    cost_usd: float | None = None
    estimated: bool = False  # some of the cost rests on a guessed price or a guessed count of tokens

    def __add__(self, other: "Charge") -> "Charge":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Charge(self.usage + other.usage, sum(costs) if costs else None, self.estimated or other.estimated)
