"""Progress as ACP updates: the part that both versions share. Live events and replays take the same path."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import assert_never

import anyio
from msgspec.structs import astuple

from acp_protocol.acp import common, updates
from acp_protocol.peer import Peer
from acp_protocol.values import progress
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.messages import Text, Usage
from acp_runtime import Runtime, Session
from acp_server.wires.acp.tool_content import aside, with_editor_paths
from acp_server.wires.acp.view import STOP_REASONS, Call, View
from acp_server.wires.inputs import as_typed

CURSOR_PREFIX = "after_"  # and then the id of a turn


class Renderer(ABC):
    """Turns progress into `session/update`. `opened` finds an open root session, and `options_of` lists its options."""

    shows_children = True
    shows_cursors = True
    shows_token_usage = True

    def __init__(
        self,
        peer: Peer,
        opened: Callable[[str], Session | None],
        options_of: Callable[[Session], tuple[common.Select, ...]],
    ) -> None:
        self._peer, self._opened, self._options_of = peer, opened, options_of
        self._views: dict[str, View] = {}
        self._replays: dict[str, anyio.Event] = {}  # by root session; each is set when its replay has ended
        self.on_error: Callable[[progress.Error], None] = lambda _: None
        self.on_commands_changed: Callable[[Session], None] = lambda _: None
        self.drain = peer.drain

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.Error):
            self.on_error(event)
        if view := self.view(session_id):
            self._render(self._views, view, event)

    def view(self, session_id: str) -> View | None:
        """Return a session's view, or None for a child that is not running, which the client may not know of."""
        if session_id not in self._views and (session := self._opened(session_id)):
            self._views[session_id] = _root_view(session)
        return self._views.get(session_id)

    def forget(self, session_id: str) -> None:
        self._views.pop(session_id, None)

    async def reopen(self, runtime: Runtime, session: Session, cwd: str, *, with_history: bool) -> None:
        """Send a session's history, if it is wanted, and then its present state. Live updates wait meanwhile.

        `cwd` is the session's directory as this client names it.
        """
        root = self._views.setdefault(session.id, _root_view(session))
        root.works_elsewhere = session.is_working_elsewhere
        for each in (root, *root.descendants()):
            each.cwd, each.is_linked = cwd, cwd != session.resolved_cwd
        if not with_history:
            self._send_state(session, root, {}, replayed=False)
            return
        self._replays[root.id] = anyio.Event()
        async with runtime.following(session.id, children=self.shows_children) as past:
            try:
                self._send_state(session, root, await self._replay(root, past), replayed=True)
            finally:
                self._replays.pop(root.id).set()

    def _send_state(self, session: Session, root: View, past_children: dict[str, View], *, replayed: bool) -> None:
        children = past_children | {view.id: view for view in root.descendants() if self.shows_children}
        self._send_current_state(root, list(children.values()), replayed=replayed)
        if session.title:
            self.send(session.id, updates.SessionInfoUpdate(session.title))
        for used in session.context_used():
            self._render(self._views, root, used)

    @asynccontextmanager
    async def asking(self, session_id: str) -> AsyncIterator[View]:
        """Mark a session as waiting for its user during the block."""
        while replay := self._replay_of(session_id):
            await replay.wait()
        view = self.view(session_id) or View(session_id, "")
        self._count_question(view, 1)
        try:
            yield view
        finally:
            self._count_question(view, -1)

    def send(self, session_id: str, update: object) -> None:
        self._peer.notify(common.SESSION_UPDATE, common.SessionNotification(session_id, update))

    def address(self, view: View, call: str | None) -> tuple[str, str]:
        """Return the session in which to ask about a call, and a prefix that names the asker if that is another."""
        return view.id, ""

    @abstractmethod
    async def ask_permission(
        self, view: View, request: RequestApproval, options: tuple[common.PermissionOption, ...]
    ) -> common.PermissionAnswer: ...

    @abstractmethod
    def _render_for_version(self, view: View, event: progress.ProgressEvent) -> None:
        """Render an event that differs between the versions. `view.calls` holds the call that it is about.

        Of a reply or a thought, this gets only the first piece, before that is sent.
        """

    def _replay_of(self, session_id: str) -> anyio.Event | None:
        """Return the end of a replay that may hold back a session's events. A child that is new has no view yet."""
        view = self.view(session_id)
        return self._replays.get(view.root.id) if view else next(iter(self._replays.values()), None)

    async def _replay(self, root: View, past: AsyncIterator[tuple[str, progress.ProgressEvent]]) -> dict[str, View]:
        """Render the history, and return the children that were announced, each after its parent."""
        views = {root.id: View(root.id, root.cwd, root.is_linked, live=False)}
        async for session_id, event in past:
            if session_id in views:
                self._render(views, views[session_id], event)
                await self._peer.drain()
        if root.works_elsewhere:  # the rest of that turn follows
            root.working = True
            root.calls |= views[root.id].calls
        return {view.id: view for view in views.values() if view.parent and self.shows_children}

    def _send_current_state(self, root: View, children: list[View], *, replayed: bool) -> None:
        for child in children:
            self._announce(child)
            self._report_state(child)

    def _render(self, views: dict[str, View], view: View, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.SubagentStarted):
            child = View(event.subagent, view.cwd, view.is_linked, view.live, view, event)
            views[child.id] = view.children[child.id] = child
            self._child_started(view, child)
        elif isinstance(event, progress.SubagentFinished):
            if finished := view.children.pop(event.subagent, None):
                self._child_finished(view, finished, event)
                if view.live:
                    del views[finished.id]
        else:
            self._render_event(view, with_editor_paths(event, view.cwd) if view.is_linked else event)

    def _render_event(self, view: View, event: progress.ProgressEvent) -> None:
        match event:
            case progress.Token() | progress.Thought():
                self._render_text(view, event)
            case progress.Started():
                self._start_work(view)
            case progress.Input() if view.parent:
                self.send(
                    view.id, updates.SessionMessage(event.message, view.parent.id, view.id, as_typed(event.content))
                )
            case progress.ToolCall():
                view.calls[event.call] = Call(event)
                view.anchor = {"type": "tool_call", "toolCallId": event.call, "position": "after"}
                self._render_for_version(view, event)
            case progress.ToolCallRunning() | progress.ToolOutput() | progress.ToolCallFinished():
                if event.call in view.calls:
                    self._render_for_version(view, event)
                if isinstance(event, progress.ToolCallFinished):
                    view.calls.pop(event.call, None)
            case progress.PlanUpdated():
                self._plan(view, tuple(updates.PlanEntry(step.content, "medium", step.status) for step in event.steps))
            case progress.ContextUsed():
                self.send(view.id, updates.UsageUpdate(event.used, event.size, _cost(event), tokens_used(event.usage)))
            case progress.ModelCalled():
                if self.shows_token_usage and not event.usage_estimated and (used := tokens_used(event.usage)):
                    self.send(view.id, updates.TokenUsage(used, event.model.partition("/")[2] or None))
            case progress.CommandsChanged():
                if session := self._opened(view.id):
                    self.on_commands_changed(session)
            case progress.Titled():
                self.send(view.id, updates.SessionInfoUpdate(event.title))
            case progress.Configured():
                if session := self._opened(view.id):
                    self.send(view.id, updates.ConfigOptionUpdate(self._options_of(session)))
                    self._render_for_version(view, event)
            case progress.Compaction():
                self._compaction(view, event)
            case progress.Notice():
                self._notice(view, event.message, interrupts_reply=view.reply_was_voided)
            case progress.Error():
                view.error = event
            case progress.Finished():
                self._finish_turn(view, event)
            case progress.Input() | progress.JobStarted() | progress.JobOutput() | progress.JobFinished():
                self._render_for_version(view, event)
            case progress.Voided() | progress.SubagentStarted() | progress.SubagentFinished():
                pass
            case _:
                assert_never(event)
        view.reply_was_voided = isinstance(event, progress.Voided) and event.message in view.messages

    def _render_text(self, view: View, event: progress.Token | progress.Thought) -> None:
        is_reply = isinstance(event, progress.Token)
        kind = updates.AgentMessageChunk if is_reply else updates.AgentThoughtChunk
        if (message := message_id(event)) not in view.messages:
            view.messages.add(message)
            self._render_for_version(view, event)
            if is_reply:
                view.anchor = {"type": "agent_message", "messageId": message, "position": "after"}
        self._stream(view, message, event.text, lambda text: kind(Text(text), message))

    def _stream(self, view: View, key: str, piece: str, update: Callable[[str], object]) -> None:
        self._peer.notify_text(
            common.SESSION_UPDATE, key, piece, lambda text: common.SessionNotification(view.id, update(text))
        )

    def _plan(self, view: View, entries: tuple[updates.PlanEntry, ...]) -> None:
        self.send(view.id, updates.PlanUpdate(updates.PlanItems("plan", entries)))

    def _compaction(self, view: View, event: progress.Compaction) -> None:
        summary = (Text(event.summary),) if event.summary else None
        self.send(view.id, updates.CompactionUpdate(event.id, event.status, summary))

    def _notice(self, view: View, message: str, *, interrupts_reply: bool = False) -> None:
        self.send(view.id, updates.Notice("warning", message))

    def _finish_turn(self, view: View, event: progress.Finished) -> None:
        if view.live and view.error and event.stop_reason != "error":
            self._notice(view, f"Stopped: {view.error.message}")
        if self.shows_cursors and view.anchor and event.run and not view.parent:
            self.send(view.id, updates.CursorUpdate(CURSOR_PREFIX + event.run, view.anchor, {"fork": {}}))
        if not view.live and view.error and not view.parent:  # at the time, the prompt's response said so
            failure = aside(f"This turn failed: {view.error.message}")
            self._render_text(view, progress.Token(f"\n\n{failure}", f"{event.run}_failure"))
        self._end_work(view, event.stop_reason)

    def _child_started(self, parent: View, child: View) -> None:
        self._announce(child)
        if child.started and (call := parent.calls.get(child.started.call or "")):
            self._embed(parent, call, updates.ToolSession(child.id))
        self._start_work(child)

    def _child_finished(self, parent: View, child: View, event: progress.SubagentFinished) -> None:
        self._end_work(child, event.stop_reason)  # it may have ended before its turn began

    def _announce(self, child: View) -> None:
        assert child.parent
        self.send(child.parent.id, updates.SubagentUpdate(child.id, child.title, {"cancel": {}}))

    def _embed(self, view: View, call: Call, embedded: updates.ToolTerminal | updates.ToolSession) -> None:
        call.embeds += (embedded,)
        self.send(view.id, updates.ToolCallUpdate(call.opened.call, content=call.embeds))

    def _start_work(self, view: View) -> None:
        if not view.working:
            view.working, view.works_elsewhere = True, False
            view.error, view.anchor, view.messages = None, None, set()
            self._state_changed(view)

    def _end_work(self, view: View, stop_reason: str) -> None:
        if view.working:
            view.working, view.works_elsewhere, view.stop_reason = False, False, STOP_REASONS[stop_reason]
            self._state_changed(view)

    def _count_question(self, view: View, change: int) -> None:
        before = view.state
        view.questions += change
        if view.state != before:
            self._state_changed(view)

    def _state_changed(self, view: View) -> None:
        if view.live and view.root.id not in self._replays:  # a replay ends with the state as it is by then
            self._report_state(view)

    def _report_state(self, view: View) -> None:
        if view.parent and self.shows_children:
            self.send(view.parent.id, updates.SubagentUpdate(view.id, state=view.state))


def _root_view(session: Session) -> View:
    return View(session.id, session.options.cwd, session.options.cwd != session.resolved_cwd)


def message_id(event: progress.Token | progress.Thought) -> str:
    """Return the id of a piece's message. In ACP, a reply and the thought before it are two messages."""
    return event.message if isinstance(event, progress.Token) else f"{event.message}_thought"


def tokens_used(usage: Usage) -> updates.TokensUsed | None:
    return updates.TokensUsed(usage.total, *astuple(usage)) if usage.total else None


def _cost(event: progress.ContextUsed) -> updates.Cost | None:
    if event.cost_usd is None:
        return None
    return updates.Cost(event.cost_usd, "USD", meta={"costEstimated": True} if event.cost_estimated else None)
