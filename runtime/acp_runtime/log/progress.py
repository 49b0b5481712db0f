"""Turning logged events into progress events, for both live updates and replays."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from msgspec.structs import replace

from acp_protocol.values import progress
from acp_protocol.values.messages import Reasoning, Text, text_of
from acp_runtime.base.output import one_line
from acp_runtime.log import events

_MAX_NAMED = 20
_REFUSED = (
    "This request was refused. It has been removed from what the model sees, with all that followed it, so that you "
    "can go on. Reword it, or try another model."
)


def to_progress(event: events.Event, open_turn: str | None) -> Iterator[progress.ProgressEvent]:
    """Yield what a client is told when the event is logged."""
    match event:
        case events.TurnStarted():
            yield progress.Started(event.agent, event.traceparent, run=event.turn)
        case events.Said():
            yield progress.Input(event.content, event.id, run=event.turn)
        case events.CallOpened():
            yield progress.ToolCall(event.call, event.tool, event.arguments, event.view, event.parent, run=event.turn)
        case events.CallRunning():
            yield progress.ToolCallRunning(event.call, run=event.turn)
        case events.CallClosed():
            result = event.outcome == "success", text_of(event.content), event.outcome, event.diffs, event.exit_code
            yield progress.ToolCallFinished(event.call, *result, run=event.turn)
            if event.plan is not None:
                yield progress.PlanUpdated(event.plan, run=event.turn)
        case events.SubagentStarted():
            about = event.subagent, event.provider, event.depth, event.title
            yield progress.SubagentStarted(*about, event.call, event.background, run=event.turn)
        case events.SubagentFinished():
            yield progress.SubagentFinished(event.subagent, event.stop_reason, event.text, run=event.turn)
        case events.GoalChecked():
            if event.verdict.passed:  # or else its call has been shown to fail
                yield progress.Notice(verdict_in_words(event.verdict), run=event.turn)
        case events.Refused():
            yield progress.Notice(_REFUSED, run=event.turn)
        case events.Pruned():
            yield progress.Compaction(event.id, "completed", run=open_turn)
        case events.Compacted():
            yield progress.Compaction(event.id, "completed", event.summary, run=open_turn)
        case events.TurnFinished():
            if event.error:
                yield progress.Error(event.error.message, event.error.reason, run=event.turn)
            yield progress.Finished(event.stop_reason, event.usage, run=event.turn)
        case events.Replying() | events.Replied():
            pass  # its text has already streamed
        case (
            events.Configured()
            | events.Forked()
            | events.Imported()
            | events.Attached()
            | events.Planned()
            | events.Noted()
            | events.Charged()
            | events.Shortened()
            | events.ImagesDropped()
            | events.ApprovalDeferred()
            | events.ApprovalAnswered()
            | events.Granted()
            | events.ScriptStarted()
            | events.Undone()
            | events.Redone()
            | events.FileEvent()
        ):
            pass
        case _:
            assert_never(event)


def verdict_in_words(verdict: progress.GoalResult) -> str:
    words = f"The check {'passed' if verdict.passed else 'failed'}: {one_line(verdict.command)}"
    if files := verdict.changed_checks:
        names = [f"{each.path} ({each.kind})" for each in files[:_MAX_NAMED]]
        more = f", and {len(files) - len(names):,} more" if len(files) > len(names) else ""
        words += f"\nThe work changed tests or the check itself: {', '.join(names)}{more}"
    return words


def numbered(all_progress: Iterable[progress.ProgressEvent], seq: int | None) -> list[progress.ProgressEvent]:
    """Return one stored event's progress, with its `seq` on the last, since a client may resume after only that."""
    listed = list(all_progress)
    if listed and seq is not None:
        listed[-1] = replace(listed[-1], seq=seq)
    return listed


def to_replayed_progress(event: events.Event) -> Iterator[progress.ProgressEvent]:
    """Yield an event's progress for a replay, which includes the text that streamed at the time."""
    if isinstance(event, events.Replying | events.Replied) and event.replaces:
        yield progress.Voided(event.replaces, run=event.turn)
    if isinstance(event, events.Replying):
        if event.thought:
            yield progress.Thought(event.thought, event.id, run=event.turn)
        if event.text:
            yield progress.Token(event.text, event.id, run=event.turn)
    elif isinstance(event, events.Replied):
        thoughts, text = event.already_logged
        for part in event.message.content:
            if isinstance(part, Reasoning):
                if rest := part.text[thoughts:]:
                    yield progress.Thought(rest, event.id, run=event.turn)
                thoughts = max(0, thoughts - len(part.text))
            elif isinstance(part, Text):
                if rest := part.text[text:]:
                    yield progress.Token(rest, event.id, run=event.turn)
                text = max(0, text - len(part.text))
    yield from to_progress(event, None)
