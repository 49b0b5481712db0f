"""The standing allow, deny and ask rules. Those that restrict may also be written in Claude Code's syntax."""

from __future__ import annotations  # or making a struct would load the modules of its fields' types

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal
lazy import shlex

from msgspec import Struct

from acp_protocol.values.base import JsonObject
from acp_protocol.values.subagents import DEFAULT_AGENT
from acp_runtime.base import claude_code
from acp_runtime.base.errors import Failure
lazy from acp_runtime.permissions import claude_rules
lazy from acp_runtime.permissions.claude_rules import CommandPattern, split_rule
lazy from acp_runtime.permissions.invocations import invocations
lazy from acp_runtime.permissions.path_patterns import PathPattern

EDIT_WORKSPACE = "edit files in the workspace"
_FORMS = "use: TOOL, run: WORDS ..., run exactly: COMMAND, read: PATH, edit: PATH or fetch: HOST"

PathVerb = Literal["read", "edit"]


class NameRule(Struct, frozen=True):
    text: str
    verb: str  # `use` for a tool and `fetch` for a host
    pattern: str

    def covers(self, verb: str, name: str) -> bool:
        return verb == self.verb and (name == self.pattern or fnmatchcase(name, self.pattern))


class ArgumentRule(Struct, frozen=True):
    """A rule for the calls of one tool that give an argument some value, such as `Agent(Explore)`."""

    text: str
    tool: str
    argument: str
    patterns: tuple[str, ...]

    def covers(self, tool: str, arguments: JsonObject | None) -> bool:
        if tool != self.tool or arguments is None:
            return tool == self.tool
        value = arguments.get(self.argument)
        if self.argument == "agent":
            spellings = claude_code.agent_names(str(value or DEFAULT_AGENT))
        elif value is None:
            return False
        else:
            spellings = (str(value), "true" if value in (1, "1") else str(value))  # the tools take 1 for true
        return any(fnmatchcase(each.lower(), pattern.lower()) for each in spellings for pattern in self.patterns)


class PathRule(Struct, frozen=True):
    text: str
    verb: str
    pattern: PathPattern


class CommandRule(Struct, frozen=True):
    text: str
    words: list[str]
    exact: bool

    def allows(self, words: list[str]) -> bool:
        return self.words == (words if self.exact else words[: len(self.words)])

    def denies(self, words: list[str]) -> bool:
        """Return whether it matches, with the program in any folder and words between, as in `git -C lib push`."""
        if os.path.basename(words[0]) != os.path.basename(self.words[0]):
            return False
        arguments = iter(words[1:])
        return words[1:] == self.words[1:] if self.exact else all(word in arguments for word in self.words[1:])

    @property
    def start(self) -> str:
        return " ".join(self.words)


class WildcardRule(Struct, frozen=True):
    """A `Bash(...)` rule."""

    text: str
    pattern: CommandPattern

    def denies(self, words: list[str]) -> bool:
        return self.pattern.matches(words)

    @property
    def start(self) -> str:
        return self.pattern.start


Rule = NameRule | ArgumentRule | PathRule | CommandRule | WildcardRule


