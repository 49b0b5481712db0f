"""Every command that a line appears to run, for deny rules and for finding the files that it reads.

Where `bash.py` must be certain, this must be thorough: it looks into substitutions, control flow, wrappers and shells'
arguments, and would rather find too much. It cannot see into scripts or other programs.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tree_sitter import Node

from acp_runtime.base.concurrency import until_cancelled
from acp_runtime.base.errors import Failure
from acp_runtime.permissions.bash import MAX_CPU_S, TooComplex, Word, parse, unquoted

INPUT = "<"  # stands for the program in the command that `apparent_commands` makes of `< FILE`

_MAX_DEPTH = 8
_MAX_WRAPPED_WORDS = 256  # the program is looked for at each of a wrapper's arguments
_WRAPPERS = {
    *("builtin", "busybox", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice", "nice", "nohup"),
    *("npx", "poetry", "setsid", "stdbuf", "sudo", "time", "timeout", "uv", "uvx", "watch", "xargs"),
}
_SHELLS = {"bash", "dash", "ksh", "sh", "su", "zsh"}


def invocations(line: str, depth: int = 0) -> Iterator[list[str]]:
    """Yield the words of each command. Raises `Failure` for a line that hides which programs it runs."""
    try:
        found = _invocations(line, depth, time.thread_time() + MAX_CPU_S, strict=True)
        yield from ([*map(str, words)] for words in found if words[0] != INPUT)
    except TooComplex:
        raise _unclear("the line is too complex to be checked") from None


def apparent_commands(line: str) -> list[list[Word]]:
    """Return the words of each command and input redirection. Raises `Failure` for a line that cannot be parsed."""
    try:
        return [*_invocations(line, 0, time.thread_time() + MAX_CPU_S, strict=False)]
    except TooComplex:
        raise _unclear("the line is too complex to be checked") from None


def _invocations(line: str, depth: int, deadline: float, *, strict: bool) -> Iterator[list[Word]]:
    pending, seen = [(line, depth)], {line}
    while pending:
        script, depth = pending.pop()
        source = script.replace("\\\n", "").encode()
        root = parse(source, deadline)
        if root is None or depth > _MAX_DEPTH:
            raise _unclear("the line cannot be parsed")
        for words, inputs in until_cancelled(_commands(root, source)):
            if time.thread_time() >= deadline:
                raise TooComplex
            if strict and re.search(r"[$`*?{]|\[[^[]*\]", os.path.basename(words[0])):
                raise _unclear(f"the program {words[0][:100]} is known only when the line runs")
            found = _unwrapped(words)
            yield from found
            scripts = list(_scripts_in_arguments(found))
            if inputs and any(map(_runs_its_input, found)):
                scripts += inputs
                inputs.clear()  # once is enough, however many shells share them
            pending += ((each, depth + 1) for each in dict.fromkeys(scripts) if each not in seen)
            seen.update(scripts)


class _Visit(NamedTuple):
    """A node, and what it takes from those around it. Asking tree-sitter for a parent walks down from the root."""

    node: Node
    redirects: Sequence[Node] = ()  # written after it, or after a list or pipeline that it ends
    inputs: list[str] | None = None  # the here-documents and here-strings that may reach it, shared along a pipeline


def _commands(root: Node, source: bytes) -> Iterator[tuple[list[Word], list[str]]]:
    """Yield each command's words and inputs, from left to right."""

    def text(node: Node) -> str:
        return source[node.start_byte : node.end_byte].decode()

    pending = [_Visit(root)]
    while pending:
        node, redirects, inputs = pending.pop()
        kind, children = node.type, node.named_children
        if kind == "pipeline" and inputs is None:
            inputs = []
        if kind in ("list", "pipeline", "negated_command"):
            visits = [*(_Visit(child, (), inputs) for child in children[:-1]), _Visit(children[-1], redirects, inputs)]
        elif kind == "redirected_statement":
            body, own = node.child_by_field_name("body"), node.children_by_field_name("redirect")
            visits = [_Visit(child, [*own, *redirects] if child == body else (), inputs) for child in children]
        elif kind == "heredoc_redirect":
            # tree-sitter takes the rest of the line for a part of the here-document. Only a pipe passes its text on.
            piped = [*(inputs or ()), *map(text, _documents([node]))]
            visits = [_Visit(child, (), piped if child.type == "pipeline" else inputs) for child in children]
        else:
            if kind == "command":
                redirects = [*node.children_by_field_name("redirect"), *redirects]
            for document in _documents(redirects):
                inputs = [] if inputs is None else inputs
                inputs.append(text(document) if document.type == "heredoc_body" else unquoted(text(document)))
            if kind == "command" and (words := [Word(text(word)) for word in _words(node, redirects)]):
                yield words, inputs or []
            if kind == "file_redirect" and any(child.type == "<" for child in node.children):
                yield [Word(INPUT), *(Word(text(name)) for name in node.children_by_field_name("destination")[:1])], []
            visits = [_Visit(child, (), inputs) for child in children if child.named_child_count]
        pending += reversed(visits)


def _words(command: Node, redirects: Sequence[Node]) -> list[Node]:
    words = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    # tree-sitter takes the arguments that follow a redirection for a part of it.
    for redirect in _with_nested(redirects):
        words += redirect.children_by_field_name("destination")[1:]
        words += redirect.children_by_field_name("argument")
    return words


def _documents(redirects: Sequence[Node]) -> Iterator[Node]:
    for redirect in _with_nested(redirects):
        if redirect.type == "herestring_redirect":
            yield redirect.children[-1]
        elif redirect.type == "heredoc_redirect":
            yield from (part for part in redirect.children if part.type == "heredoc_body")


def _with_nested(redirects: Sequence[Node]) -> Iterator[Node]:
    """Yield the redirections, and those that tree-sitter puts inside a here-document because they follow it."""
    for redirect in redirects:
        yield redirect
        yield from redirect.children_by_field_name("redirect")


def _unwrapped(words: list[Word]) -> list[list[Word]]:
    """Return the command and, for a wrapper, every command that it might run."""
    if os.path.basename(words[0]) not in _WRAPPERS:
        return [words]
    if len(words) > _MAX_WRAPPED_WORDS:
        raise _unclear(f"{words[0][:100]} has too many arguments to be checked")
    return [words[start:] for start in range(len(words))]


def _scripts_in_arguments(commands: list[list[Word]]) -> Iterator[str]:
    """Yield what `eval` and `sh -c` are given. Each of the commands is the end of the one before it."""
    yield from (" ".join(words[1:]) for words in commands if words[0] == "eval")
    shell = next((words for words in commands if os.path.basename(words[0]) in _SHELLS), [])
    yield from (script for option, script in pairwise(shell) if _has_option(option, "c"))


def _runs_its_input(words: Sequence[str]) -> bool:
    """Return whether this is a shell with no script or command, or an `exec` that keeps its input for later."""
    program = os.path.basename(words[0])
    if program not in _SHELLS or "-c" in words or words[1:2] in (["--version"], ["--help"]):
        return words == ["exec"]
    operands = (word for before, word in pairwise(words) if not re.fullmatch(r"[-+]\w*[oO]", before))
    has_script = any(not word.startswith(("-", "+", "/dev/")) for word in operands)
    return program == "su" or any(_has_option(word, "s") for word in words) or not has_script


def _has_option(word: str, letter: str) -> bool:
    return letter in word and re.fullmatch(r"-\w+", word) is not None


def _unclear(why: str) -> Failure:
    return Failure("denied", f"The user forbids some commands, and {why}. Write it more plainly.")
