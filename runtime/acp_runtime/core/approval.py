"""Deciding whether a call may run: the gate answers, and may ask the user. Anything but a yes is a denial."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.capabilities import Approval, Authorization, AuthorizeTool, RequestApproval
from acp_protocol.values.tools import Access, Diff, Mode
from acp_runtime.base.advice import ASK_INSTEAD, NO_OTHER_WAY
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.base.paths import is_within, moved
from acp_runtime.base.text import escape_controls
from acp_runtime.core.context import Context
from acp_runtime.core.deferred_approvals import (
    approval_id,
    record_deferral,
    screened_answer,
    storable_request,
    wait_for_answer,
)
from acp_runtime.log import events
from acp_runtime.ports.hooks import HookOutcome
from acp_runtime.ports.tool import Action, Part
from acp_runtime.ports.workspace import ApprovalNeeded, approving


class Denied(Failure):
    def __init__(self, why: str) -> None:
        super().__init__("denied", f"Permission denied: {why}")


class NobodyToAsk(Denied):
    pass


class Deferred(Exception):
    """The answer will come later, so the call is put off and its turn stops."""


async def obtain_permission(
    context: Context, call: events.CallOpened, action: Action, hooks: HookOutcome, approval: Approval | None = None
) -> Approval | None:
    """Ask the gate, and the user unless there is an `approval`, and return the user's answer if there is one.

    Raises `Denied` or `Deferred`. If the mode changes meanwhile, the gate is asked again.
    """
    mode = None
    hook_allows = hooks.decision == "allow" and not context.host.has_own_gate
    while mode != context.options.mode:
        mode = context.options.mode
        answer = await _authorize(context, call, action)
        if hooks.decision == "ask":
            answer = replace(answer, decision="ask", reason=hooks.reason or answer.reason)
        must_ask = action.needs_approval or (answer.decision == "ask" and (answer.needs_user or not hook_allows))
        if action.proposal and approval is None:
            question = Authorization("ask", action.proposal.text)
            with suppress(NobodyToAsk):
                approval = await ask_user(context, call, question, (), (action.access,), action.proposal.modes)
        if must_ask and approval is None and not action.is_approved:
            title = escape_controls(action.full_title or call.view.title)
            shown = replace(call, view=replace(call.view, title=title))
            diffs = await _preview(context, action, answer)
            approval = await ask_user(context, shown, answer, diffs, tuple(action.accesses))
    return approval


def asking_when_needed(context: Context, call: events.CallOpened, action: Action) -> Action:
    """Return the action, made to ask the user and start again when its workspace raises `ApprovalNeeded`."""
    approved: set[str] = set()

    async def attempt[T](step: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                with approving(approved):
                    return await step()
            except ApprovalNeeded as needed:
                if context.options.mode != "full":
                    await ask_user(context, call, Authorization("ask", needed.message), ())
                approved.add(needed.path)

    preview = partial(attempt, action.preview) if action.preview else None
    return replace(action, run=partial(attempt, action.run), preview=preview)


async def ask_user(
    context: Context,
    call: events.CallOpened,
    why: Authorization,
    diffs: tuple[Diff, ...],
    accesses: tuple[Access, ...] = (),
    modes: tuple[Mode, ...] = (),
) -> Approval:
    """Ask the user to approve a call, log the answer, and return it if it is a yes. Raises `Denied` or `Deferred`.

    `accesses` are given for a call that has not begun. Only such a call can be changed, or put off to another turn.
    """
    if context.host.approval is None:
        raise NobodyToAsk(f"the call needs approval, and there is nobody to ask. {why.reason or ''}".strip())
    within = context.calls_around(call.call) if accesses else None
    request = RequestApproval(
        *context.about,
        call=call.call,
        tool=call.tool,
        arguments=call.arguments,
        view=call.view,
        diffs=diffs,
        reason=why.reason,
        rules=why.rules,
        approval_id=approval_id(context.id if within is None else context.root_id, call.call),
        root_session_id=context.root_id,
        turn_id=call.turn,
        modes=modes,
    )
    try:
        approval = await _ask_whoever_answers(context, request)
        if approval.defer:
            approval = await _defer(context, request, accesses, within)
        else:
            approval = await screened_answer(context.screen, approval)
            await context.journal.record(events.ApprovalAnswered(call.call, approval))
    except Failure as failure:
        raise (NobodyToAsk if failure.reason == "nobody_to_ask" else Denied)(failure.message) from None
    require_yes(approval)
    if approval.arguments is not None and not accesses:
        raise Denied("the user wants other arguments, and this call can no longer be changed.")
    if approval.remember and why.rules:
        context.services.grants.add(context.project, why.rules)
        await context.journal.record(events.Granted(call.call, why.rules))
    return approval


def require_yes(approval: Approval) -> None:
    if not approval.approved and approval.reason:
        raise Denied(f"the user rejected this call, and said: {approval.reason}")
    if not approval.approved:
        raise Denied(f"the user rejected this call.{NO_OTHER_WAY}{ASK_INSTEAD}")


async def _ask_whoever_answers(context: Context, request: RequestApproval) -> Approval:
    """Ask the answering client. If it leaves without an answer, ask the one that takes its place."""
    clients = context.subscribers.clients
    while True:
        asked, approver = clients.answering, context.host.approval
        if approver is None:
            raise Failure("nobody_to_ask", "the call needs approval, and there is nobody to ask")
        try:
            return await approver.request(request)
        except Failure:
            if asked in clients or asked is clients.answering:
                raise


async def _defer(
    context: Context, request: RequestApproval, accesses: tuple[Access, ...], within: tuple[str, ...] | None
) -> Approval:
    """Log a request for a later answer, and put its call off. One that no later turn could make again waits for it."""
    if request.turn_id is None or (within is None and context.calls_around(request.call) == ()):
        raise Failure("denied", "the host deferred its answer, and this call cannot wait")
    async with context.subscribers.deferring:
        request = await storable_request(context, request)
        if within is not None:
            await record_deferral(context.root, events.ApprovalDeferred(request, accesses, within))
            raise Deferred
        await record_deferral(context, events.ApprovalDeferred(request, ()))
    context.feed.notice(
        f"This cannot be put off, so the work waits here for the answer: {one_line(request.view.title)}"
    )
    return await wait_for_answer(context, request)


async def _authorize(context: Context, call: events.CallOpened, action: Action) -> Authorization:
    """Ask the gate about a call and each of its parts, and combine what needs the user into one question."""
    whole = Part(call.tool, call.arguments, Access("none") if action.parts else action.access)
    answers = [await _authorize_part(context, call.call, part) for part in (whole, *action.parts)]
    questions = [answer for answer in answers if answer.decision == "ask"]
    if len(questions) < 2:
        return (questions or answers)[0]
    reason = " ".join(dict.fromkeys(each.reason for each in questions if each.reason))
    rules = tuple(dict.fromkeys(rule for each in questions for rule in each.rules))
    can_remember = all(each.rules for each in questions)
    return Authorization("ask", reason, rules if can_remember else (), any(each.needs_user for each in questions))


async def _authorize_part(context: Context, call: str, part: Part) -> Authorization:
    about, (cwd, *roots) = (*context.about, call, part.tool, part.arguments), context.project_roots
    access, copy = (_as_in_project(context, part.access), context.cwd) if context.originals else (part.access, None)
    is_beyond_ceiling = context.ceiling.excludes(access)  # then it needs to be allowed in every mode, as a skill is
    mode = "plan" if is_beyond_ceiling else context.ceiling.lower(context.options.mode)
    try:
        request = AuthorizeTool(*about, access, mode, cwd, tuple(roots), copy)
        answer = await context.host.security.authorize_tool(request)
    except Failure as failure:
        raise Denied(failure.message) from None
    if is_beyond_ceiling and answer.decision != "allow":
        raise Denied(f"this client may not go outside its folders, nor approve this. {answer.reason or ''}".strip())
    if answer.decision == "deny":
        raise Denied(answer.reason or "the security gate refused the call")
    return answer


def _as_in_project(context: Context, access: Access) -> Access:
    """Return what a call in an isolated copy would touch in the project. Refuses one that would leave the copy."""
    copy, target, shared = context.cwd, access.target, (*context.originals, *context.project_roots)
    advice = f"you work in a copy at {copy}, and must leave the original alone. Use a path in the copy."
    if access.kind == "execute":
        if context.with_paths_in_copy(target) != target:
            raise Denied(advice)
        return replace(access, target=target.replace(copy, context.project))
    if access.kind == "write" and not is_within(target, copy) and any(is_within(target, each) for each in shared):
        raise Denied(advice)
    return replace(access, target=moved(target, copy, context.project)) if access.kind in ("read", "write") else access


async def _preview(context: Context, action: Action, answer: Authorization) -> tuple[Diff, ...]:
    try:
        return await action.preview() if action.preview else ()
    except Failure, OSError:
        is_inside = all(any(is_within(each.target, root) for root in context.roots) for each in action.accesses)
        if is_inside and not answer.needs_user:
            raise  # no point in asking about an edit that cannot be made
        return ()  # the error would tell the model about a file that it may not read unasked, such as a secret one
