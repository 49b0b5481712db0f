"""Keeping the secret values of the environment and of the workspace out of what commands print."""

import io
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

from anyio import to_thread
lazy from dotenv.parser import parse_stream

from acp_runtime.base.files import version_of
from acp_runtime.base.redaction import REDACTED
from acp_runtime.permissions import secret_files
from acp_runtime.permissions.bounds import Bounds

_MAX_ENV_FILE_BYTES = 2**20
_MIN_CHARS = 8

_SECRET_NAME = re.compile(
    r"SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|(?:^|_)(?:KEYS?|PASS|PW|PAT|AUTH|SALT|DSN|COOKIE|WEBHOOK)(?:_|$)|_PWD$",
    re.IGNORECASE,
)
_PUBLIC_NAME = re.compile(r"PUBLIC|PUBLISHABLE|^GIT_CONFIG_KEY_|_(?:FILE|PATH|DIR|SOCK|NAME|HEADER|TYPE)$", re.I)
_SETTING = re.compile(r"true|false|yes|no|on|off|none|null|\d{1,7}|https?://[\w.:-]+/?|\$\{?\w+\}?", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{20,4096}")

Replacements = dict[bytes, bytes]


async def find_secrets(bounds: Bounds, roots: Sequence[str]) -> Replacements:
    """Return each text to take out of a command's output, with what takes its place."""
    replacements = dict(_in_environment(frozenset(bounds.environment.items())))
    scan = await bounds.scan(roots, roots, quick=True)

    def read_files() -> None:
        for path in map(os.path.realpath, scan.paths("env", "key")):
            if not bounds.is_protected(path):
                replacements.update(_in_file(path, version_of(path)))

    if scan.paths("env", "key"):
        await to_thread.run_sync(read_files)
    return replacements


class OutputRedactor:
    """Redacts a stream that comes in pieces. An end that may be the start of a secret waits for what follows."""

    def __init__(self, replacements: Replacements, pass_on: Callable[[bytes], None]) -> None:
        self._replacements = sorted(replacements.items(), key=lambda pair: len(pair[0]), reverse=True)
        self._pass_on = pass_on
        self._held = b""

    def add(self, piece: bytes) -> None:
        data = self._held + piece
        for secret, replacement in self._replacements:
            data = data.replace(secret, replacement)
        if b"PRIVATE KEY" in data:  # a key from a file that was not found, or not in the workspace
            data = secret_files.PRIVATE_KEY.sub(rb"\1" + REDACTED.encode() + b"\n", data)
        safe = len(data) - max((_overlap(data, secret) for secret, _ in self._replacements), default=0)
        self._held = data[safe:]
        if safe:
            self._pass_on(data[:safe])

    def flush(self) -> None:
        held, self._held = self._held, b""
        if held:
            self._pass_on(held)


def _overlap(data: bytes, secret: bytes) -> int:
    """Return the length of the longest end of the data with which the secret starts."""
    start = max(len(data) - len(secret), -1)
    while (start := data.find(secret[:1], start + 1)) >= 0:
        if secret.startswith(data[start:]):
            return len(data) - start
    return 0


@lru_cache(maxsize=4)
def _in_environment(variables: frozenset[tuple[str, str]]) -> Replacements:
    return _replacements(pair for name, value in variables for pair in _in_variable(name, value, _is_named(name)))


@lru_cache(maxsize=256)
def _in_file(path: str, _version: Hashable) -> Replacements:
    content = secret_files.small_file_content(path, _MAX_ENV_FILE_BYTES)
    replacements = {
        line: REDACTED.encode()
        for key in secret_files.PRIVATE_KEY.finditer(content)
        for line in re.findall(rb"[A-Za-z0-9+/=]{16,}", key[2].replace(b"\\n", b"\n"))
    }
    for binding in parse_stream(io.StringIO(content.decode("utf-8-sig", "replace"))):
        if (name := binding.key) and (value := binding.value):
            is_secret = _is_named(name) or (bool(_RANDOM.fullmatch(value)) and not _PUBLIC_NAME.search(name))
            replacements |= _replacements(_in_variable(name, value, is_secret))
            if is_secret and not _SETTING.fullmatch(value):  # as the file spells it, with its quotes and escapes
                replacements |= _replacements([(binding.original.string.strip(), f"{name}={REDACTED}")])
    return replacements


def _is_named(name: str) -> bool:
    """Return whether the name says that its value is a secret."""
    return bool(_SECRET_NAME.search(name)) and not _PUBLIC_NAME.search(name)


def _in_variable(name: str, value: str, is_secret: bool) -> Iterator[tuple[str, str]]:
    """Yield the secrets in one variable. A short one, or a plain word, is redacted only beside its name or its URL."""
    for password in _URL_PASSWORD.findall(value):
        yield f":{password}@", f":{REDACTED}@"
        if _is_distinctive(password):
            yield password, REDACTED
    if is_secret and value.strip() and not _SETTING.fullmatch(value) and not _is_existing_path(value):
        yield f"{name}={value}", f"{name}={REDACTED}"
        yield from ((line.strip(), REDACTED) for line in value.splitlines() if _is_distinctive(line.strip()))


def _is_distinctive(value: str) -> bool:
    """Return whether a value is unlikely to be in ordinary output, as `postgres` or `password` is."""
    return len(value) >= (2 * _MIN_CHARS if value.isalpha() and value.islower() else _MIN_CHARS)


def _is_existing_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def _replacements(pairs: Iterable[tuple[str, str]]) -> Replacements:
    return {os.fsencode(secret): os.fsencode(replacement) for secret, replacement in pairs}
