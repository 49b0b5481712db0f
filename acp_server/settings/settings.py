"""The settings in effect, checked. An error names the file or variable, and the key."""

import os
import re
from functools import cached_property
lazy from urllib.parse import unquote

from msgspec.structs import replace

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import MIN_SECRET_CHARS
from acp_runtime.models.providers import PRESETS, Network, Provider, missing_local_modules
from acp_runtime.permissions.rules import Rules
from acp_runtime.ports.options import DEPTH_VARIABLE, MAX_DEPTH_VARIABLE, MAX_TOTAL_VARIABLE, Limits, McpConfig
from acp_server import __version__
from acp_server.settings.credentials import keys_version, signed_in_urls, stored_keys, stored_tokens, usable_keys
from acp_server.settings.folders import Folders
from acp_server.settings.project import NO_PROJECT, Project
from acp_server.settings.providers import header_secrets, load_providers, with_workspace
from acp_server.settings.schema import (
    POSTGRES_SCHEMES,
    TOKEN_VARIABLE,
    AcpAgentSettings,
    Config,
    McpSettings,
    TokenSettings,
)
from acp_server.settings.sources import (
    SETTINGS_VARIABLE,
    Flags,
    Layers,
    SettingsError,
    gather,
    is_present,
    parse,
    read,
)
from acp_server.settings.variables import UnsetVariable, expand, expand_values
lazy from acp_server.settings.hooks import read_environment

_KEYS_VARIABLE = "ACP_SERVER_API_KEYS"  # JSON: keys by the name of their provider
_COLLECTOR_KEYS = {"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"}


class Settings:
    """The checked settings. `config_text` stands for the user's file, which is otherwise read now."""

    def __init__(self, flags: Flags, project: Project = NO_PROJECT, config_text: str | None = None) -> None:
        self.flags = flags
        self.folders = Folders.find()
        path = self.folders.config_file
        if config_text is None:
            config_text = read(path) if is_present(path) else ""
        self._config_text = config_text
        self.layers = gather(path, config_text, flags, project.layers)
        self.config = self.layers.convert(self.layers.merged, Config)
        self.mode = self.config.mode
        self.providers = load_providers(self.layers, self.config.providers)
        self.keys_version = keys_version(self.folders)
        self.keys: dict[str, str] = {}
        given, stored = _given_keys(self.providers), usable_keys(self.folders, self.providers)
        for name, provider in self.providers.items():
            if name in given:
                self.keys[name] = given[name]
                self.providers[name] = replace(provider, api_key_command=None, sign_in_url=None)
            elif key := os.environ.get(provider.api_key_env or "", "").strip():
                self.keys[name] = key
            elif name in stored:
                self.keys[name] = stored[name].key
                if workspace := stored[name].workspace:
                    self.providers[name] = with_workspace(provider, workspace)
        self.model = self._model()
        if (url := self.config.store.url) is not None and not url.startswith(POSTGRES_SCHEMES):
            raise self.layers.error(("store", "url"), "it must start with postgresql://")
        self.mcp_servers = [_mcp_server(self.layers, name, table) for name, table in self.config.mcp.items()]
        self.acp_agents = {
            name: self.layers.convert(table, AcpAgentSettings, ("subagents", "acp", name))
            for name, table in self.config.subagents.acp.items()
        }
        self.listen_tokens = {
            name: self.layers.convert(table, TokenSettings, ("listen", "tokens", name))
            for name, table in self.config.listen.tokens.items()
        }
        try:
            permissions = self.config.permissions
            own = Rules.parse(permissions.allow, permissions.deny, os.path.expanduser("~"), permissions.ask)
        except Failure as failure:
            raise self.layers.error(("permissions",), failure.message) from None
        hooks_file = self.folders.hooks_file
        self._env_blocks = (read_environment(hooks_file) if is_present(hooks_file) else {}) | project.environment
        self.rules = Rules(own.allow, own.deny + project.rules.deny, own.ask + project.rules.ask)

    def in_project(self, project: Project) -> Settings:
        """Return these settings with a project's on top, from the same version of the user's file."""
        return Settings(self.flags, project, self._config_text) if project.fingerprint else self

    def lacks_key(self, name: str) -> bool:
        """Return whether a provider needs a key or a sign-in, and has none and no command that prints one."""
        if (provider := self.providers.get(name)) is None:
            return False
        if provider.sign_in_url:
            return provider.base_url not in signed_in_urls(self.folders)
        return bool(provider.api_key_env) and not provider.api_key_command and name not in self.keys

    @property
    def usable_models(self) -> tuple[str, ...]:
        """The models that a user can pick: the default one, and those of each provider that has what it needs."""
        providers = (each for name, each in self.providers.items() if not (each.problem or self.lacks_key(name)))
        providers = (each for each in providers if each.api != "local" or not missing_local_modules())
        listed = (f"{each.name}/{model}" for each in providers for model in (each.default_model, *each.models) if model)
        return tuple(dict.fromkeys(filter(None, (self.model, *listed))))

    @property
    def limits(self) -> Limits:
        """The configured limits, lowered to those of the process that started this one."""
        depth, ceiling = _inherited(DEPTH_VARIABLE) or 0, _inherited(MAX_DEPTH_VARIABLE)
        return Limits(
            max_steps=self.config.limits.max_steps,
            max_depth=self.config.subagents.max_depth,
            max_active=self.config.subagents.max_active,
            max_total=self.config.subagents.max_total,
            depth=depth,
            depth_ceiling=ceiling,
            compact_at_tokens=self.config.limits.compact_at_tokens,
            goals=self.config.goals,
        )

    @property
    def inherited_total(self) -> int | None:
        total = _inherited(MAX_TOTAL_VARIABLE)
        return None if total is None else min(total, self.config.subagents.max_total)

    @cached_property
    def secrets(self) -> set[str]:
        given = filter(None, (os.environ.get(variable, "").strip() for variable in self.key_variables))
        return {
            *given,
            *self.keys.values(),
            *stored_keys(self.folders).values(),
            *stored_tokens(self.folders),
            *(secret for provider in self.providers.values() for secret in header_secrets(provider)),
            *_store_secrets(self.config.store.url),
        }

    @property
    def key_variables(self) -> set[str]:
        holders = *self.providers.values(), self.config.subagents.temporal
        tokens = {provider.auth_token_env for provider in self.providers.values() if provider.auth_token_env}
        tokens |= {TOKEN_VARIABLE, *(token.token_env for token in self.listen_tokens.values())}
        return tokens | {holder.api_key_env for holder in holders if holder and holder.api_key_env}

    @property
    def how_to_set_a_model(self) -> str:
        variables = ", ".join(p.api_key_env for p in PRESETS.values() if p.api_key_env and p.default_model)
        example = 'model = "provider/model" (such as "ollama/qwen3")'
        return f"run `acp-server login`, or set one of {variables}, or put {example} in {self.folders.config_file}"

    @property
    def network(self) -> Network:
        def first(*names: str) -> str | None:
            return next(filter(None, (os.environ.get(n) or os.environ.get(n.upper()) for n in names)), None)

        return Network(
            http_proxy=first("http_proxy", "all_proxy"),
            https_proxy=first("https_proxy", "all_proxy"),
            no_proxy=first("no_proxy"),
            ca_file=first("SSL_CERT_FILE"),
            ca_dir=first("SSL_CERT_DIR") if system.IS_POSIX else None,  # Windows' TLS library cannot use one
            user_agent=f"acp-server/{__version__}",
        )

    @cached_property
    def command_environment(self) -> dict[str, str]:
        """This process's environment, without the variables that hold a model's key or the store's password."""
        names, url = self.key_variables | _COLLECTOR_KEYS | {SETTINGS_VARIABLE, _KEYS_VARIABLE}, self.config.store.url
        names |= {provider.headers_env for provider in self.providers.values() if provider.headers_env}
        if url and _store_secrets(url):
            names |= {"PGPASSWORD", *(name for name, value in os.environ.items() if url in value)}
        copies = {key for key in self.secrets if len(key) >= MIN_SECRET_CHARS}
        variables = os.environ | self._env_blocks
        return {name: value for name, value in variables.items() if name not in names and value.strip() not in copies}

    def _model(self) -> str | None:
        if self.config.model is None:
            named = (
                name
                for name, given in self.config.providers.items()
                if given.keys() & {"default_model", "api_key_command"}
            )
            ready = (name for name in named if not self.lacks_key(name))
            usable = *(name for name in self.providers if name in self.keys), *ready
            return next((f"{name}/{model}" for name in usable if (model := self.providers[name].default_model)), None)
        provider, _, name = self.config.model.partition("/")
        if not name or not (provider in self.providers or provider == "host" or self.config.plugins):
            problem = f"{self.config.model!r} is not PROVIDER/MODEL with one of: {', '.join(self.providers)}"
            raise self.layers.error(("model",), problem)
        return self.config.model


