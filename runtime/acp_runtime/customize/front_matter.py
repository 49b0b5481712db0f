"""Parses Markdown with YAML front matter, and accepts the unquoted text that people often write there."""

import json
import re
from contextlib import suppress
from typing import Any

lazy import yaml

from acp_runtime.base.claude_code import bare
from acp_runtime.customize.document import BrokenFile, Document

MAX_HEADER_CHARS = 16 * 1024
MAX_NESTING = 32

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_PROSE_FIELDS = "description|argument[-_]?hint|when[-_]?to[-_]?use"
_RESTRICTIONS = "(?:disallowed[-_]?)?tools|subagents|permission[-_]?mode|disable[-_]?model[-_]?invocation"
_OUR_FIELDS = f"{_PROSE_FIELDS}|{_RESTRICTIONS}|name|model|paths|arguments|user[-_]?invocable"
# Agents' descriptions often hold examples, whose `user:`, `assistant:` and `Context:` lines begin no field.
_FIELD_START = re.compile(rf"(?m)^(?=(?:(?!user:|assistant:)[a-z][\w-]*|(?i:{_OUR_FIELDS}))[ \t]*:)")
_INDENTED_RESTRICTION = re.compile(rf"(?i)\n[ \t]+({_RESTRICTIONS})[ \t]*:")
_NUMBER_SIGN = re.compile(r"""[ \t]*[^\s"'|>#].*[ \t]#\S""")  # as in `Fix #12`, where YAML would see a comment
_PLAIN_FIELD = re.compile(r"(\w[\w-]{0,63}): +(\w(?:[^:#]|:(?=\S))*)")


def parse(text: str) -> Document:
    opening = _OPENING.match(text)
    if not opening:
        return Document({}, text.strip())
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise BrokenFile("has no `---` line to end its front matter")
    if closing.start() > MAX_HEADER_CHARS:
        raise BrokenFile(f"has over {MAX_HEADER_CHARS} characters of front matter")
    # Blank lines stand in for the opening, so that an error names the file's own line.
    header = "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
    header = "".join(_with_globs_quoted(_with_prose_quoted(field)) for field in _FIELD_START.split(header))
    _refuse_repeats(header)
    return Document(_fields(header), text[closing.end() :].strip())


def without_front_matter(text: str) -> str:
    """Return the body of a file, whether or not its front matter is valid."""
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    return text[closing.end() :] if closing else text


def _refuse_repeats(header: str) -> None:
    """Refuse a field with two values. YAML's parser would keep the last, which could drop a restriction."""
    seen: dict[str, list[str]] = {}
    for key, value in re.findall(r"(?m)^([\w-]+)[ \t]*:(.*(?:\n[ \t-].*)*)", header):
        if seen.setdefault(bare(key), value.split()) != value.split() and re.fullmatch(f"(?i){_OUR_FIELDS}", key):
            raise BrokenFile(f"has `{key}` twice in its front matter, with different values")


def _with_prose_quoted(field: str) -> str:
    """Quote a description or hint that is not text to YAML, such as `Use when: asked` or `[file] [line]`."""
    key, _, value = field.partition(":")
    if not re.fullmatch(f"(?i){_PROSE_FIELDS}", key):
        return field
    with suppress(BrokenFile):
        if isinstance(_fields(field).get(key), str) and not _NUMBER_SIGN.match(value):
            return field
    if restriction := _INDENTED_RESTRICTION.search(value):  # it must not vanish into the prose
        raise BrokenFile(f"has `{restriction[1]}` indented under its `{key}`")
    return f"{key}: {json.dumps(value.strip(), ensure_ascii=False)}" + "\n" * value.count("\n")


def _with_globs_quoted(field: str) -> str:
    """Quote the patterns in `paths` where YAML would refuse them, as it does `**/*.ts` and `{src,lib}/**`."""
    key, _, value = field.partition(":")
    if key.strip().lower() != "paths":
        return field
    with suppress(BrokenFile):
        if not re.search(r"(?m)^[ \t-]*!", value) and _fields(field):  # YAML would take `!docs` for a tag
            return field
    lines = [re.sub(r"(?:^|\s)#.*", "", line).strip().removeprefix("- ") for line in value.split("\n")]
    listed = "\n".join(filter(None, lines))
    if listed.startswith("[") and listed.endswith("]"):
        listed = listed[1:-1]
    return f"{key}: {json.dumps(listed, ensure_ascii=False)}" + "\n" * value.count("\n")


def _fields(header: str) -> dict[str, Any]:
    lines = [_PLAIN_FIELD.fullmatch(line) if line.isprintable() else None for line in header.split("\n") if line]
    if all(lines):  # the usual case: YAML's parser takes longer to load and run than a turn does
        return {line[1]: line[2].rstrip() for line in lines if line}
    return _yaml_fields(header)


def _yaml_fields(header: str) -> dict[str, Any]:
    # Both build only text, lists and mappings. The one in C is ten times as fast, and PyYAML's wheels have it.
    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        depth = 0
        for event in yaml.parse(header, loader):  # loading takes time that is quadratic in the depth
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise BrokenFile("has front matter that is nested too deeply")
        fields = yaml.load(header, loader) or {}
    except yaml.MarkedYAMLError as error:
        where = f" near line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BrokenFile(f"has invalid YAML{where}: {error.problem}") from None
    except yaml.YAMLError, ValueError, OverflowError:
        raise BrokenFile("has a character in its front matter that YAML does not allow") from None
    if not isinstance(fields, dict):
        raise BrokenFile("needs `key: value` lines as its front matter")
    return fields
