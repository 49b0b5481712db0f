"""The user's standing allow and deny rules, in the words of the "always allow" ones."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from acp_runtime.failure import Failure
from acp_runtime.vocabulary import tool_meant_by

if TYPE_CHECKING:
    from acp_runtime.security.path_patterns import PathPattern

EDIT_WORKSPACE = "edit files in the workspace"
_FORMS = "use: TOOL, run: WORDS ..., run exactly: COMMAND, read: PATH, edit: PATH or fetch: HOST"

PathVerb = Literal["read", "edit"]


class NameRule(Struct, frozen=True):
    text: str
    verb: str  # `use` for a tool and `fetch` for a host
    pattern: str

    def covers(self, verb: str, name: str) -> bool:
        return verb == self.verb and (name == self.pattern or fnmatchcase(name, self.pattern))


class PathRule(Struct, frozen=True):
    text: str
    verb: str
    pattern: "PathPattern"


class CommandRule(Struct, frozen=True):
    text: str
    words: list[str]
    exact: bool

    def allows(self, words: list[str]) -> bool:
        return self.words == (words if self.exact else words[: len(self.words)])

    def denies(self, words: list[str]) -> bool:
        """The program may be in any folder, and other words may come between, as in `git -C lib push`."""
        if os.path.basename(words[0]) != os.path.basename(self.words[0]):
            return False
        arguments = iter(words[1:])
        return words[1:] == self.words[1:] if self.exact else all(word in arguments for word in self.words[1:])


Rule = NameRule | PathRule | CommandRule


class Rules(Struct, frozen=True):
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    ask: tuple[Rule, ...] = ()

    @classmethod
    def parse(cls, allow: Iterable[str], deny: Iterable[str], home: str, ask: Iterable[str] = ()) -> "Rules":
        """`home` is what `~` stands for. Raises a `Failure` that names the first rule that cannot be read."""
        return cls(*(tuple(_parse(text, home) for text in texts) for texts in (allow, deny, ask)))

    def asking(self) -> "Rules":
        """Return the ask rules in place of the deny rules, since both match in the same broad way."""
        return Rules(deny=self.ask)

    def restricting(self) -> "Rules":
        """Return the deny and ask rules as deny rules, for searches and the sandbox, which cannot ask."""
        return Rules(deny=self.deny + self.ask)

    def allows_name(self, verb: str, name: str) -> bool:
        return any(isinstance(rule, NameRule) and rule.covers(verb, name) for rule in self.allow)

    def allows_path(self, verb: PathVerb, path: str, roots: Sequence[str]) -> bool:
        rules = (rule for rule in self.allow if isinstance(rule, PathRule) and rule.verb in (verb, "edit"))
        return any(rule.pattern.narrowly(roots)(path) for rule in rules)

    def allows_command(self, words: list[str]) -> bool:
        return any(isinstance(rule, CommandRule) and rule.allows(words) for rule in self.allow)

    def against_name(self, verb: str, name: str) -> Rule | None:
        return next((rule for rule in self.deny if isinstance(rule, NameRule) and rule.covers(verb, name)), None)

    def against_paths(self, verb: PathVerb, roots: Sequence[str]) -> Callable[[str], Rule | None]:
        """What may not be read may not be edited either, since an edit's errors tell of the text."""
        rules = (rule for rule in self.deny if isinstance(rule, PathRule) and rule.verb in (verb, "read"))
        tests = [(rule, rule.pattern.broadly(roots)) for rule in rules]
        return (lambda path: next((rule for rule, test in tests if test(path)), None)) if tests else lambda _: None

    def against_line(self, line: str) -> Rule | None:
        """Raises `Failure` if there are such rules and it cannot be told which programs the line runs."""
        if not (rules := [rule for rule in self.deny if isinstance(rule, CommandRule)]):
            return None
        from acp_runtime.security.invocations import invocations  # loads tree-sitter

        return next((rule for words in invocations(line) for rule in rules if rule.denies(words)), None)

    def misnamed_tools(self) -> Iterator[str]:
        """Notices, and no errors, since a client may bring a tool of any name."""
        for rule in (*self.deny, *self.allow):
            if isinstance(rule, NameRule) and rule.verb == "use" and (ours := tool_meant_by(rule.pattern)):
                yield f"The rule `{rule.text}` names no built-in tool. Did you mean `use: {ours}`?"

    def denied_paths(self, verb: PathVerb, roots: Sequence[str]) -> Iterator[str]:
        for rule in self.deny:
            if isinstance(rule, PathRule) and rule.verb == verb:
                yield from rule.pattern.paths(roots)


NO_RULES = Rules()


def _parse(text: str, home: str) -> Rule:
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
                from acp_runtime.security.path_patterns import PathPattern

                return PathRule(text, verb, PathPattern(_one_path(subject), home))
        raise ValueError(f"write it as {_FORMS}")
    except (ValueError, Failure) as error:
        raise Failure("invalid_rule", f"the rule {text!r} cannot be read: {error}") from None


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
    if any(character in name for character in "/ @,|\"'") or name.count(":") == 1:
        raise ValueError("give only the host, with no scheme, port or path")
    return NameRule(text, verb, name.removesuffix(".").encode("idna").decode().lower())


def _command_rule(text: str, command: str, *, exact: bool) -> CommandRule:
    import shlex

    words = shlex.split(command)
    if not exact and (words.pop() != "..." or not words):
        raise ValueError("end it with ` ...` for any arguments, or write `run exactly:`")
    if any(set(word) <= set("|&;<>()") for word in shlex.shlex(command, punctuation_chars=True)):
        raise ValueError("give one command to a rule, with no operator or redirection")
    return CommandRule(text, words, exact)
