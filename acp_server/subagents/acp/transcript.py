"""What an agent does for one prompt, written into its session's log under our own ids."""

from collections import deque
from typing import Any, assert_never, get_args, get_type_hints

import anyio
import msgspec
from msgspec.structs import asdict, replace

from acp_protocol.acp import updates, v1_updates
from acp_protocol.acp.updates import ToolCallFields
from acp_protocol.lenient import read_leniently
from acp_protocol.values.base import too_deep
from acp_protocol.values.messages import AssistantMessage, Reasoning, StopReason, Text
from acp_protocol.values.progress import CallOutcome
from acp_protocol.values.tools import Diff, Location, PlanStep, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_call_id
from acp_runtime.base.redaction import Stream
from acp_runtime.core import results
from acp_runtime.core.context import Context
from acp_runtime.core.draft import Draft
from acp_runtime.log import events
from acp_runtime.ports.prices import Charge
from acp_runtime.ports.tool import ToolResult
from acp_server.subagents.acp.launch import Launch
from acp_server.subagents.acp.messages import LoggedUpdate, to_text

MAX_MESSAGE_CHARS = 16 * 1024 * 1024
MAX_OPEN_CALLS = 1000


_KINDS: dict[str | None, Any] = {kind: kind for kind in get_args(get_type_hints(ToolView)["kind"])}
_KINDS |= {"delete": "edit", "move": "edit"}
_STEP_STATUSES: dict[str, Any] = {status: status for status in get_args(get_type_hints(PlanStep)["status"])}


class AgentCall:
    """What the agent has reported of one tool call, and how much of that has been logged."""

    def __init__(self, turn: str) -> None:
        self.id, self._turn = new_call_id(), turn
        self.report = ToolCallFields("")
        self.is_described = self.opened = self.running = self.denied = False

    def merge(self, report: ToolCallFields) -> None:
        # A call that is announced as pending may lack arguments that the agent's model is still writing.
        filled_in = bool(self.report.tool_call_id and report.raw_input)
        self.is_described |= filled_in or report.status not in (None, "pending")
        changed = {name: value for name, value in asdict(report).items() if value is not None and not too_deep(value)}
        self.report = replace(self.report, **changed)

    @property
    def outcome(self) -> CallOutcome | None:
        if self.report.status == "completed":
            return "success"
        if self.report.status == "failed":
            return "denied" if self.denied else "failure"
        return None

    def opening(self) -> events.CallOpened:
        report, given = self.report, self.report.raw_input
        tool = report.name or report.kind or "tool"
        arguments = given if isinstance(given, dict) else {} if given is None else {"input": given}
        locations = tuple(_with_valid_line(each) for each in report.locations or () if each.path)
        view = ToolView(report.title or tool, _KINDS.get(report.kind, "other"), locations)
        return events.CallOpened(self._turn, self.id, tool, arguments, view)

    def result(self) -> ToolResult:
        blocks = [read_leniently(updates.ToolContent | v1_updates.ToolDiff, each) for each in self.report.content or ()]
        texts = (to_text(block.content) for block in blocks if isinstance(block, updates.ToolContent))
        text = "\n".join(filter(None, texts))
        if not text and (raw := self.report.raw_output) is not None:
            text = raw if isinstance(raw, str) else msgspec.json.encode(raw).decode()
        diffs = (block for block in blocks if isinstance(block, v1_updates.ToolDiff))
        return ToolResult(text, diffs=tuple(Diff(each.path, each.old_text, each.new_text) for each in diffs))


