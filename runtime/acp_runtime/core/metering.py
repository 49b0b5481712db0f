"""Metering model calls: the budget grants each one beforehand and is told its cost afterwards, however it ends."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from msgspec.structs import replace

from acp_protocol.values.capabilities import AcquireBudget, Completion, RecordUsage
from acp_protocol.values.messages import Part, ToolUse, Usage
from acp_protocol.values.progress import ModelCalled
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.log import events
from acp_runtime.log.history import estimate_tokens
from acp_runtime.ports.model import Listener, ModelError, ModelRequest
from acp_runtime.ports.prices import Charge

SETTLE_SECONDS = 1  # how long work that has already failed or been cancelled waits for the host


class OverBudget(Failure):
    def __init__(self, why: str | None) -> None:
        super().__init__("budget", why or "the budget is used up")


class SilentListener:
    """The listener for a reply that nobody watches being written."""

    def text(self, piece: str) -> None: ...

    def thought(self, piece: str) -> None: ...

    def expect_call(self) -> None: ...

    def call(self, parts: Sequence[Part], use: ToolUse) -> None: ...

    def notice(self, message: str) -> None: ...

    def retrying(self, why: str) -> None: ...

    async def drain(self) -> None: ...


class Permit:
    """One granted call. Its holder logs `charge` with the reply, or calls `discard`."""

    def __init__(self, context: Context, ledger: Ledger, model: str, estimate: int, *, compact: bool) -> None:
        self._context, self._ledger, self._model, self._estimate = context, ledger, model, estimate
        self._prices = context.services.prices
        self.compact = compact  # the budget would like a shorter history
        self.charge = Charge()  # of the reply
        self.usage_estimated = False
        self._unused: list[Charge] = []  # of replies that are not logged

    async def complete(self, request: ModelRequest, listener: Listener) -> Completion:
        """Ask the model, and charge for its reply and for each attempt that it left unfinished."""
        unfinished: list[Usage] = []
        model = self._context.services.models.open(self._model)
        try:
            completion = await model.complete(
                replace(request, root_id=self._context.root_id, on_unfinished=unfinished.append), listener
            )
            with anyio.CancelScope(shield=True):
                await self._prices.learn(self._model)
        except ModelError:
            if unfinished:  # but not after a cancel, which must not wait for the price list to load
                await self._prices.learn(self._model)
            raise
        finally:
            for usage in unfinished:
                self.usage_estimated = True
                guess = replace(usage, input_tokens=usage.input_tokens or self._estimate)
                self._unused.append(self._prices.charge(self._model, guess, guessed=True))
                self._ledger.add(self._unused[-1])
        written = estimate_tokens(completion.message.content)
        self.spend(completion.usage, completion.cost_usd, written, hour_cache=completion.hour_cache_tokens)
        return completion

    def spend(
        self,
        usage: Usage | None,
        cost_usd: float | None,
        estimated_output: int,
        *,
        estimated: bool = False,
        hour_cache: int = 0,
    ) -> None:
        """Charge for a reply, by what was reported of it. Tokens that were not reported are estimated.

        `estimated` says that whoever reported the cost calls it an estimate.
        """
        if usage and usage.total:
            self.charge = self._prices.charge(self._model, usage, cost_usd, hour_cache=hour_cache)
        else:
            self.usage_estimated = True
            guess = Usage(self._estimate, estimated_output)
            self.charge = self._prices.charge(self._model, guess, cost_usd, guessed=True)
        if estimated:
            self.charge = replace(self.charge, estimated=True)
        self._ledger.add(self.charge)

    def discard(self) -> None:
        """Have the reply's charge logged by itself, since the reply will not be."""
        self._unused.append(self.charge)
        self.charge = Charge()

    @property
    def unused(self) -> Charge:
        return sum(self._unused, Charge())


@asynccontextmanager
async def metered(context: Context, ledger: Ledger, model: str, estimate: int) -> AsyncIterator[Permit]:
    """Get a permit for one model call, or raise `OverBudget`, and record its usage when the block ends."""
    budget = ledger.tree.budget
    allowance = await budget.acquire(AcquireBudget(*context.about, model, estimate))
    if not allowance.granted:
        raise OverBudget(allowance.reason)
    permit = Permit(context, ledger, model, estimate, compact=allowance.compact)

    began = anyio.current_time()

    async def settle(error: str | None = None) -> None:
        unused = permit.unused
        total = permit.charge + unused
        if error or total.usage.total:  # or else the permit went unused
            seconds, run = anyio.current_time() - began, context.state.run
            context.feed.emit(ModelCalled(model, seconds, total.usage, error, permit.usage_estimated, run=run))
        if unused.usage.total:
            with suppress(Failure):  # the budget must be told even if the store has failed
                await context.journal.record(events.Charged(unused.usage, unused.cost_usd, unused.estimated))
            if unused.cost_usd:
                context.feed.emit_all(context.context_used())
        await budget.record(
            RecordUsage(*context.about, allowance.permit, model, total.usage, total.cost_usd, total.estimated)
        )

    try:
        yield permit
    except BaseException as error:
        why = (
            error.reason if isinstance(error, Failure) else "internal" if isinstance(error, Exception) else "cancelled"
        )
        with anyio.move_on_after(SETTLE_SECONDS, shield=True), suppress(Failure):
            await settle(why)
        raise
    await settle()
