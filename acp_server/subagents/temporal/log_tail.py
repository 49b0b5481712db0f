"""Reading the logs of a child and its descendants, in an order in which a live client could have received them."""

from collections.abc import Awaitable, Callable, Iterator

from acp_protocol.values.messages import Usage
from acp_runtime.log import events, repair
from acp_runtime.log.journal import read_log
from acp_runtime.log.state import State
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import Store, StoredSession

type OnEvent = Callable[[LogTail, events.Event], Awaitable[None]]


class LogTail:
    """Passes each event of a session and its subagents to `on_event`, once.

    It begins at the start of the turn `first` or, without one, of each run that the parent's log announces.
    """

    def __init__(self, store: Store, stored: StoredSession, on_event: OnEvent, first: str | None = None) -> None:
        self.id, self.state = stored.id, State()
        self._store, self._stored, self._on_event, self._first = store, stored, on_event, first
        self._children: dict[str, LogTail] = {}
        self._expected = True
        self.turn: str | None = None  # the latest turn that has started

    def positions(self) -> dict[str, int]:
        """Return the last event read in each log that may still grow, by session."""
        return {self.id: self.state.seq} | {
            k: seq for child in self._active_children() for k, seq in child.positions().items()
        }

    def has_ended(self, turn: str) -> bool:
        return turn in self.state.results and not self.state.has_open_work

    async def read(self) -> None:
        async for _, event in read_log(self._stored, self.state.seq):
            await self._apply(event)
            if self._first is None and self.turn and self.has_ended(self.turn):
                self._expected = False  # what follows belongs to a run that its parent's log has yet to announce
                return
        for child in self._active_children():
            await child.read()

    async def _apply(self, event: events.Event) -> None:
        lineage = self.state.options.lineage
        if lineage and lineage.parent == self._stored.parent:  # otherwise a fork inherited the event
            await self._track(event)
        self.state.apply(event)
        await self._forward(self, event)

    async def _track(self, event: events.Event) -> None:
        if isinstance(event, events.TurnStarted) and (self.turn or self._first in (None, event.turn)):
            self.turn = event.turn
        elif isinstance(event, events.SubagentStarted):
            await self._expect(event.subagent)
        elif isinstance(event, events.SubagentFinished):
            await self._children[event.subagent]._read_to_end()

    async def _forward(self, tail: LogTail, event: events.Event) -> None:
        if self.turn:
            await self._on_event(tail, event)

    async def _expect(self, subagent: str) -> None:
        if child := self._children.get(subagent):
            child._expected, child.turn = True, None
        else:
            self._children[subagent] = LogTail(self._store, await self._store.open(subagent), self._forward)

    async def _read_to_end(self) -> None:
        if self._expected:
            await self.read()
        if self._expected:  # it died with its worker, and its log is repaired only when it is next opened
            for child in self._active_children():
                await child._read_to_end()
            for event in repair.after_crash(self.state):
                await self._forward(self, event)
            self._expected = False

    def _active_children(self) -> Iterator[LogTail]:
        return (child for child in self._children.values() if child._expected)


def spending(event: events.Event) -> Charge | None:
    """Return the tokens and cost of the model call that an event records, if it records one."""
    if isinstance(event, events.Replied | events.Charged | events.Compacted):
        return Charge(event.usage or Usage(), event.cost_usd, event.cost_estimated)
    return None
