"""The text of a command or a skill, with placeholders for the user's arguments and shell commands to run first."""

import re
import shlex
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from acp_runtime.customize.document import BrokenFile, Document

MAX_SHELL_COMMANDS = 32
MAX_SHELL_CHARS = 8000  # in all of them

_PLACEHOLDER = re.compile(
    r"(?P<escape>(?<!\\)\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,4})\]|(?P<number>\d+)(?P<rest>\w*)|(?P<name>\w+)"
    r"|\{(?P<variable>CLAUDE_\w+)\})"
)
_MORE_DIGITS = re.compile(r"[.,]\d")
_FIRST_ARGUMENT = re.compile(r"(?<!\\)\$(?:0(?!\w|[.,]\d)|ARGUMENTS\[0\])")
_SHELL_COMMAND = re.compile(r"(?m)^[ \t]*+```![ \t]*\n(?s:(.*?))(?:\n[ \t]*+```|\Z)|(?<!\S)!`([^`\n]+)`")
# A quote counts only around a whole word, so that an apostrophe or a backslash stays as it was typed.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_CLOSED_QUOTES = re.compile(r"""(?s)(?:[^\\'"]|\\.|'[^']*+'|"(?:[^\\"]|\\.)*+")*+""")


class Template(Struct, frozen=True):
    """`$ARGUMENTS` is all the arguments; `$0`, `$ARGUMENTS[0]` and the first of `names` are the first."""

    text: str
    names: tuple[str, ...] = ()
    declares_arguments: bool = True  # if not, `$1,200` and `$0.45` are amounts of money
    has_numbers: bool = True  # if not, `$1` is text too
    variables: dict[str, str] = {}  # such as `${CLAUDE_SKILL_DIR}`

    @classmethod
    def of(cls, document: Document, text: str, *, is_skill: bool) -> Template:
        """Return a file's template. A skill that declares no arguments has numbered ones only if it uses `$0`."""
        commands = [found[0] for found in _SHELL_COMMAND.finditer(text)] if "!`" in text or "`!" in text else []
        if len(commands) > MAX_SHELL_COMMANDS or sum(map(len, commands)) > MAX_SHELL_CHARS:
            limit = f"{MAX_SHELL_COMMANDS} shell commands, or {MAX_SHELL_CHARS} characters of them"
            raise BrokenFile(f"has more than {limit}: put them in a script")
        names = tuple(document.names("arguments") or ())
        declares = bool(names or document.line("argument-hint"))
        return cls(text, names, declares, declares or not is_skill or bool(_FIRST_ARGUMENT.search(text)))

    def with_variables(self, **variables: str) -> Template:
        return replace(self, variables=self.variables | variables)

    def fill(self, arguments: str) -> str:
        """Return the text with the arguments in place. If no placeholder takes them, they are added at its end."""
        text, placed = self._substitute(self.text, arguments, lambda _, value: value)
        return f"{text}\n\nARGUMENTS: {arguments}" if arguments and not placed else text

    def unfilled(self) -> str:
        """Return the text with the placeholders for arguments left as they are, less any backslash that escapes one."""
        return self._substitute(self.text, None, lambda _, value: value)[0]

    def shell_commands(self, arguments: str) -> list[str]:
        """Return the commands in its !`...` spans and ```! blocks, with the arguments in place as quoted words."""
        commands = (block or span for block, span in _SHELL_COMMAND.findall(self.text))
        return [self._substitute(each, arguments, _quoted_for_shell)[0] for each in commands if each.strip()]

    def _substitute(
        self, text: str, arguments: str | None, write: Callable[[re.Match[str], str], str]
    ) -> tuple[str, bool]:
        """Return the text with its placeholders replaced, and whether any of them took an argument."""
        words = _words(arguments or "")
        named = dict.fromkeys(self.names, "") | dict(zip(self.names, words, strict=False)) | {"ARGUMENTS": arguments}
        placed = False

        def replacement(found: re.Match[str]) -> str:
            nonlocal placed
            if variable := found["variable"]:
                is_known = variable in self.variables and not found["escape"]
                return write(found, self.variables[variable]) if is_known else found[0]
            if self._is_escaped(found):
                return found[0][1:]
            position = self._position(found)
            value = words[position] if position is not None and position < len(words) else named.get(found["name"])
            if value is None or arguments is None:
                return found[0]
            placed = True
            return write(found, value)

        return _PLACEHOLDER.sub(replacement, text), placed

    def _position(self, found: re.Match[str]) -> int | None:
        """Return the number of the argument that a placeholder stands for, if it is a numbered one."""
        if found["index"]:
            return int(found["index"])
        is_amount = not self.declares_arguments and _MORE_DIGITS.match(found.string, found.end())
        is_number = found["number"] and len(found["number"]) <= 4 and not found["rest"]
        return int(found["number"]) if is_number and self.has_numbers and not is_amount else None

    def _is_escaped(self, found: re.Match[str]) -> bool:
        """Return whether a backslash escapes it. Before any other name, as in `\\$HOME`, the backslash is text."""
        return bool(found["escape"]) and found["name"] in (None, "ARGUMENTS", *self.names)


def _words(arguments: str) -> list[str]:
    return ["".join(groups) for groups in _WORD.findall(arguments)]


def _quoted_for_shell(found: re.Match[str], value: str) -> str:
    """Return a placeholder's value in a form that the shell takes as text, inside quotes or outside them."""
    closed = _CLOSED_QUOTES.match(found.string, 0, found.start())
    open_quote = found.string[closed.end() : found.start()][:1] if closed else ""
    if open_quote == '"':
        return re.sub(r'([\\"$`])', r"\\\1", value)
    if open_quote == "'":
        return value.replace("'", "'\\''")
    return shlex.join(_words(value)) if found["name"] == "ARGUMENTS" else shlex.quote(value)
