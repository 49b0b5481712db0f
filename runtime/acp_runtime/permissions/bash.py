"""The simple commands in a command line, when that can be known for certain.

tree-sitter finds the structure, but it is more lenient than bash and reads some text differently: it joins lines
around a backslash, takes more characters for blanks, and hides arguments in redirections. So its answer counts only if
every byte of the line is accounted for by a literal word, a harmless redirection, an operator or a plain blank.
"""

import re
import shlex
import time
from collections.abc import Iterator
from typing import Self

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, LogType, Node, Parser

MAX_LINE_CHARS = 8192
MAX_CPU_S = 1.0  # to analyse one line: tree-sitter takes quadratic time on some
MAX_PIPES = 1000  # tree-sitter takes quadratic memory for a syntax error after a long pipeline

_BASH = Language(tree_sitter_bash.language())
_CHUNK_BYTES = 256
_QUOTING = re.compile(r"""(?s)'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""")
_CONTAINERS = {"program", "list", "pipeline", "redirected_statement"}
_PIPES = {"|", "|&"}
_OPERATORS = {"&&", "||", ";", "&", *_PIPES}
_KEYWORDS = {
    *("if", "then", "elif", "else", "fi", "case", "esac", "for", "select", "in", "while", "until", "do", "done"),
    *("function", "time", "coproc"),
}
_WORD = r"""(?!\#)(?: [^\s|&;()<>{}$`\\"'] | \\\S | '[^']*' | "(?: [^"\\$`] | \\[^\n$`] | \$(?=") )*" )+"""
_VARIABLES = re.compile(r"(?:[A-Za-z_][A-Za-z0-9_]*=[\w./:,@+=-]*[ \t]+)*+")
_COMMAND = re.compile(rf"[\w./+-]+ (?: [ \t]+ {_WORD} )*", re.VERBOSE)
_HARMLESS_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null")


class SimpleCommand(Struct, frozen=True):
    source: str  # as it was written, without its redirections
    words: list[str]  # with quotes removed, and globs and tildes unexpanded
    piped: bool  # whether it reads another command's output
    variables: list[str]  # each NAME=value before the words; these can change what any program does


class Word(str):
    """A command's word without its quotes, which remembers what the shell would still expand in it."""

    is_pattern: bool  # it has a glob, braces or a tilde outside quotes
    has_expansion: bool  # it has a variable or a substitution

    def __new__(cls, source: str) -> Self:
        word = super().__new__(cls, unquoted(source))
        word.is_pattern = bool(re.search(r"[*?\[{~]", _QUOTING.sub("", source)))
        expanded = _QUOTING.sub(lambda quoting: re.sub(r"\\.", "", quoting[2] or ""), source)
        word.has_expansion = bool(re.search(r"\$[\w{(@*]|`", expanded))
        return word


class TooComplex(Exception):
    """A line is over `MAX_CPU_S` or `MAX_PIPES`."""


def parse(source: bytes, deadline: float) -> Node | None:
    """Return the syntax tree, or None if it has errors. Raises `TooComplex`. `deadline` is a `time.thread_time`."""
    pipes = 0

    def count_pipes(_: LogType, message: str) -> None:
        nonlocal pipes
        pipes += message.startswith(("lexed_lookahead sym:|,", "lexed_lookahead sym:|&,"))

    def is_over_limit() -> bool:
        return pipes > MAX_PIPES or time.thread_time() >= deadline

    def read(offset: int, _: object) -> bytes:
        """Return the next chunk. tree-sitter holds the GIL, so other threads run only during this callback."""
        return b"" if is_over_limit() else source[offset : offset + _CHUNK_BYTES]

    # Only the parser's log tells a pipe from a `|` in quotes or in a here-document. It is slow, and rarely needed.
    parser = Parser(_BASH, logger=count_pipes) if source.count(b"|") > MAX_PIPES else Parser(_BASH)
    root = parser.parse(read).root_node
    if is_over_limit():
        raise TooComplex
    return None if root.has_error else root


def unquoted(word: str) -> str:
    """Remove a word's quotes and escapes, and expand nothing."""

    def content(quoting: re.Match[str]) -> str:
        single, double, escaped = quoting.groups("")
        return single or escaped or re.sub(r'\\(["\\$`])', r"\1", double)

    return _QUOTING.sub(content, word)


def simple_commands(line: str) -> list[SimpleCommand] | None:
    """Return every command that the line could run, or None if it does anything more than run them."""
    if len(line) > MAX_LINE_CHARS or not re.sub(r"[\t\n]", "", line).isprintable():
        return None
    source = line.encode()
    try:
        root = parse(source, time.thread_time() + MAX_CPU_S)
    except TooComplex:
        return None
    if root is None:
        return None
    commands = []
    position, previous = 0, ";"
    for node in _tokens(root):
        gap, text = source[position : node.start_byte], source[node.start_byte : node.end_byte].decode()
        if gap.strip(b" \t\n") or not _is_plain(node.type, text, gap, previous):
            return None
        if node.type == "command":
            rest = _without_variables(text)
            commands.append(SimpleCommand(text, shlex.split(rest), previous in _PIPES, text.removesuffix(rest).split()))
        position, previous = node.end_byte, node.type
    return None if source[position:].strip(b" \t\n") else commands


def _tokens(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _CONTAINERS:
            pending += reversed(node.children)
        else:
            yield node


def _without_variables(command: str) -> str:
    return _VARIABLES.sub("", command, count=1)


def _is_plain(kind: str, text: str, gap: bytes, previous: str) -> bool:
    """Return whether bash is sure to read this token as tree-sitter did."""
    begins_statement = previous in _OPERATORS or b"\n" in gap
    if kind == "command":
        rest = _without_variables(text)
        return begins_statement and bool(_COMMAND.fullmatch(rest)) and rest.split()[0] not in _KEYWORDS
    if kind == "file_redirect":
        return not begins_statement and bool(gap) and bool(_HARMLESS_REDIRECTION.fullmatch(text))
    return not begins_statement and kind in _OPERATORS
