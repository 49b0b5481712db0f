"""A session's spans, with those of all its subagents in their places."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from acp_protocol.values.messages import Text, text_of
from acp_runtime.log import events
from acp_runtime.log.inbox import waiting_in
from acp_runtime.log.journal import read_log
from acp_runtime.ports.store import Store, StoredSession, UnknownSession
from acp_server.trace.fold import Delegation, Fold, Span

MAX_WHOLE_OUTPUT_BYTES = 64 * 2**20  # in one trace; later results stay cut, as the model saw them

_SHORTENED = re.compile(r'^\[(?:Cut|Folded) from \d+ bytes\. [^\n]*?id="(\w+)"', re.MULTILINE)


class Trace(Struct, frozen=True):
    root: Span
    cwd: str

    @property
    def worked(self) -> list[tuple[int, int]]:
        """The intervals in which anything ran, which leaves out the user's pauses."""
        stretches: list[tuple[int, int]] = []
        for start, end in sorted((span.start, span.end) for span in self.root.children):
            if stretches and start <= stretches[-1][1]:
                stretches[-1] = stretches[-1][0], max(end, stretches[-1][1])
            else:
                stretches.append((start, end))
        return stretches


class _WholeOutput:
    """Puts the stored text of long results back in place of the part that the model saw, up to a limit."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._restored: set[str] = set()  # a later result that names one of these only quotes it

    async def restore(self, stored: StoredSession, event: events.CallClosed) -> events.CallClosed:
        first = event.content[0] if event.content else None
        if self._room <= 0 or not isinstance(first, Text):
            return event
        for name in _SHORTENED.findall(first.text):
            if name not in self._restored and (whole := await stored.artifact(name)):
                self._restored.add(name)
                self._room -= len(whole)
                text, (_, mark, rest) = whole.decode(errors="replace"), first.text.partition("\n[A hook says: ")
                hooks_said = "" if mark in text else mark + rest
                return replace(event, content=(Text(text + hooks_said), *event.content[1:]))
        return event


async def read_trace(store: Store, session_id: str, *, whole_output: bool = False) -> Trace:
    """Read a session's trace. Nothing is written, so the session may be running in another process."""
    fold = await _read(store, session_id, _WholeOutput(MAX_WHOLE_OUTPUT_BYTES if whole_output else 0))
    root = fold.root
    root.title = fold.options.title or next((span.title for span in root.children), "")
    root.add_up()
    return Trace(root, fold.options.cwd)


def walk(span: Span, depth: int = 0) -> Iterator[tuple[Span, int]]:
    """Yield a span's descendants in order, each with its depth."""
    for child in span.children:
        yield child, depth
        if child.children:
            yield from walk(child, depth + 1)


async def _read(store: Store, session_id: str, output: _WholeOutput) -> Fold:
    stored = await store.open(session_id)
    fold = Fold(session_id, own_only=stored.parent is not None)
    async for row, event in read_log(stored, stored.inherited if stored.parent else 0):
        fold.apply(row.at, await output.restore(stored, event) if isinstance(event, events.CallClosed) else event)
    for item in await waiting_in(stored):  # a job may have failed since the last step
        if item.kind == "note":
            fold.mark_failed_job(events.Noted(text_of(item.content)))
    runs: dict[str, list[Delegation]] = defaultdict(list)
    for delegation in fold.delegations:
        runs[delegation.started.subagent].append(delegation)
    for subagent, delegations in runs.items():
        try:
            child = await _read(store, subagent, output)
        except UnknownSession:  # it is being deleted
            continue
        _attach_to_runs(child.root.children, [run.span for run in delegations])
    return fold


def _attach_to_runs(work: list[Span], runs: list[Span]) -> None:
    """Put each of a child's turns below the run in which it began. A lone turn needs no line of its own."""
    starts = [run.start for run in runs]
    for span in work:
        runs[max(bisect_right(starts, span.start) - 1, 0)].children.append(span)
    for run in runs:
        if len(run.children) == 1 and (turn := run.children[0]).kind == "turn":
            run.children, run.usage, run.end = turn.children, turn.usage, turn.end
            run.sources[1:1] = turn.sources
