"""Deciding whether a call may run: the gate answers, and may ask the user. Anything but a yes is a denial."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, RequestApproval
from acp_protocol.values.tools import Access, Diff
from acp_runtime.base.advice import ASK_INSTEAD, NO_OTHER_WAY
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.base.text import escape_controls
from acp_runtime.core.context import Context
from acp_runtime.log import events
from acp_runtime.ports.hooks import HookOutcome
from acp_runtime.ports.tool import Action, Part
from acp_runtime.ports.workspace import ApprovalNeeded, approving


class Denied(Failure):
    def __init__(self, why: str) -> None:
        super().__init__("denied", f"Permission denied: {why}")


async def obtain_permission(context: Context, call: events.CallOpened, action: Action, hooks: HookOutcome) -> None:
    """Ask the gate, and the user if need be, or raise `Denied`. If the mode changes meanwhile, ask again."""
    mode, approved = None, False
    hook_allows = hooks.decision == "allow" and not context.host.has_own_gate
    while mode != context.options.mode:
        mode = context.options.mode
        answer = await _authorize(context, call, action)
        if hooks.decision == "ask":
            answer = replace(answer, decision="ask", reason=hooks.reason or answer.reason)
        if answer.decision == "ask" and not approved and (answer.needs_user or not hook_allows):
            title = escape_controls(action.full_title or call.view.title)
            shown = replace(call, view=replace(call.view, title=title))
            await ask_user(context, shown, answer, await _preview(context, action))
            approved = True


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


async def ask_user(context: Context, call: events.CallOpened, why: Authorization, diffs: tuple[Diff, ...]) -> None:
    """Ask the user to approve a call, and store the rule if they chose always. Raises `Denied` on a no."""
    if context.host.approval is None:
        raise Denied(f"the call needs approval, and there is nobody to ask. {why.reason or ''}".strip())
    request = RequestApproval(
        *context.about, call.call, call.tool, call.arguments, call.view, diffs, why.reason, why.rules
    )
    try:
        approval = await context.host.approval.request(request)
    except Failure as failure:
        raise Denied(failure.message) from None
    if not approval.approved:
        raise Denied(f"the user rejected this call.{NO_OTHER_WAY}{ASK_INSTEAD}")
    if approval.remember and why.rules:
        context.services.grants.add(context.cwd, why.rules)
        await context.journal.record(events.Granted(call.call, why.rules))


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
    about, (cwd, *roots) = (*context.about, call, part.tool, part.arguments), context.roots
    try:
        request = AuthorizeTool(*about, part.access, context.options.mode, cwd, tuple(roots))
        answer = await context.host.security.authorize_tool(request)
    except Failure as failure:
        raise Denied(failure.message) from None
    if answer.decision == "deny":
        raise Denied(answer.reason or "the security gate refused the call")
    return answer


async def _preview(context: Context, action: Action) -> tuple[Diff, ...]:
    try:
        return await action.preview() if action.preview else ()
    except Failure, OSError:
        if all(any(is_within(each.target, root) for root in context.roots) for each in action.accesses):
            raise  # no point in asking about an edit that cannot be made
        return ()  # the error would tell the model about a file that it may not read
