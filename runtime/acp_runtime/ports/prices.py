"""What model calls cost."""

from typing import Protocol

from msgspec import Struct

from acp_protocol.values.messages import Usage


class Charge(Struct, frozen=True):
    """The tokens and dollars of some model calls. Those of a free model have no cost."""

    usage: Usage = Usage()
    cost_usd: float | None = None
    estimated: bool = False  # some of the cost rests on a guessed price or a guessed count of tokens

    def __add__(self, other: Charge) -> Charge:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Charge(self.usage + other.usage, sum(costs) if costs else None, self.estimated or other.estimated)


class Prices(Protocol):
    def context_window(self, model: str) -> int | None:
        """Return the model's window in tokens, if it is known."""

    def price_step(self, model: str) -> int | None:
        """Return the size of request at which a model's input gets dearer, if it is worth staying below."""

    async def learn(self, model: str) -> None:
        """Load what is published about a model, unless that is known already."""

    def charge(
        self, model: str, usage: Usage, reported: float | None = None, *, guessed: bool = False, hour_cache: int = 0
    ) -> Charge:
        """Price a call. `reported` is the provider's own figure; `guessed` says that the tokens are our estimate.

        `hour_cache` is how many of the cache writes were to Anthropic's one-hour cache.
        """
