"""The layers of settings, merged so that each value remembers where it came from."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct

from acp_protocol.values.tools import Mode
from acp_runtime.failure import Failure
from acp_runtime.models.providers import PRESETS, ApiName

T = TypeVar("T")
Table = dict[str, Any]
Key = tuple[str, ...]

_ADDS_UP = "permissions", "deny"  # no later layer may lift a denial
_KINDS = {
    "str": "a text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list in [brackets]",
    "object": "a table",
}
_CHOICES = {"mode": get_args(Mode), "api": get_args(ApiName)}
_BUILT_IN_PROFILES: Table = {"sdk": {}}


class Flags(Struct, frozen=True):
    profile: str | None = None
    model: str | None = None
    mode: str | None = None
    tenant: str | None = None


class SettingsError(Failure):
    def __init__(self, source: str, problem: str) -> None:
        super().__init__("invalid_settings", f"{source}: {problem}")


class Layers:
    def __init__(self) -> None:
        self.merged: Table = {}
        self._sources: dict[Key, str] = {}

    def add(self, table: Table, source: str) -> None:
        self._merge(self.merged, table, (), source)

    def source(self, key: Key) -> str:
        return self._sources.get(key, "default")

    def convert(self, value: object, kind: type[T], at: Key = ()) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            key = (*at, *re.findall(r"\.(\w+)", path))
            if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
                key, problem = (*key, unknown[1]), "there is no such setting"
            elif problem.startswith("Invalid enum value") and key[-1] in _CHOICES:
                problem = f"it must be one of {', '.join(_CHOICES[key[-1]])}"
            raise self.error(key, in_users_words(problem)) from None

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
            elif (*at, name) == _ADDS_UP and isinstance(value, list) and isinstance(into.get(name), list):
                into[name] = into[name] + value
                self._sources[*at, name] = f"{earlier} and {source}"
            else:
                into[name] = value


def in_users_words(problem: str) -> str:
    """What msgspec says of a value, without the names that only a programmer knows."""
    problem = problem.replace("Object missing required field", "it needs").replace(" | null", "")
    return re.sub(r"`(\w+)`", lambda kind: _KINDS.get(kind[1], kind[0]), problem) if "Expected" in problem else problem


def gather(config_file: str, flags: Flags, project: Sequence[tuple[Table, str]] = ()) -> Layers:
    """Later wins: the user's file, its profile, the project's trusted tables, the environment, the flags."""
    layers = Layers()
    table = read_toml(config_file)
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
    for layer, source in project:
        layers.add(layer, source)
    for variable, layer in list(_from_environment(layers.merged.get("providers"))):
        layers.add(layer, f"${variable}")
    for name, value in (("model", flags.model), ("mode", flags.mode)):
        if value is not None:
            layers.add({name: value}, f"--{name}")
    return layers


def read_toml(path: str) -> Table:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise SettingsError(path, f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(path, "it is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(path, f"it is not valid TOML: {error}") from None


def _from_environment(providers: object) -> Iterator[tuple[str, Table]]:
    """`providers` is as the files have it, and has not been checked yet."""
    variables = {name: preset.base_url_env for name, preset in PRESETS.items()}
    for name, table in providers.items() if isinstance(providers, dict) else ():
        if isinstance(table, dict) and isinstance(table.get("base_url_env"), str):
            variables[name] = table["base_url_env"]
    for name, variable in variables.items():
        if variable and (url := os.environ.get(variable, "").strip()):
            yield variable, {"providers": {name: {"base_url": url}}}
    if model := os.environ.get("ACP_SERVER_MODEL", "").strip():
        yield "ACP_SERVER_MODEL", {"model": model}
