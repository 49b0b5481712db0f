"""The live events of a session and its subagents, kept back while their history is told."""

import anyio

from acp_protocol.values import progress

MAX_HELD = 1000  # beyond this, the work waits


class ReplayBuffer:
    """Work goes on meanwhile, so the log may come to hold an event that is also kept here. It is told only once."""

    def __init__(self) -> None:
        self.events: list[tuple[str, progress.ProgressEvent]] = []
        self.released = anyio.Event()
        self._told_whole: set[str] = set()

    def leaves_to_replay(self, session_id: str, event: progress.ProgressEvent) -> bool:
        if isinstance(event, progress.Token | progress.Thought):
            self._told_whole.add(event.message)
            return True
        return (session_id, event) not in self.events

    def was_replayed(self, event: progress.ProgressEvent) -> bool:
        return isinstance(event, progress.Token | progress.Thought) and event.message in self._told_whole

    def untold(self) -> list[tuple[str, progress.ProgressEvent]]:
        return [(session_id, event) for session_id, event in self.events if not self.was_replayed(event)]
