"""Progress as ACP v2 updates: with states, work in the background, and terminals of our own."""

from typing import assert_never

from msgspec import UNSET, UnsetType
from msgspec.structs import astuple, replace

from acp_protocol.acp import common, updates, v2, v2_updates
from acp_protocol.acp.v2_updates import ToolDiff
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.messages import Text
from acp_protocol.values.subagents import IN_PROCESS_PROVIDERS
from acp_protocol.values.tools import Diff
from acp_runtime.base.text import fenced
from acp_server.wires.acp.renderer import Renderer, message_id
from acp_server.wires.acp.tool_content import call_fields, reason_of, result_content
from acp_server.wires.acp.view import Call, View
from acp_server.wires.inputs import as_typed
lazy from acp_runtime.base.hunks import hunks

TERMINAL_PREFIX = "terminal_"  # and then the id of the call that waits for it; a job's terminal has the job's id


class V2Renderer(Renderer):
    async def ask_permission(
        self, view: View, request: RequestApproval, options: tuple[common.PermissionOption, ...]
    ) -> common.PermissionAnswer:
        call = updates.ToolCallFields(*call_fields(request, tuple(map(structured, request.diffs))))
        why = reason_of(request)
        params = v2.RequestPermission(view.id, request.view.title, v2.ToolCallSubject(call), options, why)
        return await self._peer.request(v2.REQUEST_PERMISSION, params)

    def _send_current_state(self, root: View, children: list[View], *, replayed: bool) -> None:
        for view in (*children, root) if replayed else ():
            self.send(view.id, v2_updates.ReplayComplete())
        for child in children:
            self._announce(child)
        for view in (*children, root):
            for call in view.calls.values():
                if call.running and view.live:
                    self._show_running(view, call)
            for job in view.jobs.values():
                self._open_terminal(view, job.job, job.command)
            self._report_state(view)

    def _report_state(self, view: View, *, again: bool = False) -> None:
        terminals = ({"type": "terminal", "terminalId": job} for job in view.jobs)
        children = ({"type": "subagent", "sessionId": each.id} for each in view.children.values() if each.is_detached)
        state = updates.State("idle") if again and not view.parent else view.state  # a repeat is not a turn ending
        state = replace(state, background=(*terminals, *children))
        self.send(view.id, v2_updates.StateUpdate(*astuple(state)))
        if view.parent:
            self.send(view.parent.id, updates.SubagentUpdate(view.id, state=state))

    def _background_changed(self, view: View) -> None:
        if view.live and not view.working:  # otherwise the next state update includes it
            self._report_state(view, again=True)

    def _child_started(self, parent: View, child: View) -> None:
        super()._child_started(parent, child)
        if child.is_detached:
            self._background_changed(parent)

    def _child_finished(self, parent: View, child: View, event: progress.SubagentFinished) -> None:
        super()._child_finished(parent, child, event)
        if child.is_detached:
            self._background_changed(parent)

    def _render_for_version(self, view: View, event: progress.ProgressEvent) -> None:
        match event:
            case progress.Input():
                self.send(view.id, v2_updates.UserMessage(event.message, as_typed(event.content)))
            case progress.Token() | progress.Thought() if not view.live:  # clear any copy that the client has
                kind = v2_updates.AgentMessage if isinstance(event, progress.Token) else v2_updates.AgentThought
                self.send(view.id, kind(message_id(event), ()))
            case progress.ToolCall():
                self.send(view.id, updates.ToolCallUpdate(*call_fields(event)))
            case progress.ToolCallRunning():
                self._start_call(view, view.calls[event.call])
            case progress.ToolOutput():
                self._show_output(view, view.calls[event.call], event.text)
            case progress.ToolCallFinished():
                self._finish_call(view, view.calls[event.call], event)
            case progress.JobStarted():
                view.jobs[event.job] = event
                self._open_terminal(view, event.job, event.command)
                if call := view.calls.get(event.call):
                    self._embed(view, call, updates.ToolTerminal(event.job))
                self._background_changed(view)
            case progress.JobOutput():
                self._write(view, event.job, event.text)
            case progress.JobFinished():
                self._close_terminal(view, event.job, event.exit_code)
                view.jobs.pop(event.job, None)
                self._background_changed(view)
            case (
                progress.Started()
                | progress.Token()
                | progress.Thought()
                | progress.ModelCalled()
                | progress.SubagentStarted()
                | progress.SubagentFinished()
                | progress.Compaction()
                | progress.PlanUpdated()
                | progress.ContextUsed()
                | progress.Configured()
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

    def _start_call(self, view: View, call: Call) -> None:
        call.running = True
        if terminal := _terminal_of(call):
            call.embeds = (updates.ToolTerminal(terminal),)
        self._show_running(view, call)

    def _show_running(self, view: View, call: Call) -> None:
        if terminal := _terminal_of(call):
            self._open_terminal(view, terminal, call.opened.arguments["command"])
        update = v2_updates.ToolCallUpdate(
            call.opened.call, status="in_progress", content=call.embeds or None, capabilities=_controls(view)
        )
        self.send(view.id, update)

    def _show_output(self, view: View, call: Call, text: str) -> None:
        call.output = text
        if terminal := _terminal_of(call):
            self._write(view, terminal, text)
        else:
            self.send(
                view.id, v2_updates.ToolCallContentChunk(call.opened.call, updates.ToolContent(Text(fenced(text))))
            )

    def _finish_call(self, view: View, call: Call, event: progress.ToolCallFinished) -> None:
        if terminal := _terminal_of(call):
            self._close_terminal(view, terminal, event.exit_code, None if call.output else event.output)
        update = v2_updates.ToolCallUpdate(
            event.call,
            status="completed" if event.success else "cancelled" if event.outcome == "cancelled" else "failed",
            content=result_content(call, event, tuple(map(structured, event.diffs))),
            capabilities=None,
        )
        self.send(view.id, update)

    def _open_terminal(self, view: View, terminal: str, command: str) -> None:
        self.send(view.id, v2_updates.TerminalUpdate(terminal, command, view.cwd, capabilities=_controls(view)))

    def _write(self, view: View, terminal: str, text: str) -> None:
        self._stream(view, terminal, text, lambda text: v2_updates.TerminalOutputChunk(terminal, text.encode()))

    def _close_terminal(self, view: View, terminal: str, exit_code: int | None, output: str | None = None) -> None:
        whole = None if output is None else v2_updates.TerminalOutput(output.encode())
        status = v2_updates.TerminalExit(exit_code)
        self.send(view.id, v2_updates.TerminalUpdate(terminal, output=whole, exit_status=status, capabilities=None))


def _terminal_of(call: Call) -> str | None:
    """Return the id of a running command's terminal. A job's terminal is opened when the job starts."""
    is_job = any(map(call.opened.arguments.get, ("background", "terminal", "wait_for")))
    return TERMINAL_PREFIX + call.opened.call if call.command is not None and call.running and not is_job else None


def _controls(view: View) -> JsonObject | UnsetType:
    """Return a call's or terminal's capabilities. Only what runs in this process can be cancelled on its own."""
    is_ours = view.started is None or view.started.provider in IN_PROCESS_PROVIDERS
    return {"cancel": {}} if view.live and is_ours else UNSET


def structured(diff: Diff) -> ToolDiff:
    change = {"operation": "add" if diff.old_text is None else "modify", "path": diff.path, "fileType": "text"}
    needs_quoting = not diff.path.isprintable() or '"' in diff.path or "\\" in diff.path
    return ToolDiff(
        (change,), None if needs_quoting or diff.first_line is None else {"format": "git_patch", "text": _patch(diff)}
    )


def _patch(diff: Diff) -> str:
    path, is_new = diff.path, diff.old_text is None
    lines = [line for hunk in hunks(diff) for line in (f"{hunk.header}\n", *hunk.lines)]
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    names = f"--- {'/dev/null' if is_new else path}\n+++ {path}\n" if body else ""
    return f"diff --git {path} {path}\n" + ("new file mode 100644\n" if is_new else "") + names + body
