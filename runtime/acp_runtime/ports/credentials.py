"""What a model's client needs in order to authenticate, wherever its key comes from."""

from typing import Protocol

from acp_runtime.ports.model import ModelRequest


class Credential(Protocol):
    async def key(self, request: ModelRequest, refused: str | None = None) -> str:
        """Return the key or token to send with a request, which may be empty. Raises `ModelError`.

        After the provider has `refused` one, return another if there can be one, or else the same.
        """

    def remedy(self, request: ModelRequest) -> str:
        """Return a sentence that says what to do about a key that stays refused."""
