"""Finding the syntax errors that an edit has introduced, so that the model learns of them without running anything.

Python, JSON, TOML and YAML have their own parsers. Other languages are checked by tree-sitter's grammars, which
trip over some valid code, such as C macros; so only errors that the old text lacked are reported, and with a doubt.
"""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
lazy import json
lazy import pkgutil
lazy import tomllib

from anyio import to_thread
lazy import tree_sitter
lazy import yaml

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import BOM
lazy from acp_runtime.system.isolated import run_isolated

MAX_CHECKED_CHARS = 2 * 2**20
MAX_CHECK_S = 5

_MAX_QUICK_CHARS = 48 * 1024  # a parser holds the GIL, so a longer text gets a process of its own
_MAX_REPORTED = 3
_MAX_QUOTED_CHARS = 200
_OFTEN_MISREAD = {".bash", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".sh"}  # so a new file is not checked
_SOURCE_NAME = "edited source"

warnings.filterwarnings("ignore", module=_SOURCE_NAME)  # `compile` would print them


class _Error(NamedTuple):
    line: int
    message: str
    is_certain: bool = True


async def introduced_errors(name: str, old: str | None, new: str) -> str:
    """Return a line for each syntax error that a file's new text has and its old text lacked, or nothing."""
    if _extension(name) not in _CHECKS:
        return ""
    if old is None and _extension(name) in _OFTEN_MISREAD:
        return ""
    if max(len(old or ""), len(new)) <= _MAX_QUICK_CHARS:
        return await to_thread.run_sync(_report, name, old, new)
    try:
        return await run_isolated(f"{__name__}:_report", name, old, new, timeout_s=MAX_CHECK_S)
    except TimeoutError, Failure:
        return ""


def _report(name: str, old: str | None, new: str) -> str:
    if not (errors := _errors(name, new)):
        return ""
    known = Counter(map(_identity, _errors(name, old) if old else []))
    reports: dict[int, str] = {}  # one for a line
    for error, text in errors:
        known[key := _identity((error, text))] -= 1
        if known[key] < 0:
            kind = "Syntax error" if error.is_certain else "Possible syntax error"
            reports[error.line] = f"[{kind} at {name}:{error.line}: {error.message}]\n{error.line}\t{text}".rstrip()
    return "\n".join(list(reports.values())[:_MAX_REPORTED])


def _errors(name: str, text: str) -> list[tuple[_Error, str]]:
    """Return each error with the start of its line."""
    text = text.removeprefix(BOM).replace("\r\n", "\n")
    try:
        errors = list(_CHECKS[_extension(name)](text))
    except RecursionError, MemoryError, ValueError:  # too deep for the parser, or with a number too long for it
        return []
    lines = text.split("\n")
    return [(error, lines[min(error.line, len(lines)) - 1][:_MAX_QUOTED_CHARS]) for error in errors]


def _identity(found: tuple[_Error, str]) -> tuple[str, str]:
    """Return what tells an error from others, and stays the same when lines are added above it."""
    error, line = found
    return re.sub(r"(?: to line )?\d+", "", error.message), line.strip()


def _extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _check_python(text: str) -> Iterator[_Error]:
    try:
        compile(text, _SOURCE_NAME, "exec", dont_inherit=True, module=_SOURCE_NAME)
    except SyntaxError as error:
        yield _Error(max(error.lineno or 1, 1), error.msg)


def _check_json(text: str) -> Iterator[_Error]:
    # Many tools' settings allow comments. A string may lack its end, so that the search never goes back.
    bare = re.sub(r'(?s)("(?:\\.|[^"\\\n])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', _string_or_line_ends, text)
    try:
        json.loads(bare if bare.strip() else "null")
    except json.JSONDecodeError as error:
        yield _Error(error.lineno, error.msg, is_certain="trailing comma" not in error.msg)


def _string_or_line_ends(match: re.Match[str]) -> str:
    return match[1] or "\n" * match[0].count("\n")


def _check_toml(text: str) -> Iterator[_Error]:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        yield _Error(error.lineno, error.msg)


def _check_yaml(text: str) -> Iterator[_Error]:
    if re.search(r"(?<!\$)\{[{%]", text):  # a template, as of Helm or Jinja
        return
    try:
        list(yaml.parse(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        yield _Error(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "it is not YAML")
    except yaml.YAMLError:
        yield _Error(1, "it holds a character that YAML forbids")


def _check_with_grammar(grammar: str, text: str) -> Iterator[_Error]:
    language = tree_sitter.Language(pkgutil.resolve_name(f"tree_sitter_{grammar}")())
    pending = [tree_sitter.Parser(language).parse(f"{text}\n".encode()).root_node]
    last_line = text.rstrip().count("\n") + 1
    while pending:
        node = pending.pop()
        faulty = [child for child in node.children if child.has_error or child.is_error]
        pending += reversed(faulty)
        if not faulty and (node.has_error or node.is_error):
            first, last = (min(point.row + 1, last_line) for point in (node.start_point, node.end_point))
            extent = f" to line {last}" if last > first else ""  # the cause may be anywhere in what it skipped
            message = (
                f"missing {node.type}" if node.is_missing else f"the parser cannot follow the code from here{extent}"
            )
            yield _Error(first, message, is_certain=False)


_GRAMMARS = {
    "bash:language": ".sh .bash",
    "c:language": ".c",
    "c_sharp:language": ".cs",
    "cpp:language": ".cc .cpp .cxx .h .hh .hpp",
    "go:language": ".go",
    "java:language": ".java",
    "javascript:language": ".js .jsx .mjs .cjs",
    "php:language_php": ".php",
    "ruby:language": ".rb",
    "rust:language": ".rs",
    "typescript:language_tsx": ".tsx",
    "typescript:language_typescript": ".ts .mts .cts",
}
_CHECKS: dict[str, Callable[[str], Iterator[_Error]]] = {
    ".py": _check_python,
    ".pyi": _check_python,
    ".json": _check_json,
    ".toml": _check_toml,
    ".yaml": _check_yaml,
    ".yml": _check_yaml,
    **{each: partial(_check_with_grammar, grammar) for grammar, names in _GRAMMARS.items() for each in names.split()},
}
