"""Adding up what a stored session has cost."""

import msgspec

from acp_protocol.values.base import Value
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import StoredSession

_CHARGING_EVENTS = "Replied", "Charged", "Compacted", "SubagentFinished"


class _Priced(Value, frozen=True):
    """The part of an event that tells its cost. Decoding no more keeps a long list of sessions quick."""

    type: str
    cost_usd: float | None = None
    cost_estimated: bool = False


_decoder = msgspec.json.Decoder(_Priced)


async def cost_of(stored: StoredSession) -> Charge:
    """Return the cost of a session and its subagents, without that of a history that it was forked from."""
    total, after = Charge(), stored.inherited
    while rows := await stored.read(after):
        for row in rows:
            try:
                event = _decoder.decode(row.body)
            except msgspec.DecodeError, UnicodeDecodeError:
                continue  # a damaged session must still be listed, so that it can be deleted
            if event.type in _CHARGING_EVENTS and event.cost_usd is not None:
                total += Charge(cost_usd=event.cost_usd, estimated=event.cost_estimated)
        after = rows[-1].seq
    return total
