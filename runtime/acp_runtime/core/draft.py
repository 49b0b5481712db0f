"""A reply while it streams: its text goes to the subscribers, and each of its calls starts once it is complete."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import anyio
from msgspec.structs import replace

from acp_protocol.values import progress
from acp_protocol.values.messages import AssistantMessage, Part, Reasoning, Text, ToolUse
from acp_runtime import system
from acp_runtime.base.ids import new_call_id, new_id
from acp_runtime.core.context import Context
from acp_runtime.core.schedule import CallSchedule
from acp_runtime.core.subscribers import Feed
from acp_runtime.log import events
from acp_runtime.ports.model import ModelError

_VERY_LONG = 4 << 20  # characters


class Draft:
    """Sends a reply's text to the subscribers, and keeps it in case the reply is cut short."""

    def __init__(self, feed: Feed, turn: str) -> None:
        self._feed, self._turn = feed, turn
        self.drain = feed.drain
        self._start()

    def text(self, piece: str) -> None:
        if not self._text:
            self._feed.start_reply(self)
        self._text.append(piece)
        self._feed.emit(progress.Token(piece, self.id, run=self._turn))

    def thought(self, piece: str) -> None:
        if not self._thought:
            self._feed.start_reply(self)
        self._thought.append(piece)
        self._feed.emit(progress.Thought(piece, self.id, run=self._turn))

    def notice(self, message: str) -> None:
        self._feed.emit(progress.Notice(message, run=self._turn))

    def retrying(self, why: str) -> None:
        if self._text or self._thought:
            self._feed.emit(progress.Voided(self.id, run=self._turn))
        self.notice(why)
        self._start()

    def so_far(self) -> AssistantMessage:
        """Return what has arrived. It has no origin, so its unsigned reasoning is never sent back to a provider."""
        parts = Reasoning("".join(self._thought)), Text("".join(self._text))
        return AssistantMessage(tuple(part for part in parts if part.text))

    def take_piece(self) -> events.Replying | None:
        """Return nothing, since a plain draft is logged only as a whole."""
        return None

    def unlogged_progress(self) -> Iterator[progress.ProgressEvent]:
        logged_thought, logged_text = self._feed.logged_lengths(self.id)
        if thought := "".join(self._thought)[logged_thought:]:
            yield progress.Thought(thought, self.id, run=self._turn)
        if text := "".join(self._text)[logged_text:]:
            yield progress.Token(text, self.id, run=self._turn)

    def _start(self) -> None:
        self.id = new_id("msg")
        self._text: list[str] = []
        self._thought: list[str] = []


class EagerDraft(Draft):
    """A draft that starts each call as soon as it is complete.

    The reply is logged up to a call before that call begins. From then on it cannot be retried, since the call would
    run twice: if the stream fails, the reply stands as far as the calls that began.
    """

    def __init__(self, context: Context, turn: str, model: str, schedule: CallSchedule) -> None:
        self._context, self._model, self._schedule = context, model, schedule
        self.replaces: str | None = None  # an earlier attempt, of which the log has pieces
        self.expect_call = context.services.preload_tools
        super().__init__(context.feed, turn)

    def _start(self) -> None:
        super()._start()
        self.logged = 0, 0  # the characters of its thoughts and its text that were taken as pieces
        self.begun: list[Part] = []  # the reply, up to the last call that has begun
        self._scheduled: list[ToolUse] = []
        self._origin_ids: set[str] = set()
        self._final: set[str] | None = None  # the ids of its calls, once the reply has ended

    def call(self, parts: Sequence[Part], use: ToolUse) -> None:
        use = self._identified(use)
        self._scheduled.append(use)
        self._schedule.start(use, partial(self._may_begin, self.id, parts, use))

    def retrying(self, why: str) -> None:
        if self.begun:
            raise ModelError("model_unavailable", why)
        if any(self.logged):
            self.replaces = self.id
        super().retrying(why)

    def take_piece(self) -> events.Replying | None:
        """Return what has streamed since the last piece, for the caller to log at once."""
        if self._final is not None:
            return None
        thought, text = "".join(self._thought), "".join(self._text)
        (logged_thought, logged_text), self.logged = self.logged, (len(thought), len(text))
        if self.logged == (logged_thought, logged_text):
            return None
        replaces, self.replaces = self.replaces, None
        return events.Replying(self._turn, self.id, thought[logged_thought:], text[logged_text:], replaces=replaces)

    async def free_pieces(self, whole: AssistantMessage) -> None:
        """Keep a very long text only as the whole reply has it, since storing it is about to take another copy."""
        texts = [part.text for part in whole.content if isinstance(part, Text)]
        if _VERY_LONG < sum(map(len, texts)) == sum(map(len, self._text)):
            self._text = texts
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(system.return_free_memory)

    def finish(self, whole: AssistantMessage | None) -> AssistantMessage:
        """Return the reply to log, given the whole of it, or None if the stream failed.

        Scheduled calls that are not in it, as after a refusal, never begin.
        """
        early = [(use.name, use.arguments) for use in self._scheduled]
        if whole is None or [(use.name, use.arguments) for use in whole.calls[: len(early)]] != early:
            if self.begun or whole is None:
                whole = AssistantMessage(tuple(self.begun), self._model)
                self._final = {use.id for use in whole.calls}
                return whole
            self._scheduled = []
        scheduled = iter(self._scheduled)
        parts = (self._identified(p, next(scheduled, None)) if isinstance(p, ToolUse) else p for p in whole.content)
        whole = replace(whole, content=tuple(parts))
        self._final = {use.id for use in whole.calls}
        return whole

    def _identified(self, use: ToolUse, scheduled: ToolUse | None = None) -> ToolUse:
        """Return a call with an id of ours. The provider's is kept beside it, unless it is odd or was used before."""
        if scheduled:
            return replace(use, id=scheduled.id, origin_id=scheduled.origin_id)
        is_new = use.id not in self._origin_ids and use.id not in self._context.state.history.origin_ids
        self._origin_ids.add(use.id)
        is_usable = is_new and re.fullmatch(r"[\w-]{1,64}", use.id, re.ASCII)
        return replace(use, id=new_call_id(), origin_id=use.id if is_usable else None)

    async def _may_begin(self, reply: str, parts: Sequence[Part], use: ToolUse) -> bool:
        """Return whether a scheduled call is still part of the reply, and make sure that the log has it."""
        if reply != self.id:  # the attempt was retried
            return False
        if self._final is not None:
            return use.id in self._final
        self.begun += (*parts, use)
        piece = self.take_piece() or events.Replying(self._turn, self.id)
        await self._context.journal.record(replace(piece, message=AssistantMessage((*parts, use), self._model)))
        return True
