"""The tokens that let a client in, and what each allows."""

import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from acp_runtime import Ceiling, Failure
from acp_runtime.base.files import write_private
from acp_server.app.assembly import Assembly, Guest
from acp_server.settings.schema import TOKEN_VARIABLE

MIN_EXPOSED_CHARACTERS = 16


class _Token(NamedTuple):
    source: str
    text: str
    guest: Guest


class Tokens:
    """The tokens of the settings and the environment. With none there, one is made and kept in `stored_at`.

    Those of a listener that `is_exposed` to other machines may not be short.
    """

    def __init__(self, assembly: Assembly, *, is_exposed: bool) -> None:
        self.stored_at: str | None = None
        self._guests: dict[bytes, Guest] = {}
        for source, text, guest in list(_configured(assembly)) or [self._stored(assembly)]:
            if not (text and text.isascii() and text.isprintable()):
                raise Failure("invalid_settings", f"{source} must hold a token, in printable ASCII")
            if is_exposed and len(text) < MIN_EXPOSED_CHARACTERS:
                problem = f"other machines can connect, so a token needs {MIN_EXPOSED_CHARACTERS} characters or more"
                raise Failure("invalid_settings", f"{source} is too short: {problem}")
            if _digest(text) in self._guests:
                raise Failure("invalid_settings", f"{source} holds a token that is already in use")
            self._guests[_digest(text)] = guest

    def guest_for(self, authorization: str) -> Guest | None:
        """Return whom an `Authorization` header stands for. The time taken says nothing about any token."""
        scheme, _, text = authorization.partition(" ")
        given = _digest(text.strip())
        matches = [guest for digest, guest in self._guests.items() if hmac.compare_digest(digest, given)]
        return matches[0] if matches and scheme.lower() == "bearer" else None

    def _stored(self, assembly: Assembly) -> _Token:
        path = self.stored_at = os.path.join(assembly.settings.folders.store, "listen-token")  # which no tool may read
        if not os.path.exists(path):
            draft = f"{path}.{os.getpid()}"
            write_private(draft, f"{secrets.token_urlsafe(32)}\n".encode())
            with suppress(FileExistsError):  # of two listeners that start together, the first decides
                os.link(draft, path)
            os.unlink(draft)
        with open(path, encoding="utf-8", errors="replace") as file:
            return _Token(path, file.read().strip(), Guest(assembly.tenant(None), Ceiling()))


def _configured(assembly: Assembly) -> Iterator[_Token]:
    if text := os.environ.get(TOKEN_VARIABLE, "").strip():
        yield _Token(f"${TOKEN_VARIABLE}", text, Guest(assembly.tenant(None), Ceiling()))
    for name, token in assembly.settings.listen_tokens.items():
        folders = tuple(os.path.realpath(os.path.expanduser(folder)) for folder in token.folders)
        guest = Guest(assembly.tenant(token.tenant or name), Ceiling(token.mode, folders))
        source = f"the variable that `listen.tokens.{name}.token_env` names"  # not its name, which may be the token
        yield _Token(source, os.environ.get(token.token_env, "").strip(), guest)


def _digest(text: str) -> bytes:
    return sha256(text.encode(errors="surrogateescape")).digest()
