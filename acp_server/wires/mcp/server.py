"""Tool calls as calls on the runtime.

A task is a stored session, or the isolated subagent of one, so its id outlives this process. Each call is a client of
its own, whose ceiling is the server's mode and the caller's roots.

Since the protocol of 2026-07-28 a server sends no requests. It returns its questions, and the client repeats the call
with the answers and our `_State`.
"""

import os
from collections.abc import Sequence
from itertools import count
from urllib.request import url2pathname

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.session import ServerSession
from msgspec import Struct
from pydantic import ValidationError

from acp_protocol.values import progress
from acp_runtime import Ceiling, Failure, Runtime, Session, SubagentSpec
from acp_runtime.base.concurrency import background
from acp_runtime.base.output import one_line
from acp_runtime.ports.options import Goal
from acp_server import __version__
from acp_server.app.assembly import Assembly, Guest
from acp_server.app.client import ClientSetup
from acp_server.wires.inputs import to_content
from acp_server.wires.mcp import tools
from acp_server.wires.mcp.approvals import Approvals, Question

PROGRESS_EVERY_S = 1
ROOTS_TIMEOUT_S = 10
MAX_ROUNDS = 5  # of questions in one call; clients give up after about ten

type Result = types.CallToolResult | types.InputRequiredResult

_ROOTS = "roots"
_CAN_ELICIT = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))


class _State(Struct):
    """What a call has done so far."""

    roots: tuple[str, ...] = ()
    task: str | None = None  # once the call has been carried out, and only waits
    rounds: int = 0


class _Activity:
    """A progress sink that keeps one line about what a task is doing."""

    def __init__(self) -> None:
        self.line = "Working"

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.ToolCall):
            self.line = one_line(event.view.title)

    async def drain(self) -> None:
        """Nothing is queued."""


class TaskServer:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._approvals = assembly, Approvals()
        self.server = Server(
            "acp-server",
            version=__version__,
            instructions=tools.INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools.list_tools())

    async def _call_tool(self, context: ServerRequestContext, params: types.CallToolRequestParams) -> Result:
        client, answers = context.session, params.input_responses or {}
        self._approvals.can_ask = client.check_client_capability(_CAN_ELICIT)
        try:
            call, state = tools.read_call(params.name, params.arguments or {}), _read_state(params.request_state)
            deadline = anyio.current_time() + min(getattr(call, "wait_s", tools.MAX_WAIT_S), tools.MAX_WAIT_S)
            for key, answer in answers.items():
                if isinstance(answer, types.ElicitResult):
                    self._approvals.answer(key, answer)
            state.roots = state.roots or await _roots(client, answers.get(_ROOTS))
            if not state.roots:
                return types.InputRequiredResult(input_requests={_ROOTS: types.ListRootsRequest()})
            return await self._serve(client, call, state, deadline)
        except Failure as failure:
            return tools.refusal(failure)

    async def _serve(self, client: ServerSession, call: tools.Call, state: _State, deadline: float) -> Result:
        ceiling = Ceiling(self._assembly.settings.mode, state.roots)
        assembly = self._assembly.for_guest(Guest(self._assembly.tenant(None), ceiling, approver=self._approvals))
        activity = _Activity()
        runtime = assembly.runtime(ClientSetup(activity, {"approval": self._approvals}, is_one_shot=True))
        try:
            task = await (_open(runtime, state.task) if state.task else _carry_out(runtime, call, state.roots[0]))
            state.task = task.id
            try:
                return await self._wait(client, task, activity, state, deadline)
            except anyio.get_cancelled_exc_class():
                if isinstance(call, tools.StartTask):  # the caller will never learn its id
                    task.cancel()
                raise
        finally:
            assembly.leave()

    async def _wait(
        self, client: ServerSession, task: Session, activity: _Activity, state: _State, deadline: float
    ) -> Result:
        """Return a task's report, or its questions, or at the deadline that it is still running."""
        questions: dict[str, Question] = {}

        async def pass_on_questions() -> None:
            while client.can_send_request:
                for key, question in (await self._approvals.unsent(task.root_id)).items():
                    question.is_sent = True
                    self._assembly.tasks.start_soon(self._elicit, client, key, question)
            questions.update(await self._approvals.unsent(task.root_id))
            waiting.cancel()

        if not await task.has_work():
            return tools.final_report(task.id, await task.last_result())
        with anyio.CancelScope(deadline=deadline) as waiting:
            async with background() as helpers:
                helpers.start_soon(pass_on_questions)
                helpers.start_soon(_report_progress, client, activity)
                return tools.final_report(task.id, await task.last_result())
        state.rounds += 1
        if not questions or state.rounds > MAX_ROUNDS:
            title = self._approvals.waiting_for(task.root_id)
            line = f"Waiting for the user to approve: {one_line(title)}" if title else activity.line
            return tools.running_report(task.id, line)
        return types.InputRequiredResult(
            input_requests={key: question.request for key, question in questions.items()},
            request_state=msgspec.json.encode(state).decode(),
        )

    async def _elicit(self, client: ServerSession, key: str, question: Question) -> None:
        """Ask the user. The question stays open after the call that passed it on has returned."""
        seconds = self._assembly.settings.config.limits.host_work_timeout_s  # some clients never show a form
        try:
            with question.asking:
                self._approvals.answer(key, await client.send_request(question.request, types.ElicitResult, seconds))
        except (MCPError, ValidationError) as error:
            self._approvals.answer(key, Failure("host_failed", f"no answer came from the user: {error}"))


