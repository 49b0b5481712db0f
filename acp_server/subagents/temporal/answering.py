"""A worker's questions, answered in the parent's process."""

from collections.abc import Mapping
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from acp_runtime.base.concurrency import background
from acp_runtime.base.errors import Failure
from acp_runtime.core.budget import Quota
from acp_runtime.core.context import Context
from acp_runtime.permissions.grants import Grants
from acp_server.subagents.temporal import relay


class Answerer:
    def __init__(self, child: Context, quota: Quota, grants: Grants, timeout_s: float, tasks: TaskGroup) -> None:
        self._child, self._quota, self._grants, self._timeout_s, self._tasks = child, quota, grants, timeout_s, tasks
        self.taken: dict[str, anyio.CancelScope] = {}  # until the worker removes them

    def update(self, waiting: Mapping[str, relay.Message]) -> None:
        """Start answering new questions, and stop answering those that the worker has withdrawn."""
        for withdrawn in self.taken.keys() - waiting.keys():
            self.taken.pop(withdrawn).cancel()
        answered = {message.question for message in waiting.values() if isinstance(message, relay.Answer)}
        for name, message in waiting.items():
            if isinstance(message, relay.Question) and name not in self.taken and name not in answered:
                self.taken[name] = anyio.CancelScope()
                self._tasks.start_soon(self._answer, name, message, self.taken[name])

    async def _answer(self, name: str, question: relay.Question, scope: anyio.CancelScope) -> None:
        with scope:
            async with background() as tasks:
                tasks.start_soon(self._send_keepalives, name)
                try:
                    answer = relay.Answer(name, await self._decide(question))
                except Failure as failure:
                    answer = relay.Answer(name, False, failure.message)
                await self._send(answer)

    async def _decide(self, question: relay.Question) -> bool:
        if isinstance(question, relay.MayDelegate):
            self._quota.take()
            return True
        request, cwd = question.request, self._child.project
        if question.grants_count and request.rules and all(self._grants.allows(cwd, rule) for rule in request.rules):
            return True
        if (user := self._child.host.approval) is None:
            raise Failure("denied", f"the call needs approval, and there is nobody to ask. {request.reason or ''}")
        approval = await user.request(request)
        if approval.approved and approval.remember:
            self._grants.add(cwd, request.rules)
        return approval.approved

    async def _send_keepalives(self, name: str) -> None:
        """Tell the worker that the question is still open. A user may take any time, so only silence times out."""
        while True:
            await anyio.sleep(self._timeout_s / 4)
            await self._send(relay.StillAsking(name))

    async def _send(self, message: relay.Message) -> None:
        with suppress(Failure):  # the worker treats no answer as a denial
            await relay.send(self._child.inbox, message)
