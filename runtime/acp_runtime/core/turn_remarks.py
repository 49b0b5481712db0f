"""Collecting what a turn's result says besides its answer: the calls that were denied, and the notices."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from acp_protocol.values import progress

MAX_REMARKS = 100  # of each kind, in one result


class Remarks(Struct):
    denied: list[str] = []  # the calls' titles
    notices: list[str] = []


class RemarkCollector:
    """Reads the progress of a session and its subagents, whoever runs them. A remark counts for all ancestors too."""

    def __init__(self) -> None:
        self._remarks: defaultdict[str, Remarks] = defaultdict(Remarks)
        self._parents: dict[str, str] = {}  # of the subagents at work
        self._titles: dict[tuple[str, str], str] = {}  # of the open calls, by session and call

    def note(self, session_id: str, event: progress.ProgressEvent) -> None:
        match event:
            case progress.ToolCall(run=str()):  # a host is told the outcome of its own call at once
                self._titles[session_id, event.call] = event.view.title
            case progress.ToolCallFinished():
                title = self._titles.pop((session_id, event.call), None)
                if title is not None and event.outcome == "denied":
                    for remarks in self._up_from(session_id):
                        _add(remarks.denied, title)
            case progress.Notice():
                for remarks in self._up_from(session_id):
                    _add(remarks.notices, event.message)
            case progress.SubagentStarted():
                self._parents[event.subagent] = session_id
            case progress.SubagentFinished():
                self._parents.pop(event.subagent, None)
                self._remarks.pop(event.subagent, None)

    def take(self, session_id: str) -> Remarks:
        """Remove and return what has come since a session's last turn ended."""
        return self._remarks.pop(session_id, None) or Remarks()

    def _up_from(self, session_id: str | None) -> Iterator[Remarks]:
        while session_id:
            yield self._remarks[session_id]
            session_id = self._parents.get(session_id)


def _add(texts: list[str], text: str) -> None:
    if len(texts) < MAX_REMARKS:
        texts.append(text)
