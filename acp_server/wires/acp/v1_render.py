"""Progress as ACP v1 updates, each in the best form that the client has said it understands."""

from collections.abc import Callable
from functools import cached_property
from typing import assert_never

from msgspec.structs import replace

from acp_protocol.acp import common, updates, v1, v1_updates
from acp_protocol.peer import Peer
from acp_protocol.values import progress
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.messages import Text
from acp_protocol.values.tools import OUTSIDE_SANDBOX, Diff
from acp_runtime import Session
from acp_runtime.base.advice import without_advice
from acp_runtime.base.ids import new_id
from acp_runtime.base.terminal import render
from acp_server.wires.acp.renderer import Renderer
from acp_server.wires.acp.tool_content import aside, call_fields, reason_of, result_content, verbatim
from acp_server.wires.acp.v1_terminals import CAPABILITY, ShownTerminals
from acp_server.wires.acp.view import Call, View
from acp_server.wires.inputs import as_typed
lazy from acp_server.wires.acp.v1_digest import Digests

LIVE_OUTPUT_CHARACTERS = 8 * 1024


class V1Renderer(Renderer):
    def __init__(
        self,
        peer: Peer,
        opened: Callable[[str], Session | None],
        options_of: Callable[[Session], tuple[common.Select, ...]],
        client: v1.ClientCapabilities,
    ) -> None:
        super().__init__(peer, opened, options_of)
        self._client = client
        self._session_capabilities = client.session or v1.ClientSessionCapabilities()
        self.shows_children = client.subagents is not None
        self.shows_cursors = self._session_capabilities.cursors is not None
        self.shows_token_usage = self._session_capabilities.token_usage is not None
        self.terminals = ShownTerminals(peer) if client.extra(CAPABILITY) else None

    def address(self, view: View, call: str | None) -> tuple[str, str]:
        """Ask in the root session for a hidden child. Its call is copied there, so that the user sees how it ends."""
        if not self._is_hidden(view):
            return view.id, ""
        who = f"Subagent “{view.title}”: "
        if call in view.calls and call not in view.root.calls:
            opened = view.calls[call].opened
            view.root.calls[call] = Call(opened)
            self._render_for_version(
                view.root, replace(opened, view=replace(opened.view, title=who + opened.view.title))
            )
        return view.root.id, who

    async def ask_permission(
        self, view: View, request: RequestApproval, options: tuple[common.PermissionOption, ...]
    ) -> common.PermissionAnswer:
        session_id, who = self.address(view, request.call)
        warning = OUTSIDE_SANDBOX if request.view.title.startswith(OUTSIDE_SANDBOX) else ""  # it stays first
        title = warning + who + request.view.title.removeprefix(warning)
        # This version has no field for the reason, and without a diff nothing else says why the user is asked.
        content = _diffs(request.diffs) or ((updates.ToolContent(Text(why)),) if (why := reason_of(request)) else ())
        call = updates.ToolCallFields(*call_fields(replace(request, view=replace(request.view, title=title)), content))
        return await self._peer.request(v1.REQUEST_PERMISSION, v1.RequestPermission(session_id, call, options))

    def embed_terminal(self, session_id: str, call: str, terminal: str) -> None:
        if view := self.view(session_id):
            view = view.root if self._is_hidden(view) else view
            if call in view.calls:
                self._embed(view, view.calls[call], updates.ToolTerminal(terminal))

    @cached_property
    def _digests(self) -> Digests:
        return Digests(self.send)

    def _is_hidden(self, view: View) -> bool:
        return view.parent is not None and not self.shows_children

    def _render_event(self, view: View, event: progress.ProgressEvent) -> None:
        if not self._is_hidden(view):
            super()._render_event(view, event)
            return
        if isinstance(event, progress.ToolCall):
            view.calls[event.call] = Call(event)
        elif isinstance(event, progress.ToolCallRunning | progress.ToolOutput | progress.ToolCallFinished):
            super()._render_event(view.root, event)  # the root knows the call only if the user was asked about it
            if isinstance(event, progress.ToolCallFinished):
                view.calls.pop(event.call, None)
        elif isinstance(event, progress.ModelCalled):
            super()._render_event(view.root, event)
        self._digests.add(view, event)

    def _child_started(self, parent: View, child: View) -> None:
        if self.shows_children:
            super()._child_started(parent, child)
        else:
            self._digests.open(parent, child)

    def _child_finished(self, parent: View, child: View, event: progress.SubagentFinished) -> None:
        if self.shows_children:
            super()._child_finished(parent, child, event)
        else:
            self._digests.close(parent, child, event)

    def _render_for_version(self, view: View, event: progress.ProgressEvent) -> None:
        if self.terminals and self.terminals.render(view, event):
            return
        match event:
            case progress.Input() if not view.live:  # a live client has the user's words already
                for block in as_typed(event.content):
                    self.send(view.id, v1_updates.UserMessageChunk(block, event.message))
            case progress.ToolCall():
                self.send(view.id, v1_updates.ToolCall(*call_fields(event)))
            case progress.ToolCallRunning():
                self.send(view.id, updates.ToolCallUpdate(event.call, status="in_progress"))
            case progress.ToolOutput() if not (call := view.calls[event.call]).embeds:
                self._stream(view, event.call, event.text, lambda text: _latest_output(call, text))
            case progress.ToolCallFinished():
                self.send(view.id, _final_update(view.calls[event.call], event))
            case progress.Configured():
                self.send(view.id, v1_updates.CurrentModeUpdate(event.mode))
            case (
                progress.Started()
                | progress.Input()
                | progress.Token()
                | progress.Thought()
                | progress.ModelCalled()
                | progress.ToolOutput()
                | progress.JobStarted()
                | progress.JobOutput()
                | progress.JobFinished()
                | progress.SubagentStarted()
                | progress.SubagentFinished()
                | progress.Compaction()
                | progress.PlanUpdated()
                | progress.ContextUsed()
                | progress.Titled()
                | progress.CommandsChanged()
                | progress.Notice()
                | progress.Error()
                | progress.Finished()
                | progress.Voided()
            ):
                pass
            case _:
                assert_never(event)

    def _plan(self, view: View, entries: tuple[updates.PlanEntry, ...]) -> None:
        if self._client.plan is None:
            self.send(view.id, v1_updates.Plan(entries))
        else:
            super()._plan(view, entries)

    def _compaction(self, view: View, event: progress.Compaction) -> None:
        if self._session_capabilities.compaction is not None:
            super()._compaction(view, event)
        elif view.live and event.run and event.status == "in_progress":
            self._notice(view, "Compacting the conversation to make room.")

    def _notice(self, view: View, message: str, *, interrupts_reply: bool = False) -> None:
        if self._session_capabilities.notices is not None:
            super()._notice(view, message)
        elif interrupts_reply:  # editors fold thoughts away, and the user must see why the reply starts again
            self.send(view.id, updates.AgentMessageChunk(Text(f"\n\n{aside(message)}\n\n"), new_id("notice")))
        else:  # a thought is not part of the answer
            self.send(view.id, updates.AgentThoughtChunk(Text(f"\n{message}\n"), new_id("notice")))


def _latest_output(call: Call, text: str) -> updates.ToolCallUpdate:
    """Return an update with the tail of a call's output, since each update replaces the content before it."""
    call.output = (call.output + text)[-LIVE_OUTPUT_CHARACTERS:]
    return updates.ToolCallUpdate(call.opened.call, content=(verbatim(render(call.output)),))


def _final_update(call: Call, event: progress.ToolCallFinished) -> updates.ToolCallUpdate:
    update = updates.ToolCallUpdate(event.call, status="completed" if event.success else "failed")
    if not call.has_terminal:
        return replace(update, content=result_content(call, event, _diffs(event.diffs)))
    # The editor's terminal has been released and may not be named again. It stays unless other content replaces it.
    output = without_advice(event.output)
    content = (verbatim(output),) if event.exit_code is None else None
    return replace(update, content=content, raw_output=output)  # some clients run terminals that they never show


def _diffs(diffs: tuple[Diff, ...]) -> tuple[v1_updates.ToolDiff, ...]:
    return tuple(v1_updates.ToolDiff(diff.path, diff.new_text, diff.old_text) for diff in diffs)
