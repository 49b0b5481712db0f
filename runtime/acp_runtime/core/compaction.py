"""Making room in the history: first by pruning old tool output, then by summarising all but a recent tail.

Nothing is logged until it has worked, so a compaction that fails leaves the history as it was.
"""

from typing import Literal

from acp_protocol.values.messages import ToolMessage
from acp_protocol.values.progress import Compaction
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.base.output import one_line
from acp_runtime.core.budget import Ledger
from acp_runtime.core.context import Context
from acp_runtime.core.jobs import Jobs
from acp_runtime.core.metering import OverBudget
from acp_runtime.core.summary import Summariser
from acp_runtime.log import events
from acp_runtime.log.history import estimate_tokens, size_of
from acp_runtime.ports.options import TurnConfig

NEARLY_FULL = 0.8  # of the context window
BELOW_PRICE_STEP = 0.9  # of the size at which the price rises
# Of the room that the system prompt and the tools leave, since no compaction makes those smaller.
ROOMY = 0.5
TAIL = 0.2
OUTSIZED = 0.25  # of the history: a larger message may be cut when compaction has not made enough room
SHORT_MESSAGE_TOKENS = 1000  # no message is cut unless it is longer


class Compactor:
    """Decides when and how to shrink the history during one turn."""

    def __init__(self, context: Context, config: TurnConfig, ledger: Ledger, jobs: Jobs) -> None:
        self._context, self._config, self._ledger = context, config, ledger
        self._history, self._jobs = context.state.history, jobs
        self._overflows = 0  # since the last reply
        self._tried = False  # since the last reply
        self._gave_up = False

    def replied(self) -> None:
        """Note that the model accepted the history, so that compaction may be tried again."""
        self._overflows, self._tried = 0, False

    async def when_nearly_full(self) -> bool:
        """Compact if the history nearly fills the window, and return whether it did."""
        window = self._window()
        if window is None or self._tried or self._gave_up:
            return False
        if self._history.tokens < max(NEARLY_FULL * window, self._roomy(window)):
            return False
        self._tried = True
        return await self._attempt(window)

    async def as_advised(self) -> None:
        """Compact because the host's budget asked for it."""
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
            await self._context.journal.record(events.Pruned(new_id("compaction"), everything))
            return True
        if not self._is_outsized(largest := self._history.largest_message()):
            return False
        await self._context.journal.record(events.Shortened(largest // 4))
        self._context.feed.notice_once(
            "A message is too long for the model, which now sees only its start and its end."
        )
        return True

    async def give_up_on_prompt(self) -> None:
        """Cut a prompt that can never fit, as its turn fails, so that later turns do not fail for it too."""
        if self._is_outsized(estimate_tokens(self._history.latest_words)):
            await self._context.journal.record(events.Shortened(SHORT_MESSAGE_TOKENS // 2, latest_words=True))
            self._context.feed.notice(
                "Your message is too long for the model. Later turns see only its start and its end."
            )

    async def on_request(self, focus: str) -> bool:
        """Summarise because the user asked, and return False if the history is too short."""
        return await self._compact(min(self._history.tokens, self._window() or 2**63), "manual", focus)

    async def _attempt(self, room: int) -> bool:
        try:
            return await self._compact(room, "auto")
        except OverBudget:
            raise
        except Failure as failure:
            self._gave_up = True
            self._context.feed.notice(f"The history could not be compacted, and is unchanged: {failure.message}")
            return False

    async def _compact(self, room: int, cause: Literal["auto", "manual"], focus: str = "") -> bool:
        """Prune or summarise the older history. Return False if nothing is old enough to remove."""
        context, compaction = self._context, new_id("compaction")
        density = self._density()
        if not (end := self._tail_start(TAIL * (room - self._history.prefix) / density)):
            return False
        if (hooks := await context.hooks.fire("PreCompact", cause=cause)).decision == "deny":
            raise Failure("blocked", f"a hook blocked it: {hooks.reason}")
        run = context.state.run
        context.feed.emit(Compaction(compaction, "in_progress", run=run))
        summarising = cause == "manual" or self._history.tokens - density * self._prunable(end) > self._roomy(room)
        try:
            if summarising:
                summariser = Summariser(context, self._config, self._ledger, compaction, end, focus)
                await summariser.run(context.context_window(), overflowed=self._overflows > 0)
            else:
                await context.journal.record(events.Pruned(compaction, end))
        except BaseException as error:
            status: Literal["failed", "cancelled"] = "failed" if isinstance(error, Exception) else "cancelled"
            context.feed.emit(Compaction(compaction, status, run=run))
            raise
        if summarising:
            await context.note(await context.screen.text_or_placeholder(self._still_running(), "context"))
        if summarising and not context.options.lineage:
            context.hooks.start_context = (await context.hooks.fire("SessionStart", cause="compact")).context
            await context.note(context.hooks.start_context, "start")
        return True

    def _window(self) -> int | None:
        """Return the room to stay within: the model's window, or less if a setting or a step in the price says so."""
        services = self._context.services
        threshold = services.limits.compact_at_tokens
        if threshold is None and (step := services.prices.price_step(self._config.model)):
            threshold = int(BELOW_PRICE_STEP * step)
        limits = self._context.context_window(), threshold and int(threshold / NEARLY_FULL)
        return min(filter(None, limits), default=None)

    def _still_running(self) -> str:
        """Return a list of the jobs and subagents that are at work, which a summary might leave out."""
        lines = [f"- job {job}: {one_line(self._jobs.get(job).launch.line)}" for job in self._jobs.running]
        for subagent, child in self._context.state.children.items():
            if child.stop_reason is None:
                lines.append(f"- subagent {subagent}: {child.started.title}")
        return "\n".join(["Still running:", *lines]) if lines else ""

    def _is_outsized(self, tokens: int) -> bool:
        whole = sum(size_of(entry.message) for entry in self._history.entries)
        return tokens > max(SHORT_MESSAGE_TOKENS, OUTSIZED * whole)

    def _roomy(self, room: int) -> float:
        return self._history.prefix + ROOMY * (room - self._history.prefix)

    def _density(self) -> float:
        """Return the ratio of the provider's token count to our estimate."""
        estimated = sum(size_of(entry.message) for entry in self._history.entries)
        return max(1, (self._history.tokens - self._history.prefix) / (estimated or 1))

    def _prunable(self, end: int) -> int:
        messages = (entry.message for entry in self._history.entries[:end])
        return sum(size_of(message) - size_of(self._history.pruned(message)) for message in messages)

    def _tail_start(self, most: float) -> int:
        """Return the index of the first entry to keep. The last exchange stays, and a call stays with its result."""
        entries, size = self._history.entries, 0
        start = 0
        for at in reversed(range(1, len(entries))):
            size += size_of(entries[at].message)
            if start and size > most:
                break
            if not isinstance(entries[at].message, ToolMessage):
                start = at
        return start
