"""The user's slash commands: stored prompts that are called by name. Skills can be called the same way."""

import re

from acp_runtime.customize.catalog import Catalog, Kind, Source, catalog_of, describe
from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.skills import SKILLS, denied_tools
from acp_runtime.customize.template import Template
from acp_runtime.ports.commands import CommandInfo

_CALL = r"(?s)\s*/(\S+)(.*)"


class Command(CommandInfo, frozen=True):
    template: Template
    denied_tools: tuple[str, ...]


def _build(source: Source) -> Command:
    document = source.document
    if not document.body:
        raise BrokenFile("has no prompt")
    template = Template.of(document, document.body, is_skill=False)
    hint = document.line("argument-hint") or None
    return Command(source.name, describe(document), hint, template, denied_tools(document))


COMMANDS = Kind("commands", _build, lambda parts, _: ":".join(parts))


class Commands:
    """The commands and skills that the user can call in a directory."""

    def __init__(self, user_folder: str) -> None:
        self._user_folder = user_folder

    def list(self, cwd: str) -> tuple[list[Command], list[str]]:
        """Return the commands, and notices about broken command files."""
        commands, catalog = self._find(cwd)
        return [*commands.values()], catalog.notices

    def expand(self, cwd: str, text: str) -> str | None:
        """Return the prompt that `/name arguments` stands for, or None if the text is no such call."""
        command, arguments = self._called(cwd, text)
        return command.template.fill(arguments) if command else None

    def denied_tools(self, cwd: str, text: str) -> tuple[str, ...]:
        """Return the `disallowed-tools` of the command that the text calls."""
        command, _ = self._called(cwd, text)
        return command.denied_tools if command else ()

    def shell_commands(self, cwd: str, text: str) -> tuple[str, ...]:
        """Return the shell commands to run for the command that the text calls."""
        command, arguments = self._called(cwd, text)
        return tuple(command.template.shell_commands(arguments)) if command else ()

    def _called(self, cwd: str, text: str) -> tuple[Command | None, str]:
        call = re.match(_CALL, text)
        return (self._find(cwd)[0].get(call[1]), call[2].strip()) if call else (None, "")

    def _find(self, cwd: str) -> tuple[dict[str, Command], Catalog[Command]]:
        catalog = catalog_of(COMMANDS, cwd, self._user_folder)
        skills = {
            name: Command(name, skill.description, skill.hint or None, skill.template, skill.denied_tools)
            for name, skill in catalog_of(SKILLS, cwd, self._user_folder).items.items()
            if skill.for_user
        }
        return catalog.items | skills, catalog
