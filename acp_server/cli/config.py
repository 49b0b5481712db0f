"""`acp-server config`: the settings in effect and where each came from, as TOML, without secrets."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator

import msgspec

from acp_runtime.base.text import escape_controls
from acp_server.settings.project import Project
from acp_server.settings.project.loading import load_project
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags, Key, Table

_ALWAYS_SHOWN = "api", "base_url", "api_key_env"


def config(arguments: Namespace, flags: Flags) -> int:
    settings = Settings(flags)
    project = load_project(os.getcwd(), settings.folders)
    notices = (f"# {' '.join(notice.splitlines())}" for notice in project.notices)
    print(escape_controls("\n".join([*_lines(settings.in_project(project)), *_project_rules(project), *notices])))
    return 0


def _lines(settings: Settings) -> Iterator[str]:
    folders = settings.folders
    yield f"# settings: {folders.config_file}{'' if os.path.exists(folders.config_file) else ' (absent)'}"
    yield f"# data: {folders.data}"
    in_use = (settings.model or "").partition("/")[0]
    if settings.model is None:
        yield f"# no model: {settings.how_to_set_a_model}"
    elif settings.config.model is None:
        variable = settings.providers[in_use].api_key_env
        yield f"model = {json.dumps(settings.model)}  # the default for {f'${variable}' if variable else in_use}"
    providers = {
        name: {
            key: value
            for key, value in msgspec.to_builtins(provider).items()
            if key in _ALWAYS_SHOWN or key in settings.config.providers.get(name, ())
        }
        for name, provider in settings.providers.items()
        if name == in_use or name in settings.config.providers or name in settings.keys
    }
    for key, value in _flatten(msgspec.to_builtins(settings.config) | {"providers": providers}, ()):
        note = settings.layers.source(key)
        if key[-1] == "api_key_env":
            stored = ", and a key is stored" if key[1] in settings.keys else ""
            is_set = os.environ.get(str(value), "").strip()
            note += "; the variable is set" if is_set else f"; the variable is not set{stored}"
        dotted = ".".join(part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part) for part in key)
        yield f"{dotted} = {json.dumps(_without_credentials(key[-1], value), ensure_ascii=False)}  # {note}"


def _project_rules(project: Project) -> Iterator[str]:
    for each in project.restrictions:
        for key, rules in (("deny", each.deny), ("ask", each.ask)):
            if rules:
                listed = json.dumps(rules, ensure_ascii=False)
                yield f"# permissions.{key} also has {listed} from {json.dumps(each.path)}"


def _flatten(table: Table, at: Key) -> Iterator[tuple[Key, object]]:
    for name, value in table.items():
        if at[-1:] in (("env",), ("headers",), ("extra_body",)) or name == "client_secret":
            yield (*at, name), "***"
        elif name in ("command", "api_key_command") and isinstance(value, list | tuple):  # its arguments may hold a key
            yield (*at, name), [value[0], *["***"] * (len(value) - 1)]
        elif isinstance(value, dict):
            yield from _flatten(value, (*at, name))
        elif value is not None:
            yield (*at, name), value


def _without_credentials(key: str, value: object) -> object:
    if not isinstance(value, str) or not key.endswith("url") or not value:
        return value
    return re.sub(r"(?<=://).*(?=@)|(?<=\?).*", "***", value) if "://" in value else "***"