class Transcript:
    """Logs an agent's updates. `add` queues each at once, and `catch_up` writes them in order."""

    def __init__(self, context: Context, turn: str, launch: Launch) -> None:
        self._context, self._turn, self._launch = context, turn, launch
        self._backlog: deque[LoggedUpdate] = deque()
        self._writing = anyio.Lock(fast_acquire=True)
        self._calls: dict[str, AgentCall] = {}  # those not yet closed, by the agent's ids
        self._closed: set[str] = set()
        self._message_id: str | None = None
        self.characters = 0  # of all its messages and thoughts
        self._start_message()

    def add(self, update: LoggedUpdate) -> None:
        self._backlog.append(update)

    async def catch_up(self) -> None:
        with anyio.CancelScope(shield=True):
            async with self._writing:
                await self._log_backlog()

    async def asked_about(self, report: ToolCallFields) -> tuple[AgentCall, events.CallOpened]:
        """Log the call that a permission request is about. Return it, with its current description."""
        with anyio.CancelScope(shield=True):
            async with self._writing:
                await self._log_backlog()
                call = await self._track(replace(report, status=None))
                opening = await self._open(call)
        return call, opening

    async def end(self, stop_reason: StopReason, charge: Charge) -> None:
        with anyio.CancelScope(shield=True):
            async with self._writing:
                await self._log_backlog()
                unknown: CallOutcome = "cancelled" if stop_reason == "cancelled" else "interrupted"
                for call in list(self._calls.values()):
                    result = ToolResult("The agent did not say how this call ended.")
                    await self._close(call, "denied" if call.denied else unknown, result)
                await self._end_message(stop_reason, charge)

    async def _log_backlog(self) -> None:
        while self._backlog:
            match update := self._backlog.popleft():
                case updates.AgentMessageChunk():
                    if update.message_id and self._message_id not in (None, update.message_id):
                        await self._end_message()
                    self._message_id = update.message_id
                    self._thought.end()
                    self._text.add(self._piece(update))
                case updates.AgentThoughtChunk():
                    self._text.end()
                    self._thought.add(self._piece(update))
                case v1_updates.ToolCall():
                    await self._advance(await self._track(update))
                case updates.ToolCallUpdate():
                    if update.tool_call_id not in self._closed:
                        await self._advance(await self._track(update))
                case v1_updates.Plan():
                    await self._plan(update.entries)
                case _:
                    assert_never(update)

    def _start_message(self) -> None:
        self._draft, self._characters = Draft(self._context.feed, self._turn), 0
        secrets = self._launch.secrets
        self._text, self._thought = Stream(secrets, self._draft.text), Stream(secrets, self._draft.thought)

    def _piece(self, update: updates.Chunk) -> str:
        piece = to_text(update.content)
        self._characters += len(piece)
        self.characters += len(piece)
        if self._characters > MAX_MESSAGE_CHARS:
            raise self._limit_error(f"wrote a message of more than {MAX_MESSAGE_CHARS} characters")
        return piece

    async def _end_message(self, stop_reason: StopReason = "completed", charge: Charge | None = None) -> None:
        self._thought.end()
        self._text.end()
        draft = self._draft
        parts = [part for part in draft.so_far().content if isinstance(part, Text | Reasoning)]
        if parts or charge:
            self._start_message()
            message = AssistantMessage(tuple([replace(part, text=await self._screened(part.text)) for part in parts]))
            replied = events.Replied(self._turn, draft.id, message, stop_reason)
            if charge:
                replied = replace(
                    replied, usage=charge.usage, cost_usd=charge.cost_usd, cost_estimated=charge.estimated
                )
            await self._context.journal.record(replied)

    async def _track(self, report: ToolCallFields) -> AgentCall:
        if (call := self._calls.get(report.tool_call_id)) is None:
            if len(self._calls) >= MAX_OPEN_CALLS:
                raise self._limit_error(f"has more than {MAX_OPEN_CALLS} tool calls open")
            await self._end_message()
            call = self._calls[report.tool_call_id] = AgentCall(self._turn)
            self._closed.discard(report.tool_call_id)  # some agents use an id again
        call.merge(report)
        return call

    async def _advance(self, call: AgentCall) -> None:
        if call.outcome:
            await self._close(call, call.outcome, call.result())
        elif call.is_described and not call.running:
            if not call.opened:
                await self._open(call)
            if call.report.status == "in_progress":
                call.running = True
                await self._context.journal.record(events.CallRunning(self._turn, call.id))

    async def _open(self, call: AgentCall) -> events.CallOpened:
        opening = msgspec.convert(await self._screened_json(msgspec.to_builtins(call.opening())), events.CallOpened)
        if not call.opened:
            await self._context.journal.record(opening)
            call.opened = True
        return opening

    async def _close(self, call: AgentCall, outcome: CallOutcome, result: ToolResult) -> None:
        if not call.opened:
            await self._open(call)
        del self._calls[call.report.tool_call_id]
        self._closed.add(call.report.tool_call_id)
        redact = self._launch.secrets.redacted
        diffs = tuple(replace(d, old_text=redact(d.old_text), new_text=redact(d.new_text)) for d in result.diffs)
        closed = events.CallClosed(self._turn, call.id, outcome, ())
        closed = await results.screened(self._context, closed, ToolResult(redact(result.text), diffs=diffs))
        await self._context.journal.close(closed)

    async def _plan(self, entries: tuple[updates.PlanEntry, ...]) -> None:
        """Log a plan as the result of a call, which is the only form that our log has for one."""
        steps = [_to_step(entry) for entry in entries if entry.content]
        plan = tuple([replace(step, content=await self._screened(step.content)) for step in steps])
        opened = events.CallOpened(self._turn, new_call_id(), "update_plan", {}, ToolView("Update the plan", "think"))
        await self._context.journal.record(opened, events.CallClosed(self._turn, opened.call, "success", (), plan=plan))

    async def _screened(self, text: str) -> str:
        return await self._context.screen.text_or_placeholder(self._launch.secrets.redacted(text), "tool")

    async def _screened_json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {await self._screened(key): await self._screened_json(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [await self._screened_json(each) for each in value]
        return await self._screened(value) if isinstance(value, str) else value

    def _limit_error(self, what: str) -> Failure:
        self._backlog.clear()
        return Failure("child_failed", f"{self._launch.provider} {what}")


def _with_valid_line(location: Location) -> Location:
    return location if 0 <= (location.line or 0) < 2**32 else Location(location.path)


def _to_step(entry: updates.PlanEntry) -> PlanStep:
    return PlanStep(entry.content, _STEP_STATUSES.get(entry.status, "pending"))
