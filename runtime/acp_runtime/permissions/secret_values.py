"""Which values in the environment, in `.env` files and in key files are secrets."""

import io
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache

from anyio import to_thread
lazy from dotenv.parser import parse_stream

from acp_runtime.base.files import version_of
from acp_runtime.base.paths import folders_above, is_within
from acp_runtime.base.redaction import REDACTED, Secrets
from acp_runtime.permissions import secret_files
from acp_runtime.permissions.bounds import Bounds

_MAX_ENV_FILE_BYTES = 2**20
_MIN_CHARS = 8
_MIN_RANDOM_CHARS = 10
_MAX_WORD_CHARS = 24
_USUAL_ENV_FILES = ".env", ".env.local", ".envrc"

# These two match a name in the form that `_as_constant` gives it.
_SECRET_NAME = re.compile(
    r"SECRET|TOKEN(?!IZ)|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|ACCESSKEY|AUTHORIZATION|_PWD$"
    r"|(?:^|_)(?:KEYS?|PASS|PW|PAT|AUTH|SALT|DSN|COOKIE|WEBHOOK|JWT)(?:_|$)"
)
_PUBLIC_NAME = re.compile(
    r"PUBLIC|PUBLISHABLE|^GIT_CONFIG_KEY_"
    r"|(?:^|_)(?:FILE|PATH|DIR|SOCK|NAME|TYPE|MODEL?|PROVIDER|METHOD|ALGORITHM|REGION|VERSION|SHA|ISSUER|AUDIENCE)$"
)
_SETTING = re.compile(
    r"true|false|yes|no|on|off|none|null|\d{1,7}[smhd]?|https?://[\w.:-]+/?|\$\{?\w+\}?|authorization|x-[a-z-]+",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# A secret inside a longer value: in a connection string, a query, JSON or a header.
_LABELLED = re.compile(
    r"""((?:password|pwd|secret|token|key|sig|signature)["']?\s{0,3}[=:]\s{0,3}["']?|\b(?:bearer|basic)\s{1,3})"""
    r"""([^\s;&,"']+)""",
    re.IGNORECASE,
)
# More lenient than a `.env` parser: it also takes a line that is commented out, or has a colon.
ASSIGNMENT = re.compile(r"[#\s]*+(?:export\s++)?(?P<name>[A-Za-z_][\w.-]*+)\s*+(?:=|:\s)\s*+(?P<value>.*)")
_WORD = re.compile(r"\d*(?:[A-Z]?[a-z]+|[A-Z]+)?(?:[A-Z][a-z]{2,})*\d*[A-Za-z]?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

type Replacements = dict[str, str]


async def find_secrets(bounds: Bounds, roots: Sequence[str], variables: Mapping[str, str]) -> Secrets:
    """Return the secrets that a command in this workspace, with these extra variables, is likely to come across.

    Those that were found earlier count too, since their file may only have been renamed.
    """
    replacements = dict(_in_environment(frozenset((*bounds.environment.items(), *variables.items()))))
    # Programs look for a `.env` file in the folders above their own too.
    outer = {folder for root in roots for folder in folders_above(root)} | {bounds.home or roots[0]}
    paths = (await bounds.scan(roots, roots, quick=True)).paths("env", "key")
    paths += filter(os.path.isfile, (os.path.join(folder, name) for folder in outer for name in _USUAL_ENV_FILES))

    await remember_secrets(bounds, paths)
    for path, found in bounds.secrets_seen.items():
        if os.path.dirname(path) in outer or any(is_within(path, root) for root in roots):
            replacements |= found
    return Secrets(replacements)


async def remember_secrets(bounds: Bounds, paths: Sequence[str]) -> None:
    """Read the secrets in some `.env` and key files, for `find_secrets`."""

    def read() -> dict[str, Replacements]:
        files = {path: os.path.realpath(path) for path in paths}
        return {path: _in_file(real, version_of(real)) for path, real in files.items() if not bounds.is_protected(real)}

    for path, found in (await to_thread.run_sync(read) if paths else {}).items():
        bounds.secrets_seen.setdefault(path, {}).update(found)


def in_line(line: str) -> Replacements:
    """Return the secrets in one line of a `.env` file, each with the text that replaces it."""
    if (assignment := ASSIGNMENT.fullmatch(line := line.strip())) is None:
        return {}
    value = re.split(r"\s#", assignment["value"], maxsplit=1)[0].strip().strip("\"'")
    return _in_assignment(assignment["name"], value, line[assignment.start("name") :])


def is_random(text: str) -> bool:
    """Return whether text looks generated, as a token does and `claude-sonnet-4-5-20250929` does not."""
    parts = re.findall(r"[A-Za-z0-9]+", text)
    odd = (part for part in parts if len(part) > _MAX_WORD_CHARS or not _WORD.fullmatch(part))
    return sum(map(len, odd)) >= _MIN_RANDOM_CHARS or bool(_UUID.search(text))


@lru_cache(maxsize=4)
def _in_environment(variables: frozenset[tuple[str, str]]) -> Replacements:
    replacements: Replacements = {}
    for name, value in variables:
        replacements.update(_inside(value))
        if _has_secret_name(name) and not _is_setting(value):
            replacements.update(_whole(name, value))
    return replacements


@lru_cache(maxsize=256)
def _in_file(path: str, _version: Hashable) -> Replacements:
    content = secret_files.small_file_content(path, _MAX_ENV_FILE_BYTES)
    replacements = {
        line.decode(): REDACTED
        for key in secret_files.PRIVATE_KEY.finditer(content)
        for line in re.findall(rb"[A-Za-z0-9+/=]{16,}", key[2].replace(b"\\n", b"\n"))
    }
    text = content.decode("utf-8-sig", "surrogateescape")
    for line in text.splitlines():
        replacements |= in_line(line)
    for binding in parse_stream(io.StringIO(text)):  # the values as programs get them, without quotes and escapes
        if binding.key and binding.value:
            replacements |= _in_assignment(binding.key, binding.value, binding.original.string.strip())
    return replacements


def _in_assignment(name: str, value: str, spelling: str) -> Replacements:
    """Return the secrets in one variable of a `.env` file, where it is written as `spelling`."""
    replacements = dict(_inside(value))
    rest = re.sub(r"^[\w+:]+://[\w.:-]+(?=/|$)|@[\w.-]+", "", Secrets(replacements).redact(value))  # without hosts
    is_public = _PUBLIC_NAME.search(constant := _as_constant(name)) or constant.endswith("_ID")
    if not _is_setting(value) and (_has_secret_name(name) or (is_random(rest) and not is_public)):
        replacements |= {**dict(_whole(name, value)), spelling: f"{name}={REDACTED}"}
    return replacements


def _whole(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield the replacements for a secret value. A short one, or a plain word, is redacted only beside its name."""
    yield f"{name}={value}", f"{name}={REDACTED}"
    yield from ((line, REDACTED) for line in map(str.strip, value.splitlines()) if _is_distinctive(line))


def _inside(value: str) -> Iterator[tuple[str, str]]:
    """Yield the replacements for the passwords and tokens that are a part of a value."""
    found = [(":", password, "@") for password in _URL_PASSWORD.findall(value)]
    found += ((label, secret, "") for label, secret in _LABELLED.findall(value) if not _is_setting(secret))
    for before, secret, after in found:
        yield before + secret + after, before + REDACTED + after
        if _is_distinctive(secret):
            yield secret, REDACTED


def _as_constant(name: str) -> str:
    """Return `DB_API_KEY` for `db.apiKey`."""
    return re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).upper()


def _has_secret_name(name: str) -> bool:
    constant = _as_constant(name)
    return bool(_SECRET_NAME.search(constant)) and not _PUBLIC_NAME.search(constant)


def _is_setting(value: str) -> bool:
    """Return whether a value is no secret, whatever its name: a switch, a small number, a site or a path."""
    return not value.strip() or bool(_SETTING.fullmatch(value)) or (os.path.isabs(value) and os.path.exists(value))


def _is_distinctive(value: str) -> bool:
    """Return whether a value is unlikely to be in ordinary output, unlike `postgres` or `password`."""
    return len(value) >= (2 * _MIN_CHARS if value.isalpha() and value.islower() else _MIN_CHARS)
