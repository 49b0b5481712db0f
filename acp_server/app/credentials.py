"""Chooses where each provider's key comes from."""

from copy import copy
from functools import partial

from acp_protocol.values.capabilities import KeySource
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.models.keys import FixedKey
from acp_runtime.models.providers import Provider
from acp_runtime.ports.credentials import Credential
from acp_server.settings.folders import Folders
lazy from acp_runtime.credentials.keys import ChatGptToken, CommandKey, HostKey


class Credentials:
    """One tenant's credentials. `host` is the client, if it gives a key for each session."""

    def __init__(self, folders: Folders, tenant: str, host: KeySource | None = None) -> None:
        self.tokens = TokenStore(folders.store)
        self._tenant, self._host = tenant, host
        self._commands: dict[tuple[str, tuple[str, ...], float], Credential] = {}  # shared by a provider's models

    def for_client(self, tenant: str, host: KeySource | None) -> Credentials:
        """Return another client's credentials. The two share their key commands, and the secrets to redact."""
        other = copy(self)
        other._tenant, other._host = tenant, host
        return other

    def of(self, provider: Provider, key: str) -> Credential:
        """Return the first that there is of: the host's answer, a sign-in, a command, and the set or stored `key`."""
        own = partial(self._own, provider, key)
        return HostKey(provider.name, self._host, own, self.tokens.known) if self._host else own()

    def _own(self, provider: Provider, key: str) -> Credential:
        if provider.sign_in_url:
            return ChatGptToken(provider.name, provider.base_url, self.tokens, self._tenant)
        if provider.api_key_command:
            setup = provider.name, provider.api_key_command, provider.api_key_timeout_s
            if setup not in self._commands:
                self._commands[setup] = CommandKey(*setup, self.tokens.known)
            return self._commands[setup]
        return FixedKey(provider, key)
