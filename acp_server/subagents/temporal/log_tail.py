"""Reading the logs of a child and its descendants, in an order in which they could have been heard."""

from collections.abc import Awaitable, Callable, Iterator

from acp_protocol.values.messages import Usage
from acp_runtime.log import events, repair
from acp_runtime.log.journal import read_log
from acp_runtime.log.state import State
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.store import Store, StoredSession

Hear = Callable[["LogTail", events.Event], Awaitable[None]]


class LogTail:
    """`hear` gets each event once: from the start of the turn `first` or, without one, of each run that is expected."""

    def __init__(self, store: Store, stored: StoredSession, hear: Hear, first: str | None = None) -> None:
        self.id, self.state = stored.id, State()
        self._store, self._stored, self._hear, self._first = store, stored, hear, first
        self._children: dict[str, LogTail] = {}
        self._expected = True
        self.turn: str | None = None  # the latest that was heard to start

    def places(self) -> dict[str, int]:
        """How far it has read, in each log that may yet grow."""
        return {self.id: self.state.seq} | {k: seq for child in self._at_work() for k, seq in child.places().items()}

    def has_ended(self, turn: str) -> bool:
        return turn in self.state.results and not self.state.has_open_work

    async def read(self) -> None:
        async for _, event in read_log(self._stored, self.state.seq):
            await self._take(event)
            if self._first is None and self.turn and self.has_ended(self.turn):
                self._expected = False  # what follows belongs to a run that its parent's log has yet to announce
                return
        for child in self._at_work():
            await child.read()

    async def _take(self, event: events.Event) -> None:
        lineage = self.state.options.lineage
        if lineage and lineage.parent == self._stored.parent:  # or else it is what a fork inherited
            match event:
                case events.TurnStarted() if self.turn or self._first in (None, event.turn):
                    self.turn = event.turn
                case events.SubagentStarted():
                    await self._expect(event.subagent)
                case events.SubagentFinished():
                    await self._children[event.subagent]._read_to_end()
        self.state.apply(event)
        await self._pass_on(self, event)

    async def _pass_on(self, tail: LogTail, event: events.Event) -> None:
        if self.turn:
            await self._hear(tail, event)

    async def _expect(self, subagent: str) -> None:
        if child := self._children.get(subagent):
            child._expected, child.turn = True, None
        else:
            self._children[subagent] = LogTail(self._store, await self._store.open(subagent), self._pass_on)

    async def _read_to_end(self) -> None:
        if self._expected:
            await self.read()
        if self._expected:  # it died with its worker, and its log is mended only when it is next opened
            for child in self._at_work():
                await child._read_to_end()
            for event in repair.after_crash(self.state):
                await self._pass_on(self, event)
            self._expected = False

    def _at_work(self) -> Iterator[LogTail]:
        return (child for child in self._children.values() if child._expected)


def spending(event: events.Event) -> Charge | None:
    """The tokens and dollars of the model call that the event records."""
    if isinstance(event, events.Replied | events.Charged | events.Compacted):
        return Charge(event.usage or Usage(), event.cost_usd, event.cost_estimated)
    return None
