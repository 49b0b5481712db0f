"""Slash commands: the built-in ones, which act on the session, and the user's own, which stand for prompts."""

import re
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from acp_protocol.values import progress
from acp_protocol.values.messages import Content, StopReason, Text, Usage, text_of
from acp_runtime.base.errors import Failure
from acp_runtime.base.ids import new_id
from acp_runtime.base.text import escape_controls, fenced
from acp_runtime.core.open_session import OpenSession
from acp_runtime.ports.commands import EXPANSION_START, CommandInfo
from acp_runtime.ports.options import Goal
from acp_runtime.ports.store import require_root


async def _compact(session: OpenSession, focus: str) -> str:
    before = session.state.history.tokens
    if not await session.compact(focus):
        return "The conversation is too short to compact."
    return f"The conversation is compacted, from about {before:,} tokens to {session.state.history.tokens:,}."


async def _undo(session: OpenSession, _: str) -> str:
    return (await session.undo()).message if session.state.undo_points else "There is no turn to undo."


async def _redo(session: OpenSession, _: str) -> str:
    return (await session.redo()).message if session.state.redo_points else "There is no undo to take back."


async def _diff(session: OpenSession, scope: str) -> str:
    turn = session.state.undo_points[-1].turn if scope == "last" and session.state.undo_points else scope
    if scope in session.state.children:
        patch = (await session.subagents.unmerged_work(scope)).patch
    else:
        patch = "" if turn == "last" else (await session.diff(turn or None)).patch
    return fenced(escape_controls(patch), "diff") if patch else "No file has changed."


async def _set_goal(session: OpenSession, argument: str) -> str:
    if argument == "off":
        await session.configure(goal=None)
        return "The session has no goal now."
    goal = session.options.goal
    if argument:
        option = re.fullmatch(r"--attempts[= ]+(\d{1,9})\b\s*(.*)", argument, re.DOTALL)
        goal = Goal(option[2], int(option[1]), lasts=True) if option else Goal(argument, lasts=True)
        await session.configure(goal=goal)
    if goal is None:
        return "The session has no goal. Set one with `/goal COMMAND`, or `/goal --attempts N COMMAND`."
    attempts = f" Each gets {goal.attempts} attempts at once." if goal.attempts > 1 else ""
    command = fenced(escape_controls(goal.command), "sh")
    return f"Your next requests are not done until this succeeds.{attempts} `/goal off` removes it.\n{command}"


async def _switch_model(session: OpenSession, model: str) -> str:
    session.context.services.models.open(model)
    await session.configure(model=model)
    return f"This session now uses {model}."


class _Builtin(Struct, frozen=True):
    info: CommandInfo
    run: Callable[[OpenSession, str], Awaitable[str]]


_BUILTINS = {
    each.info.name: each
    for each in (
        _Builtin(CommandInfo("compact", "Summarise the conversation, to make room", "[focus]"), _compact),
        _Builtin(CommandInfo("undo", "Take back the last turn and what it changed", None), _undo),
        _Builtin(CommandInfo("redo", "Take back the last undo", None), _redo),
        _Builtin(CommandInfo("diff", "Show what the session, or its last turn, changed", "[last]"), _diff),
        _Builtin(CommandInfo("goal", "Keep working until a command succeeds", "[command|off]"), _set_goal),
        _Builtin(CommandInfo("model", "Use any model of a provider that is set up", "provider/model"), _switch_model),
    )
}


class BuiltinCall(Struct, frozen=True):
    """A built-in command, as the user typed it. Neither it nor its answer is stored."""

    typed: Text
    name: str
    argument: str

    @classmethod
    def parse(cls, prompt: Sequence[object]) -> BuiltinCall | None:
        """Return the call that a prompt's first block makes, if it makes one."""
        if (typed := _slashed(prompt)) and (name := typed.text.split(None, 1)[0][1:]) in _BUILTINS:
            return cls(typed, name, typed.text.strip()[len(name) + 1 :].strip())
        return None


class SlashCommands:
    """The slash commands of one session."""

    def __init__(self, session: OpenSession) -> None:
        self._session, self._context = session, session.context

    def available(self) -> tuple[list[CommandInfo], list[str]]:
        """Return the commands, and notices about the files that are broken."""
        users, notices = self._context.services.commands.list(self._session.options.cwd)
        builtins = (each.info for each in _BUILTINS.values())
        prompts = mcp.commands() if (mcp := self._session.toolbox.mcp) else ()
        return [*builtins, *(each for each in users if each.name not in _BUILTINS), *prompts], notices

    async def expansion(self, prompt: Sequence[object]) -> tuple[Content, ...]:
        """Return what follows a prompt that calls a user's command or an MCP prompt. Only the model is shown it."""
        if not (typed := _slashed(prompt)):
            return ()
        commands, cwd = self._context.services.commands, self._session.options.cwd
        images: Sequence[Content] = ()
        expanded = commands.expand(cwd, typed.text)
        if expanded is None and (mcp := self._session.toolbox.mcp) and (fetched := await mcp.expand(typed.text)):
            expanded, images = text_of(fetched[:1]), fetched[1:]
        if expanded is None:
            self._context.feed.notice_once(*commands.list(cwd)[1])  # its file may be among the broken ones
            return ()
        return *images, Text(f"{EXPANSION_START}{expanded}\n</command>")

    async def answer(self, call: BuiltinCall) -> str:
        """Run a built-in command, and return what the user is told."""
        require_root(self._session.journal.stored)
        builtin = _BUILTINS[call.name]
        hint = builtin.info.hint
        if bool(call.argument) != bool(hint) and not (hint or "").startswith("["):
            return f"Write `/{call.name} {hint}`." if hint else f"Write `/{call.name}` by itself."
        return await builtin.run(self._session, call.argument)

    async def run(self, call: BuiltinCall, message: str) -> bool:
        """Run a built-in command with a turn's progress but no `run`, and return False if it was cancelled."""
        emit = self._context.feed.emit
        stop_reason: StopReason = "cancelled"
        emit(progress.Started(self._session.options.agent))
        emit(progress.Input((call.typed,), message))
        try:
            emit(progress.Token(await self.answer(call), new_id("msg")))
            stop_reason = "completed"
        except Failure as failure:
            if failure.reason != "cancelled":
                emit(progress.Error(failure.message, failure.reason))
                stop_reason = "error"
                raise
        finally:
            emit(progress.Finished(stop_reason, Usage()))
        return stop_reason == "completed"


def _slashed(prompt: Sequence[object]) -> Text | None:
    return prompt[0] if prompt and isinstance(prompt[0], Text) and re.match(r"\s*/", prompt[0].text) else None
