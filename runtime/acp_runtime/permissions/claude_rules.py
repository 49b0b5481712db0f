"""The parts of Claude Code's rule syntax, `Tool` or `Tool(specifier)`, for permission rules and a hook's `if`.

Such rules only restrict here, so where a reading is in doubt, the one that matches more is taken.
"""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from acp_runtime import system
from acp_runtime.permissions.path_patterns import PathPattern

_MAX_LEADING_OPTIONS = 16


def split_rule(text: str) -> tuple[str, str] | None:
    """Return a rule's tool and its specifier, which is `*` for a bare tool, or None if the text is no such rule."""
    parts = re.fullmatch(r"(?s)([\w*.-]+)\s*(?:\((.*)\))?", text.strip())
    return (parts[1], (parts[2] or "").strip() or "*") if parts else None


def wildcard(pattern: str) -> str:
    """Return the `fnmatch` pattern for one in which only `*` is special."""
    return re.sub(r"[?\[]", r"[\g<0>]", pattern)


def with_arguments(pattern: str) -> tuple[str, ...]:
    """Return the `fnmatch` patterns for a specifier whose trailing ` *` or `:*` stands for any arguments, or none."""
    pattern = wildcard(re.sub(r" ?:\*$", " *", " ".join(pattern.split())))
    return tuple(dict.fromkeys([pattern, pattern.removesuffix(" *")]))


class CommandPattern:
    """The specifier of a `Bash` rule, in which `*` stands for any text."""

    def __init__(self, specifier: str) -> None:
        # Commands are compared without their quotes.
        self._patterns = {*with_arguments(specifier), *with_arguments(re.sub("[\"']", "", specifier))}
        self.start = re.split(r":?\*", " ".join(specifier.split()))[0].strip()  # the text before any wildcard
        self._program = re.split("[ \"']", self.start)[0]
        self._in_line: list[str] = []
        if re.search(r"[|&;<>()`]|^\w+=", specifier):  # no command's own words hold these
            self._in_line = [f"*{_spaced(each)}{end}" for each in with_arguments(specifier) for end in ("", "[ ;&|)]*")]

    def matches(self, words: Sequence[str]) -> bool:
        """Return whether one command fits, wherever its program is and whatever options precede its subcommand."""
        if self._program not in words[0]:  # as for most commands, of which a line may have thousands
            return False
        return any(fnmatchcase(text, pattern) for text in _spellings(words) for pattern in self._patterns)

    def matches_line(self, line: str) -> bool:
        """Return whether a pattern with operators, such as `curl * | sh`, fits some stretch of a line."""
        text = _spaced(line) if self._in_line else ""
        return any(fnmatchcase(text, pattern) for pattern in self._in_line)


def _spellings(words: Sequence[str]) -> Iterator[str]:
    program = os.path.basename(words[0])
    yield " ".join(words)
    for at in range(1, min(len(words), _MAX_LEADING_OPTIONS) + 1):
        yield " ".join((program, *words[at:]))
        is_option_or_value = any(word.startswith("-") for word in words[at - 1 : at + 1])
        if not is_option_or_value:
            return


def _spaced(text: str) -> str:
    """Return the text with single blanks, and none around a pipe, so that `a|b` is `a | b`."""
    return re.sub(r" ?\| ?", "|", " ".join(text.split()))


def path_pattern(specifier: str, home: str, folder: str | None = None) -> PathPattern:
    """Translate the gitignore-style path of a `Read` or `Edit` rule. `folder` is the project that has the rule."""
    path = re.sub(r"^\$(?:HOME\b|\{HOME\})", "~", specifier)
    path = re.sub(r"^\$(?:CLAUDE_PROJECT_DIR\b|\{CLAUDE_PROJECT_DIR\})", ".", path)
    if re.search(r"\\[\w.]|\\\*\*", path):  # separators as on Windows, and no escapes
        path = path.replace("\\", "/")
    path = re.sub(r"\\(.)", lambda escaped: f"[{escaped[1]}]" if escaped[1] in "*?[" else escaped[1], path)
    if path.startswith("//"):
        path = path[1:] if system.IS_POSIX else re.sub(r"^//(\w)(?:/|$)", r"\1:/", path)
    elif path.startswith("/"):
        path = f".{path}"
    elif re.fullmatch(r"(?!(?:~|\.|\.\.)/)[^/]+/\*\*", path):  # a lone folder counts at any depth
        path = f"./**/{path}"
    return PathPattern(path, home, folder)


def host_pattern(specifier: str) -> str:
    """Return the host in a `WebFetch` rule. A URL stands for its whole host."""
    address = re.sub(r"^(?:domain|url)\s*:\s*", "", specifier)
    return re.sub(r"^[\w*]+://|(?::[\d*]+)?(?:/.*)?$", "", address)
