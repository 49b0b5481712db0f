"""Whether a hook concerns a call: its group's `matcher`, and its own `if`. A faulty one raises `Failure`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from acp_protocol.values.base import JsonObject
from acp_runtime.failure import Failure
from acp_runtime.security.path_patterns import PathPattern

_PATH_TOOLS = "Read", "Edit", "Write"


class Matcher:
    """Everything, a list of exact names, or an unanchored regular expression."""

    def __init__(self, text: str) -> None:
        text = "" if text.strip() == "*" else text.strip()
        self.names = re.findall(r"[\w-]+", text) if re.fullmatch(r"[\w ,|-]+", text) else []
        text = "|".join(f"^{name}$" for name in self.names) or text
        try:
            self._pattern = re.compile(text)
        except re.error as error:
            raise Failure("invalid_settings", f"the matcher {text!r} is not a regular expression: {error}") from None

    def admits(self, names: Sequence[str]) -> bool:
        """The names all stand for one thing, so a pattern that rules out one of them rules it out."""
        combine = all if "(?!" in self._pattern.pattern else any
        return combine(self._pattern.search(name) for name in names)


class Condition:
    """A rule such as `Bash(git *)` or `Edit(*.ts)`. Where we cannot tell, it holds, so that a guard still runs."""

    def __init__(self, rule: str) -> None:
        if not (parts := re.fullmatch(r"(?s)([\w*-]+)(?:\((.*)\))?", " ".join(rule.split()))):
            raise Failure("invalid_settings", f"`if` must be a rule such as Bash(git *), not {rule!r}")
        self.tool, self._pattern = parts[1], parts[2] or "*"
        # In a rule, `/src` is below the project and `//tmp` is absolute.
        path = re.sub("^/(?!/)", "./", self._pattern).replace("//", "/")
        self._path = PathPattern(path, os.path.expanduser("~")) if self.tool in _PATH_TOOLS else None

    def holds(self, names: Sequence[str], tool_input: JsonObject, project: str) -> bool:
        tool = names[0]
        if not (any(fnmatchcase(name, self.tool) for name in names) or (self.tool, tool) == ("Edit", "Write")):
            return False
        if self._pattern == "*":
            return True
        if self._path:
            return self._path.broadly([project])(tool_input["file_path"])
        subjects = _subjects(tool, tool_input)
        return subjects is None or any(map(self._fits, subjects))

    def _fits(self, subject: str) -> bool:
        pattern = re.sub(r":\*$", " *", self._pattern.removeprefix("domain:"))
        return fnmatchcase(subject, pattern.replace("[", "[[]")) or subject == pattern.removesuffix(" *")


def _subjects(tool: str, tool_input: JsonObject) -> list[str] | None:
    """What a rule's brackets are compared with, if that is known."""
    match tool, tool_input:
        case "Bash", {"command": line}:
            from acp_runtime.security.invocations import invocations

            with suppress(Failure):
                return [line, *(" ".join(words) for words in invocations(line))]
        case "WebFetch", {"url": url}:
            from urllib.parse import urlsplit

            return [urlsplit(url.strip()).hostname or ""]
        case ("Agent", {"subagent_type": name}) | ("Skill", {"skill": name}):
            return [name]
    return None
