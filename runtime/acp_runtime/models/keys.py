"""A key that was known when the settings were read: from a variable, or stored by `acp-server login`."""

from acp_runtime.models.providers import Provider
from acp_runtime.ports.model import ModelError, ModelRequest


class FixedKey:
    """Raises `ModelError` at once if the provider needs a key and has none, or has one that cannot be sent."""

    def __init__(self, provider: Provider, key: str) -> None:
        self._provider, self._key = provider, key.strip()
        if provider.api_key_env and not self._key:
            remedy = f"set {provider.api_key_env}, or run `acp-server login {provider.name}`"
            raise ModelError("model_auth", f"There is no key for {provider.name}: {remedy}.")
        if not (self._key.isascii() and self._key.isprintable()):
            source = provider.api_key_env or f"The key for {provider.name}"
            raise ModelError("model_auth", f"{source} holds a line break or another character that no key has.")

    async def key(self, request: ModelRequest, refused: str | None = None) -> str:
        return self._key

    def remedy(self, request: ModelRequest) -> str:
        if self._provider.api_key_env:
            return f"Check {self._provider.api_key_env}, or run `acp-server login {self._provider.name}`."
        return f"If it needs a key, name its variable as api_key_env under [providers.{self._provider.name}]."
