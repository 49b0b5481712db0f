"""One step: get the model's next reply into the log, mending a history that it cannot take."""

import re

from msgspec.structs import replace

from acp_protocol.values.capabilities import Completion
from acp_protocol.values.messages import StopReason, ToolUse
from acp_runtime.config import Plan
from acp_runtime.context import Context
from acp_runtime.ids import new_call_id
from acp_runtime.log import events
from acp_runtime.log.messages import BYTES_PER_TOKEN, image_bytes
from acp_runtime.models.port import ModelError, ModelRequest
from acp_runtime.turns.compaction import Compactor
from acp_runtime.turns.draft import Draft
from acp_runtime.turns.metering import metered
from acp_runtime.turns.turn import Turn


class Stepper:
    def __init__(self, session: Context, turn: Turn, plan: Plan) -> None:
        self._session, self._turn, self._plan = session, turn, plan
        self._history = session.state.history
        self._model = session.services.models.open(plan.model)
        self._compactor = Compactor(session, plan, turn.ledger)
        self._advised = False

    async def step(self) -> bool:
        """False means that there is no reply yet, because the history had to be mended first."""
        if await self._compactor.when_nearly_full():
            return False
        try:
            if not await self._reply():
                await self._compactor.as_advised()
                return False
        except ModelError as error:
            if not await self._mend(error):
                raise
            self._turn.cut_short = []
            return False
        self._compactor.replied()
        self._session.journal.emit_all(self._session.context_used())
        return True

    async def _reply(self) -> bool:
        session, draft = self._session, Draft(self._session.journal, self._turn.id)
        async with metered(session, self._turn.ledger, self._plan.model, self._history.tokens) as permit:
            self._advised = permit.compact and not self._advised  # heeded once for each step
            if self._advised:
                return False
            completion = await self._ask(draft)
            await permit.spend(completion)
            # Providers send ids that are empty or used twice.
            parts = (replace(p, id=new_call_id()) if isinstance(p, ToolUse) else p for p in completion.message.content)
            message = replace(completion.message, content=tuple(parts))
            await session.journal.record(
                events.Replied(
                    self._turn.id, draft.id, message, completion.stop_reason, completion.usage, permit.cost_usd
                )
            )
        return True

    async def _ask(self, draft: Draft) -> Completion:
        plan = self._plan
        request = ModelRequest(*self._session.about, plan.system_prompt, plan.tools, self._history.entries, plan.effort)
        try:
            return await self._model.complete(request, draft)
        except BaseException as error:
            if (heard := draft.so_far()).content:
                failed = isinstance(error, Exception) or self._session.interrupted
                why: StopReason = "error" if failed else "cancelled"
                self._turn.cut_short = [events.Replied(self._turn.id, draft.id, heard, why)]
            raise

    async def _mend(self, error: ModelError) -> bool:
        match error.reason:
            case "context_overflow":
                return await self._compactor.after_overflow()
            case "request_too_large":
                return await self._shed_bytes(error)
            case "model_rejected":
                # Old images are to blame only if the provider says so, as after a change of model.
                said = error.message.replace(self._plan.model.partition("/")[2], "")  # its name may hold these words
                start = 0 if re.search("image|multi-?modal", said, re.IGNORECASE) else self._history.accepted
                return bool(self._image_bytes(start, None)) and await self._drop_images(start, None, error)
        return False

    async def _shed_bytes(self, error: ModelError) -> bool:
        accepted, text = self._history.accepted, self._history.tokens * BYTES_PER_TOKEN
        old, new = self._image_bytes(0, accepted), self._image_bytes(accepted, None)
        if old + new <= text and await self._compactor.after_overflow():
            return True
        if old and new <= old + text:
            return await self._drop_images(0, accepted, error)
        return bool(new) and await self._drop_images(accepted, None, error)

    def _image_bytes(self, start: int, end: int | None) -> int:
        return image_bytes(entry.message for entry in self._history.entries[start:end])

    async def _drop_images(self, start: int, end: int | None, error: ModelError) -> bool:
        await self._session.journal.record(events.ImagesDropped(start, end))
        self._session.notice(f"Going on without {'the earlier ' if end else ''}images: {error.message}")
        return True