async def _carry_out(runtime: Runtime, call: tools.Call, default_cwd: str) -> Session:
    """Do what a call asks for, and return its task."""
    if isinstance(call, tools.StartTask):
        return await _start(runtime, call, os.path.normpath(os.path.join(default_cwd, call.cwd)))
    task = await _open(runtime, call.id)
    if isinstance(call, tools.MessageTask):
        await task.steer(await to_content(call.message))
    elif isinstance(call, tools.CancelTask):
        await (await runtime.get(task.root_id)).cancel_turns()
        if task.id != task.root_id:
            await (await runtime.parent_of(task.id)).cancel_subagent(task.id)
    return task


async def _start(runtime: Runtime, call: tools.StartTask, cwd: str) -> Session:
    prompt, schema = await to_content(call.prompt), call.output_schema or None
    goal = Goal(call.until, is_gated=True, lasts=True) if call.until else None  # the caller is a model
    session = await runtime.create(cwd)
    try:
        if call.isolated:
            spec = SubagentSpec(prompt, output_schema=schema, isolated=True, goal=goal)
            task = await runtime.get(await session.start_subagent(spec))
            await session.configure(title=task.title)
            return task
        await session.configure(goal=goal)
        await session.prompt(prompt, output_schema=schema, durable=True)
    except Failure:
        await runtime.delete(session.id)
        raise
    return session


async def _open(runtime: Runtime, task_id: str) -> Session:
    async with runtime.opening(task_id) as task:
        return task


async def _report_progress(client: ServerSession, activity: _Activity) -> None:
    for tick in count(1):
        await client.report_progress(tick, message=activity.line)
        await anyio.sleep(PROGRESS_EVERY_S)


async def _roots(client: ServerSession, answer: object) -> tuple[str, ...]:
    """Return the client's roots or, if it has none, our directory. Returns nothing if it has yet to be asked."""
    if not (client.client_capabilities and client.client_capabilities.roots):
        return _folders(())
    if client.can_send_request:
        try:
            answer = await client.send_request(types.ListRootsRequest(), types.ListRootsResult, ROOTS_TIMEOUT_S)
        except (MCPError, ValidationError) as error:
            raise Failure("host_failed", f"the client did not list its roots: {error}") from None
    return _folders(answer.roots) if isinstance(answer, types.ListRootsResult) else ()


def _folders(roots: Sequence[types.Root]) -> tuple[str, ...]:
    try:
        paths = [url2pathname(str(root.uri), require_scheme=True) for root in roots]
        return tuple(map(os.path.realpath, paths or [os.getcwd()]))
    except (OSError, ValueError) as error:
        raise Failure("invalid_input", f"a root is not a folder on this machine: {error}") from None


def _read_state(text: str | None) -> _State:
    try:
        return msgspec.json.decode(text or "{}", type=_State)
    except msgspec.DecodeError:
        raise Failure("invalid_input", "the requestState is not one that this server gave") from None
