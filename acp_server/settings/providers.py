"""The model providers in effect: the presets, changed by the `[providers]` tables and by the environment."""

import os
import re
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from acp_runtime.models.catalog import APIS
from acp_runtime.models.providers import PRESETS, Provider
from acp_server.settings.sources import Layers, Table
from acp_server.settings.variables import UnsetVariable, expand, expand_values

WORKSPACE_HEADER = "anthropic-workspace-id"

_NOT_SETTINGS = "name", "problem"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|passw|cookie")


def load_providers(layers: Layers, tables: Mapping[str, object]) -> dict[str, Provider]:
    """Return every provider by name. One that the environment leaves unusable has a `problem`."""
    defined = {name: _from_table(layers, name, table) for name, table in tables.items()}
    return {name: _in_environment(provider) for name, provider in (PRESETS | defined).items()}


def with_workspace(provider: Provider, workspace: str) -> Provider:
    """Return the provider with the Anthropic workspace that its key acts in, unless its headers name one."""
    return replace(provider, headers={WORKSPACE_HEADER: workspace} | provider.headers)


def header_secrets(provider: Provider) -> Iterator[str]:
    """Yield the last word of each header whose name says that it is a secret."""
    for name, value in provider.headers.items():
        if _SECRET_HEADER.search(name):
            yield from value.split()[-1:]


def _from_table(layers: Layers, name: str, table: object) -> Provider:
    at = "providers", name
    given = layers.convert(table, Table, at)
    for key in given:
        if key in _NOT_SETTINGS or key not in Provider.__struct_fields__:
            hint = "; put the key in a variable, and name that in `api_key_env`" if "key" in key else ""
            raise layers.error((*at, key), f"there is no such setting{hint}")
    preset = msgspec.structs.asdict(PRESETS[name]) if name in PRESETS else {"name": name}
    if "api_key_env" in given:  # in place of all the preset's own ways to a key
        preset |= {"auth_token_env": None, "api_key_command": None, "sign_in_url": None}
    provider = layers.convert(_merged(preset, given), Provider, at)
    if provider.api not in APIS:
        raise layers.error((*at, "api"), f"it must be one of {', '.join(APIS)}")
    for key in "api_key_env", "auth_token_env":
        if (variable := getattr(provider, key)) and not _is_variable(variable):
            raise layers.error((*at, key), "it must be the name of an environment variable, not the key itself")
    if provider.api not in ("script", "local") and not re.fullmatch(r"(https?://|\$\{)\S+", provider.base_url):
        raise layers.error((*at, "base_url"), "it must be a URL that starts with http:// or https://")
    return provider


def _merged(base: Table, changes: Table) -> Table:
    """Return a table with changes applied. Tables in both, such as `extra_body`, are merged at every depth."""
    both = (key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict))
    return base | changes | {key: _merged(base[key], changes[key]) for key in both}


def _in_environment(provider: Provider) -> Provider:
    if os.environ.get(provider.auth_token_env or "", "").strip():
        # The two variables change places, so that both are still kept secret.
        provider = replace(
            provider, api_key_env=provider.auth_token_env, auth_token_env=provider.api_key_env, bearer=True
        )
    try:
        if (base_url := expand(provider.base_url)) != provider.base_url:
            base_url = re.sub(r"(?<=[^:/])/+", "/", base_url)  # an endpoint is often given with a final slash
            if not re.fullmatch(r"https?://\S+", base_url):
                raise ValueError(f"{provider.base_url} does not give a URL that starts with http:// or https://")
        return replace(provider, base_url=base_url, headers=_headers(provider))
    except UnsetVariable as unset:
        return replace(provider, problem=f"{unset}. Set it, or change [providers.{provider.name}]")
    except ValueError as error:
        return replace(provider, problem=str(error))


def _headers(provider: Provider) -> dict[str, str]:
    """Return the headers of the settings, and then of the provider's variable, with names in lower case."""
    pairs = list(expand_values(provider.headers).items())
    for line in filter(str.strip, os.environ.get(provider.headers_env or "", "").splitlines()):
        name, colon, value = line.partition(":")
        if not colon:
            raise ValueError(f"${provider.headers_env} must hold one `Name: value` on each line")
        pairs.append((name, value))
    headers = {name.strip().lower(): value.strip() for name, value in pairs}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("the name of one of its headers holds a space or another character that no name has")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"its header {name} holds a line break or another character that is not plain ASCII")
    return headers


def _is_variable(name: str) -> bool:
    """Return whether this names a variable. Keys such as `gsk_...` are identifiers too, so their shape is checked."""
    like_a_key = len(name) >= 20 and any(map(str.islower, name)) and any(map(str.isdigit, name))
    return name.isidentifier() and (name in os.environ or not like_a_key)
