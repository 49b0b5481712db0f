"""Approvals that are answered later, from any process.

The request is in the session's log. An answer is an inbox item whose id follows from the request, so only the first
counts. That item is a turn of the root session, which goes on from the call through any scripts and subagents around
it. A call that could not be put off, such as a background subagent's, is still waiting for the item.
"""

from contextlib import suppress
lazy from hashlib import sha256

import anyio
from msgspec.json import encode
from msgspec.structs import replace

from acp_protocol.values.capabilities import Approval, RequestApproval
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.context import Context
from acp_runtime.core.screening import Blocked, Screen
from acp_runtime.core.store_watch import POLL_S
from acp_runtime.log import events
from acp_runtime.log.inbox import APPROVALS_MARK, Item, cancel_mark, waiting_in
from acp_runtime.log.journal import Journal
from acp_runtime.ports.store import Store, UnknownSession


def approval_id(session_id: str, call: str) -> str:
    return f"{_digest(call)}@{session_id}"


def session_of(approval: str) -> str:
    return approval.partition("@")[2]


def unknown_approval(approval: str) -> Failure:
    return Failure("unknown_approval", f"no approval {approval[:100]!r} is waiting: it may have been answered")


async def screened_answer(screen: Screen, approval: Approval) -> Approval:
    """Return an answer as it may be stored. Arguments cannot be redacted, so they must pass whole."""
    if approval.arguments is not None and not await screen.passes(encode(approval.arguments).decode(), "user"):
        raise Blocked("the changed arguments hold text that it does not pass")
    return replace(approval, reason=approval.reason and await screen.text_or_placeholder(approval.reason, "user"))


async def storable_request(context: Context, request: RequestApproval) -> RequestApproval:
    """Return a request as it may be stored. The model's own arguments stand in for a diff that may hold a secret."""
    secret = await context.changes.paths_with_secrets(request.diffs)
    request = replace(request, diffs=await context.screen.diffs(request.diffs, secret))
    if not secret:
        return request
    withheld = f"A diff that may hold a secret is not stored. The call is: {encode(request.arguments).decode()}"
    return replace(request, reason=f"{request.reason or ''} {withheld}".strip())


async def record_deferral(context: Context, deferred: events.ApprovalDeferred) -> None:
    await context.inbox.post(APPROVALS_MARK)  # first, so that no crash leaves a request that cannot be found
    await context.journal.record(deferred)


async def wait_for_answer(context: Context, request: RequestApproval) -> Approval:
    """Wait until an answer is in the inbox, and log it."""
    while True:
        await anyio.sleep(POLL_S)
        for item in await context.inbox.items():
            if item.answer and item.id == _answer_id(request):
                await context.journal.record(item.answer, consumed=[item.id])
                return item.answer.approval


async def waiting_approvals(store: Store, session_id: str | None, loaded: Journal | None) -> list[RequestApproval]:
    """Return the unanswered requests of every session, or of one and its subagents.

    `loaded` is that session's journal, if it is open, so that a long log is not read a second time.
    """
    if session_id is not None:
        await store.open(session_id)
    found = []
    for each in dict.fromkeys([*filter(None, [session_id]), *await store.with_item(APPROVALS_MARK.id)]):
        with suppress(UnknownSession):
            journal = loaded if loaded and each == loaded.id else Journal(await store.open(each))
            answered = await journal.stored.inbox_ids()
            await journal.refresh()
            requests = (deferred.request for deferred in journal.state.approvals.values())
            found += [request for request in requests if _answer_id(request) not in answered]
    return [request for request in found if session_id in (None, request.session_id, request.root_session_id)]


async def post_answer(context: Context, approval: str, answer: Approval) -> str:
    """Store the answer to a deferred request, and return the id of the turn in which the work goes on."""
    state = context.state
    await context.journal.refresh()
    deferred = next((each for each in state.approvals.values() if each.request.approval_id == approval), None)
    paused = state.turn or state.paused
    if deferred is None or paused is None:
        raise unknown_approval(approval)
    request = deferred.request
    is_awaited = bool(state.options.lineage) or not deferred.accesses  # by a call that is still under way
    key = new_id("answer")
    answered = events.ApprovalAnswered(
        request.call, await screened_answer(context.screen, answer), deferred.accesses, key, deferred.within
    )
    item = Item(
        id=_answer_id(request),
        kind="answer" if is_awaited else "prompt",
        content=paused.task,
        output_schema=paused.output_schema,
        key=key,
        answer=answered,
    )
    if not await _is_first(context, item, deferred):
        raise unknown_approval(approval)
    if answer.approved and answer.remember and request.rules and not is_awaited:
        context.services.grants.add(context.cwd, request.rules)
    return paused.id if is_awaited else item.id


async def cancel_approvals(context: Context) -> str | None:
    """Store a cancelled turn that closes a paused turn's calls, and return its id."""
    if not (context.state.paused and context.state.approvals):
        return None
    request = next(iter(context.state.approvals.values())).request
    answer = events.ApprovalAnswered(request.call, Approval(approved=False))
    await context.inbox.post(cancel_mark(_answer_id(request)))
    await context.inbox.post(Item(_answer_id(request), "prompt", (), answer=answer))
    return _answer_id(request)


async def _is_first(context: Context, item: Item, deferred: events.ApprovalDeferred) -> bool:
    """Post an answer, and return whether it is the one that counts."""
    await context.journal.stored.post(item.id, encode(item))
    is_waiting = any(each.key == item.key for each in await waiting_in(context.journal.stored))
    await context.journal.refresh()  # after the inbox, since an answer moves from there to the log
    state = context.state
    return item.key in state.keys or (is_waiting and state.approvals.get(deferred.request.call) == deferred)


def _answer_id(request: RequestApproval) -> str:
    return f"turn_{_digest(f'{request.approval_id} {request.turn_id} {request.reason}')}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:24]
