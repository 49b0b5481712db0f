"""Reads and checks hook configuration: each event has groups, and each group has a matcher and handlers."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, field

from acp_runtime.base.claude_code import is_unknown_tool
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.ports.hooks import HookPoint
from acp_runtime.tools.builtin import builtin_names
from acp_server.settings.hook_matching import Condition, Matcher
from acp_server.settings.scripts import Scripts
from acp_server.settings.sources import SettingsError, Table, convert, is_present, parse, read

EVENTS = (*get_args(HookPoint), "PostToolUseFailure")
_UNMATCHED_EVENTS = "UserPromptSubmit", "Stop"
_TIMEOUT_S, _PROMPT_TIMEOUT_S = 600, 30
_KEYS_READ = "hooks", "disableAllHooks", "env"
_COSMETIC_KEYS = "description", "statusMessage"


class HookSource(Struct, frozen=True):
    events: object  # the value of a file's `hooks` key
    path: str
    scripts: Scripts | None = None  # of the project folder that it comes from
    changed: str = ""  # what has voided the trust in it, if anything has: its hooks must then not run


class Handler(Struct, frozen=True, rename="camel"):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None  # with these, `command` is a program and no shell reads it
    timeout: Annotated[float, Meta(gt=0)] | None = None
    on_failure: Literal["continue", "block"] = "continue"
    condition: str | None = field(default=None, name="if")
    is_async: bool = field(default=False, name="async")
    async_rewake: bool = False  # as `async`, and exit code 2 wakes the model

    @property
    def in_background(self) -> bool:
        return self.is_async or self.async_rewake


class _Group(Struct, frozen=True):
    hooks: tuple[Handler, ...]
    matcher: str | None = None


class Hook(Struct, frozen=True):
    event: str
    matcher: Matcher
    condition: Condition | None
    handler: Handler
    source: HookSource

    @property
    def name(self) -> str:
        command = one_line(" ".join((self.handler.command, *(self.handler.args or ()))))
        return f"{self.event} hook `{command}` in {self.source.path}"

    @property
    def is_guard(self) -> bool:
        """Whether it can block something, which would go unchecked without it."""
        return not self.handler.in_background and (self.event == "PreToolUse" or self.handler.on_failure == "block")

    @property
    def timeout_s(self) -> float:
        """How long it may run. As in Claude Code, a plain `async` hook runs until it ends or its session does."""
        if self.handler.is_async and not self.handler.async_rewake:
            return math.inf
        return self.handler.timeout or (_PROMPT_TIMEOUT_S if self.event == "UserPromptSubmit" else _TIMEOUT_S)


class Configuration:
    """The usable hooks, with notices in `left_out` about unsupported ones. Raises `SettingsError` if invalid."""

    def __init__(self, sources: Iterable[HookSource]) -> None:
        self.hooks: list[Hook] = []
        self.left_out: list[str] = []
        for source in sources:
            events = convert(source.events, Table, source.path, "hooks")
            if unknown := [event for event in events if event not in EVENTS]:
                self._add_notice(source, f"hooks for {', '.join(unknown)} never run here: no such event.")
            for event in EVENTS:
                written = events.get(event, ())
                for group in convert(written, tuple[_Group, ...], source.path, f"hooks.{event}", strict=False):
                    self._add(event, group, source)
                for key in _unknown_keys(written):
                    self._add_notice(source, f"a hook's key {key!r} is ignored.")

    def _add_notice(self, source: HookSource, problem: str) -> None:
        if not source.changed and (notice := f"{source.path}: {problem}") not in self.left_out:
            self.left_out.append(notice)

    def _add(self, event: str, group: _Group, source: HookSource) -> None:
        for handler in group.hooks:
            if handler.type != "command":
                self._add_notice(source, f"a {event} hook of type {handler.type!r} never runs here.")
                continue
            try:
                if not handler.command.strip():
                    raise Failure("invalid_settings", "a hook needs a `command`")
                matcher = Matcher("" if event in _UNMATCHED_EVENTS else group.matcher or "")
                condition = Condition(handler.condition) if handler.condition else None
            except Failure as failure:
                raise SettingsError(source.path, f"`hooks.{event}`: {failure.message}") from None
            if "ToolUse" in event:
                for problem in _misnamed_tools(matcher, condition):
                    self._add_notice(source, problem)
            hook = Hook(event, matcher, condition, handler, source)
            if hook.is_guard or not source.changed:
                self.hooks.append(hook)


def _unknown_keys(groups: Iterable[Table]) -> Iterator[str]:
    """Yield the unknown keys in valid groups, except for comments such as `//`."""
    for group in groups:
        tables = [(group, _Group.__struct_encode_fields__)]
        commands = (handler for handler in group["hooks"] if handler.get("type", "command") == "command")
        tables += ((handler, Handler.__struct_encode_fields__) for handler in commands)
        for table, known in tables:
            yield from (key for key in table if key[:1].isalpha() and key not in (*known, *_COSMETIC_KEYS))


def _misnamed_tools(matcher: Matcher, condition: Condition | None) -> Iterator[str]:
    """Yield a notice for each name that fits no tool, since a guard that never runs is easy to miss."""
    for name in filter(partial(is_unknown_tool, builtin=builtin_names()), matcher.names):
        yield f"the matcher {name!r} fits no built-in tool."
    if condition and is_unknown_tool(condition.tool, builtin_names()):
        yield f"the `if` for {condition.tool!r} fits no built-in tool."
    if re.fullmatch(r"\w+\([^()]*[ :/][^()]*\)", matcher.text):  # no tool's name has a blank, a colon or a slash
        yield f"the matcher {matcher.text!r} is compared with tools' names only. Put such a rule in the hook's `if`."


def read_hooks_file(path: str) -> Iterator[HookSource]:
    read_keys = hooks_in(parse_claude_settings(read(path), path), path) if is_present(path) else {}
    if "hooks" in read_keys and read_keys.get("disableAllHooks") is not True:
        yield HookSource(read_keys["hooks"], path)


def environment_in(document: Table, path: str) -> dict[str, str]:
    """Return the variables of the `env` block in Claude Code's settings. Raises `SettingsError`."""
    variables = convert(document.get("env") or {}, dict[str, str | bool | int | float], path, "env")
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in variables.items()}
    for name, text in texts.items():
        if not name or "=" in name or "\0" in name + text:
            raise SettingsError(path, f"`env`: {name!r} needs a name without `=`, and a value without a zero byte")
    return texts


def read_environment(path: str) -> dict[str, str]:
    """Return the variables of the `env` block in a file of hooks."""
    return environment_in(parse_claude_settings(read(path), path), path)


def parse_claude_settings(text: str, path: str) -> Table:
    """Parse a file in the format of Claude Code's settings. Only keys that we do not read may be given twice."""
    hook_keys = *_KEYS_READ, *EVENTS, "matcher", *Handler.__struct_encode_fields__
    return parse(text, path, unique={*hook_keys, "permissions", "deny", "ask"})


def hooks_in(document: Table, path: str) -> Table:
    """Return the hooks and the `env` of Claude Code's settings. Hooks in the wrong place are an error, not lost."""
    misplaced = {name.lower() for name in ("hooks", *EVENTS)}
    for key, value in document.items():
        holds_hooks = key.lower() in misplaced or (isinstance(value, dict) and "hooks" in value)
        if key in EVENTS or (holds_hooks and "hooks" not in document):
            raise SettingsError(path, 'it needs the key "hooks" around the events: {"hooks": {"PreToolUse": [...]}}')
    environment_in(document, path)
    return {key: document[key] for key in _KEYS_READ if key in document and (key != "env" or document[key])}
