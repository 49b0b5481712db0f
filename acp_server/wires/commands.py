"""Slash commands: ours, which act on the session, and the user's own, which stand for prompts."""

import re
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from acp_protocol.acp.content import ContentBlock
from acp_protocol.values import progress
from acp_protocol.values.messages import StopReason, Text, Usage
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.core.session import Session
from acp_runtime.customize.commands import Commands
from acp_server.settings.settings import Settings
from acp_server.wires.inputs import expansion


class Listed(Struct, frozen=True):
    name: str
    description: str
    hint: str | None = None


class Order(Struct, frozen=True):
    """One of our commands, as the user typed it. Neither it nor its answer is stored."""

    typed: Text
    name: str
    argument: str

    async def carry_out(self, session: Session, message: str) -> bool:
        """It is told as a turn is, but has no `run`. False if it was cancelled. A `Failure` is told, and raised."""
        emit = session.journal.emit
        stop_reason: StopReason = "cancelled"
        emit(progress.Started(session.options.agent))
        emit(progress.Input((self.typed,), message))
        try:
            emit(progress.Token(await self.answer(session), new_id("msg")))
            stop_reason = "completed"
        except Failure as failure:
            if failure.reason != "cancelled":
                emit(progress.Error(failure.message, failure.reason))
                stop_reason = "error"
                raise
        finally:
            emit(progress.Finished(stop_reason, Usage()))
        return stop_reason == "completed"

    async def answer(self, session: Session) -> str:
        listed, act = _OURS[self.name]
        if bool(self.argument) != bool(listed.hint):
            return f"Write `/{self.name} {listed.hint}`." if listed.hint else f"Write `/{self.name}` by itself."
        return await act(session, self.argument)


async def _compact(session: Session, _: str) -> str:
    before = session.state.history.tokens
    if not await session.compact():
        return "The conversation is too short to compact."
    return f"The conversation is compacted, from about {before:,} tokens to {session.state.history.tokens:,}."


async def _undo(session: Session, _: str) -> str:
    return (await session.undo()).message if session.state.undo_points else "There is no turn to undo."


async def _switch_model(session: Session, model: str) -> str:
    session.context.services.models.open(model)
    await session.configure(model=model)
    return f"This session now uses {model}."


_OURS: dict[str, tuple[Listed, Callable[[Session, str], Awaitable[str]]]] = {
    "compact": (Listed("compact", "Summarise the conversation, to make room"), _compact),
    "undo": (Listed("undo", "Take back the last turn and its edits"), _undo),
    "model": (Listed("model", "Use any model of a provider that is set up", "provider/model"), _switch_model),
}


def available(session: Session, settings: Settings) -> tuple[list[Listed], list[str]]:
    """The commands, and notices about the files that are broken."""
    theirs, notices = Commands(settings.folders.settings).list(session.options.cwd)
    listed = (Listed(each.name, each.description, each.hint) for each in theirs if each.name not in _OURS)
    return [*(ours for ours, _ in _OURS.values()), *listed], notices


def order_in(prompt: Sequence[ContentBlock]) -> Order | None:
    if (typed := _slashed(prompt)) and (name := typed.text.split(None, 1)[0][1:]) in _OURS:
        return Order(typed, name, typed.text.strip()[len(name) + 1 :].strip())
    return None


def expanded(prompt: Sequence[ContentBlock], session: Session, settings: Settings) -> tuple[Text, ...]:
    """What follows the prompt, if it calls one of the user's commands."""
    if not (typed := _slashed(prompt)):
        return ()
    commands, cwd = Commands(settings.folders.settings), session.options.cwd
    if (meant := commands.expand(cwd, typed.text)) is None:
        session.context.notice_once(*commands.list(cwd)[1])  # its file may be among the broken ones
        return ()
    return (expansion(meant),)


def _slashed(prompt: Sequence[ContentBlock]) -> Text | None:
    return prompt[0] if prompt and isinstance(prompt[0], Text) and re.match(r"\s*/", prompt[0].text) else None
