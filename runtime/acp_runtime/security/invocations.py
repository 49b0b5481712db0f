"""Every command that a line appears to run, for deny rules.

Where `bash.py` must be certain, this must be thorough: it looks into substitutions, control flow, wrappers and shells'
arguments, and would rather find too much. It cannot see into scripts or other programs.
"""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from acp_runtime.failure import Failure
from acp_runtime.security.bash import PARSER

_MAX_DEPTH = 8
_MAX_WRAPPED_WORDS = 256  # the program is looked for at each of a wrapper's arguments
_WRAPPERS = {
    *("builtin", "busybox", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup"),
    *("npx", "poetry", "setsid", "stdbuf", "sudo", "time", "timeout", "uv", "uvx", "watch", "xargs"),
}
_SHELLS = {"bash", "dash", "ksh", "sh", "su", "zsh"}


def invocations(line: str, depth: int = 0) -> Iterator[list[str]]:
    """The words of each. Raises `Failure` for a line that hides which programs it runs."""
    root = PARSER.parse(line.replace("\\\n", "").encode()).root_node
    if root.has_error or depth > _MAX_DEPTH:
        raise _unclear("the line cannot be parsed")
    pending = [root]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type == "command" and (words := _words(node)):
            if re.search(r"[$`*?{]|\[.*\]", os.path.basename(words[0])):
                raise _unclear(f"the program {words[0][:100]} is known only when the line runs")
            yield from (found := list(_unwrapped(words, depth)))
            if any(map(_runs_its_input, found)):
                for script in _fed_to(node):
                    yield from invocations(script, depth + 1)


def _runs_its_input(words: list[str]) -> bool:
    """A shell does, unless it is given a script or a command."""
    program = os.path.basename(words[0])
    if program not in _SHELLS or "-c" in words:
        return False
    operands = (word for before, word in pairwise(words) if not re.fullmatch(r"[-+]\w*[oO]", before))
    has_script = any(not word.startswith(("-", "+", "/dev/")) for word in operands)
    return program == "su" or any(re.fullmatch(r"-\w*s\w*", word) for word in words) or not has_script


def _fed_to(command: Node) -> Iterator[str]:
    """Its here-strings and here-documents, and those that are piped into it."""
    # tree-sitter takes the rest of a line for a part of the here-document that begins it.
    outer = command.parent
    while outer and outer.type in ("pipeline", "list", "redirected_statement"):
        outer = outer.parent
    around = [outer] if outer and outer.type == "heredoc_redirect" else []
    for redirect in (*command.children, *_redirects(command), *around):
        if redirect.type == "herestring_redirect":
            yield _unquoted(_text(redirect.children[-1]))
        yield from (_text(part) for part in redirect.children if part.type == "heredoc_body")


def _unwrapped(words: list[str], depth: int) -> Iterator[list[str]]:
    starts = len(words) if os.path.basename(words[0]) in _WRAPPERS else 1
    if starts > _MAX_WRAPPED_WORDS:
        raise _unclear(f"{words[0][:100]} has too many arguments to be checked")
    for start in range(starts):
        yield words[start:]
        program, *arguments = words[start:]
        if program == "eval":
            yield from invocations(" ".join(arguments), depth + 1)
        elif os.path.basename(program) in _SHELLS:
            for option, script in pairwise(arguments):
                if re.fullmatch(r"-\w*c\w*", option):
                    yield from invocations(script, depth + 1)


def _words(command: Node) -> list[str]:
    nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # tree-sitter takes the arguments that follow a redirection for more of its destinations.
    for redirect in _redirects(command):
        nodes += redirect.children_by_field_name("destination")[1:]
    return [_unquoted(_text(node)) for node in nodes]


def _redirects(command: Node) -> list[Node]:
    statement = command
    while (parent := statement.parent) and parent.type in ("list", "pipeline") and not statement.next_sibling:
        statement = parent
    return parent.children_by_field_name("redirect") if parent and parent.type == "redirected_statement" else []


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _unclear(why: str) -> Failure:
    return Failure("denied", f"The user forbids some commands, and {why}. Write it more plainly.")
