"""Running a session's hooks, and keeping what they said about the session as a whole."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Services
from acp_runtime.core.subscribers import Feed
from acp_runtime.log.state import State
from acp_runtime.ports.hooks import HookCall, HookOutcome, HookPoint
from acp_runtime.ports.tool import SessionEnvironment

_NO_HOOKS = HookOutcome()


class HookRunner:
    """Fires one session's hooks, and screens their output."""

    def __init__(self, where: SessionEnvironment, state: State, services: Callable[[], Services], feed: Feed) -> None:
        self._where, self._state, self._services, self._feed = where, state, services, feed
        self.halt: str | None = None  # why a hook wants the turn ended
        self.start_context = ""  # what SessionStart hooks said last
        self._started = False

    async def start_session(self) -> HookOutcome:
        """Fire SessionStart, unless this process already has."""
        if self._started:
            return _NO_HOOKS
        outcome = await self.fire("SessionStart", cause="resume" if self._state.config else "startup")
        self._started, self.start_context = True, outcome.context
        return outcome

    async def fire(self, point: HookPoint, **details: Any) -> HookOutcome:
        """Run the hooks of one point, show their notices, and return what they said, screened."""
        services, where, options = self._services(), self._where, self._state.options
        if services.hooks is None:
            return _NO_HOOKS
        call = HookCall(point, where.session_id, where.root_id, options.agent, where.cwd, options.mode, **details)
        outcome = await services.hooks.fire(call)
        screen = Screen(services.host.security, where.session_id, options.agent)

        async def screened(text: str) -> str:
            return await screen.text_or_placeholder(text, "hook")

        for message in outcome.notices:
            self._feed.notice(await screened(message))
        self._feed.notice_once(*[await screened(fault) for fault in outcome.faults])
        outcome = replace(outcome, reason=await screened(outcome.reason), context=await screened(outcome.context))
        if outcome.halt is not None:
            self.halt = await screened(outcome.halt) or "it gave no reason"
        return outcome
