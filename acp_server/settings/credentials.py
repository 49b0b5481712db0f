"""The keys that `acp-server login` stored. Each is bound to the base URL that it was checked against."""

import os
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from acp_runtime.base.errors import Failure
from acp_runtime.base.files import Stat, stat_of, write_private
from acp_runtime.credentials.token_store import TokenStore, signed_in
from acp_runtime.models.providers import Provider
from acp_server.settings.folders import Folders
from acp_server.settings.sources import SettingsError


class StoredKey(Struct, omit_defaults=True):
    key: str
    base_url: str
    workspace: str | None = None  # that an Anthropic key acts in, if it is not scoped to one


def stored_keys(folders: Folders) -> dict[str, str]:
    """Return every stored key by provider name, for redaction. Only those from `usable_keys` may be sent."""
    return {name: stored.key for name, stored in _read(folders).items()}


def stored_tokens(folders: Folders) -> set[str]:
    """Return every OAuth token, to be kept secret. A damaged file is reported only when a token is needed."""
    with suppress(Failure):
        return TokenStore(folders.store).secrets()
    return set()


def signed_in_urls(folders: Folders) -> set[str]:
    """Return the URL of each server for which there is an OAuth sign-in."""
    with suppress(Failure):
        return {url for _, url in signed_in(TokenStore(folders.store))}
    return set()


def usable_keys(folders: Folders, providers: Mapping[str, Provider]) -> dict[str, StoredKey]:
    """Return the keys of the providers whose base URL is unchanged, so that no setting can redirect a key."""
    return {
        name: stored
        for name, stored in _read(folders).items()
        if name in providers and stored.base_url == _address(providers[name])
    }


def store_key(folders: Folders, provider: Provider, key: str, workspace: str | None = None) -> None:
    _write(folders, _read(folders) | {provider.name: StoredKey(key, _address(provider), workspace)})


def forget_key(folders: Folders, provider: str) -> bool:
    """Remove a provider's stored key, and return whether there was one."""
    keys = _read(folders)
    if was_stored := keys.pop(provider, None) is not None:
        _write(folders, keys)
    return was_stored


def forget_keys(folders: Folders) -> None:
    try:
        os.unlink(_path(folders))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise SettingsError(_path(folders), f"it cannot be removed: {error.strerror}") from None


def keys_version(folders: Folders) -> Stat:
    """Return a value that changes whenever the stored keys do."""
    return stat_of(_path(folders))


def _path(folders: Folders) -> str:
    return os.path.join(folders.store, "keys.json")  # tools may not open the store


def _address(provider: Provider) -> str:
    return provider.base_url.strip().rstrip("/")


def _read(folders: Folders) -> dict[str, StoredKey]:
    path = _path(folders)
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=dict[str, StoredKey])
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        raise SettingsError(path, f"it cannot be read: {error.strerror}") from None
    except ValueError:
        raise SettingsError(path, "it is damaged: run `acp-server login --logout`, and then log in again") from None


def _write(folders: Folders, keys: dict[str, StoredKey]) -> None:
    try:
        write_private(_path(folders), msgspec.json.encode(keys))
    except OSError as error:
        raise SettingsError(_path(folders), f"it cannot be written: {error.strerror}") from None
