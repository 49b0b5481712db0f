"""Deciding whether a call may run: the gate answers, and may ask the user. Anything but a yes is a denial."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, RequestApproval
from acp_protocol.values.tools import Diff
from acp_runtime.base.advice import ASK_INSTEAD, NO_OTHER_WAY
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.base.text import escape_controls
from acp_runtime.core.context import Context
from acp_runtime.log import events
from acp_runtime.ports.hooks import HookOutcome
from acp_runtime.ports.tool import Action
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
    about, (cwd, *roots) = (*context.about, call.call, call.tool, call.arguments), context.roots
    try:
        request = AuthorizeTool(*about, action.access, context.options.mode, cwd, tuple(roots))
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
        if any(is_within(action.access.target, root) for root in context.roots):
            raise  # no point in asking about an edit that cannot be made
        return ()  # the error would tell the model about a file that it may not read
