"""Adding up what a stored session has cost."""

from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from acp_protocol.values.base import Value
from acp_runtime.log.events import CostSoFar
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import StoredSession

_CHARGING_EVENTS = "Replied", "Charged", "Compacted", "SubagentFinished"
_TAIL_EVENTS = 8


class _Priced(Value, frozen=True):
    """The part of an event that tells its cost. Decoding no more keeps a long list of sessions quick."""

    type: str
    cost_usd: float | None = None
    cost_estimated: bool = False
    so_far: CostSoFar | None = None


_decoder = msgspec.json.Decoder(_Priced)


async def cost_of(stored: StoredSession, last_seq: int) -> Charge:
    """Return the cost of a session and its subagents, without that of a history that it was forked from."""
    known = await _latest_total(stored, last_seq)
    total = Charge(cost_usd=known.cost_usd, estimated=known.cost_estimated)
    async for event in _read(stored, known.seq):
        if event.type in _CHARGING_EVENTS and event.cost_usd is not None:
            total += Charge(cost_usd=event.cost_usd, estimated=event.cost_estimated)
    return total


async def _latest_total(stored: StoredSession, last_seq: int) -> CostSoFar:
    """Return the total that a recent turn logged, reading ever more of the log's end. Release 0.1.0 logged none."""
    count = _TAIL_EVENTS
    while last_seq - count > stored.inherited:
        if totals := [event.so_far async for event in _read(stored, last_seq - count) if event.so_far]:
            return totals[-1]
        count *= 8
    return CostSoFar(stored.inherited)


async def _read(stored: StoredSession, after: int) -> AsyncIterator[_Priced]:
    while rows := await stored.read(after):
        for row in rows:
            # A damaged session must still be listed, so that it can be deleted.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                yield _decoder.decode(row.body)
        after = rows[-1].seq
