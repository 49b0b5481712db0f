"""Making room in the history: first by pruning old tool output, then by summarising all but a recent tail.

Nothing is logged until it has worked, so a compaction that fails leaves the history as it was.
"""

from typing import Literal

from acp_protocol.values.messages import ToolMessage
from acp_protocol.values.progress import Compaction
from acp_runtime.config import Plan
from acp_runtime.context import Context
from acp_runtime.failure import Failure
from acp_runtime.ids import new_id
from acp_runtime.log import events
from acp_runtime.log.messages import estimate_tokens, size_of, without_long_output
from acp_runtime.subagents.limits import Ledger
from acp_runtime.turns.metering import OverBudget

NEARLY_FULL = 0.8  # of the context window
# Of the room that the system prompt and the tools leave, since no compaction makes those smaller.
ROOMY = 0.5
TAIL = 0.2
OUTSIZED = 0.25  # of the history: a larger message may be cut when compaction has not made enough room
SHORT_MESSAGE_TOKENS = 1000  # no message is cut unless it is longer


class Compactor:
    def __init__(self, session: Context, plan: Plan, ledger: Ledger) -> None:
        self._session, self._plan, self._ledger = session, plan, ledger
        self._history, self._window = session.state.history, session.context_window
        self._overflows = 0  # since the last reply
        self._tried = False  # since the last reply
        self._gave_up = False

    def replied(self) -> None:
        self._overflows, self._tried = 0, False

    async def when_nearly_full(self) -> bool:
        window = self._window()
        if window is None or self._tried or self._gave_up:
            return False
        if self._history.tokens < max(NEARLY_FULL * window, self._roomy(window)):
            return False
        self._tried = True
        return await self._attempt(window)

    async def as_advised(self) -> None:
        await self._attempt(self._history.tokens)

    async def after_overflow(self) -> bool:
        """Make the history smaller, and return whether that could be done.

        The first time it is compacted. Then even the latest output goes, and then a message that outweighs the rest
        is cut, further each time.
        """
        self._overflows += 1
        if self._overflows == 1 and await self._attempt(min(self._history.tokens, self._window() or 2**63)):
            return True
        everything = len(self._history.entries)
        if self._prunable(everything):
            await self._session.journal.record(events.Pruned(new_id("compaction"), everything))
            return True
        if not self._is_outsized(largest := self._history.largest_message()):
            return False
        await self._session.journal.record(events.Shortened(largest // 4))
        self._session.notice_once("A message is too long for the model, which now sees only its start and its end.")
        return True

    async def give_up_on_prompt(self) -> None:
        """Cut a prompt that can never fit, as its turn fails, so that later turns do not fail for it too."""
        if self._is_outsized(estimate_tokens(self._history.latest_words)):
            await self._session.journal.record(events.Shortened(SHORT_MESSAGE_TOKENS // 2, latest_words=True))
            self._session.notice("Your message is too long for the model. Later turns see only its start and its end.")

    async def on_request(self) -> bool:
        return await self._compact(min(self._history.tokens, self._window() or 2**63), "manual")

    async def _attempt(self, room: int) -> bool:
        try:
            return await self._compact(room, "auto")
        except OverBudget:
            raise
        except Failure as failure:
            self._gave_up = True
            self._session.notice(f"The history could not be compacted, and is unchanged: {failure.message}")
            return False

    async def _compact(self, room: int, cause: Literal["auto", "manual"]) -> bool:
        """False if there is nothing old enough to remove."""
        session, compaction = self._session, new_id("compaction")
        density = self._density()
        if not (end := self._tail_start(TAIL * (room - self._history.prefix) / density)):
            return False
        if (hooks := await session.hook("PreCompact", cause=cause)).decision == "deny":
            raise Failure("blocked", f"a hook blocked it: {hooks.reason}")
        run = session.state.run
        session.journal.emit(Compaction(compaction, "in_progress", run=run))
        summarising = cause == "manual" or self._history.tokens - density * self._prunable(end) > self._roomy(room)
        try:
            if summarising:
                from acp_runtime.turns.summary import summarise

                await summarise(session, self._plan, self._ledger, compaction, end, self._window() or room)
            else:
                await session.journal.record(events.Pruned(compaction, end))
        except BaseException as error:
            status: Literal["failed", "cancelled"] = "failed" if isinstance(error, Exception) else "cancelled"
            session.journal.emit(Compaction(compaction, status, run=run))
            raise
        if summarising and not session.options.lineage:
            session.greeting = (await session.hook("SessionStart", cause="compact")).context
            await session.note(session.greeting, "start")
        return True

    def _is_outsized(self, tokens: int) -> bool:
        whole = sum(size_of(entry.message) for entry in self._history.entries)
        return tokens > max(SHORT_MESSAGE_TOKENS, OUTSIZED * whole)

    def _roomy(self, room: int) -> float:
        return self._history.prefix + ROOMY * (room - self._history.prefix)

    def _density(self) -> float:
        """How many tokens the provider has counted for each that we estimate."""
        estimated = sum(size_of(entry.message) for entry in self._history.entries)
        return max(1, (self._history.tokens - self._history.prefix) / (estimated or 1))

    def _prunable(self, end: int) -> int:
        messages = (entry.message for entry in self._history.entries[:end])
        return sum(size_of(message) - size_of(without_long_output(message)) for message in messages)

    def _tail_start(self, most: float) -> int:
        """The tail holds at least the last exchange, and never parts a call from its answer."""
        entries, size = self._history.entries, 0
        start = 0
        for at in reversed(range(1, len(entries))):
            size += size_of(entries[at].message)
            if start and size > most:
                break
            if not isinstance(entries[at].message, ToolMessage):
                start = at
        return start
