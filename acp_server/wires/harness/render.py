"""Progress as Harness notifications, which carry whole messages and no deltas."""

import logging
import time
from typing import assert_never

import msgspec

from acp_protocol.peer import Peer
from acp_protocol.values import progress
from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import StopReason, Text
from acp_server.wires.harness import methods

log = logging.getLogger(__name__)

_ENDINGS: dict[StopReason, JsonObject] = {
    "completed": {"kind": "completed"},
    "cancelled": {"kind": "aborted", "reason": {"kind": "parent"}},
    "max_tokens": {"kind": "max-tokens"},
}
_SUBAGENT_ENDINGS = {"completed": "completed", "cancelled": "aborted", "max_tokens": "max-tokens", "refusal": "refusal"}


class _SessionEvents:
    """One session's events, with its turns and steps numbered."""

    def __init__(self, peer: Peer, session_id: str) -> None:
        self._peer, self._id = peer, session_id
        self._seq = self._turn = self._step = 0
        self._message = ""
        self._pieces: dict[str, list[str]] = {}  # of the reply that is being written, by the type of their block
        self._error: progress.Error | None = None

    def add(self, event: progress.ProgressEvent) -> None:
        match event:
            case progress.Token() | progress.Thought():
                if event.message != self._message:
                    self._end_reply()
                    self._message, self._step = event.message, self._step + 1
                kind = "text" if isinstance(event, progress.Token) else "reasoning"
                self._pieces.setdefault(kind, []).append(event.text)
            case progress.Input():
                self._end_reply()
                self._input(event)
            case progress.ToolCall():
                self._end_reply()
                arguments = msgspec.json.encode(event.arguments).decode()
                self._in_step("tool/call", callId=event.call, name=event.tool, arguments=arguments)
            case progress.ToolCallFinished():
                result = {"id": event.call, "role": "tool", "toolCallId": event.call, "content": [Text(event.output)]}
                self._in_step("tool/result", message=result | {"isError": not event.success})
            case progress.Error():
                self._error = event
            case progress.Finished():
                self._end_reply()
                self._finish(event.stop_reason)
            case (
                progress.Started()
                | progress.ModelCalled()
                | progress.ToolCallRunning()
                | progress.ToolOutput()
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
                | progress.Notice()
                | progress.Voided()
            ):
                pass
            case _:
                assert_never(event)

    def _input(self, said: progress.Input) -> None:
        """Report a user message.

        The client waits from a prompt's receipt to the next `idle`, so a queued prompt's receipt is sent only when it
        starts.
        """
        message = {"id": said.message, "role": "user", "content": said.content}
        self._send("agent/inbox/spliced", {"start": 0, "inserted": [message]})
        if said.message == said.run:
            self._turn, self._step, self._error = self._turn + 1, 0, None
            self._status("running")
            self._send("turn/start", {"turn": self._turn})
        self._send("user/message", message)

    def _end_reply(self) -> None:
        if self._pieces:
            content = [{"type": kind, "text": "".join(pieces)} for kind, pieces in self._pieces.items()]
            self._pieces = {}
            self._in_step("assistant/message", message={"id": self._message, "role": "assistant", "content": content})

    def _finish(self, stop_reason: StopReason) -> None:
        error = self._error or progress.Error(f"the turn was stopped: {stop_reason}", stop_reason)
        failed = {"kind": "error", "error": {"message": error.message, "code": error.reason}}
        self._send("turn/end", {"turn": self._turn, "reason": _ENDINGS.get(stop_reason, failed)})
        self._status("idle")

    def _in_step(self, kind: str, **data: object) -> None:
        self._send(kind, {"turn": self._turn, "step": self._step, **data})

    def _send(self, kind: str, data: JsonObject) -> None:
        event = {"type": kind, "seq": self._seq, "time": time.time_ns() // 1_000_000, "data": data}
        self._seq += 1
        self._peer.notify(methods.EVENT, {"sessionId": self._id, "event": event})

    def _status(self, status: str) -> None:
        self._peer.notify(methods.STATUS, {"sessionId": self._id, "status": status})


class HarnessRenderer:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._sessions: dict[str, _SessionEvents] = {}
        self._providers: dict[str, str] = {}  # of the subagents at work
        self.drain = peer.drain

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.SubagentStarted):
            self._providers[event.subagent] = event.provider
            self._peer.notify(methods.SUBAGENT_STARTED, _parent_and_child(session_id, event.subagent))
        elif isinstance(event, progress.SubagentFinished):
            self._subagent_finished(session_id, event)
        elif isinstance(event, progress.Notice):
            log.warning("%r", event.message)
        else:
            if session_id not in self._sessions:
                self._sessions[session_id] = _SessionEvents(self._peer, session_id)
            self._sessions[session_id].add(event)

    def _subagent_finished(self, session_id: str, event: progress.SubagentFinished) -> None:
        ending = {
            "provider": self._providers.pop(event.subagent, ""),
            "agentId": event.subagent,
            "status": "ok" if event.stop_reason == "completed" else "error",
            "stopReason": _SUBAGENT_ENDINGS.get(event.stop_reason, "error"),
            "lastAssistantMessage": [Text(event.last_assistant_message)],
        }
        self._peer.notify(methods.SUBAGENT_FINISHED, _parent_and_child(session_id, event.subagent) | ending)


def _parent_and_child(parent: str, child: str) -> JsonObject:
    return {"parentSessionId": parent, "childSessionId": child}
