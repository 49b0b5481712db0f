"""Settings files, read as tables and merged in layers, so that each value remembers where it came from."""

import json
import os
import re
import stat
import tomllib
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args

import msgspec
from msgspec import Struct

from acp_protocol.values.base import too_deep
from acp_protocol.values.tools import Mode
from acp_runtime.base.errors import Failure
from acp_runtime.models.providers import PRESETS
from acp_server.settings.schema import Config

Table = dict[str, Any]
Key = tuple[str, ...]

MAX_FILE_BYTES = 2**20
SETTINGS_VARIABLE = "ACP_SERVER_SETTINGS"  # JSON. Unlike an argument, it is hidden from other users

_ADD_UP = ("permissions", "deny"), ("permissions", "ask")  # no later layer may lift a restriction
_STRICTEST_FIRST = "plan", "ask", "edit", "auto", "full"
# The settings that only restrict when they are lowered.
_CEILINGS = (
    ("mode",),
    *(("limits", name) for name in ("max_steps", "max_tokens", "max_cost_usd")),
    *(("subagents", name) for name in ("max_depth", "max_active", "max_total")),
    ("goals", "max_rounds"),
    ("memory", "enabled"),
)
_KINDS = {
    "str": "a text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [brackets]",
    "object": "a table",
}
_CHOICES = {"mode": get_args(Mode)}
_BUILT_IN_PROFILES: Table = {"sdk": {}}


class Flags(Struct, frozen=True):
    profile: str | None = None
    model: str | None = None
    mode: Mode | None = None
    tenant: str | None = None
    assignments: tuple[str, ...] = ()  # each is KEY=VALUE


class ProjectLayer(Struct, frozen=True):
    table: Table
    source: str
    trusted: bool = True  # if not, only the ceilings that it lowers count


class SettingsError(Failure):
    def __init__(self, source: str, problem: str) -> None:
        super().__init__("invalid_settings", f"{source}: {problem}")


class Layers:
    def __init__(self) -> None:
        self.merged: Table = {}
        self._sources: dict[Key, str] = {}

    def add(self, table: Table, source: str) -> None:
        self._merge(self.merged, table, (), source)

    def lower(self, table: Table, source: str) -> None:
        """Add those of a table's ceilings that are lower than the ones in effect, and nothing else of it."""
        in_effect = msgspec.to_builtins(self.convert(self.merged, Config))
        for key in _CEILINGS:
            if (wanted := _value_at(table, key)) is None:
                continue
            layer = {key[0]: wanted} if len(key) == 1 else {key[0]: {key[1]: wanted}}
            alone = Layers()
            alone.add(layer, source)
            alone.convert(layer, Config)  # a ceiling that cannot be read is an error, not one that is lifted
            present = _value_at(in_effect, key)
            rank = _STRICTEST_FIRST.index if key == ("mode",) else float
            if present is None or rank(wanted) < rank(present):
                self.add(layer, source)

    def source(self, key: Key) -> str:
        return self._sources.get(key, "default")

    def convert[T](self, value: object, kind: type[T], at: Key = ()) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            key = (*at, *re.findall(r"\.(\w+)", path))
            if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
                key, problem = (*key, unknown[1]), "there is no such setting"
            elif problem.startswith("Invalid enum value") and key[-1] in _CHOICES:
                problem = f"it must be one of {', '.join(_CHOICES[key[-1]])}"
            raise self.error(key, _in_users_words(problem)) from None

    def error(self, key: Key, problem: str) -> SettingsError:
        return SettingsError(self.source(key), f"`{'.'.join(key)}`: {problem}")

    def _merge(self, into: Table, table: Table, at: Key, source: str) -> None:
        for name, value in table.items():
            earlier = self._sources.get((*at, name))
            self._sources[*at, name] = source
            if isinstance(value, dict):
                if not isinstance(into.get(name), dict):
                    into[name] = {}
                self._merge(into[name], value, (*at, name), source)
            elif (*at, name) in _ADD_UP and isinstance(value, list) and isinstance(into.get(name), list):
                into[name] = into[name] + value
                self._sources[*at, name] = f"{earlier} and {source}"
            else:
                into[name] = value


def _value_at(table: Table, key: Key) -> Any:
    value: Any = table
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def convert[T](value: object, kind: type[T], source: str, key: str, *, strict: bool = True) -> T:
    """Return the value of one file's `key` as a `kind`, or raise a `SettingsError` that names the faulty part."""
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, at = str(error).partition(" - at `$")
        raise SettingsError(source, f"`{key}{at.rstrip('`')}`: {_in_users_words(problem)}") from None


