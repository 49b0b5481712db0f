"""One conversation, with its turns, tools and subagents."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import anyio

from acp_client.connection import Connection
from acp_client.errors import RequestFailed
from acp_client.events import EventStream
from acp_client.inputs import ApprovalOptions, Prompt, SessionChanges, SubagentOptions, TurnOptions, as_input
from acp_client.process import StrPath
from acp_client.results import MAX_CORRECTIONS, Output, OutputType, Result, combined
from acp_client.subagent import AsyncSubagent
from acp_client.tools import Tools
from acp_client.turn import AsyncTurn
from acp_protocol.errors import NOT_FOUND, RpcError
from acp_protocol.sdk import methods
from acp_protocol.values.base import JsonObject
from acp_protocol.values.capabilities import RequestApproval
from acp_protocol.values.progress import TurnResult
from acp_protocol.values.tools import ToolSpec


class AsyncSession:
    def __init__(self, connection: Connection, session_id: str) -> None:
        self.id = session_id
        self._connection, self._request = connection, connection.request
        self._about = methods.AboutSession(session_id)

    async def run[T = str](
        self, prompt: Prompt, *, output: OutputType[T] = str, **options: Unpack[TurnOptions]
    ) -> Result[T]:
        """Run a turn to its end. Raises `TurnFailed` if that is an error. Interrupting this call cancels the turn.

        An answer that a validator of `output` refuses goes back to the model, in up to two more turns.
        """
        answer = Output(output)
        turn_id, ended = await self._run(prompt, answer, options)
        return answer.result(await self._corrected(turn_id, answer, options, ended))

    async def start[T = str](
        self, prompt: Prompt, *, output: OutputType[T] = str, **options: Unpack[TurnOptions]
    ) -> AsyncTurn[T]:
        """Queue a turn, and return once it is stored."""
        answer = Output(output)
        with self._connection.host.events.starting(self.id) as record:
            turn = await self._start(prompt, answer, options)
            correct = partial(self._corrected, turn.turn_id, answer, options)
            return AsyncTurn(self._connection, turn, answer, record(turn.turn_id), correct)

    async def turn[T = str](self, turn_id: str, *, output: OutputType[T] = str) -> AsyncTurn[T]:
        """Return a turn that was started earlier. If it is still queued, it now runs."""
        events = self._connection.host.events.record(turn_id)
        return AsyncTurn(self._connection, methods.AboutTurn(self.id, turn_id), Output(output), events)

    async def follow(self, *, after_seq: int = 0) -> EventStream:
        """Return the session's own events after a stored one, and then all that happens, in any process."""
        return await self._connection.follow(self.id, after_seq)

    async def approvals(self) -> tuple[RequestApproval, ...]:
        """Return the deferred requests of the session and its subagents that wait for an answer."""
        return (await self._request(methods.APPROVAL_LIST, methods.ListApprovals(self.id))).approvals

    async def answer_approval[T = str](
        self,
        approval_id: str,
        approved: bool,
        *,
        output: OutputType[T] = str,
        **options: Unpack[ApprovalOptions],
    ) -> AsyncTurn[T]:
        """Answer one of those requests, and return the turn in which the work goes on. Add your tools first."""
        answer = Output(output)
        request = next((each for each in await self.approvals() if each.approval_id == approval_id), None)
        if request is None:
            problem = f"no approval {approval_id[:100]!r} is waiting in this session: it may have been answered"
            raise RequestFailed(RpcError(NOT_FOUND, problem, {"reason": "unknown_approval"}))
        session_id = request.resumed_session_id
        with self._connection.host.events.starting(session_id) as record:
            params = methods.AnswerApproval(approval_id, approved, **options)
            turn_id = (await self._request(methods.APPROVAL_ANSWER, params)).turn_id
            return AsyncTurn(self._connection, methods.AboutTurn(session_id, turn_id), answer, record(turn_id))

    async def steer(self, prompt: Prompt) -> str | None:
        """Add input that the model must answer, and return the id of the turn that it joins or starts."""
        return (await self._request(methods.TURN_STEER, methods.AddInput(self.id, await as_input(prompt)))).turn_id

    async def inject(self, prompt: Prompt) -> None:
        """Add input that the model sees at its next step. It never starts or extends a turn."""
        await self._request(methods.TURN_INJECT, methods.AddInput(self.id, await as_input(prompt)))

    async def cancel(self) -> None:
        """Cancel the running turn and all queued ones."""
        await self._request(methods.TURN_CANCEL, methods.CancelTurns(self.id))

    async def configure(self, *, cwd: StrPath | None = None, **changes: Unpack[SessionChanges]) -> methods.SessionState:
        """Change the options that are named, and return the session's state. `None` goes back to the default.

        If the session's folder has moved, `cwd` is its new place.
        """
        params = methods.ConfigureSession(self.id, cwd=None if cwd is None else os.path.abspath(cwd), **changes)
        return await self._request(methods.SESSION_CONFIGURE, params)

    async def fork(self, *, after_turn: str | None = None, tools: Tools = ()) -> AsyncSession:
        """Return a new session with this one's history and tools, plus `tools`."""
        created = await self._request(methods.SESSION_FORK, methods.ForkSession(self.id, after_turn))
        return await add_tools_or_delete(
            AsyncSession(self._connection, created.session_id), [*self._connection.host.tools.of(self.id), *tools]
        )

    async def compact(self) -> methods.Compacted:
        """Replace the older history with a summary."""
        return await self._request(methods.SESSION_COMPACT, self._about)

    async def undo(self, turn_id: str | None = None) -> methods.Undone:
        """Take back a turn and all after it, with what they changed in the files. By default it is the last."""
        return await self._request(methods.SESSION_UNDO, methods.AboutChanges(self.id, turn_id))

    async def redo(self) -> methods.Undone:
        """Take back the last undo."""
        return await self._request(methods.SESSION_REDO, self._about)

    async def diff(self, turn_id: str | None = None) -> methods.SessionDiff:
        """Return what a turn changed in the files, or by default what the whole session did."""
        return await self._request(methods.SESSION_DIFF, methods.AboutChanges(self.id, turn_id))

    async def events(self, *, after_seq: int = 0) -> list[JsonObject]:
        """Return the stored log."""
        events: list[JsonObject] = []
        while page := (await self._request(methods.SESSION_EVENTS, methods.ListEvents(self.id, after_seq))).events:
            events += page
            after_seq = page[-1]["seq"]
        return events

    async def close(self) -> None:
        """Cancel the session's work and free its resources. It can be resumed later."""
        await self._request(methods.SESSION_CLOSE, self._about)
        self._connection.forget(self.id)

    async def delete(self) -> None:
        """Erase the session and its subagents."""
        await self._request(methods.SESSION_DELETE, self._about)
        self._connection.forget(self.id)

    async def tools(self) -> tuple[ToolSpec, ...]:
        """Return all the tools that the model may use."""
        return (await self._request(methods.TOOL_LIST, self._about)).tools

    async def add_tools(self, *tools: Callable[..., Any], replace: bool = False) -> None:
        """Offer functions to the model, and to its subagents. If one is refused, none is added.

        With `replace`, they take the place of added tools of the same names.
        """
        if tools:
            with self._connection.host.tools.adding(self.id, tools) as specs:
                await self._request(methods.TOOL_REGISTER, methods.RegisterTools(self.id, specs, replace))

    async def remove_tools(self, *names: str) -> None:
        """Withdraw tools that were added."""
        await self._request(methods.TOOL_UNREGISTER, methods.UnregisterTools(self.id, names))
        self._connection.host.tools.remove(self.id, names)

    async def call_tool(self, name: str, /, **arguments: Any) -> methods.ToolOutcome:
        """Call a tool as the model would, through the same gates."""
        return await self._request(methods.TOOL_CALL, methods.CallTool(self.id, name, arguments))

    async def start_subagent[T = str](
        self,
        prompt: Prompt,
        *,
        output: OutputType[T] = str,
        **options: Unpack[SubagentOptions],
    ) -> AsyncSubagent[T]:
        """Start a child, which works in the background."""
        answer = Output(output)
        options.setdefault("provider", "spawn")
        params = methods.StartSubagent(self.id, prompt=await as_input(prompt), output_schema=answer.schema, **options)
        with self._connection.host.events.starting(self.id) as record:
            child = (await self._request(methods.SUBAGENT_START, params)).subagent_id
            return AsyncSubagent(self._connection, child, answer, record(child))

    async def subagents(self) -> tuple[methods.SubagentInfo, ...]:
        """Return the session's subagents, running or not."""
        return (await self._request(methods.SUBAGENT_LIST, self._about)).subagents

    async def _corrected(
        self, turn_id: str, answer: Output[Any], options: TurnOptions, ended: TurnResult
    ) -> TurnResult:
        """Return a turn's result, together with those of the turns that correct what a validator refuses."""
        for _ in range(MAX_CORRECTIONS):
            if not (correction := answer.correction(ended)) or _cost_left(options, ended) == 0:
                break
            turn_id, again = await self._run(correction, answer, _correction_options(options, turn_id, ended))
            ended = combined(ended, again)
        return ended

    async def _run(self, prompt: Prompt, answer: Output[Any], options: TurnOptions) -> tuple[str, TurnResult]:
        turn = await self._start(prompt, answer, options)
        try:
            return turn.turn_id, await self._request(methods.TURN_WAIT, turn)
        except anyio.get_cancelled_exc_class():
            self._cancel_soon(turn.turn_id)
            raise

    async def _start(self, prompt: Prompt, answer: Output[Any], options: TurnOptions) -> methods.AboutTurn:
        params = methods.StartTurn(self.id, await as_input(prompt), answer.schema, **options)
        started = await self._request(methods.TURN_START, params, lambda late: self._cancel_soon(late.turn_id))
        return methods.AboutTurn(self.id, started.turn_id)

    def _cancel_soon(self, turn_id: str) -> None:
        self._connection.request_soon(methods.TURN_CANCEL, methods.CancelTurns(self.id, turn_id))


def _correction_options(options: TurnOptions, turn_id: str, ended: TurnResult) -> TurnOptions:
    """Return the options of a turn that corrects another. With its key, a repeated run finds the same correction."""
    key, until = f"correction of {turn_id}", options.get("until")
    return {"idempotency_key": key, "max_cost_usd": _cost_left(options, ended), "until": until}


def _cost_left(options: TurnOptions, ended: TurnResult) -> float | None:
    limit = options.get("max_cost_usd")
    return None if limit is None else max(0, limit - (ended.cost_usd or 0))


async def add_tools_or_delete(new: AsyncSession, tools: Tools) -> AsyncSession:
    """Add a new session's tools. If they are refused, delete the session, which the caller would never see."""
    try:
        await new.add_tools(*tools)
    except Exception:
        await new.delete()
        raise
    return new
