"""The rules that a command line needs, in the words that the user is shown.

Only programs that are known here get a rule that leaves their arguments open. Any other might run its arguments or
destroy what they name, so its rule is the exact command.
"""

import os
import re
from collections.abc import Callable

from acp_runtime.permissions.bash import SimpleCommand, simple_commands
from acp_runtime.permissions.rules import Rules

MAX_RULE_CHARS = 300

# No argument or input makes these write a file or run a program.
_READERS = {
    *("basename", "cat", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "false", "grep", "head", "ls", "nl"),
    *("pwd", "realpath", "sleep", "stat", "tail", "tr", "true", "uname", "wc", "which"),
}
# These do one job, whatever their arguments. `*` stands for a name that becomes part of the rule.
_JOBS = [
    job.split()
    for job in (
        *("pytest", "mypy", "pyright", "tsc", "eslint", "jest", "vitest", "mkdir", "ruff check", "ruff format"),
        *(f"git {verb}" for verb in ("status", "diff", "log", "show", "blame", "ls-files", "add", "commit")),
        *(f"cargo {verb}" for verb in ("build", "check", "clippy", "fmt", "test")),
        *(f"go {verb}" for verb in ("build", "fmt", "test", "vet")),
        *(f"{manager} {verb}" for manager in ("npm", "pnpm", "yarn") for verb in ("test", "run *")),
    )
]
# Options with which such a job runs another program or writes elsewhere, and globs that could expand to one.
_ESCAPES = re.compile(
    r"--?(?:o$|o=|out(?:put|dir|file|-|=|$)|override|exec|toolexec|vettool|ldflags|config|script-sh|node-op|prefix"
    r"|basetemp|junit|log-file|python-exec)|-o.|(?:-.*)?[*?\[]",
    re.IGNORECASE,
)


def command_rules(line: str, allowed: Callable[[list[str]], bool] = lambda _: False) -> tuple[str, ...] | None:
    """The rules that together allow the line's commands that are not `allowed` yet, or None if no rules can."""
    if not (commands := simple_commands(line)):
        return None
    commands = [each for each in commands if not allowed(each.words)]
    if any(each.piped and _program(each) not in _READERS for each in commands):
        rules = [f"run exactly: {line.strip()}"]  # what `sh` or `xargs` does depends on what it is fed
    else:
        rules = [_rule(each) for each in commands]
    legible = all(rule.isprintable() and len(rule) <= MAX_RULE_CHARS for rule in rules)
    return tuple(dict.fromkeys(rules)) if legible else None


def leaves_arguments_open(command: SimpleCommand, rules: Rules) -> bool:
    """Return whether a rule could allow the command without the user having seen its arguments."""
    with_others = [*command.words, "any other argument"]
    return bool(_fixed_words(command)) or rules.allows_command(with_others)


def _rule(command: SimpleCommand) -> str:
    if fixed := _fixed_words(command):
        return f"run: {' '.join(command.words[:fixed])} ..."
    return f"run exactly: {command.source}"


def _fixed_words(command: SimpleCommand) -> int:
    """How many words settle what the command does, or 0 if it takes them all."""
    if _program(command) in _READERS:
        return 1
    words = [_program(command), *command.words[1:]]
    if any(map(_ESCAPES.match, words)):
        return 0
    return next((len(job) for job in _JOBS if len(job) <= len(words) and all(map(_fits, words, job, strict=False))), 0)


def _fits(word: str, expected: str) -> bool:
    return bool(re.fullmatch(r"\w[\w:.-]*", word)) if expected == "*" else word == expected


def _program(command: SimpleCommand) -> str:
    return os.path.basename(command.words[0])
