"""The user's slash commands: stored prompts and scripts that are called by name. Skills can be called the same way."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from acp_runtime.customize.catalog import MAX_DESCRIPTION_CHARS, Kind, Source, catalog_of, describe
from acp_runtime.customize.document import BrokenFile
from acp_runtime.customize.skills import SKILLS, denied_tools
from acp_runtime.customize.template import Template
from acp_runtime.ports.commands import CommandInfo

_CALL = r"(?s)\s*/(\S+)(.*)"
_WORKFLOW_PROMPT = (
    "This command runs a saved script, whose result is in a note. Do not run it again: tell the user how it went. "
    "Only if there is no such note was it interrupted, and then run_code with resume goes on with it."
)


class Workflow(CommandInfo, frozen=True):
    code: str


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


def _build_workflow(source: Source) -> Workflow:
    if not (code := source.document.body).strip():
        raise BrokenFile("has no code")
    lines = (line for line in code.splitlines() if line.strip("\"' \t") and not line.startswith("#!"))
    description = next(lines, "").strip("#\"' \t") if code.lstrip()[0] in "#\"'" else ""
    return Workflow(source.name, description[:MAX_DESCRIPTION_CHARS] or "Run a saved script", "[arguments]", code)


COMMANDS = Kind("commands", _build, lambda parts, _: ":".join(parts))
WORKFLOWS = Kind("workflows", _build_workflow, COMMANDS.name, suffix=".py")


class Commands:
    """The commands, workflows and skills that the user can call in a directory."""

    def __init__(self, user_folder: str) -> None:
        self._user_folder = user_folder

    def list(self, cwd: str) -> tuple[list[Command | Workflow], list[str]]:
        """Return the commands, and notices about broken command files."""
        commands, notices = self._find(cwd)
        return [*commands.values()], [*notices]

    def expand(self, cwd: str, text: str) -> str | None:
        """Return the prompt that `/name arguments` stands for, or None if the text is no such call."""
        command, arguments = self._called(cwd, text)
        if isinstance(command, Workflow):
            return _WORKFLOW_PROMPT
        return command.template.fill(arguments) if command else None

    def denied_tools(self, cwd: str, text: str) -> tuple[str, ...]:
        """Return the `disallowed-tools` of the command that the text calls."""
        command, _ = self._called(cwd, text)
        return command.denied_tools if isinstance(command, Command) else ()

    def shell_commands(self, cwd: str, text: str) -> tuple[str, ...]:
        """Return the shell commands to run for the command that the text calls."""
        command, arguments = self._called(cwd, text)
        return tuple(command.template.shell_commands(arguments)) if isinstance(command, Command) else ()

    def script(self, cwd: str, text: str) -> str | None:
        """Return the code of the workflow that the text calls, which finds the rest of the text in `arguments`."""
        workflow, arguments = self._called(cwd, text)
        if not isinstance(workflow, Workflow):
            return None
        separator = "  " if workflow.code.startswith("#") else "\n"  # so that a traceback has the file's line numbers
        return f"arguments = {arguments!r}{separator}{workflow.code}"

    def _called(self, cwd: str, text: str) -> tuple[Command | Workflow | None, str]:
        call = re.match(_CALL, text)
        if not (call and (command := self._find(cwd)[0].get(call[1]))):
            return None, ""
        if isinstance(command, Command):
            command = replace(command, template=command.template.with_variables(CLAUDE_PROJECT_DIR=cwd))
        return command, call[2].strip()

    def _find(self, cwd: str) -> tuple[dict[str, Command | Workflow], Sequence[str]]:
        catalog = catalog_of(COMMANDS, cwd, self._user_folder)
        skills = {
            name: Command(name, skill.description, skill.hint or None, skill.template, skill.denied_tools)
            for name, skill in catalog_of(SKILLS, cwd, self._user_folder).items.items()
            if skill.for_user
        }
        workflows = catalog_of(WORKFLOWS, cwd, self._user_folder)
        return {**workflows.items, **catalog.items, **skills}, (*catalog.notices, *workflows.notices)
