"""Markdown with YAML front matter, as people write it."""

import json
import re
from typing import Any

from acp_runtime.markdown.document import BrokenFile, Document
from acp_runtime.vocabulary import bare

MAX_HEADER_CHARS = 16 * 1024

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_PROSE_FIELDS = "description|argument[-_]?hint|when[-_]?to[-_]?use"
_RESTRICTIONS = "(?:disallowed[-_]?)?tools|subagents|permission[-_]?mode|disable[-_]?model[-_]?invocation"
_OUR_FIELDS = f"{_PROSE_FIELDS}|{_RESTRICTIONS}|name|model|arguments|user[-_]?invocable"
# A field of prose runs up to the next field. `user:`, `assistant:` and `Context:` are lines of the examples that agent
# descriptions often hold, and a restriction that was indented by mistake must not vanish into it.
_NEXT_FIELD = rf"(?:(?!user:|assistant:)[a-z][\w-]*|(?i:{_OUR_FIELDS}|[ \t]+(?:{_RESTRICTIONS})))[ \t]*:"
_QUOTED = r'[ \t]*"(?:[^"\\]|\\.)*"(?=[ \t]*$)'
_EXAMPLE = r"<example>(?:(?!<example>)(?s:.))*?</example>"
_PROSE = re.compile(rf"(?m)^((?i:{_PROSE_FIELDS})):((?:{_QUOTED})?(?:{_EXAMPLE}|.|\n(?!{_NEXT_FIELD}))*)")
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
    header = _PROSE.sub(_quote_if_needed, header)
    _refuse_repeats(header)
    return Document(_fields(header), text[closing.end() :].strip())


def _refuse_repeats(header: str) -> None:
    """YAML's parser would keep the last, and so could drop a restriction."""
    seen: dict[str, list[str]] = {}
    for key, value in re.findall(r"(?m)^([\w-]+)[ \t]*:(.*(?:\n[ \t-].*)*)", header):
        if seen.setdefault(bare(key), value.split()) != value.split() and re.fullmatch(f"(?i){_OUR_FIELDS}", key):
            raise BrokenFile(f"has `{key}` twice in its front matter, with different values")


def _quote_if_needed(field: re.Match[str]) -> str:
    """Prose such as `Use when: asked` or `[file] [line]` is not text to YAML, but is meant as written."""
    try:
        if isinstance(_fields(field[0])[field[1]], str) and not _NUMBER_SIGN.match(field[2]):
            return field[0]
    except (BrokenFile, KeyError):
        pass
    return f"{field[1]}: {json.dumps(field[2].strip(), ensure_ascii=False)}" + "\n" * field[2].count("\n")


def _fields(header: str) -> dict[str, Any]:
    lines = [_PLAIN_FIELD.fullmatch(line) if line.isprintable() else None for line in header.split("\n") if line]
    if all(lines):  # most are, and YAML's parser takes longer to load and run than a turn does
        return {line[1]: line[2].rstrip() for line in lines if line}
    return _yaml_fields(header)


def _yaml_fields(header: str) -> dict[str, Any]:
    import yaml

    try:
        fields = yaml.load(header, yaml.BaseLoader) or {}  # this loader builds only text, lists and mappings
    except yaml.MarkedYAMLError as error:
        where = f" near line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BrokenFile(f"has invalid YAML{where}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise BrokenFile("has a character in its front matter that YAML does not allow") from None
    except RecursionError:
        raise BrokenFile("has front matter that is nested too deeply") from None
    if not isinstance(fields, dict):
        raise BrokenFile("needs `key: value` lines as its front matter")
    return fields
