"""Hook configuration, checked: events hold groups, and a group has a matcher and handlers."""

import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct, field

from acp_runtime.failure import Failure
from acp_runtime.hooks import HookPoint
from acp_runtime.tools.output import one_line
from acp_runtime.vocabulary import nearest
from acp_server.hooks.matching import Condition, Matcher
from acp_server.hooks.slips import misnamed_tools, misspelt_keys
from acp_server.settings.project.documents import parse, read
from acp_server.settings.project.scripts import Scripts
from acp_server.settings.sources import SettingsError, Table, in_users_words

T = TypeVar("T")

EVENTS = (*get_args(HookPoint), "PostToolUseFailure")
_UNMATCHED_EVENTS = "UserPromptSubmit", "Stop"
_TIMEOUT_S, _PROMPT_TIMEOUT_S = 600, 30


class HookSource(Struct, frozen=True):
    events: object  # the value of a file's `hooks` key
    path: str
    scripts: Scripts | None = None  # of the project folder that it comes from


class Handler(Struct, frozen=True, rename="camel"):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None  # with these, `command` is a program and no shell reads it
    timeout: Annotated[float, Meta(gt=0)] | None = None
    on_failure: Literal["continue", "block"] = "continue"
    condition: str | None = field(default=None, name="if")
    advisory: bool = field(default=False, name="async")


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
    def timeout_s(self) -> float:
        return self.handler.timeout or (_PROMPT_TIMEOUT_S if self.event == "UserPromptSubmit" else _TIMEOUT_S)


class Configuration:
    """What Claude Code has and we lack is `left_out`. Raises `SettingsError` for what neither could use."""

    def __init__(self, sources: Iterable[HookSource]) -> None:
        self.hooks: list[Hook] = []
        self.left_out: list[str] = []
        for source in sources:
            events = _convert(source.events, Table, source, "hooks")
            if unknown := [event for event in events if event not in EVENTS]:
                self.left_out.append(f"{source.path}: hooks for {', '.join(unknown)} never run here: no such event.")
            for event in EVENTS:
                for group in _convert(events.get(event, ()), tuple[_Group, ...], source, f"hooks.{event}"):
                    self._add(event, group, source)
                for written in events.get(event, ()):  # it has the right shape, as it was just converted
                    self._point_out(source, misspelt_keys(written, _Group.__struct_encode_fields__))
                    for handler in written["hooks"]:
                        self._point_out(source, misspelt_keys(handler, Handler.__struct_encode_fields__))

    def _point_out(self, source: HookSource, slips: Iterable[str]) -> None:
        self.left_out += (f"{source.path}: {slip}" for slip in slips)

    def _add(self, event: str, group: _Group, source: HookSource) -> None:
        for handler in group.hooks:
            if handler.type != "command":
                self.left_out.append(f"{source.path}: a {event} hook of type {handler.type!r} never runs here.")
                continue
            try:
                if not handler.command.strip():
                    raise Failure("invalid_settings", "a hook needs a `command`")
                matcher = Matcher("" if event in _UNMATCHED_EVENTS else group.matcher or "")
                condition = Condition(handler.condition) if handler.condition else None
            except Failure as failure:
                raise SettingsError(source.path, f"`hooks.{event}`: {failure.message}") from None
            if "ToolUse" in event:
                self._point_out(source, misnamed_tools(group.matcher or "", matcher, condition))
            self.hooks.append(Hook(event, matcher, condition, handler, source))


def read_hooks_file(path: str) -> Iterator[HookSource]:
    taken = hooks_in(read(path), path) if os.path.exists(path) else {}
    if "hooks" in taken and taken.get("disableAllHooks") is not True:
        yield HookSource(taken["hooks"], path)


def hooks_in(text: str, path: str) -> Table:
    """What we take from a file in the format of Claude Code's settings. The rest of it is not our affair."""
    ours = "hooks", "disableAllHooks"
    document = parse(text, path, unique={*ours, *EVENTS, "matcher", *Handler.__struct_encode_fields__})
    for key, value in document.items():
        if key in EVENTS or ("hooks" not in document and _looks_like_hooks(key, value)):
            raise SettingsError(path, 'it needs the key "hooks" around the events: {"hooks": {"PreToolUse": [...]}}')
    return {key: document[key] for key in ours if key in document}


def _looks_like_hooks(key: str, value: object) -> bool:
    return (isinstance(value, dict) and "hooks" in value) or nearest(key, ("hooks", *EVENTS)) is not None


def _convert(value: object, kind: type[T], source: HookSource, key: str) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, at = str(error).partition(" - at `$")
        raise SettingsError(source.path, f"`{key}{at.rstrip('`')}`: {in_users_words(problem)}") from None