def _given_keys(providers: dict[str, Provider]) -> dict[str, str]:
    """Return the keys that a program gave when it started this process."""
    source = f"${_KEYS_VARIABLE}"
    keys = parse(text, source) if (text := os.environ.get(_KEYS_VARIABLE)) else {}
    if not keys.keys() <= providers.keys():  # the wrong name is not shown, since it may be a key
        raise SettingsError(source, f"each name must be a provider's: {', '.join(providers)}")
    for name, key in keys.items():
        if not isinstance(key, str) or not key.strip():
            raise SettingsError(source, f"the key of {name} must be a text that is not empty")
    return {name: key.strip() for name, key in keys.items()}


def _mcp_server(layers: Layers, name: str, table: object) -> McpConfig:
    server = layers.convert(table, McpSettings, ("mcp", name))
    if (server.command is None) == (server.url is None):
        raise layers.error(("mcp", name), "it needs either `command` or `url`")
    if server.type and (server.type == "stdio") != (server.url is None):
        raise layers.error(("mcp", name, "type"), f"it does not go with `{'url' if server.url else 'command'}`")
    config = McpConfig(name, server.command, url=server.url, sse=server.type == "sse", is_in_settings=True)
    try:
        secret = server.oauth.client_secret and expand(server.oauth.client_secret)
        oauth = replace(server.oauth, client_secret=secret)
        return replace(config, env=expand_values(server.env), headers=expand_values(server.headers), oauth=oauth)
    except UnsetVariable as unset:  # which stops only this server
        return replace(config, problem=f"{unset}: set it, or change {layers.source(('mcp', name))}")


def _store_secrets(url: str | None) -> set[str]:
    """Return the store's passwords, both as written in the URL and decoded."""
    if url is None:
        return set()
    written = re.findall(r"://[^:]*:([^@]*)@", url) + re.findall(r"[?&](?:ssl)?password=([^&]*)", url)
    return {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")} - {""}


def _inherited(variable: str) -> int | None:
    value = os.environ.get(variable, "").strip()
    if value and not re.fullmatch("[0-9]{1,9}", value):
        raise SettingsError(f"${variable}", f"{value[:20]!r} is not a whole number")
    return int(value) if value else None
