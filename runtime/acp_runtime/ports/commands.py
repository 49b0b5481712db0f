"""What the core needs from the user's own slash commands."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec import Struct

EXPANSION_START = "<command>\n"  # of the block that follows a command in the user's message


class CommandInfo(Struct, frozen=True):
    name: str
    description: str
    hint: str | None  # what its argument looks like; a built-in command's is in brackets if it is optional


class CommandCatalog(Protocol):
    def expand(self, cwd: str, text: str) -> str | None:
        """Return the prompt that `/name arguments` stands for, or None if the text is no such call."""

    def denied_tools(self, cwd: str, text: str) -> Iterable[str]:
        """Return the tools that the command which the text calls does without."""

    def shell_commands(self, cwd: str, text: str) -> Iterable[str]:
        """Return the shell commands to run before the model reads the command that the text calls."""

    def script(self, cwd: str, text: str) -> str | None:
        """Return the script to run for the command that the text calls, if that is a workflow."""

    def list(self, cwd: str) -> tuple[Sequence[CommandInfo], list[str]]:
        """Return the commands, and notices about broken command files."""
