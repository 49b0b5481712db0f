"""A parsed Markdown file, and the error for one that cannot be used."""

import re
from typing import Any

from msgspec import Struct

from acp_runtime.base.claude_code import bare
from acp_runtime.base.errors import Failure
from acp_runtime.base.text import well_formed

_LIST_ITEM = r"[^\s,;(\"'`\u2018-\u201e]+(?:[ ]?\([^)]*\)?)?"  # `Read`, or `Agent(one, two)`
_GLOB = r"(?:\{[^{}]*+\}|[^,\n])+"  # a comma inside braces does not end it
_AROUND_GLOB = " \t\xa0\"'\u2018\u2019\u201c\u201d"


class BrokenFile(Failure):
    """A file cannot be used. The message is written to follow the file's name, as in "has no description"."""

    def __init__(self, problem: str) -> None:
        super().__init__("invalid_file", problem)


class Document(Struct, frozen=True):
    fields: dict[str, Any]  # every scalar is text
    body: str

    def line(self, key: str) -> str:
        """Return a field as one line of text, which is empty if the field is absent."""
        value = self._field(key)
        if not isinstance(value, str):
            raise BrokenFile(f"needs text as its `{key}`")
        return " ".join(well_formed(value).split())

    def flag(self, key: str, *, default: bool) -> bool:
        word = self.line(key).lower()
        if word not in ("", "true", "yes", "on", "false", "no", "off"):
            raise BrokenFile(f"needs true or false as its `{key}`")
        return word in ("true", "yes", "on") if word else default

    def names(self, key: str) -> list[str] | None:
        """Return the names in a YAML list or between commas or spaces, or None if the field is absent or blank."""
        value = self._field(key)
        if value in ("", "null", "~"):
            return None
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise BrokenFile(f"needs a list of names as its `{key}`")
        return re.findall(_LIST_ITEM, well_formed(", ".join(dict.fromkeys(items))))

    def globs(self, key: str) -> tuple[str, ...]:
        """Return the patterns in a YAML list or between commas."""
        value = self._field(key)
        items = value if isinstance(value, list) else [] if value in ("null", "~") else [value]
        if not all(isinstance(item, str) for item in items):
            raise BrokenFile(f"needs a list of patterns as its `{key}`")
        patterns = (each.strip(_AROUND_GLOB) for each in re.findall(_GLOB, well_formed("\n".join(items))))
        return tuple(filter(None, patterns))

    def _field(self, key: str) -> Any:
        """Return a field, ignoring case, hyphens and underscores in its name, so that no restriction is missed."""
        if key in self.fields:
            return self.fields[key]
        wanted = bare(key)
        return next((value for name, value in self.fields.items() if bare(name) == wanted), "")
