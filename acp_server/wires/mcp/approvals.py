"""Approvals as elicitations, which a client shows to its user and never to its model."""

from collections.abc import Iterator

import anyio
from mcp import types

from acp_protocol.values.capabilities import Approval, RequestApproval
from acp_runtime import Failure
from acp_runtime.base.hunks import hunks
from acp_runtime.base.ids import new_id
from acp_runtime.base.text import escape_controls

MAX_MESSAGE_CHARACTERS = 20_000

_NOBODY = "it needs approval, and this MCP client cannot ask its user. The user can allow more with --mode"
# Some clients accept a form without showing it, so only this field's value counts as a yes.
_FORM = {"type": "object", "properties": {"allow": {"type": "boolean", "title": "Allow"}}, "required": ["allow"]}


class Question:
    def __init__(self, request: RequestApproval) -> None:
        message = "\n".join(_lines(request))
        if len(message) > MAX_MESSAGE_CHARACTERS:
            message = f"{message[:MAX_MESSAGE_CHARACTERS]}\n[The rest is too long to show.]"
        self.root_id, self.title = request.root_session_id, request.view.title
        self.request = types.ElicitRequest(
            params=types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
        )
        self.answer = anyio.Future[bool | Failure]()
        self.is_sent = False  # as a request of ours, which `asking` withdraws
        self.asking = anyio.CancelScope()


class Approvals:
    """The approver of every task. A question is kept until a call that waits for its task can pass it on."""

    def __init__(self) -> None:
        self.can_ask = False
        self._questions: dict[str, Question] = {}
        self._added = anyio.Event()

    async def request(self, request: RequestApproval) -> Approval:
        if not self.can_ask:
            raise Failure("nobody_to_ask", _NOBODY)
        key, question = new_id("ask"), Question(request)
        self._questions[key] = question
        self._added.set()
        self._added = anyio.Event()
        try:
            answer = await question.answer
        finally:
            self._questions.pop(key, None)
            question.asking.cancel()
        if isinstance(answer, Failure):
            raise answer
        return Approval(answer)

    async def unsent(self, root_id: str) -> dict[str, Question]:
        """Wait until a task has questions that are not with the user, and return them by key."""
        while True:
            if found := {key: q for key, q in self._questions.items() if q.root_id == root_id and not q.is_sent}:
                return found
            await self._added.wait()

    def waiting_for(self, root_id: str) -> str | None:
        """Return the title of a call for which a task needs the user's answer."""
        return next((each.title for each in self._questions.values() if each.root_id == root_id), None)

    def answer(self, key: str, result: types.ElicitResult | Failure) -> None:
        """Settle a question, unless it has been settled or its task has stopped."""
        if (question := self._questions.pop(key, None)) is None:
            return
        if isinstance(result, Failure):
            question.answer.return_value = result
        else:
            question.answer.return_value = result.action == "accept" and (result.content or {}).get("allow") is True


def _lines(request: RequestApproval) -> Iterator[str]:
    yield f"A delegated task asks for permission: {request.view.title}"
    if request.reason:
        yield escape_controls(request.reason)
    for diff in request.diffs:
        yield f"\n{escape_controls(diff.path)}"
        for hunk in hunks(diff):
            yield "@@" if diff.first_line is None else hunk.header
            yield from (escape_controls(line.rstrip("\r\n")) for line in hunk.lines)
