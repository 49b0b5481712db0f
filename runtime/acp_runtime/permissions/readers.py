"""The programs that are known to read files, and the command lines that do nothing else."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from acp_runtime.permissions.bash import simple_commands

MAX_READING_LINE_CHARS = 1000  # it is parsed on the event loop

OPEN_NO_FILE = {"basename", "cd", "dirname", "echo", "false", "printf", "pwd", "sleep", "tr", "true", "uname", "which"}
READ_FILES = {
    *("awk", "base64", "bat", "cat", "cmp", "column", "comm", "cut", "file", "fold", "head", "hexdump", "jq", "less"),
    *("more", "nl", "od", "paste", "rev", "sed", "sort", "strings", "tac", "tail", "uniq", "wc", "xxd", "yq", "zcat"),
}
READ_NAMES = {"du", "fd", "find", "ls", "readlink", "realpath", "stat", "tree"}
GREPS = {"egrep", "fgrep", "grep"}
SEARCHERS = {"ack", "ag", "rg"}
_READERS = {"diff", *READ_FILES, *READ_NAMES, *GREPS, *SEARCHERS}

_GIT_SHOWS_CONTENT = {"annotate", "blame", "cat-file", "diff", "format-patch", "grep", "range-diff", "show"}
_GIT_SHOWS_NAMES = {
    "check-ignore",
    "describe",
    "ls-files",
    "ls-tree",
    "merge-base",
    "rev-list",
    "rev-parse",
    "shortlog",
}
# These list things when given only such arguments, each with a space after it. With others they may change things.
_GIT_LISTINGS = {
    "branch": r"(?:-[arv]+ |--(?:all|list|remotes|show-current) )*",
    "reflog": r"(?:-\d+ )?",
    "stash": r"list ",
    "tag": r"(?:-l |--list |--sort=[\w:-]+ )*",
}
_GIT_PATCH_OPTION = r"-[a-zA-Z]*[puULGSc].*|--(?:patch|cc|dd|unified|binary|check|word-diff|color-words|\w+-diff).*"
_GIT_NAMES_OPTION = r"--(?:stat|numstat|shortstat|name-only|name-status|no-patch|quiet)"

# What may run unasked, each with the arguments that would make it write, or open a file that the line does not name.
_UNASKED = {
    **dict.fromkeys(("cat", "cmp", "comm", "cut", "diff", "head", "ls", "nl", "pwd", "realpath", "stat"), ""),
    **dict.fromkeys(("od", "readlink", "tac", "tail", *GREPS), ""),
    **dict.fromkeys(("du", "wc"), r"--f.*"),
    "find": r"-(?:delete|exec|ok|fprint|fls|files0).*",
    "rg": r"--(?:pre|pre=.*|hostname-bin.*)",
    "sort": r"-\w*o.*|--(?:o|f|com).*",
    "tree": r"-\w*[oR].*",
}
_SHELL_BUILTINS = {"cd", "echo", "printf", "pwd", "true"}
_FILLERS = {"basename", "dirname", "tr", *_SHELL_BUILTINS} - {"pwd"}  # they may stand beside a reader
_SED_ADDRESS = r"(?:\+?\d+|\$|/(?:[^/\\\[\n]|\\.|\[[^]/\[]+\])*+/)"
_SED_COMMAND = rf"(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?(?:[pdq=]|s{_SED_ADDRESS}(?:[^/\\\n]|\\.)*+/[gpI\d]*)"


def program_of(words: Sequence[str]) -> str:
    return os.path.basename(words[0])


def has_word(words: Sequence[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, word[:200], re.DOTALL) for word in words)


def is_reader(words: Sequence[str]) -> bool:
    """Return whether a command is known to show the files that it names."""
    if program_of(words) == "git":
        return _git_subcommand(words) == "log" or git_shows_content(words)
    return program_of(words) in _READERS


def git_shows_content(words: Sequence[str]) -> bool:
    """Return whether a git command prints the text of files, and not only their names."""
    subcommand = _git_subcommand(words)
    if subcommand in ("status", "commit"):
        return has_word(words, r"-[a-z]*v[a-z]*|--v.*")
    if subcommand in ("log", "reflog", "stash", "whatchanged") or subcommand.startswith("diff-"):
        return has_word(words, _GIT_PATCH_OPTION)
    if subcommand in ("diff", "show") and has_word(words, _GIT_NAMES_OPTION):
        return has_word(words, _GIT_PATCH_OPTION)
    return subcommand in _GIT_SHOWS_CONTENT


def reading_programs(line: str) -> set[str]:
    """Return the programs of a line that only reads, without the shell's builtins. For any other line it is empty.

    This is not what keeps such a line from writing: the sandbox does. A line that means to write should ask instead.
    """
    found = (len(line) <= MAX_READING_LINE_CHARS and simple_commands(line)) or ()
    commands = [each.words for each in found]
    readers = [words for words in commands if words[0] not in _FILLERS]
    if not readers or any(each.variables for each in found) or not all(map(_only_reads, readers)):
        return set()
    return {"bash", *(words[0] for words in commands)} - _SHELL_BUILTINS


def _only_reads(words: Sequence[str]) -> bool:
    program, *arguments = words
    operands = [word for word in arguments if not word.startswith("-")]
    match program:
        case "git":
            return _git_only_reads(words)
        case "sed":
            has_plain_options = all(re.fullmatch(r"-[nEr]+", word) for word in arguments if word not in operands)
            script = operands[0] if operands else ""
            return has_plain_options and bool(re.fullmatch(rf"(?:{_SED_COMMAND}(?:; ?|$))++", script))
        case "uniq":
            return len(operands) < 2  # the second is written
    return program in _UNASKED and not (_UNASKED[program] and has_word(arguments, _UNASKED[program]))


def _git_only_reads(words: Sequence[str]) -> bool:
    if not (subcommand := _git_subcommand(words)):
        return False
    at = words.index(subcommand)
    options, arguments = [word for word in words[:at] if word.startswith("-")], words[at + 1 :]
    if not {"-C", "-P", "--no-pager"}.issuperset(options) or has_word(arguments, r"--(?:out|ext-d).*"):
        return False
    if subcommand in _GIT_LISTINGS:
        return bool(re.fullmatch(_GIT_LISTINGS[subcommand], "".join(f"{word} " for word in arguments)))
    return subcommand in {"blame", "diff", "log", "show", "status", *_GIT_SHOWS_NAMES}


def _git_subcommand(words: Sequence[str]) -> str:
    candidates = (word for before, word in pairwise(words) if before not in ("-C", "-c", "--git-dir", "--work-tree"))
    return next((word for word in candidates if not word.startswith("-")), "")
