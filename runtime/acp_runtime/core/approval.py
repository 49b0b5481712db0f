"""Whether a call may run: the gate's answer and, where it asks, the user's. Anything short of a yes is a denial."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from acp_protocol.values.capabilities import Authorization, AuthorizeTool, RequestApproval
from acp_protocol.values.tools import Diff
from acp_runtime.base.errors import Failure
from acp_runtime.base.paths import is_within
from acp_runtime.base.text import escape_controls
from acp_runtime.core.context import Context
from acp_runtime.log import events
from acp_runtime.ports.hooks import HookOutcome
from acp_runtime.ports.tool import Action
from acp_runtime.ports.workspace import ApprovalNeeded, approving

T = TypeVar("T")


class Denied(Failure):
    def __init__(self, why: str) -> None:
        super().__init__("denied", f"Permission denied: {why}")


async def obtain_permission(session: Context, call: events.CallOpened, action: Action, hooks: HookOutcome) -> None:
    """Raises `Denied`. A change of mode binds a call that is still waiting."""
    mode, approved = None, False
    hook_allows = hooks.decision == "allow" and not session.host.has_own_gate
    while mode != session.options.mode:
        mode = session.options.mode
        answer = await _authorize(session, call, action)
        if hooks.decision == "ask":
            answer = replace(answer, decision="ask", reason=hooks.reason or answer.reason)
        if answer.decision == "ask" and not approved and (answer.needs_user or not hook_allows):
            title = escape_controls(action.full_title or call.view.title)
            shown = replace(call, view=replace(call.view, title=title))
            await ask_user(session, shown, answer, await _preview(session, action))
            approved = True


def asking_when_needed(session: Context, call: events.CallOpened, action: Action) -> Action:
    """Return the action, made to ask the user and start again when its workspace raises `ApprovalNeeded`."""
    approved: set[str] = set()

    async def attempt(step: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                with approving(approved):
                    return await step()
            except ApprovalNeeded as needed:
                if session.options.mode != "full":
                    await ask_user(session, call, Authorization("ask", needed.message), ())
                approved.add(needed.path)

    preview = partial(attempt, action.preview) if action.preview else None
    return replace(action, run=partial(attempt, action.run), preview=preview)


async def ask_user(session: Context, call: events.CallOpened, why: Authorization, diffs: tuple[Diff, ...]) -> None:
    """Raises `Denied`."""
    if session.host.approval is None:
        raise Denied(f"the call needs approval, and there is nobody to ask. {why.reason or ''}".strip())
    request = RequestApproval(
        *session.about, call.call, call.tool, call.arguments, call.view, diffs, why.reason, why.rules
    )
    try:
        approval = await session.host.approval.request(request)
    except Failure as failure:
        raise Denied(failure.message) from None
    if not approval.approved:
        raise Denied("the user rejected this call. Do not try it another way; ask what they would prefer.")
    if approval.remember and why.rules:
        session.services.grants.add(session.cwd, why.rules)
        await session.journal.record(events.Granted(call.call, why.rules))


async def _authorize(session: Context, call: events.CallOpened, action: Action) -> Authorization:
    about, (cwd, *roots) = (*session.about, call.call, call.tool, call.arguments), session.roots
    try:
        request = AuthorizeTool(*about, action.access, session.options.mode, cwd, tuple(roots))
        answer = await session.host.security.authorize_tool(request)
    except Failure as failure:
        raise Denied(failure.message) from None
    if answer.decision == "deny":
        raise Denied(answer.reason or "the security gate refused the call")
    return answer


async def _preview(session: Context, action: Action) -> tuple[Diff, ...]:
    try:
        return await action.preview() if action.preview else ()
    except (Failure, OSError):
        if any(is_within(action.access.target, root) for root in session.roots):
            raise  # no point in asking about an edit that cannot be made
        return ()  # the error would tell the model about a file that it may not read
