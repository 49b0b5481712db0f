"""Commands that we run, shown as terminals in a v1 editor that says `_meta.terminal_output`, as Zed does.

The extension adds three keys to a call's `_meta`: `terminal_info` on its first report, and `terminal_output` and
`terminal_exit` on its updates. Here a terminal has the id of its call.
"""

from msgspec.structs import replace

from acp_protocol.acp import common, updates, v1_updates
from acp_protocol.peer import Peer
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_runtime.base.advice import without_advice
from acp_runtime.base.output import one_line
from acp_runtime.base.text import escape_controls
from acp_server.wires.acp.tool_content import call_fields
from acp_server.wires.acp.view import Call, View

CAPABILITY = "terminal_output"
MAX_HEADING_CHARACTERS = 2000


class ShownTerminals:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def render(self, view: View, event: progress.ProgressEvent) -> bool:
        """Send what an event about a command means for its terminal. Return False for any other event."""
        match event:
            case progress.ToolCall() if command := view.calls[event.call].command:
                self._open(view, event, command)
            case progress.ToolCallRunning() if (call := view.calls[event.call]).command:
                call.embeds = (updates.ToolTerminal(event.call),)  # only now, since it would hide a denial's text
                self._send(view, updates.ToolCallUpdate(event.call, status="in_progress", content=call.embeds))
            case progress.ToolOutput() if view.calls[event.call].command:
                self._write(view, event.call, event.text)
            case progress.ToolCallFinished() if (call := view.calls[event.call]).has_terminal:
                self._finish(view, call, event)
            case progress.JobStarted() if event.call in view.calls:
                view.jobs[event.job] = event
            case progress.JobOutput() if event.job in view.jobs:
                self._write(view, view.jobs[event.job].call, event.text)
            case progress.JobFinished() if job := view.jobs.pop(event.job, None):
                if job.call not in view.calls:  # otherwise its call is about to report the end
                    self._exit(view, job.call, event.exit_code)
            case _:
                return False
        return True

    def _open(self, view: View, event: progress.ToolCall, command: str) -> None:
        heading = event.view.title  # the editor keeps this first one, so it has all the command's lines
        if len(command) <= MAX_HEADING_CHARACTERS and heading.endswith(one_line(command)):
            heading = heading.removesuffix(one_line(command)) + command
        info = {"terminal_info": {"terminal_id": event.call, "cwd": view.cwd}}
        self._send(view, replace(v1_updates.ToolCall(*call_fields(event)), title=escape_controls(heading), meta=info))

    def _finish(self, view: View, call: Call, event: progress.ToolCallFinished) -> None:
        output = without_advice(event.output)
        if not any(job.call == event.call for job in view.jobs.values()):
            if not call.output:
                self._write(view, event.call, output)
            elif event.exit_code is None and not event.success:  # the last line says why
                self._write(view, event.call, ("" if call.output.endswith("\n") else "\n") + output.rpartition("\n")[2])
            self._exit(view, event.call, event.exit_code)
        update = updates.ToolCallUpdate(
            event.call, status="completed" if event.success else "failed", content=call.embeds
        )
        self._send(view, update)

    def _write(self, view: View, call: str, piece: str) -> None:
        def notification(text: str) -> common.SessionNotification:
            output = {"terminal_output": {"terminal_id": call, "data": without_advice(text)}}
            return common.SessionNotification(view.id, updates.ToolCallUpdate(call, meta=output))

        if call in view.calls:
            view.calls[call].output = piece
        self._peer.notify_text(common.SESSION_UPDATE, call, piece, notification)

    def _exit(self, view: View, call: str, exit_code: int | None) -> None:
        status: JsonObject = {} if exit_code is None else {"exit_code": exit_code}
        self._send(view, updates.ToolCallUpdate(call, meta={"terminal_exit": {"terminal_id": call, **status}}))

    def _send(self, view: View, update: object) -> None:
        self._peer.notify(common.SESSION_UPDATE, common.SessionNotification(view.id, update))
