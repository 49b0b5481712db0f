"""Skills: folders of instructions that the model knows by description, and loads when it needs them."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

import os
from collections.abc import Iterable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from acp_protocol.values.tools import Access, ToolView
from acp_runtime.base.output import BODY_BYTES, head, one_line
from acp_runtime.base.paths import is_within
from acp_runtime.customize.catalog import Kind, Source, catalog_of, describe
from acp_runtime.customize.document import BrokenFile, Document
from acp_runtime.customize.reading import MAX_DOCUMENT_BYTES, read_text
from acp_runtime.customize.template import Template
from acp_runtime.permissions.secret_files import is_env_file
from acp_runtime.ports.tool import Action, Tool, ToolContext, ToolError, ToolResult
from acp_runtime.toolkit.typed import TypedTool

_LISTING_CHARS = 16_000  # shared among the descriptions
_MIN_DESCRIPTION_CHARS = 120


class Skill(Struct, frozen=True):
    name: str
    description: str
    folder: str
    template: Template
    hint: str
    for_model: bool
    for_user: bool
    denied_tools: tuple[str, ...]


def _build(source: Source) -> Skill:
    document, folder = source.document, os.path.dirname(source.path)
    text = f"Skill {source.name}. Its relative paths start from ${{CLAUDE_SKILL_DIR}}.\n\n{document.body}"
    return Skill(
        source.name,
        f"{describe(document)} {document.line('when_to_use')}".strip(),
        folder,
        Template.of(document, text, is_skill=True).with_variables(CLAUDE_SKILL_DIR=folder),
        document.line("argument-hint"),
        for_model=not document.flag("disable-model-invocation", default=False),
        for_user=document.flag("user-invocable", default=True),
        denied_tools=denied_tools(document),
    )


def denied_tools(document: Document) -> tuple[str, ...]:
    """Return the tools that a skill or a command denies until the turn ends."""
    return (*(document.names("disallowed-tools") or ()), *(document.names("disallowedTools") or ()))


def _name(parts: list[str], document: Document) -> str:
    declared = document.line("name")
    return parts[-2] if not declared or " " in declared else declared  # with spaces, it is a title


SKILLS = Kind("skills", _build, _name, "skill.md", is_shared=True)


def listing(skills: Iterable[Skill]) -> str:
    """Return the list of skills for the system prompt."""
    offered = [skill for skill in skills if skill.for_model]
    if not offered:
        return ""
    room = max(_LISTING_CHARS // len(offered), _MIN_DESCRIPTION_CHARS)
    lines = (f"- {skill.name}: {skill.description[:room]}" for skill in offered)
    folders = ", ".join(dict.fromkeys(os.path.dirname(skill.folder) for skill in offered))
    how = f"with the skill tool or, if you have none, by reading NAME/SKILL.md in {folders}"
    return "\n".join((f"Skills. When a task fits one, first load it {how}.", *lines))


class SkillArguments(Struct):
    name: str
    arguments: str = ""
    file: Annotated[str, Meta(pattern="^[^\0]*$", description="A path in the skill's folder")] = ""
    part: Annotated[int, Meta(ge=1, description="Of a long text, from 1")] = 1


class SkillTools:
    """Provides the `skill` tool while there are skills."""

    def __init__(self, cwd: str, user_folder: str) -> None:
        self._cwd, self._user_folder = cwd, user_folder
        description = "Load a skill's instructions, or a file that they refer to."
        self._tool = TypedTool("skill", description, SkillArguments, self._prepare, parallel=True)

    async def tools(self) -> Sequence[Tool]:
        return [self._tool] if self._offered() else []

    async def aclose(self) -> None:
        """Nothing is held open."""

    def _offered(self) -> dict[str, Skill]:
        skills = catalog_of(SKILLS, self._cwd, self._user_folder).items
        return {name: skill for name, skill in skills.items() if skill.for_model}

    def _prepare(self, arguments: SkillArguments, context: ToolContext) -> Action:
        async def run() -> ToolResult:
            skills = self._offered()
            if not (skill := skills.get(arguments.name)):
                raise ToolError(f"There is no skill called {arguments.name[:80]!r}. There are: {', '.join(skills)}.")
            if context.turn:
                context.withhold(skill.denied_tools)
            if arguments.file:
                return ToolResult(_part(_bundled_file(skill, arguments.file), arguments.part))
            template = skill.template.with_variables(CLAUDE_PROJECT_DIR=self._cwd)
            text = template.fill(arguments.arguments) if arguments.arguments else template.unfilled()
            commands = template.shell_commands(arguments.arguments) if arguments.part == 1 else ()
            return ToolResult(_part(text, arguments.part), lasting=True, commands=tuple(commands))

        title = one_line(f"Load skill {arguments.name} {arguments.file}")
        return Action(ToolView(title, "read"), self._access(arguments, context), run)

    def _access(self, arguments: SkillArguments, context: ToolContext) -> Access:
        """Return the access that a call needs. Only a secret file, or one that a rule covers, needs any."""
        if arguments.file and (skill := self._offered().get(arguments.name)):
            path = os.path.realpath(os.path.join(skill.folder, arguments.file))
            if context.workspace.is_restricted(path, context.roots) or is_env_file(path):
                return Access("read", path)
        return Access("none")


def _bundled_file(skill: Skill, file: str) -> str:
    folder = os.path.realpath(skill.folder)
    path = os.path.realpath(os.path.join(folder, file))
    if not is_within(path, folder):
        raise ToolError(f"{file} is outside the folder of skill {skill.name}. Use read_file for other files.")
    try:
        text, more = read_text(path, MAX_DOCUMENT_BYTES)
    except BrokenFile as problem:
        raise ToolError(f"{os.path.join(skill.folder, file)} {problem.message}") from None
    return f"{text}\n[The file goes on: use read_file or grep for the rest.]" if more else text


def _part(text: str, number: int) -> str:
    for _ in range(number - 1):
        if not (text := text[len(head(text, BODY_BYTES)) :]):
            raise ToolError(f"The text ends before part {number}.")
    start = head(text, BODY_BYTES)
    return start if start == text else f"{start}\n[More follows. Continue with part={number + 1}.]"
