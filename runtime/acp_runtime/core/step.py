"""One step: streaming the next reply into the log, and repairing a history that the model cannot take."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import Image, StopReason, Text, UserMessage
from acp_runtime.core.compaction import Compactor
from acp_runtime.core.context import Context
from acp_runtime.core.draft import EagerDraft
from acp_runtime.core.jobs import Jobs
from acp_runtime.core.metering import Permit, SilentListener, metered
from acp_runtime.core.schedule import CallSchedule
from acp_runtime.core.turn import Turn
from acp_runtime.log import events
from acp_runtime.log.history import images_in, size_of
from acp_runtime.ports.model import (
    BYTES_PER_TOKEN,
    TOO_LONG,
    ContentRefused,
    Entry,
    MalformedReply,
    ModelError,
    ModelRequest,
)
from acp_runtime.ports.options import TurnConfig

# A failure that names no cause may be an overflow if the request is at least this long, in tokens.
_SUSPECT_HISTORY = 1000  # for a refusal: the whole history
_SUSPECT_GROWTH = 16_000  # for an outage, which is likelier to be just that: what is new since the last reply

_MAX_MALFORMED = 2  # replies in a row that the model is asked to correct
_SHORT_PROMPT = Text("Reply with the word OK.")


class Stepper:
    """Gets the model's replies for one turn, shrinking or repairing the history where the provider refuses it."""

    def __init__(self, context: Context, turn: Turn, config: TurnConfig, jobs: Jobs) -> None:
        self._context, self._turn, self._config = context, turn, config
        self._history = context.state.history
        context.services.models.open(config.model)  # a model that is not set up fails before any budget is asked
        self._compactor = Compactor(context, config, turn.ledger, jobs)
        self._advised = False
        self._malformed = 0  # since the last reply
        self._reasoning_refused = False  # since the last reply
        self._length_is_suspect = False  # since the last reply, a short request has worked where the real one failed

    async def step(self, schedule: CallSchedule) -> bool:
        """Log the model's next reply. Return False if the history had to be repaired first."""
        if await self._compactor.when_nearly_full():
            return False
        try:
            if not await self._reply(schedule):
                await self._compactor.as_advised()
                return False
        except ModelError as error:
            if not await self._repair(error):
                raise await self._give_up(error) from None
            self._turn.cut_short = []
            return False
        self._compactor.replied()
        self._length_is_suspect = self._reasoning_refused = self._turn.correcting_answer = False
        self._malformed = 0
        self._context.feed.emit_all(self._context.context_used())
        return True

    async def _reply(self, schedule: CallSchedule) -> bool:
        context, turn = self._context, self._turn
        draft = EagerDraft(context, turn.id, self._config.model, schedule)
        async with metered(context, turn.ledger, self._config.model, self._history.tokens) as permit:
            self._advised = permit.compact and not self._advised  # heeded once for each step
            if self._advised:
                return False
            if completion := await self._ask(permit, draft):
                await draft.free_pieces(completion.message)
            await context.journal.record(
                events.Replied(
                    turn=turn.id,
                    id=draft.id,
                    message=draft.finish(completion.message if completion else None),
                    stop_reason=completion.stop_reason if completion else "error",
                    usage=completion.usage if completion else None,
                    cost_usd=permit.charge.cost_usd,
                    cost_estimated=permit.charge.estimated,
                    already_logged=draft.logged,
                    replaces=draft.replaces,
                    reasoning_refused=self._reasoning_refused,
                )
            )
        return True

    def _request(self, history: list[Entry]) -> ModelRequest:
        config = self._config
        return ModelRequest(*self._context.about, config.system_prompt, config.tools, history, config.effort)

    async def _ask(self, permit: Permit, draft: EagerDraft) -> Completion | None:
        """Return the model's reply, or None if it broke off after some of its calls had begun."""
        request = replace(
            self._request(self._history.entries),
            on_reasoning_refused=self._note_reasoning_refused,
            output_schema=self._turn.item.output_schema,
            wants_answer=self._turn.correcting_answer,
        )
        try:
            return await permit.complete(request, draft)
        except BaseException as error:
            if draft.begun and isinstance(error, ModelError):
                draft.notice(f"The reply broke off, and stands as far as the calls that had begun. {error.problem}")
                return None
            draft.finish(None)
            if not draft.begun and (received := draft.so_far()).content:
                failed = isinstance(error, Exception) or self._context.interrupted
                why: StopReason = "error" if failed else "cancelled"
                self._turn.cut_short = [
                    events.Replied(self._turn.id, draft.id, received, why, already_logged=draft.logged)
                ]
            raise

    def _note_reasoning_refused(self) -> None:
        self._reasoning_refused = True

    async def _repair(self, error: ModelError) -> bool:
        """Change the history so that the error may not recur, and return whether to try again."""
        if isinstance(error, MalformedReply):
            return await self._ask_for_correction(error)
        match error.reason:
            case "context_overflow":
                return await self._compactor.after_overflow()
            case "request_too_large":
                return await self._shrink_request(error)
            case "model_rejected":
                if await self._drop_refused_images(error):
                    return True
        if not self._may_be_overflow(error):
            return False
        if self._length_is_suspect:
            return await self._compactor.after_overflow()
        # The history is not touched until a short request has worked and the real one has then failed again.
        self._length_is_suspect = await self._short_request_works()
        return self._length_is_suspect

    async def _ask_for_correction(self, error: MalformedReply) -> bool:
        self._malformed += 1
        if self._malformed > _MAX_MALFORMED:
            return False
        self._context.feed.notice(f"{error.problem} Asking it to try again.")
        await self._context.note(f"Your last reply was discarded and nothing ran, since {error.said}\nTry again.")
        return True

    async def _drop_refused_images(self, error: ModelError) -> bool:
        """Remove the images that the provider refuses and no others, and return whether there were any."""
        # Old images are suspects only if the provider says so, as after a change of model.
        blames_images = re.search("image|multi-?modal", error.said, re.IGNORECASE)
        start = 0 if blames_images else self._history.accepted
        images = images_in(entry.message for entry in self._history.entries[start:])
        if len(images) < 2:
            refused = list(range(len(images)))
        elif not blames_images and not await self._short_request_works():
            return False
        else:
            refused = await self._refused_among(images, range(len(images)))
            if not refused and blames_images:  # each is fine alone, so there are too many
                refused = list(range(len(images) // 2))
        if refused:
            await self._context.journal.record(events.ImagesDropped(start, None, tuple(refused)))
            which = "images" if len(refused) == len(images) else f"{len(refused)} of {len(images)} images"
            self._context.feed.notice(f"Going on without {which}: {error.message}")
        return bool(refused)

    async def _refused_among(self, images: Sequence[Image], suspects: range) -> list[int]:
        """Return the positions of the images that are refused on their own, by trying each half of the suspects."""
        if len(suspects) == 1:
            return list(suspects)
        refused: list[int] = []
        for half in suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]:
            error = await self._try_short_request(images[half.start : half.stop])
            if error and error.reason not in ("model_rejected", *TOO_LONG):
                raise error  # an outage says nothing about the images
            if error:
                refused += await self._refused_among(images, half)
        return refused

    def _may_be_overflow(self, error: ModelError) -> bool:
        if not error.may_be_overflow:
            return False
        history = self._history
        if error.reason == "model_rejected":
            return sum(size_of(entry.message) for entry in history.entries) >= _SUSPECT_HISTORY
        return sum(size_of(entry.message) for entry in history.entries[history.accepted :]) >= _SUSPECT_GROWTH

    async def _short_request_works(self) -> bool:
        """Return whether the model answers a request that differs from the real one only in its history."""
        return await self._try_short_request(()) is None

    async def _try_short_request(self, images: Sequence[Image]) -> ModelError | None:
        """Send a short prompt with these images in place of the history, and return the error if it fails."""
        request = self._request([Entry(UserMessage((*images, _SHORT_PROMPT)))])
        try:
            async with metered(self._context, self._turn.ledger, self._config.model, self._history.prefix) as permit:
                await permit.complete(request, SilentListener())
                permit.discard()
        except ModelError as error:
            return error
        return None

    async def _give_up(self, error: ModelError) -> ModelError:
        """Return the error with which the turn fails, leaving a history that the next turn can use."""
        if self._length_is_suspect and self._may_be_overflow(error):
            error = ModelError("context_overflow", error.message, "A shorter request worked.", said=error.said)
        if error.reason in TOO_LONG:
            await self._compactor.give_up_on_prompt()
        elif isinstance(error, ContentRefused):
            self._turn.cut_short = []
            await self._context.journal.record(events.Refused(self._turn.id))
        return error

    async def _shrink_request(self, error: ModelError) -> bool:
        """Make a request that has too many bytes smaller, by whichever of text and images weighs more."""
        accepted, text = self._history.accepted, self._history.tokens * BYTES_PER_TOKEN
        old, new = self._image_bytes(0, accepted), self._image_bytes(accepted, None)
        if old + new <= text and await self._compactor.after_overflow():
            return True
        if old and new <= old + text:
            return await self._drop_images(0, accepted, error)
        return bool(new) and await self._drop_images(accepted, None, error)

    def _image_bytes(self, start: int, end: int | None) -> int:
        return sum(len(image.data) for image in images_in(entry.message for entry in self._history.entries[start:end]))

    async def _drop_images(self, start: int, end: int | None, error: ModelError) -> bool:
        await self._context.journal.record(events.ImagesDropped(start, end))
        self._context.feed.notice(f"Going on without {'the earlier ' if end else ''}images: {error.message}")
        return True
