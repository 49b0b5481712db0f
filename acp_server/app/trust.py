"""Granting and revoking what the user permits: trust in a project's files, and "always allow" rules."""

import os
from collections.abc import Iterator

from acp_runtime.base.errors import Failure
from acp_runtime.customize.reading import project_folders
from acp_runtime.permissions.grants import Grants
from acp_server.settings.folders import Folders
from acp_server.settings.hooks import Configuration
from acp_server.settings.project import Project
from acp_server.settings.project.config import ProjectConfig
from acp_server.settings.project.loading import files_in, find_files, objection_to, record_of
from acp_server.settings.project.trust_store import TrustStore
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags


class TrustRequest:
    """What a directory's project files ask for. They are read once, so `grant` trusts exactly what was shown.

    Raises `Failure` for a broken file, which would stop every session once it was trusted.
    """

    def __init__(self, directory: str, flags: Flags) -> None:
        if not os.path.isdir(directory):
            raise Failure("invalid_input", f"{directory} is not a directory")
        self._store = TrustStore(Folders.find())
        found = [ProjectConfig(folder, names) for folder, names in find_files(directory, self._store).items()]
        self.configs = [config for config in _with_valid_rules(found) if config.documents]
        Settings(flags, Project(layers=tuple(layer for config in self.configs for layer in config.trusted_layers())))
        self.hook_notices = Configuration(source for config in self.configs for source in config.hooks).left_out
        # These folders were trusted, and no longer hold anything that needs it.
        self.emptied = [config.folder for config in found if not config.documents and self._store.has(config.folder)]

    def grant(self) -> None:
        for folder in self.emptied:
            self._store.remove(folder)
        for config in self.configs:
            self._store.put(record_of(config))


def _with_valid_rules(configs: list[ProjectConfig]) -> list[ProjectConfig]:
    for config in configs:
        list(config.rules())
    return configs


def trusted_projects() -> Iterator[tuple[str, str | None]]:
    """Yield each folder that was trusted, with the reason why that no longer holds, or None if it does."""
    for record in TrustStore(Folders.find()).list():
        yield record.folder, objection_to(ProjectConfig(record.folder, files_in(record.folder)), record)


def revoke_trust(directory: str) -> list[str]:
    """Stop trusting the project folders that apply in a directory, and return them."""
    store = TrustStore(Folders.find())
    if not (revoked := [folder for folder in project_folders(directory) if store.remove(folder)]):
        raise Failure("not_trusted", f"{directory} is not trusted; `acp-server trust --list` shows what is")
    return revoked


def always_allowed(workspace: str | None) -> list[tuple[str, str]]:
    """Return the "always allow" rules of one workspace, or of all, each as its workspace and its text."""
    return [(place, rule) for place, rule in Grants(Folders.find().grants).list() if workspace in (None, place)]


def revoke_always_allowed(workspace: str, rule: str | None) -> int:
    """Revoke one of a workspace's "always allow" rules, or with None all of them. Return how many were revoked."""
    count = Grants(Folders.find().grants).revoke(workspace, rule)
    if rule is not None and not count:
        raise Failure("unknown_rule", f"{workspace} has no such rule; `acp-server permissions` lists them")
    return count
