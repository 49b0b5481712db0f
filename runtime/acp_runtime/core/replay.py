"""A stored session told again, as a client that had been there would have heard it."""

from collections.abc import AsyncIterator, Iterator

from acp_protocol.values import progress
from acp_runtime.log import events, repair
from acp_runtime.log.journal import Journal, read_log
from acp_runtime.log.progress import to_progress, to_replayed_progress
from acp_runtime.log.state import State
from acp_runtime.ports.store import Store

Told = tuple[str, progress.ProgressEvent]  # with the id of its session


async def replay(store: Store, journal: Journal, *, children: bool) -> AsyncIterator[Told]:
    """With `children`, each subagent's events follow its `SubagentStarted`, under its own id."""
    state, end = journal.state, journal.state.seq
    own_only = state.options.lineage is not None  # what a forked child inherited was told in its parent
    open_calls: dict[str, str | None] = {}
    told_of: set[str] = set()
    skipping = False
    async for row, event in read_log(journal.stored, state.start if own_only else 0):
        if row.seq > end:
            break
        if isinstance(event, events.TurnStarted):
            skipping = event.turn in state.undone
        inherited_child = isinstance(event, events.SubagentStarted | events.SubagentFinished) and row.seq < state.start
        if not (skipping or inherited_child):
            for told in _retell(event, open_calls):
                yield journal.id, told
            if children and isinstance(event, events.SubagentStarted) and event.subagent not in told_of:
                told_of.add(event.subagent)
                stored = await store.open(event.subagent)
                child = Journal(stored, journal.sink, State(skipped=stored.inherited))
                await child.refresh()
                async for each in replay(store, child, children=True):
                    yield each
        if isinstance(event, events.TurnFinished | events.Forked):
            skipping = False


def _retell(event: events.Event, open_calls: dict[str, str | None]) -> Iterator[progress.ProgressEvent]:
    match event:
        case events.CallOpened():
            open_calls[event.call] = event.turn
        case events.CallClosed():
            open_calls.pop(event.call, None)
        case events.Forked():  # the step that was under way is no part of the fork
            while open_calls:
                call, turn = open_calls.popitem()
                yield from to_progress(repair.abandon(turn, call, "cancelled", running=False), None)
    yield from to_replayed_progress(event)
