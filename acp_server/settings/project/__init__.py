"""What a project's own files add to a session. What restricts always applies, and the rest needs the user's trust."""

import os

from msgspec import Struct

from acp_runtime.customize.reading import project_folders
from acp_runtime.permissions.rules import NO_RULES, Rules
from acp_server.settings.folders import Folders
from acp_server.settings.project.trust_store import TrustStore
from acp_server.settings.sources import ProjectLayer, is_present
lazy from acp_server.hooks.schema import HookSource
lazy from acp_server.settings.project.trusted import project_in_effect

SETTINGS_FILE, MCP_FILE = ".acp-server.toml", ".mcp.json"
CLAUDE_FILES = ".claude/settings.json", ".claude/settings.local.json"


class Restrictions(Struct, frozen=True):
    """The deny and ask rules of one file, as they are written."""

    path: str
    deny: tuple[str, ...]
    ask: tuple[str, ...]


class Project(Struct, frozen=True):
    """Two with the same fingerprint have the same effect, though their notices may differ."""

    fingerprint: str = ""  # empty when nothing takes effect
    layers: tuple[ProjectLayer, ...] = ()  # the nearest folder's last
    restrictions: tuple[Restrictions, ...] = ()
    rules: Rules = NO_RULES  # the restrictions, parsed
    hooks: tuple[HookSource, ...] = ()
    notices: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.fingerprint)


NO_PROJECT = Project()


def load_project(cwd: str, folders: Folders) -> Project:
    """Return what applies in a directory. Raises `SettingsError` for a restriction that cannot be read."""
    if not (found := find_files(cwd, store := TrustStore(folders))):
        return NO_PROJECT
    return project_in_effect(cwd, found, store)


def find_files(cwd: str, store: TrustStore) -> dict[str, list[str]]:
    """Return the project's files by folder, from the repository's root down to `cwd`.

    A folder that was trusted is listed even if its files are gone, since its guard hooks must not vanish with them.
    """
    found = {folder: files_in(folder) for folder in project_folders(cwd)}
    return {folder: names for folder, names in found.items() if names or store.has(folder)}


def files_in(folder: str) -> list[str]:
    return [name for name in (MCP_FILE, SETTINGS_FILE, *CLAUDE_FILES) if is_present(os.path.join(folder, name))]
