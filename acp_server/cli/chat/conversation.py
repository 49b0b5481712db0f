"""The chat's side of a session: it sends what is typed, shows the progress, and asks the user when the runtime does."""

import logging
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import get_args, override

import anyio
from rich.console import Console

from acp_protocol.values import progress
from acp_protocol.values.capabilities import Answer, Approval, Question, RequestApproval
from acp_protocol.values.messages import Text
from acp_protocol.values.tools import Mode
from acp_runtime import BuiltinCall, Failure, Session, system
from acp_runtime.ports.commands import CommandInfo
from acp_server import __version__
from acp_server.app.assembly import Assembly, assemble
from acp_server.app.client import ClientSetup
from acp_server.cli.chat.screen import KEYS, Screen
from acp_server.cli.chat.transcript import Transcript
from acp_server.cli.chat.typing_aids import MessageCompleter, StoredHistory, mentioned_files
from acp_server.cli.opening import is_resuming, open_session
from acp_server.cli.permission import choices, read_answer
from acp_server.settings.sources import Flags
from acp_server.trace.figures import money, tokens
from acp_server.wires.inputs import to_content

_RESUMED_BLOCKS = 500  # lines, paragraphs and the like
_OWN_COMMANDS = (
    CommandInfo("help", "List the commands and keys", None),
    CommandInfo("mode", "Choose how much may be done without asking", "MODE"),
    CommandInfo("new", "Start a new session", None),
    CommandInfo("exit", "Leave the chat", None),
)


async def converse(arguments: Namespace, flags: Flags) -> str | None:
    """Chat until the user leaves, and return the session's id, unless nothing was said in it."""
    async with assemble(flags) as assembly:
        conversation = Conversation(assembly, arguments)
        try:
            return await conversation.run()
        finally:
            await assembly.end_sessions()
            conversation.print_rest()


