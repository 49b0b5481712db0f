"""The rules that a command line needs, in the words that the user is shown.

Only programs that are known here get a rule that leaves their arguments open. Any other might run its arguments or
destroy what they name, so its rule is the exact command.
"""

import re
from collections.abc import Callable, Sequence

from acp_runtime.permissions.bash import SimpleCommand, simple_commands
from acp_runtime.permissions.readers import program_of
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
        "python -m unittest",
        *(f"git {verb}" for verb in ("status", "diff", "log", "show", "blame", "ls-files", "add", "commit")),
        *(f"cargo {verb}" for verb in ("build", "check", "clippy", "fmt", "test")),
        *(f"go {verb}" for verb in ("build", "fmt", "test", "vet")),
        *(f"{manager} {verb}" for manager in ("npm", "pnpm", "yarn") for verb in ("test", "run *")),
    )
]
# What may stand before a job without changing what it does. The rule names the job alone, so it covers them all.
_PYTHON_LAUNCHER = r"(?:(?:uv|poetry|pdm|pipenv) run (?:(?:-q|--frozen|--locked|--no-sync|--offline) )*)?"
_VIRTUAL_ENVIRONMENT = r"(?:(?:[\w./-]*/)?[\w.-]*env[\w.-]*/bin/)?"
_LAUNCHERS = re.compile(
    rf"{_PYTHON_LAUNCHER}{_VIRTUAL_ENVIRONMENT}(?:python[\d.]* -m )?(?P<python>pytest|mypy|pyright|ruff|unittest)"
    r"|(?:npx |(?:pnpm|yarn) exec |(?:[\w./-]*/)?node_modules/\.bin/)(?P<node>tsc|eslint|jest|vitest|pyright)"
)
_MAX_LAUNCHER_WORDS = 8
# Options with which such a job runs another program or writes elsewhere, and globs that could expand to one.
_ESCAPES = re.compile(
    r"--?(?:o$|o=|out(?:put|dir|file|-|=|$)|override|exec|toolexec|vettool|ldflags|config|script-sh|node-op|prefix"
    r"|basetemp|junit|log-file|python-exec)|-o.|(?:-.*)?[*?\[]",
    re.IGNORECASE,
)


def command_rules(
    line: str,
    allowed: Callable[[list[str]], bool] = lambda _: False,
    is_inside: Callable[[str], bool] = lambda _: False,
) -> tuple[str, ...] | None:
    """Return the rules that together allow the line's commands that are not `allowed` yet, or None if no rules can.

    A reader that filters another command's output needs none. Nor does a first `cd` to a folder that `is_inside` the
    workspace.
    """
    if not (commands := simple_commands(line)):
        return None
    match commands:
        case [SimpleCommand(words=["cd", folder], variables=[]), _, *_] if re.fullmatch(r"[\w./][\w./ -]*", folder):
            commands = commands[is_inside(folder) :]
    commands = [
        each
        for each in commands
        if each.variables or not (allowed(each.words) or (each.piped and each.words[0] in _READERS))
    ]
    if any(each.piped and (each.variables or program_of(each.words) not in _READERS) for each in commands):
        rules = [f"run exactly: {line.strip()}"]  # what `sh` or `xargs` does depends on what it is fed
    else:
        rules = [_rule(each) for each in commands]
    legible = all(rule.isprintable() and len(rule) <= MAX_RULE_CHARS for rule in rules)
    return tuple(dict.fromkeys(rules)) if legible else None


def leaves_arguments_open(words: Sequence[str], rules: Rules) -> bool:
    """Return whether a rule could allow the command without the user having seen its arguments."""
    return bool(_fixed_words(words)) or rules.allows_command([*words, "any other argument"])


def _rule(command: SimpleCommand) -> str:
    if fixed := _fixed_words(command.words):
        return f"run: {' '.join([*command.variables, *fixed])} ..."
    return f"run exactly: {command.source}"


def _fixed_words(words: Sequence[str]) -> Sequence[str]:
    """Return the words that settle what a command does, whatever follows, or none if it takes them all."""
    if program_of(words) in _READERS:
        return words[:1]
    words = _without_launcher(words)
    plain = [program_of(words), *words[1:]]
    if any(map(_ESCAPES.match, plain)):
        return ()
    jobs = (job for job in _JOBS if len(job) <= len(plain) and all(map(_fits, plain, job, strict=False)))
    return words[: len(next(jobs, ()))]


def _without_launcher(words: Sequence[str]) -> Sequence[str]:
    """Return `pytest -q` for `timeout 60 uv run python -m pytest -q`."""
    if len(words) > 2 and words[0] == "timeout" and re.fullmatch(r"\d+[smh]?", words[1]):
        words = words[2:]
    for count, word in enumerate(words[:_MAX_LAUNCHER_WORDS], 1):
        if " " in word:
            break
        if launch := _LAUNCHERS.fullmatch(" ".join(words[:count])):
            job = launch["python"] or launch["node"]
            return [*(("python", "-m") if job == "unittest" else ()), job, *words[count:]]
    return words


def _fits(word: str, expected: str) -> bool:
    return bool(re.fullmatch(r"\w[\w:.-]*", word)) if expected == "*" else word == expected
