"""Loading a project: its restrictions, and the rest of each folder that is unchanged since the user trusted it."""

import os
from collections.abc import Iterator
lazy import shlex

from acp_runtime.base.text import fingerprint, well_formed
from acp_runtime.customize.reading import project_folders
from acp_runtime.permissions.rules import Rules
from acp_server.settings.folders import Folders
from acp_server.settings.project import CLAUDE_FILES, MCP_FILE, NO_PROJECT, SETTINGS_FILE, Project
from acp_server.settings.project.trust_store import Digests, TrustRecord, TrustStore
from acp_server.settings.sources import ProjectLayer, SettingsError, is_present
lazy from acp_server.settings.hooks import Configuration, HookSource
lazy from acp_server.settings.project.config import ProjectConfig
lazy from acp_server.settings.scripts import Scripts


def load_project(cwd: str, folders: Folders) -> Project:
    """Return what applies in a directory. Raises `SettingsError` for a restriction that cannot be read."""
    store = TrustStore(folders)
    found = find_files(cwd, store)
    return _project_in_effect(cwd, found, store) if found else NO_PROJECT


def find_files(cwd: str, store: TrustStore) -> dict[str, list[str]]:
    """Return the project's files by folder, from the repository's root down to `cwd`.

    A folder that was trusted is listed even if its files are gone, since its guard hooks must not vanish with them.
    """
    found = {folder: files_in(folder) for folder in project_folders(cwd)}
    return {folder: names for folder, names in found.items() if names or store.has(folder)}


def files_in(folder: str) -> list[str]:
    return [name for name in (MCP_FILE, SETTINGS_FILE, *CLAUDE_FILES) if is_present(os.path.join(folder, name))]


def _project_in_effect(cwd: str, found: dict[str, list[str]], store: TrustStore) -> Project:
    layers: list[ProjectLayer] = []
    hooks: list[HookSource] = []
    environment: dict[str, str] = {}
    notices: list[str] = []
    ignored: list[str] = []
    configs = [ProjectConfig(folder, names) for folder, names in found.items()]
    restrictions = tuple(each for config in configs for each in config.restrictions)
    for config in configs:
        record = store.get(config.folder)
        layers += config.ceiling_layers()
        if objection := objection_to(config, record):
            stand_ins = list(_stand_ins(config, record, objection)) if record else []
            hooks += stand_ins
            if config.files or stand_ins:
                ignored.append(f"{', '.join(config.files) or 'the hooks'} in {config.folder} ({objection})")
        else:
            layers += config.trusted_layers()
            hooks += config.hooks
            environment |= config.environment
            notices += config.mcp_file.notices
    if ignored:
        remedy = f"To review and trust: acp-server trust {shlex.quote(cwd)}"
        notices.append(f"Ignoring {'; '.join(ignored)}, except what only restricts. {remedy}")
    rules = [each for config in configs for each in config.rules()]
    effect = [*layers, *restrictions, *hooks, *environment.items()]
    return Project(
        fingerprint=fingerprint(ascii(effect)) if effect else "",
        layers=tuple(layers),
        restrictions=restrictions,
        rules=Rules(
            deny=tuple(rule for each in rules for rule in each.deny),
            ask=tuple(rule for each in rules for rule in each.ask),
        ),
        hooks=tuple(hooks),
        environment=environment,
        notices=tuple(map(well_formed, notices)),
    )


def record_of(config: ProjectConfig) -> TrustRecord:
    return TrustRecord(config.folder, config.files, config.scripts.digests, _rule_lines(config), config.hook_tables)


def objection_to(config: ProjectConfig, record: TrustRecord | None) -> str | None:
    """Return why what needs trust in a folder is not in effect, or None if it is."""
    if record is None:
        return "not trusted"
    # Release 0.1.0 recorded the digest of a file's whole text.
    edited = (name for name in _differing(record.files, config.files) if not _is_same_text(name, config, record))
    try:
        if changed := list(edited) or _differing(record.scripts, config.scripts.digests):
            return f"{', '.join(changed[:5])} changed since you trusted it"
        rules = _rule_lines(config)
    except SettingsError as error:
        return error.message
    # A trusted `allow` may have been safe only beside a rule that restricts it.
    if lifted := [line for line in record.restrictions if line not in rules and "(!" not in line]:
        return f"the {lifted[0]} was removed since you trusted it"
    exceptions = [line for line in rules if "(!" in line and line not in record.restrictions]
    return f"the {exceptions[0]} was added since you trusted it" if exceptions else None


def _is_same_text(name: str, config: ProjectConfig, record: TrustRecord) -> bool:
    return name in record.files and record.files[name] == config.text_digests.get(name)


def _rule_lines(config: ProjectConfig) -> list[str]:
    deny = [f"deny rule `{text}`" for each in config.restrictions for text in each.deny]
    return deny + [f"ask rule `{text}`" for each in config.restrictions for text in each.ask]


def _stand_ins(config: ProjectConfig, record: TrustRecord, objection: str) -> Iterator[HookSource]:
    """Yield the hooks that the user trusted, marked so that they never run and the user is asked in their place."""
    scripts = Scripts(config.folder, {})
    try:
        tables = config.hook_tables if record.hooks is None else record.hooks
        sources = [HookSource(events, config.path(name), scripts, objection) for name, events in tables.items()]
        if Configuration(sources).hooks:
            yield from sources
    except SettingsError:  # what they guarded cannot be told, so every call is asked about
        yield HookSource({"PreToolUse": [{"hooks": [{"command": "?"}]}]}, config.folder, scripts, objection)


def _differing(old: Digests, new: Digests) -> list[str]:
    return sorted({name for name, _ in old.items() ^ new.items()})