class Rules(Struct, frozen=True):
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()

    @classmethod
    def parse(cls, allow: Iterable[str], deny: Iterable[str], home: str, ask: Iterable[str] = ()) -> Rules:
        """Parse the lists, with `home` for `~`. Raises a `Failure` that names the first rule that cannot be read."""
        allowed = tuple(_parse(text, home) for text in allow)
        return cls(allowed, restrictions(deny, home), restrictions(ask, home))

    def asking(self) -> Rules:
        """Return the ask rules in place of the deny rules, since both match in the same broad way."""
        return Rules(deny=self.ask)

    def restricting(self) -> Rules:
        """Return the deny and ask rules as deny rules, for searches and the sandbox, which cannot ask."""
        return Rules(deny=self.deny + self.ask)

    def restricts_reading(self) -> bool:
        return any(isinstance(rule, PathRule) and rule.verb == "read" for rule in self.deny + self.ask)

    def allows_name(self, verb: str, name: str) -> bool:
        return any(isinstance(rule, NameRule) and rule.covers(verb, name) for rule in self.allow)

    def allows_path(self, verb: PathVerb, path: str, roots: Sequence[str]) -> bool:
        rules = (rule for rule in self.allow if isinstance(rule, PathRule) and rule.verb in (verb, "edit"))
        return any(rule.pattern.narrowly(roots)(path) for rule in rules)

    def allows_command(self, words: list[str]) -> bool:
        return any(isinstance(rule, CommandRule) and rule.allows(words) for rule in self.allow)

    def against_name(self, verb: str, name: str, arguments: JsonObject | None = None) -> Rule | None:
        """Return the rule that denies a tool or host. Without the call's `arguments`, a rule about any of them does."""
        for rule in self.deny:
            if isinstance(rule, NameRule) and rule.covers(verb, name):
                return rule
            if isinstance(rule, ArgumentRule) and verb == "use" and rule.covers(name, arguments):
                return rule
        return None

    def denies_whole(self, tool: str) -> bool:
        """Return whether every call of a tool is denied, whatever its arguments."""
        return any(isinstance(rule, NameRule) and rule.covers("use", tool) for rule in self.deny)

    def against_paths(self, verb: PathVerb, roots: Sequence[str]) -> Callable[[str], Rule | None]:
        """Return a function that finds the rule against a path. A `read` rule denies edits too: errors quote text."""
        rules = (rule for rule in self.deny if isinstance(rule, PathRule) and rule.verb in (verb, "read"))
        tests = [(rule, rule.pattern.broadly(roots)) for rule in rules]
        return (lambda path: next((rule for rule, test in tests if test(path)), None)) if tests else lambda _: None

    def against_line(self, line: str) -> Rule | None:
        """Return the rule that denies a command in a line. Raises `Failure` if its programs cannot be told."""
        if not (rules := [rule for rule in self.deny if isinstance(rule, CommandRule | WildcardRule)]):
            return None
        for rule in rules:
            if isinstance(rule, WildcardRule) and rule.pattern.matches_line(line):
                return rule
        for words in invocations(line):
            if found := next((rule for rule in rules if rule.denies(words)), None):
                return found
            _require_known_start(words, rules)
        return None

    def misnamed_tools(self, builtin: Collection[str]) -> Iterator[str]:
        """Yield a notice for each rule that names no tool. It is no error, since a client may bring any tool."""
        restricting = (rule for rule in (*self.deny, *self.ask) if isinstance(rule, NameRule) and rule.verb == "use")
        unknown = [rule for rule in restricting if not claude_code.our_tool(rule.pattern)]
        allowing = [rule for rule in self.allow if isinstance(rule, NameRule) and rule.verb == "use"]
        texts = [rule.text for rule in unknown + allowing if claude_code.is_unknown_tool(rule.pattern, builtin)]
        texts += (rule.text for rule in allowing if rule.pattern in claude_code.OUR_TOOLS)
        for text in dict.fromkeys(texts):
            yield f"The rule `{text}` names no built-in tool."

    def folders_to_scan(self, roots: Sequence[str]) -> set[str]:
        """Return the folders below which globs deny reading."""
        rules = (rule for rule in self.deny if isinstance(rule, PathRule) and rule.verb == "read")
        return {folder for rule in rules for folder in rule.pattern.folders_to_scan(roots)}

    def denied_paths(self, verb: PathVerb, roots: Sequence[str]) -> Iterator[str]:
        for rule in self.deny:
            if isinstance(rule, PathRule) and rule.verb == verb:
                yield from rule.pattern.paths(roots)


NO_RULES = Rules()


def restrictions(
    texts: Iterable[str], home: str, project: str | None = None, *, any_tool: bool = False
) -> tuple[Rule, ...]:
    """Parse a list of deny or ask rules, in our syntax or Claude Code's. Raises a `Failure` that names a faulty one.

    Relative paths count from the `project` folder too. `any_tool` takes any bare word for a tool's name, as Claude Code
    does; in our own files such a word is more likely a path or a command that lacks its verb.
    """
    rules: list[Rule] = []
    for text in map(str.strip, texts):
        tool, specifier = split_rule(text) or ("", "")
        is_known = tool in claude_code.OUR_TOOLS or tool.startswith("mcp__")
        if tool and (any_tool or is_known):
            try:
                rules += _translate(text, tool, specifier, home, project, earlier=rules)
            except (ValueError, Failure) as error:
                raise _unreadable(text, error) from None
            continue
        rules.append(rule := _parse(text, home, project))
        if isinstance(rule, NameRule) and rule.verb == "use":
            rules += (NameRule(text, "use", name) for name in _tools_named(rule.pattern) if name != rule.pattern)
    return tuple(rules)