def _in_users_words(problem: str) -> str:
    """Reword msgspec's error about a value, without the type names that only a programmer knows."""
    problem = problem.replace("Object missing required field", "it needs").replace(" | null", "")
    return re.sub(r"`(\w+)`", lambda kind: _KINDS.get(kind[1], kind[0]), problem) if "Expected" in problem else problem


def gather(config_file: str, config_text: str, flags: Flags, project: Sequence[ProjectLayer] = ()) -> Layers:
    """Merge the layers. Later wins: the user's file, its profile, the project's files, the environment, the flags."""
    layers = Layers()
    table = parse(config_text, config_file)
    profiles = table.pop("profiles", {})
    if not isinstance(profiles, dict) or not all(isinstance(profile, dict) for profile in profiles.values()):
        raise SettingsError(config_file, "`profiles`: each profile must be a table, as in [profiles.NAME]")
    layers.add(table, config_file)
    if flags.profile is not None:
        profiles = _BUILT_IN_PROFILES | profiles
        if flags.profile not in profiles:
            raise SettingsError(
                config_file, f"there is no [profiles.{flags.profile}]; there are: {', '.join(profiles)}"
            )
        layers.add(profiles[flags.profile], f"{config_file} [profiles.{flags.profile}]")
    for each in project:
        (layers.add if each.trusted else layers.lower)(each.table, each.source)
    for variable, layer in list(_from_environment(layers.merged.get("providers"))):
        layers.add(layer, f"${variable}")
    for assignment in flags.assignments:
        layers.add(_assigned(assignment), "--set")
    for name, value in (("model", flags.model), ("mode", flags.mode)):
        if value is not None:
            layers.add({name: value}, f"--{name}")
    return layers


def _assigned(assignment: str) -> Table:
    """Return the table for KEY=VALUE. Both are written as in TOML, but a text needs no quotes."""
    key, equals, value = assignment.partition("=")
    for spelling in (value, json.dumps(value, ensure_ascii=False)) if equals else ():
        with suppress(SettingsError):
            return parse(f"{key} = {spelling}", "--set.toml")
    raise SettingsError("--set", "write KEY=VALUE, as in limits.max_steps=50")  # the text may hold a key


def is_present(path: str) -> bool:
    """Return whether a settings file may exist. One in a folder that we may not enter does, and cannot be read."""
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def read(path: str) -> str:
    """Return the text of a settings file, with plain line ends. Raises `SettingsError`."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # a pipe would keep us waiting
            raise SettingsError(path, "it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise SettingsError(path, f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        with open(path, encoding="utf-8-sig") as file:
            return file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise SettingsError(path, f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(path, "it is not UTF-8 text: save it as UTF-8") from None


def parse(text: str, path: str, unique: Container[str] | None = None) -> Table:
    """Return the table in a TOML or JSON file's text. Raises `SettingsError`.

    `unique` are the JSON keys that may not be given two values. By default all are, but for comments such as `//`.
    """

    def table_of(pairs: list[tuple[str, object]]) -> Table:
        table: Table = {}
        for key, value in pairs:
            if table.get(key, value) != value and (key[:1].isalnum() if unique is None else key in unique):
                raise ValueError(f"the key {key[:100]!r} is given twice in one object")  # the last would drop a guard
            table[key] = value
        return table

    is_toml = path.endswith(".toml")
    try:
        document = tomllib.loads(text) if is_toml else json.loads(text.rstrip() or "{}", object_pairs_hook=table_of)
    except (ValueError, RecursionError) as error:
        raise SettingsError(path, f"it is not valid {'TOML' if is_toml else 'JSON'}: {error}") from None
    if not isinstance(document, dict):
        raise SettingsError(path, "it must hold one JSON object")
    if too_deep(document):
        raise SettingsError(path, "it is nested too deeply")
    return document


def _from_environment(providers: object) -> Iterator[tuple[str, Table]]:
    """Yield each variable that is set, with its layer. `providers` comes from the files, and is not yet checked."""
    variables = {name: preset.base_url_env for name, preset in PRESETS.items()}
    for name, table in providers.items() if isinstance(providers, dict) else ():
        if isinstance(table, dict) and isinstance(table.get("base_url_env"), str):
            variables[name] = table["base_url_env"]
    for name, variable in variables.items():
        if variable and (url := os.environ.get(variable, "").strip()):
            yield variable, {"providers": {name: {"base_url": url}}}
    if model := os.environ.get("ACP_SERVER_MODEL", "").strip():
        yield "ACP_SERVER_MODEL", {"model": model}
    if settings := os.environ.get(SETTINGS_VARIABLE):
        yield SETTINGS_VARIABLE, parse(settings, f"${SETTINGS_VARIABLE}")
