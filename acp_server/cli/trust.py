"""`acp-server trust`: show what a project's files ask for, and let that very content take effect."""

import json
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import escape_controls
from acp_runtime.customize.reading import project_folders
from acp_server.hooks.schema import Configuration
from acp_server.settings.folders import Folders
from acp_server.settings.project import CLAUDE_FILES, MCP_FILE, SETTINGS_FILE, Project, files_in, find_files
from acp_server.settings.project.config import ProjectConfig
from acp_server.settings.project.trust_store import TrustStore
from acp_server.settings.project.trusted import objection_to, record_of
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags


def trust(arguments: Namespace, flags: Flags) -> int:
    store, directory = TrustStore(Folders.find()), os.path.realpath(arguments.directory)
    try:
        if arguments.list:
            _show(*list(_listing(store)) or ["No project is trusted."])
        elif arguments.revoke:
            _revoke(store, directory)
        else:
            _grant(store, directory, flags)
    except OSError as error:
        raise Failure("trust_failed", f"the record of trust cannot be changed: {error}") from None
    return 0


def _listing(store: TrustStore) -> Iterator[str]:
    for record in store.list():
        config = ProjectConfig(record.folder, files_in(record.folder))
        yield f"{record.folder}\t{objection_to(config, record) or 'trusted'}"


def _revoke(store: TrustStore, directory: str) -> None:
    if not (revoked := [folder for folder in project_folders(directory) if store.remove(folder)]):
        raise Failure("not_trusted", f"{directory} is not trusted; `acp-server trust --list` shows what is")
    _show(*(f"No longer trusted: {folder}" for folder in revoked))


def _grant(store: TrustStore, directory: str, flags: Flags) -> None:
    if not os.path.isdir(directory):
        raise Failure("invalid_input", f"{directory} is not a directory")
    found = [ProjectConfig(folder, names) for folder, names in find_files(directory, store).items()]
    # These raise for a broken file, which would stop every session once it was trusted.
    for config in found:
        list(config.rules())
    configs = [config for config in found if config.documents]
    Settings(flags, Project(layers=tuple(layer for config in configs for layer in config.trusted_layers())))
    hooks = Configuration(source for config in configs for source in config.hooks)
    emptied = [config.folder for config in found if not config.documents and store.has(config.folder)]
    if not configs and not emptied:
        needing_trust = f"no {MCP_FILE}, no hooks in {CLAUDE_FILES[0]} and nothing in {SETTINGS_FILE} that needs it"
        _show(f"Nothing to trust: {directory} has {needing_trust}. Deny and ask rules apply without trust.")
        return
    _show(*(f"What you trusted in {folder} is gone, with any hooks that guarded it." for folder in emptied))
    for config in configs:
        _show(*_grants(config), *config.mcp_file.notices)
    if configs:
        _show(*hooks.left_out, "Hooks and servers run with all your rights, outside the sandbox.")
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("Trust this? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("not_trusted", "nothing was trusted")
    for folder in emptied:
        store.remove(folder)
    for config in configs:
        store.put(record_of(config))
    if configs:
        _show(f"Trusted until any of it changes. To take it back: acp-server trust --revoke {shlex.quote(directory)}")


def _grants(config: ProjectConfig) -> Iterator[str]:
    for name, document in config.documents.items():
        yield config.path(name)
        yield from (f"  {line}" for line in _entries(document, ""))
    if config.scripts.digests:
        yield f"Scripts in {config.folder}, as they are now"
        yield from (f"  {name}" for name in config.scripts.digests)


def _entries(value: object, key: str) -> Iterator[str]:
    """Every value under its full key, so that no layout of the file can hide one."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _entries(each, f"{key}.{name}" if key else name)
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        for at, each in enumerate(value):
            yield from _entries(each, f"{key}[{at}]")
    else:
        yield f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}"


def _show(*lines: str) -> None:
    for line in lines:
        print(escape_controls(line).replace("\n", "\\n"))
