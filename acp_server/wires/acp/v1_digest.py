"""A subagent's work in a few lines, for a client that cannot show it as a session of its own."""

from collections.abc import Callable
from typing import assert_never

from acp_protocol.acp import updates, v1_updates
from acp_protocol.values import progress
from acp_runtime.base.ids import new_call_id
from acp_server.wires.acp.tool_content import literal, verbatim
from acp_server.wires.acp.view import View

MAX_LINES = 12
MAX_LINE_CHARACTERS = 400
MAX_REPORT_CHARACTERS = 8 * 1024
_CHARACTERS_PER_UPDATE = 120  # each update repeats all the lines, so not every token is worth one


class Digests:
    def __init__(self, send: Callable[[str, object], None]) -> None:
        self._send = send
        self._by_child: dict[tuple[str, bool], _Digest] = {}  # live and in replay

    def open(self, parent: View, child: View) -> None:
        assert child.started
        if parent.parent:
            digest = self._by_child[parent.id, parent.live]
        elif child.is_detached:
            digest = _Digest(f"{child.id}_{child.started.call or new_call_id()}")
            title = f"Subagent in the background: {child.title}"
            self._send(parent.id, v1_updates.ToolCall(digest.call, literal(title), kind="other", status="in_progress"))
        else:
            digest = _Digest(child.started.call or "")
        self._by_child[child.id, child.live] = digest

    def add(self, child: View, event: progress.ProgressEvent) -> None:
        digest = self._by_child[child.id, child.live]
        if digest.add(event, "" if child.parent is child.root else f"{child.title}: "):
            locations = event.view.locations if isinstance(event, progress.ToolCall) else None
            update = updates.ToolCallUpdate(digest.call, content=(verbatim(digest.text),), locations=locations or None)
            self._send(child.root.id, update)

    def close(self, parent: View, child: View, event: progress.SubagentFinished) -> None:
        digest = self._by_child.pop((child.id, child.live))
        if child.is_detached and not parent.parent:
            done = event.stop_reason == "completed"
            report = event.last_assistant_message if done else f"{digest.text}\n[Ended: {event.stop_reason}]"
            content = (verbatim(report.lstrip()[:MAX_REPORT_CHARACTERS]),)
            update = updates.ToolCallUpdate(digest.call, status="completed" if done else "failed", content=content)
            self._send(parent.id, update)


class _Digest:
    """The latest lines of a subagent and its descendants, shown on `call`, a tool call of the root session."""

    def __init__(self, call: str) -> None:
        self.call = call
        self._lines: dict[object, str] = {}
        self._unshown = 0

    @property
    def text(self) -> str:
        return "\n".join(self._lines.values())

    def add(self, event: progress.ProgressEvent, who: str) -> bool:
        """Add an event, and return whether enough has changed to send the digest again. `who` starts the line."""
        match event:
            case progress.Token():
                said = self._lines.get(event.message)
                line = (who if said is None else said) + event.text
                self._set(event.message, line if len(line) <= MAX_LINE_CHARACTERS else _tail(line))
                self._unshown += len(event.text)
                if said is not None and self._unshown < _CHARACTERS_PER_UPDATE:
                    return False
            case progress.ToolCall():
                self._set(event.call, f"… {who}{event.view.title}")
            case progress.ToolCallFinished() if event.call in self._lines:
                self._set(event.call, ("✓" if event.success else "✗") + self._lines[event.call][1:])
            case progress.Notice() | progress.Error():
                self._set(event, f"! {who}{event.message}")
            case (
                progress.Started()
                | progress.Input()
                | progress.Thought()
                | progress.ModelCalled()
                | progress.ToolCallRunning()
                | progress.ToolOutput()
                | progress.ToolCallFinished()
                | progress.JobStarted()
                | progress.JobOutput()
                | progress.JobFinished()
                | progress.SubagentStarted()
                | progress.SubagentFinished()
                | progress.Compaction()
                | progress.PlanUpdated()
                | progress.ContextUsed()
                | progress.Configured()
                | progress.Titled()
                | progress.CommandsChanged()
                | progress.Finished()
                | progress.Voided()
            ):
                return False
            case _:
                assert_never(event)
        self._unshown = 0
        return True

    def _set(self, key: object, line: str) -> None:
        self._lines[key] = line[:MAX_LINE_CHARACTERS]
        if len(self._lines) > MAX_LINES:
            del self._lines[next(iter(self._lines))]


def _tail(line: str) -> str:
    return "…" + line[1 - MAX_LINE_CHARACTERS :]