def _translate(
    text: str, name: str, specifier: str, home: str, project: str | None, earlier: Sequence[Rule]
) -> list[Rule]:
    """Return our rules for one of Claude Code's. A negated path gives none, and narrows the `earlier` ones."""
    tool = claude_code.our_tool("Edit" if name == "NotebookEdit" and specifier != "*" else name)
    if name not in claude_code.OUR_TOOLS and not name.startswith("mcp__"):  # so that `Rules.parse` can read it back
        text = f"{claude_code.tool_names(tool)[0]}({specifier})" if tool and specifier != "*" else f"use: {name}"
    if tool is None or specifier == "*":
        return [NameRule(text, "use", each) for each in _tools_named(name)]
    field, _, value = (part.strip() for part in specifier.partition(":"))
    argument = claude_code.our_field(tool, field) if value else None
    if verb := claude_code.path_verb(tool):
        path = value if argument == "path" else specifier
        pattern = claude_rules.path_pattern(path.removeprefix("!"), home, project)
        if not path.startswith("!"):
            return [PathRule(text, verb, pattern)]
        for rule in earlier:
            if isinstance(rule, PathRule) and rule.verb == verb and not re.match(r"\w+\(/", rule.text):
                rule.pattern.exclude(pattern)
        return []
    if tool == "web_fetch":
        return [_name_rule(text, "fetch", claude_rules.host_pattern(specifier))]
    if argument and specifier != "timeout:*":  # which is about the program `timeout`
        return [ArgumentRule(text, tool, argument, claude_rules.with_arguments(value))]
    if tool == "shell":
        command = value if field == "command" and value not in ("", "*") else specifier
        return [WildcardRule(text, claude_rules.CommandPattern(command))]
    if naming := claude_code.naming_argument(tool):
        patterns = claude_rules.with_arguments(specifier.removeprefix("/"))
        return [ArgumentRule(text, tool, naming, patterns)]
    return [NameRule(text, "use", tool)]


def _tools_named(name: str) -> Iterator[str]:
    """Yield patterns for the tools that a restriction means by a name, which may be Claude Code's or have a `*`."""
    yield name
    if name.startswith("mcp__") and not name.endswith("*"):
        yield f"{name}__*"
        yield f"{name[:55]}_{'[0-9a-f]' * 8}"  # an MCP tool's name ends in a digest if it had to be altered
    for theirs, ours in claude_code.OUR_TOOLS.items():
        if name != ours and (name.lower() == theirs.lower() or fnmatchcase(theirs, name)):
            yield from claude_code.covered_by(theirs)


def _require_known_start(words: list[str], rules: Iterable[CommandRule | WildcardRule]) -> None:
    """Raise `Failure` if a variable or substitution stands where it could spell a rule's words, as in `git $verb`."""
    known, *expanded = re.split("[$`]", " ".join((os.path.basename(words[0]), *words[1:])), maxsplit=1)
    for rule in rules if expanded else ():
        if rule.start.startswith(known) and rule.start != known:
            problem = f"The user's rule `{rule.text}` may forbid this, depending on a variable or substitution."
            raise Failure("denied", f"{problem} Write the command's words out.")


def _unreadable(text: str, error: Exception) -> Failure:
    return Failure("invalid_rule", f"the rule {text!r} cannot be read: {error}")


def _parse(text: str, home: str, project: str | None = None) -> Rule:
    text = text.strip()
    verb, _, subject = (part.strip() for part in ("edit: ." if text == EDIT_WORKSPACE else text).partition(":"))
    try:
        if not subject or not subject.isprintable():
            raise ValueError(f"write it as {_FORMS}")
        match verb:
            case "use" | "fetch":
                return _name_rule(text, verb, subject)
            case "run" | "run exactly":
                return _command_rule(text, subject, exact=verb != "run")
            case "read" | "edit":
                return PathRule(text, verb, PathPattern(_one_path(subject), home, project))
        raise ValueError(f"write it as {_FORMS}")
    except (ValueError, Failure) as error:
        raise _unreadable(text, error) from None


def _one_path(path: str) -> str:
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'" and path[0] not in path[1:-1]:
        return path[1:-1]
    if ", " in path:
        raise ValueError("give one path to a rule, or put quotes around a path that has a comma")
    return path


def _name_rule(text: str, verb: str, name: str) -> NameRule:
    if verb == "use" and any(character in name for character in " ,|\"'"):
        raise ValueError("give one tool to a rule, with no quotes")
    if verb == "use":
        return NameRule(text, verb, name)
    if not name or any(character in name for character in "/ @,|\"'") or name.count(":") == 1:
        raise ValueError("give only the host, with no scheme, port or path")
    return NameRule(text, verb, name.removesuffix(".").encode("idna").decode().lower())


def _command_rule(text: str, command: str, *, exact: bool) -> CommandRule:
    words = shlex.split(command)
    if not exact and (words.pop() != "..." or not words):
        raise ValueError("end it with ` ...` for any arguments, or write `run exactly:`")
    if any(set(word) <= set("|&;<>()") for word in shlex.shlex(command, punctuation_chars=True)):
        raise ValueError("give one command to a rule, with no operator or redirection")
    return CommandRule(text, words, exact)