class Conversation:
    """The runtime's client: its progress sink, approver and questioner."""

    _session: Session

    def __init__(self, assembly: Assembly, arguments: Namespace) -> None:
        self._assembly, self._arguments = assembly, arguments
        self._transcript, self._history = Transcript(Console()), StoredHistory()
        completer = MessageCompleter(self._commands, lambda: self._session.options.cwd)
        self._screen = Screen(
            self._transcript, completer, self._history, send=self._send, stop=self._stop, status=self._status
        )
        self._runtime = assembly.runtime(ClientSetup(self, {"approval": self, "questions": self}))
        self._working: set[str | None] = set()  # the turns of the session and its subagents that are running
        self._sending = 0  # messages and commands that are not yet dealt with
        self._context: progress.ContextUsed | None = None  # kept here, since an idle session unloads its history
        self._is_resumed = False
        self._in_order, self._asking = anyio.Lock(), anyio.Lock()

    async def run(self) -> str | None:
        tasks = self._assembly.tasks
        logging.basicConfig(handlers=[_LogLines(self._warn)], format="%(message)s", force=True)
        await self._open(self._arguments)
        tasks.start_soon(self._history.read, self._runtime, self._session.options.cwd)
        tasks.start_soon(system.on_signal, self._screen.close, self._screen.interrupt)
        await self._screen.run()
        return await self._close()

    def print_rest(self) -> None:
        """Print what came after the screen was closed."""
        self._transcript.end_line()
        print(self._transcript.take_finished(), end="", flush=True)

    # What the runtime calls

    def emit(self, session_id: str, event: progress.ProgressEvent) -> None:
        if isinstance(event, progress.Started):
            self._working.add(event.run)
        elif isinstance(event, progress.Finished):
            self._working.discard(event.run)
        elif isinstance(event, progress.ContextUsed) and session_id == self._session.id:
            self._context = event
        self._transcript.show(event, session_id)
        self._screen.refresh()

    async def drain(self) -> None:
        """Do nothing: the transcript keeps what the screen has yet to draw."""

    async def request(self, request: RequestApproval) -> Approval:
        async with self._asking:
            self._transcript.gap()
            self._transcript.request(request)
            return read_answer(await self._answer_to(choices(request)), request)

    async def ask(self, request: Question) -> Answer:
        numbered = {str(number): option for number, option in enumerate(request.options or (), 1)}
        async with self._asking:
            self._transcript.gap()
            self._transcript.line(request.question, "bold yellow")
            for number, option in numbered.items():
                self._transcript.line(f"  {number}. {option}", "yellow")
            typed = await self._answer_to("Give a number, or your own answer" if numbered else "Your answer")
        return Answer(numbered.get(typed, typed))

    async def _answer_to(self, question: str) -> str:
        answer = anyio.Future[str]()
        self._screen.ask(question, partial(setattr, answer, "return_value"))
        try:
            typed = await answer
        finally:
            self._screen.withdraw_question()
        self._transcript.line(f"? {typed}", "bold")
        return typed

    # What the screen calls

    def _send(self, text: str) -> None:
        self._sending += 1
        self._assembly.tasks.start_soon(self._handle, text)

    def _stop(self) -> bool:
        self._runtime.cancel(self._session.id)
        return self._is_busy

    def _status(self) -> str:
        session = self._session
        parts = ["working (Esc stops it)"] if self._is_busy else []
        parts += [session.model or "no model", f"{session.options.mode} mode"]
        if context := self._context:
            parts.append(f"context {context.used / context.size:.0%} of {tokens(context.size)}")
        if (cost := session.cost).cost_usd is not None:
            parts.append(money(cost.cost_usd, cost.estimated))
        return " | ".join(parts)

    def _commands(self) -> list[CommandInfo]:
        own = {command.name for command in _OWN_COMMANDS}
        return [*_OWN_COMMANDS, *(each for each in self._session.commands.available()[0] if each.name not in own)]

    @property
    def _is_busy(self) -> bool:
        return bool(self._working or self._sending)

    # Messages and commands

    async def _handle(self, text: str) -> None:
        try:
            async with self._in_order:
                self._session = await self._runtime.get(self._session.id)  # which wakes it, if it has been idle
                if command := self._command_for(text):
                    self._transcript.said(text)
                    self._screen.refresh()
                    await command()
                    return
                finished = await self._say(text)
            await finished()
        except Failure as failure:
            self._transcript.line(failure.message, "red")
        finally:
            self._sending -= 1
            self._screen.refresh()

    async def _say(self, text: str) -> Callable[[], Awaitable[object]]:
        """Start a turn or steer the running one, and return what waits for its end."""
        session, unsent = self._session, self._transcript.unsent
        unsent.append(text)
        try:
            typed = [Text(text)]
            content = await to_content([*typed, *mentioned_files(text, session.options.cwd)])
            content = *content, *await session.commands.expansion(typed)
            if not (self._working or self._sending > 1):
                return (await session.prompt(content)).result
            await session.steer(content)
            return session.settled
        except Failure:
            del unsent[-1:]
            self._transcript.said(text)
            raise

    def _command_for(self, text: str) -> Callable[[], Awaitable[None]] | None:
        match text.split():
            case ["/help"]:
                return self._help
            case ["/mode", *words]:
                return partial(self._set_mode, " ".join(words))
            case ["/new"]:
                return self._start_anew
            case ["/exit" | "/quit"]:
                return self._exit
        return partial(self._run_builtin, call) if (call := BuiltinCall.parse([Text(text)])) else None

    async def _run_builtin(self, call: BuiltinCall) -> None:
        self._transcript.markdown(await self._session.commands.answer(call))
        self._read_context()

    async def _help(self) -> None:
        commands = {f"/{each.name} {each.hint or ''}": each.description for each in self._commands()}
        width = max(map(len, commands | KEYS))
        for table in (commands, KEYS):
            for name, meaning in table.items():
                self._transcript.line(f"{name:{width}}  {meaning}")
            self._transcript.gap()

    async def _set_mode(self, mode: str) -> None:
        if mode not in get_args(Mode):
            raise Failure("invalid_input", f"Write /mode and one of: {', '.join(get_args(Mode))}.")
        await self._session.configure(mode=mode)
        self._transcript.line(f"This session is now in {mode} mode.")

    async def _start_anew(self) -> None:
        left = await self._close()
        if left:
            self._transcript.line(f"The last session was {left}.", "dim")
        self._transcript.unsent.clear()
        fresh = {"cwd": self._session.options.cwd, "resume": None, "latest": False}
        await self._open(Namespace(**vars(self._arguments) | fresh))

    async def _exit(self) -> None:
        self._screen.close()

    # Sessions

    async def _open(self, arguments: Namespace) -> None:
        store, flags = self._assembly.open_store(), self._assembly.flags
        session = self._session = await open_session(self._runtime, store, arguments, flags)
        self._transcript.line(f"acp-server {__version__}, with {session.model}, in {session.options.cwd}", "bold")
        self._transcript.line("/help lists the commands and keys.", "dim")
        self._is_resumed = is_resuming(arguments)
        self._read_context()
        if self._is_resumed:
            rest = f"The start of this session is left out. `acp-server sessions show {session.id}` prints all of it."
            async with self._runtime.following(session.id) as past:
                with self._transcript.only_the_last(_RESUMED_BLOCKS, rest):
                    async for session_id, event in past:
                        self._transcript.show(event, session_id)
        self._transcript.gap()
        session.notice_once(*session.commands.available()[1])

    async def _close(self) -> str | None:
        """Close the session and return its id. One that was made here and never used is deleted."""
        session = self._session
        await self._runtime.close(session.id)
        if session.title is not None or self._is_resumed:
            return session.id
        with suppress(Failure):
            await self._runtime.delete(session.id)
        return None

    def _read_context(self) -> None:
        self._context = next(iter(self._session.context_used()), None)

    def _warn(self, text: str) -> None:
        self._transcript.line(text, "yellow")
        self._screen.refresh()


class _LogLines(logging.Handler):
    """Shows log records in the transcript, since writing them to stderr would break into the input."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._show(self.format(record))
