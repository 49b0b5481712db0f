"""The parent as a worker reaches it: through the child's inbox, and only while its process is alive."""

from collections.abc import Callable

import anyio
from msgspec.structs import replace

from acp_protocol.values.capabilities import (
    AcquireBudget,
    Allowance,
    Approval,
    Authorization,
    AuthorizeTool,
    BudgetGate,
    Done,
    RecordUsage,
    RequestApproval,
    Screening,
    ScreenInput,
    SecurityGate,
)
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.deferred_approvals import storable_request
from acp_runtime.core.deferred_tools import FIND_TOOLS
from acp_runtime.core.open_session import OpenSession
from acp_runtime.core.subagents.tools import DELEGATE
from acp_server.subagents.temporal import relay
from acp_server.subagents.temporal.assignment import Assignment


class _PendingQuestion:
    def __init__(self) -> None:
        self.answer = anyio.Future[relay.Answer]()
        self.timeout = anyio.CancelScope()


class RemoteParent:
    """The child's gate, budget and approver.

    The first two read the parent's messages, and then ask the worker's own.
    """

    def __init__(
        self, assignment: Assignment, gate: SecurityGate, budget: BudgetGate, session: Callable[[], OpenSession]
    ) -> None:
        self._turn, self._timeout_s = assignment.turn, assignment.parent_timeout_s
        self._gate, self._budget, self._session = gate, budget, session
        self._asked: dict[str, _PendingQuestion] = {}
        self._exhausted: relay.Exhausted | None = None
        self._listening = anyio.Lock(fast_acquire=True)
        self.has_cancelled = False

    async def read_inbox(self) -> None:
        """Handle the parent's messages so far, and remove those that are no longer needed."""
        session = self._session()
        async with self._listening:
            waiting = relay.messages(await session.context.inbox.items())
            if done := [name for name, message in waiting.items() if not await self._handle(name, message)]:
                await session.journal.commit(consumed=done)

    async def authorize_tool(self, request: AuthorizeTool) -> Authorization:
        await self.read_inbox()
        context = self._session().context
        if not context.options.tool_filter.admits(request.tool) and request.tool != FIND_TOOLS:
            return Authorization("deny", f"this session may not use {request.tool}")
        answer = await self._gate.authorize_tool(
            replace(request, mode=context.options.mode, roots=context.project_roots[1:])
        )
        if request.tool == DELEGATE and answer.decision != "deny":
            await self._ask(relay.MayDelegate())
        return answer

    async def screen_input(self, request: ScreenInput) -> Screening:
        return await self._gate.screen_input(request)

    async def acquire(self, request: AcquireBudget) -> Allowance:
        await self.read_inbox()
        return (
            Allowance(False, reason=self._exhausted.reason) if self._exhausted else await self._budget.acquire(request)
        )

    async def record(self, request: RecordUsage) -> Done:
        return await self._budget.record(request)

    async def request(self, request: RequestApproval) -> Approval:
        context = self._session().context
        stored = await storable_request(context, request)
        # A hook may ask even about what is always allowed. The parent stores any new "always allow" rule.
        question = relay.MayCall(stored, grants_count=context.services.hooks is None)
        return Approval(await self._ask(question))

    async def _ask(self, question: relay.Question) -> bool:
        """Return the parent's answer. Raises `Failure` if it refuses with a reason, or does not answer in time."""
        name = new_id("ask")
        asked = self._asked[name] = _PendingQuestion()
        try:
            await relay.send(self._session().context.inbox, question, name)
            asked.timeout.deadline = anyio.current_time() + self._timeout_s
            with asked.timeout:
                answer = await asked.answer
                if answer.refusal:
                    raise Failure("denied", answer.refusal)
                return answer.yes
        finally:
            del self._asked[name]
        raise Failure("parent_gone", f"the parent's process must allow this, and was silent for {self._timeout_s:g} s")

    async def _handle(self, name: str, message: relay.Message) -> bool:
        """Act on a message. Return whether it must stay in the inbox, for the parent or a worker that takes over."""
        session = self._session()
        match message:
            case relay.Bind():
                tool_filter = session.options.tool_filter & message.tool_filter
                await session.configure(mode=message.mode, directories=message.directories, tool_filter=tool_filter)
            case relay.Cancel() | relay.Exhausted():
                if message.turn == self._turn and isinstance(message, relay.Exhausted):
                    self._exhausted = message
                elif message.turn == self._turn:
                    self.has_cancelled = True
                    session.cancel()
                return message.turn not in session.state.results
            case relay.StillAsking() if asked := self._asked.get(message.question):
                asked.timeout.deadline = anyio.current_time() + self._timeout_s
            case relay.Answer() if asked := self._asked.get(message.question):
                if asked.answer.status is anyio.Future.Status.PENDING:
                    asked.answer.return_value = message
        return name in self._asked
