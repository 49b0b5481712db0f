"""Help with typing a message: completion of commands and `@files`, and the history of earlier messages."""

import os
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import override

import anyio
import anyio.lowlevel
import msgspec
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory

from acp_protocol.acp.content import ResourceLink
from acp_protocol.values.messages import Text
from acp_runtime import Failure, Runtime
from acp_runtime.base.output import one_line
from acp_runtime.base.text import escape_controls
from acp_runtime.log.events import Said
from acp_runtime.ports.commands import CommandInfo
from acp_server.wires.inputs import as_typed

HISTORY_SESSIONS = 10
_MAX_COMPLETIONS = 200
_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)")  # a space in a name is written after a backslash


def mentioned_files(text: str, cwd: str) -> Iterator[ResourceLink]:
    """Yield a link for each `@path` in a message that exists. The model opens it with a tool, so the gate applies."""
    for mention in dict.fromkeys(_MENTION.findall(text)):
        name = mention.replace("\\ ", " ")
        for spelling in (name, name.rstrip(".,;:!?)")):
            if spelling and os.path.exists(path := _located(spelling, cwd)):
                yield ResourceLink(Path(path).as_uri(), spelling)
                break


def _located(name: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(name)))


class MessageCompleter(Completer):
    """Completes a slash command at the start of a message, and a path after `@`."""

    def __init__(self, commands: Callable[[], Iterable[CommandInfo]], cwd: Callable[[], str]) -> None:
        self._commands, self._cwd = commands, cwd

    @override
    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if re.fullmatch(r"/\S*", typed := document.text_before_cursor):
            for command in self._commands():
                if (name := f"/{command.name}").startswith(typed):
                    shown = escape_controls(f"{name} {command.hint or ''}")
                    yield Completion(name, -len(typed), shown, escape_controls(one_line(command.description)))
        line = document.current_line_before_cursor
        for mention in _MENTION.finditer(line):
            if mention.end() == len(line):
                yield from self._paths(mention[1])

    def _paths(self, typed: str) -> Iterator[Completion]:
        folder, slash, start = typed.rpartition("/")
        wanted, names = start.replace("\\ ", " ").lower(), []
        with (
            suppress(OSError, ValueError),
            os.scandir(_located((folder + slash).replace("\\ ", " "), self._cwd())) as it,
        ):
            names = sorted(
                entry.name + "/" * entry.is_dir()
                for entry in it
                if entry.name.lower().startswith(wanted)
                and entry.name.isprintable()
                and (wanted or entry.name[0] != ".")
            )
        for name in names[:_MAX_COMPLETIONS]:
            yield Completion(name.replace(" ", "\\ "), -len(start), name)


class StoredHistory(InMemoryHistory):
    """This chat's messages, and then those of the workspace's latest sessions.

    No file of its own is kept, so it holds no key that was redacted, and nothing of a session that was deleted.
    """

    def __init__(self) -> None:
        super().__init__()
        self._earlier: list[str] = []
        self._is_read = anyio.Event()

    @override
    async def load(self) -> AsyncGenerator[str]:
        async for message in super().load():
            yield message
        await self._is_read.wait()
        for message in self._earlier:
            yield message

    async def read(self, runtime: Runtime, cwd: str) -> None:
        """Read the earlier messages from the store."""
        with suppress(Failure):  # a session that cannot be read must not end the chat
            for session in (await runtime.list(cwd, None, with_empty=False)).sessions[:HISTORY_SESSIONS]:
                self._earlier += reversed(await _messages(runtime, session.session_id))
        self._earlier = list(dict.fromkeys(self._earlier))
        self._is_read.set()


async def _messages(runtime: Runtime, session_id: str) -> list[str]:
    messages = []
    async for row in runtime.stored_events(session_id, 0):
        await anyio.lowlevel.checkpoint()
        with suppress(msgspec.DecodeError):  # it is another kind of event
            first = as_typed(msgspec.json.decode(row.body, type=Said).content)[:1]
            messages += [part.text for part in first if isinstance(part, Text)]
    return messages
