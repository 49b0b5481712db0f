"""Which files hold secrets: `.env` files, private keys and the credential stores of common tools."""

import os
import re
import stat
from functools import cache

from acp_runtime import system
from acp_runtime.base.paths import may_be_within, slashed

# Wherever they are. Projects have an `.npmrc` or an `.aws` of their own, so those count only in the home folder.
_STORES = (
    *(".ssh", ".gnupg", ".password-store", ".netrc", "_netrc", ".git-credentials", ".pgpass", ".pypirc"),
    *(".aws/credentials", ".docker/config.json", ".kube/config", ".vault-token"),
)
_STORES_AT_HOME = (
    *(".aws", ".azure", ".kube", ".oci", ".config/gcloud", ".config/doctl", ".config/rclone", ".config/sops", ".s3cfg"),
    *(".config/gh", ".config/glab-cli", ".config/hub", ".config/git/credentials", ".config/containers/auth.json"),
    *(".npmrc", ".yarnrc.yml", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".my.cnf"),
    *(".terraform.d/credentials.tfrc.json", ".terraformrc", ".cache/huggingface/token", ".config/op"),
    *(".claude/.credentials.json", ".claude.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".config/github-copilot", ".local/share/opencode/auth.json", ".local/share/keyrings", "Library/Keychains"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", "Library/Cookies", ".bash_history", ".zsh_history"),
    *("Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
)
_IN_STORE = re.compile(f"/(?:{'|'.join(map(re.escape, _STORES))})(?=/|$)", re.IGNORECASE)
_ENV_FILE = re.compile(r"\.env(?:[._~-].*)?|.+\.env|\.envrc|\.dev\.vars", re.IGNORECASE | re.DOTALL)
_EXAMPLE_WORDS = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
_KEY_FILE = re.compile(r"id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|.+\.(?:p12|pfx|jks|keystore|ppk)|master\.key", re.I)
_MAYBE_KEY_FILE = re.compile(r"key|^id_|rsa|ecdsa|ed25519|cred|secret|account|\.(?:pem|p8|asc)$", re.IGNORECASE)

# The body must follow, so that code which only mentions the header is no key. In JSON a line ends in `\n`, spelled out.
PRIVATE_KEY = re.compile(
    rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]){1,4}"
    rb"(?:[\w-]{1,20}: [^\n]{1,200}\n\s{0,2}){0,4})"
    rb"([A-Za-z0-9+/]{16}[A-Za-z0-9+/=\s\\]*)"
)
MAX_KEY_FILE_BYTES = 32 * 1024


def secret_around(path: str, home: str) -> str | None:
    """Return the secret file or credential store that a resolved path is or lies in, if any."""
    if store := store_around(path, home):
        return store
    return path if is_env_file(path) or is_private_key(path) else None


def store_around(path: str, home: str) -> str | None:
    """Return the credential store that a resolved path is or lies in, if any."""
    if found := _IN_STORE.search(slashed(path)):
        return path[: found.end()]
    if not os.path.join(path, "").casefold().startswith(_store_prefixes(home)):
        return None
    return next(store for store in credential_stores(home) if may_be_within(path, store))


def is_store(path: str, home: str) -> bool:
    """Return whether the path is itself a credential store."""
    if path in credential_stores(home):
        return True
    return (found := _IN_STORE.search(slashed(path))) is not None and found.end() == len(path)


@cache
def credential_stores(home: str) -> frozenset[str]:
    """Return the resolved paths of the usual credential stores in a home folder, whether or not they exist."""
    return frozenset(os.path.realpath(os.path.join(home, name)) for name in (*_STORES, *_STORES_AT_HOME) if home)


@cache
def _store_prefixes(home: str) -> tuple[str, ...]:
    return tuple(os.path.join(store, "").casefold() for store in credential_stores(home))


def is_env_file(path: str) -> bool:
    """Return whether the path names a `.env` file that is not an example. A virtual environment may have the name."""
    return is_env_name(os.path.basename(path)) and not os.path.isdir(path)


def is_env_name(name: str) -> bool:
    return bool(_ENV_FILE.fullmatch(name)) and _EXAMPLE_WORDS.isdisjoint(re.split(r"[._-]", name.lower()))


def may_be_private_key(name: str) -> bool:
    """Return whether a name suggests a key. A walk through a tree cannot open every file."""
    return bool(_MAYBE_KEY_FILE.search(name) or _KEY_FILE.fullmatch(name))


def is_private_key(path: str) -> bool:
    """Return whether the file is a private key, by its name or, since certificates share suffixes, by its content."""
    if _KEY_FILE.fullmatch(os.path.basename(path)):
        return True
    content = small_file_content(path, MAX_KEY_FILE_BYTES)
    return b"PRIVATE KEY" in content and PRIVATE_KEY.search(content) is not None


def small_file_content(path: str, max_bytes: int) -> bytes:
    """Return a regular file's bytes, or nothing if it is not smaller than that or cannot be read."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or not 0 < status.st_size < max_bytes:
            return b""
        with open(system.open_without_waiting(path), "rb") as file:
            return file.read(max_bytes)
    except OSError, ValueError:
        return b""
