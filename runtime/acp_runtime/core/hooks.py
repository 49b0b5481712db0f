"""Running a session's hooks, and keeping what they said about the session as a whole."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

import anyio
from msgspec.structs import replace

from acp_runtime.base.concurrency import CancelGroup
from acp_runtime.base.errors import Failure
from acp_runtime.core.changes.recorder import Recorder
from acp_runtime.core.screening import Screen
from acp_runtime.core.services import Services
from acp_runtime.core.subscribers import Feed
from acp_runtime.log.state import State
from acp_runtime.ports.hooks import HookCall, HookOutcome, HookPoint
from acp_runtime.ports.tool import SessionEnvironment

MAX_BACKGROUND_HOOKS = 32
MAX_WAKES = 8  # between two prompts of the user
CLOSING_GRACE_S = 1.5  # so that a short hook at the end of the last turn can finish
WAKE_PROMPT = "A background hook has reported a problem."

_NO_HOOKS = HookOutcome()

# Takes a background hook's text for the model, and whether to start or extend a turn for it.
type Deliver = Callable[[str, bool], Awaitable[None]]


class HookRunner:
    """Fires one session's hooks, and screens their output.

    A subagent shares its root's variables, and leaves its background hooks to the root, which outlives it.
    """

    def __init__(
        self,
        where: SessionEnvironment,
        state: State,
        services: Callable[[], Services],
        feed: Feed,
        deliver: Deliver,
        changes: Recorder,
        parent: HookRunner | None,
    ) -> None:
        self._where, self._state, self._services, self._feed, self._deliver = where, state, services, feed, deliver
        self._changes = changes
        self._root: HookRunner = parent._root if parent else self
        self.environment: dict[str, str] = parent.environment if parent else {}  # what hooks have set for commands
        self.halt: str | None = None  # why a hook wants the turn ended
        self.start_context = ""  # what SessionStart hooks said last
        self._started = False
        self._background = CancelGroup()
        self._unfinished: set[anyio.Event] = set()
        self._wakes_left = MAX_WAKES

    async def start_session(self, message: str | None = None) -> HookOutcome:
        """Fire SessionStart, unless this process already has."""
        if self._started:
            return _NO_HOOKS
        outcome = await self.fire("SessionStart", message, cause="resume" if self._state.config else "startup")
        self._started, self.start_context = True, outcome.context
        return outcome

    async def fire(self, point: HookPoint, message: str | None = None, **details: Any) -> HookOutcome:
        """Run the hooks of one point, show their notices, and return what they said, screened.

        What they change is undone with the turn of the `message` that is being admitted, or else with the running one.
        """
        services, where, options = self._services(), self._where, self._state.options
        if services.hooks is None:
            return _NO_HOOKS
        call = HookCall(point, where.session_id, where.root_id, options.agent, where.cwd, options.mode, **details)
        if point == "UserPromptSubmit" and call.text != WAKE_PROMPT:
            self._wakes_left = MAX_WAKES
        async with self._watching(message) if services.hooks.may_run(call) else nullcontext():
            outcome = await services.hooks.fire(call)
            for run in outcome.background:
                self._root._start_in_background(run)
        return await self._accept(outcome)

    @property
    def has_background_work(self) -> bool:
        return bool(self._root._unfinished)

    def stay_idle(self) -> None:
        """Let no background hook start a turn until the user's next prompt."""
        self._wakes_left = 0

    async def aclose(self) -> None:
        """End the background hooks, after a short wait for them to finish."""
        self.stay_idle()
        with anyio.move_on_after(CLOSING_GRACE_S):
            for finished in list(self._unfinished):
                await finished.wait()
        self._background.closed = True
        await self._background.stop()

    def _watching(self, message: str | None) -> AbstractAsyncContextManager[object]:
        if message:
            return self._changes.watching_admission(message)
        return self._changes.watching(self._state.run) if self._state.run else nullcontext()

    async def _accept(self, outcome: HookOutcome) -> HookOutcome:
        """Show an outcome's notices, keep what it sets for the session, and return it screened."""
        screen = Screen(self._services().host.security, self._where.session_id, self._state.options.agent)

        async def screened(text: str) -> str:
            return await screen.text_or_placeholder(text, "hook")

        for message in outcome.notices:
            self._feed.notice(await screened(message))
        self._feed.notice_once(*[await screened(fault) for fault in outcome.faults])
        self.environment.update(outcome.environment)
        outcome = replace(outcome, reason=await screened(outcome.reason), context=await screened(outcome.context))
        if outcome.halt is not None:
            self.halt = await screened(outcome.halt) or "it gave no reason"
        return outcome

    def _start_in_background(self, run: Callable[[], Awaitable[HookOutcome]]) -> None:
        if len(self._unfinished) >= MAX_BACKGROUND_HOOKS:
            self._feed.notice_once(f"An async hook was skipped, since {MAX_BACKGROUND_HOOKS} are still running.")
            return
        self._unfinished.add(finished := anyio.Event())
        self._where.tasks.start_soon(self._run_in_background, run, finished)

    async def _run_in_background(self, run: Callable[[], Awaitable[HookOutcome]], finished: anyio.Event) -> None:
        try:
            with suppress(Failure):  # the session was closed or deleted, or refuses the prompt
                async with self._background.run():
                    outcome = await self._accept(await run())
                    if outcome.context:
                        await self._deliver(outcome.context, outcome.wake and self._may_wake())
        finally:
            self._unfinished.discard(finished)
            finished.set()
        await self._changes.look_at_jobs()

    def _may_wake(self) -> bool:
        """Use up one wake, if any is left. Without a limit, a Stop hook that always fails would never let go."""
        if not self._wakes_left:
            self._feed.notice(f"{WAKE_PROMPT} The model will read it with your next prompt.")
            return False
        self._wakes_left -= 1
        return True
