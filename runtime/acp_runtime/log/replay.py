"""Replaying a stored session as the progress that a client would have received, had it been there."""

from collections.abc import AsyncIterator, Iterator, Mapping

from acp_protocol.values.progress import ProgressEvent
from acp_runtime.log import events, repair
from acp_runtime.log.journal import Journal, read_log
from acp_runtime.log.progress import numbered, to_progress, to_replayed_progress
from acp_runtime.log.state import State
from acp_runtime.ports.store import Store, StoredSession

Addressed = tuple[str, ProgressEvent]  # with the id of its session


async def replay(
    store: Store, stored: StoredSession, state: State, after: int, ends: Mapping[str, int], *, children: bool
) -> AsyncIterator[Addressed]:
    """Yield a session's progress after the event `after`, without its undone turns.

    `ends` has the last event to replay for each session that is at work. With `children`, each subagent's events follow
    its `SubagentStarted`, under its own id.
    """
    if state.options.lineage:  # what a forked child inherited was replayed in its parent
        after = max(after, state.start)
    last = state.seq
    open_calls: dict[str, str | None] = {}
    replayed_children: set[str] = set()
    skipping = False
    async for row, event in read_log(stored, after):
        if row.seq > ends.get(stored.id, last):
            break
        if isinstance(event, events.TurnStarted):
            skipping = event.turn in state.undone
        inherited_child = isinstance(event, events.SubagentStarted | events.SubagentFinished) and row.seq < state.start
        if not (skipping or inherited_child):
            for each in numbered(_progress_of(event, open_calls), row.seq):
                yield stored.id, each
            if children and isinstance(event, events.SubagentStarted) and event.subagent not in replayed_children:
                replayed_children.add(event.subagent)
                child = await store.open(event.subagent)
                journal = Journal(child, state=State(skipped=child.inherited))
                await journal.refresh()
                async for addressed in replay(store, child, journal.state, 0, ends, children=True):
                    yield addressed
        if isinstance(event, events.TurnFinished | events.Forked):
            skipping = False


def _progress_of(event: events.Event, open_calls: dict[str, str | None]) -> Iterator[ProgressEvent]:
    """Yield an event's progress. At a fork, close the calls of the step that was under way, which is no part of it."""
    if isinstance(event, events.CallOpened):
        open_calls[event.call] = event.turn
    elif isinstance(event, events.CallClosed):
        open_calls.pop(event.call, None)
    elif isinstance(event, events.Forked):
        while open_calls:
            call, turn = open_calls.popitem()
            yield from to_progress(repair.abandon(turn, call, "cancelled", running=False), None)
    yield from to_replayed_progress(event)
