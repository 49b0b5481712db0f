"""Reading a goal's command: which program it starts, and which files decide its verdict."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby

from acp_protocol.values.progress import ChangedFile
from acp_runtime.base.paths import shortened, slashed

_OPERATORS = "();|&\n"
_PLAIN_PROGRAM = re.compile(r"\s*([\w./+-]+)(?:[ \t]+(?!\()|$)")
_ASSIGNMENT = re.compile(r"\w+=")
_INTERPRETER = re.compile(r"(?:ba|z|da)?sh|source|\.|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|pwsh")
_WRAPPERS = {"env", "exec", "time", "timeout", "nice", "npx", "uv", "poetry", "pipenv", "bundle"}
# The files that tell a runner what to do.
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
_TEST_FOLDERS = {"test", "tests", "__tests__", "spec", "testdata", "__snapshots__"}
_TEST_FILE = re.compile(r"tests?[_.-].*|.*[_.-](?:tests?|spec)\.\w+|.*[a-z\d]Tests?\.\w+")
_TEST_SETUP = re.compile(r"conftest\.py|pytest\.ini|(?:jest|vitest|playwright)\.config\.\w+")
_CACHES = {"__pycache__", ".pytest_cache"}


def first_program(command: str) -> str | None:
    """Return the program with which a command starts, if that is a plain word.

    Later programs are not looked for, since earlier ones may build them or change the path.
    """
    return found[1] if (found := _PLAIN_PROGRAM.match(command)) else None


def changed_checks(command: str, files: Iterable[ChangedFile], cwd: str) -> tuple[ChangedFile, ...]:
    """Return the changes that could make the check easier. A test that is only added is not one of them."""
    scripts = {os.path.realpath(each) for each in _scripts(command, cwd)}

    def matters(file: ChangedFile) -> bool:
        *folders, name = slashed(shortened(file.path, cwd)).split("/")
        if file.path in scripts or _TEST_SETUP.fullmatch(name):
            return True
        is_test = bool(_TEST_FILE.fullmatch(name)) or not _TEST_FOLDERS.isdisjoint(folders)
        return is_test and file.kind != "added" and _CACHES.isdisjoint(folders)

    return tuple(filter(matters, files))


def _scripts(command: str, cwd: str) -> Iterator[str]:
    """Yield the paths that the command may run as programs, or read as a runner's recipe."""
    for words in _simple_commands(command):
        if words[0] == "cd" and len(words) > 1:
            cwd = os.path.join(cwd, words[1])
            continue
        for at in range(len(words) if words[0] in _WRAPPERS else 1):
            program, arguments = os.path.basename(words[at]), words[at + 1 :]
            names = [*_RECIPES.get(program, ()), *([words[at]] if "/" in words[at] else [])]
            if _INTERPRETER.fullmatch(program) and (script := next((w for w in arguments if w[:1] != "-"), None)):
                names += [script, f"{script.replace('.', '/')}.py"]  # the second is for `python -m`
            yield from (os.path.join(cwd, name) for name in names)


def _simple_commands(command: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    try:
        tokens = list(lexer)
    except ValueError:  # quoting that only a shell understands
        tokens = command.split()
    for is_operator, group in groupby(tokens, lambda token: bool(token) and not token.strip(_OPERATORS)):
        if not is_operator and (words := list(dropwhile(_ASSIGNMENT.match, group))):
            yield words
