"""Decides whether a hook applies to a call, by its group's `matcher` and its own `if`.

Both answer None where they cannot tell. The hook then runs, so that no guard is skipped, but it cannot allow the call.
"""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
lazy from urllib.parse import urlsplit

lazy import regex

from acp_runtime.base.claude_code import (
    OUR_AGENTS,
    covered_by,
    our_field,
    our_tool,
    takes_one_file,
    their_input,
    tool_names,
)
from acp_runtime.base.errors import Failure
from acp_runtime.permissions.claude_rules import CommandPattern, host_pattern, path_pattern, split_rule, with_arguments
from acp_runtime.ports.hooks import HookCall
lazy from acp_runtime.permissions.invocations import invocations

MATCHER_TIMEOUT_S = 0.25

_SHELLS = {"bash", "dash", "ksh", "sh", "zsh"}
_ADD_ARGUMENTS = {"find", "parallel", "xargs"}  # to the commands that they run


class Matcher:
    """A group's `matcher`: everything, a list of exact names, or an unanchored regular expression."""

    def __init__(self, text: str) -> None:
        self.text = "" if text.strip() in ("*", ".*") else text.strip()
        self.names = re.findall(r"[\w-]+", text) if re.fullmatch(r"[\w ,|-]+", self.text) else []
        self.is_regex = bool(self.text) and not self.names
        try:
            if self.is_regex:
                re.compile(self.text)
        except (re.error, OverflowError, RecursionError) as error:
            raise Failure("invalid_settings", f"the matcher {text!r} is not a regular expression: {error}") from None

    def admits(self, names: Sequence[str]) -> bool | None:
        """Return whether it fits a thing with these names. With a regular expression, call this in a thread."""
        if not self.is_regex:
            return not self.text or any(name in self.names for name in names)
        found = [_search(self.text, name) for name in names]
        if None in found:
            return None
        return all(found) if "(?!" in self.text else any(found)  # ruling out one name rules out the thing


@lru_cache(maxsize=4096)
def _search(pattern: str, name: str) -> bool | None:
    try:
        return regex.search(pattern, name, timeout=MATCHER_TIMEOUT_S, concurrent=True) is not None
    except TimeoutError, regex.error:
        return None


class ToolCall:
    """A call as the conditions see it. Its command line is analysed once for all of them."""

    def __init__(self, call: HookCall) -> None:
        self.tool, self.input = call.tool, their_input(call.tool, call.arguments, call.cwd)

    @cached_property
    def commands(self) -> list[list[str]] | None:
        """The words of each command in the line, or None if it hides which programs it runs."""
        try:
            return list(invocations(self.input["command"]))
        except Failure:
            return None


class Condition:
    """A hook's `if`: a rule such as `Bash(git *)` or `Edit(*.ts)`."""

    def __init__(self, rule: str) -> None:
        if not (parts := split_rule(rule)):
            raise Failure("invalid_settings", f"`if` must be a rule such as Bash(git *), not {rule!r}")
        self.tool, self._specifier = parts
        is_path = takes_one_file(our_tool(self.tool) or "")
        self._path = path_pattern(self._specifier, os.path.expanduser("~")) if is_path else None

    def holds(self, call: ToolCall, project: str) -> bool | None:
        """Return whether the call fits. A long command takes a while, so call this in a thread."""
        names = (*tool_names(call.tool), "Edit") if call.tool in covered_by("Edit") else tool_names(call.tool)
        if not any(fnmatchcase(name, self.tool) or name.startswith(f"{self.tool}__") for name in names):
            return False
        if self._specifier == "*":
            return True
        if self._path:
            return self._path.broadly([project])(call.input["file_path"])
        if our_field(call.tool, self._specifier.partition(":")[0].strip()) and self._specifier != "timeout:*":
            return None  # a rule about one argument, which the hook can see for itself
        match call.tool, call.input:
            case "shell", {"command": line}:
                return _fits_line(CommandPattern(self._specifier), line, call.commands)
            case "web_fetch", {"url": url}:
                host = (urlsplit(url.strip()).hostname or "").removesuffix(".")
                return fnmatchcase(host, host_pattern(self._specifier).lower()) if host and host.isascii() else None
            case "subagent", {"subagent_type": name}:
                return self._fits_name(name, OUR_AGENTS.get(name) or name)
            case "skill", {"skill": name}:
                return self._fits_name(name)
        return None

    def _fits_name(self, *names: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in names for pattern in with_arguments(self._specifier))


def _fits_line(pattern: CommandPattern, line: str, commands: list[list[str]] | None) -> bool | None:
    if commands is None:
        return None
    if pattern.matches_line(line) or any(map(pattern.matches, commands)):
        return True
    adds_arguments = any(os.path.basename(words[0]) in _ADD_ARGUMENTS for words in commands)
    return None if any(_may_become(pattern, words, adds_arguments) for words in commands) else False


def _may_become(pattern: CommandPattern, words: list[str], gains_arguments: bool) -> bool:
    """Return whether a command could fit once the line runs, though it does not as it is written."""
    program = os.path.basename(words[0])
    text = " ".join((program, *words[1:]))
    if re.search("[$`]", text):
        return True
    if program in _SHELLS and all(word.startswith("-") for word in words[1:]):  # it runs whatever it is fed
        return True
    known, *expanded = re.split(r"[*?\[{~]", text, maxsplit=1)
    return bool(expanded or gains_arguments) and (pattern.start.startswith(known) or known.startswith(pattern.start))
