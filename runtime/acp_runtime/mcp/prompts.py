"""An MCP server's prompts, as slash commands."""

import re
from collections.abc import Awaitable, Callable

from msgspec import Struct

from acp_protocol.values.messages import Content
from acp_runtime.base.errors import Failure
from acp_runtime.ports.commands import CommandInfo

_WORD = re.compile(r"""\s*(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))""")


class Prompt(Struct, frozen=True):
    name: str  # of the command
    description: str
    arguments: dict[str, bool]  # in order, each with whether it is required
    fetch: Callable[[dict[str, str]], Awaitable[tuple[Content, ...]]]

    @property
    def info(self) -> CommandInfo:
        hint = " ".join(name if required else f"[{name}]" for name, required in self.arguments.items())
        return CommandInfo(self.name, self.description, hint or None)

    def bind(self, typed: str) -> dict[str, str]:
        """Return the arguments in what follows the command: a word or quoted text each, and the rest for the last."""
        values: dict[str, str] = {}
        rest = typed.strip()
        for position, name in enumerate(self.arguments, 1):
            if not (word := _WORD.match(rest)):
                break
            if position == len(self.arguments) and word.end() < len(rest):
                values[name] = rest.strip()
            else:
                values[name], rest = word[word.lastindex or 0], rest[word.end() :]
        if missing := [name for name, required in self.arguments.items() if required and name not in values]:
            raise Failure("invalid_input", f"/{self.name} needs {missing[0]}: write `/{self.name} {self.info.hint}`")
        return values
