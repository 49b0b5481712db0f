"""The file in which all processes keep OAuth tokens. Only the user can read it, and tools may not open it."""

import os
import re
import time

import anyio
import msgspec
from msgspec import Struct

from acp_runtime import system
from acp_runtime.base.errors import Failure
from acp_runtime.base.files import write_private
from acp_runtime.base.redaction import KnownKeys

_LOCK_TIMEOUT_S = 5
_LOCK_POLL_S = 0.005
_SECRET = re.compile(r'"(?:\w+_token|client_secret)":\s*"([^"]+)"')


class _Entry(Struct, omit_defaults=True):
    value: str  # JSON
    expires_at: float | None = None


class TokenStore:
    """Holds JSON texts by name. Every token that passes through is added to `known`, so that it is redacted."""

    def __init__(self, folder: str, known: KnownKeys | None = None) -> None:
        self._folder, self._path = folder, os.path.join(folder, "tokens.json")
        self.known = known or KnownKeys()

    def get(self, name: str) -> str | None:
        if (entry := self._read().get(name)) is None:
            return None
        self.known.add(*_SECRET.findall(entry.value))
        return entry.value

    def names(self) -> list[str]:
        return list(self._read())

    def secrets(self) -> set[str]:
        """Return every stored token."""
        return {secret for entry in self._read().values() for secret in _SECRET.findall(entry.value)}

    async def compare_and_set(self, name: str, expected: str | None, value: str | None, ttl: int | None = None) -> bool:
        """Store a value if the present one is `expected`, and return whether it was. None stands for no value.

        This is atomic across processes, which is what lets only one of them spend a refresh token.
        """
        self.known.add(*_SECRET.findall(value or ""))
        try:
            return await anyio.to_thread.run_sync(self._compare_and_set, name, expected, value, ttl)
        except OSError as error:
            raise self._failure(f"cannot be written: {error.strerror}") from None

    def _compare_and_set(self, name: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
        lock = self._lock()
        try:
            entries = self._read()
            old = entries.pop(name, None)
            if (old.value if old else None) != expected:
                return False
            if value is not None:
                entries[name] = _Entry(value, None if ttl is None else time.time() + ttl)
            write_private(self._path, msgspec.json.encode(entries))
            return True
        finally:
            os.close(lock)

    def _lock(self) -> int:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        deadline = time.monotonic() + _LOCK_TIMEOUT_S
        while (lock := system.try_lock_folder(self._folder)) is None:
            if time.monotonic() > deadline:
                raise self._failure(f"has been locked by another process for {_LOCK_TIMEOUT_S} s")
            time.sleep(_LOCK_POLL_S)
        return lock

    def _read(self) -> dict[str, _Entry]:
        try:
            with open(self._path, "rb") as file:
                entries = msgspec.json.decode(file.read(), type=dict[str, _Entry])
        except FileNotFoundError, NotADirectoryError:
            return {}
        except OSError as error:
            raise self._failure(f"cannot be read: {error.strerror}") from None
        except ValueError:
            raise self._failure("is damaged: delete it, and sign in again") from None
        now = time.time()
        return {name: entry for name, entry in entries.items() if entry.expires_at is None or entry.expires_at > now}

    def _failure(self, problem: str) -> Failure:
        return Failure("login_failed", f"{self._path} {problem}")


def tokens_name(user: str, url: str) -> str:
    """Return the name under which one user's tokens for one server are stored."""
    return msgspec.json.encode(["tokens", user, url]).decode()


def signed_in(store: TokenStore) -> list[tuple[str, str]]:
    """Return the user and the server's URL of each stored sign-in."""
    names = (msgspec.json.decode(name) for name in store.names() if name.startswith('["tokens",'))
    return [(user, url) for _, user, url in names]
