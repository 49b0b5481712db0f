"""Collects the configured hooks. If there are none, the rest of this package is not loaded."""

import os

from acp_server.settings.project import Project
from acp_server.settings.settings import Settings
lazy from acp_server.hooks.dispatch import ScriptHooks
lazy from acp_server.settings.hooks import Configuration, HookSource, read_hooks_file


def open_hooks(settings: Settings, project: Project) -> ScriptHooks | None:
    """Return the user's and the trusted project's hooks, if there are any. Raises `SettingsError`."""
    hooks_file = settings.folders.hooks_file
    if not (os.path.exists(hooks_file) or settings.config.hooks or project.hooks):
        return None
    in_settings = HookSource(settings.config.hooks, settings.layers.source(("hooks",)))
    configuration = Configuration([*read_hooks_file(hooks_file), in_settings, *project.hooks])
    return ScriptHooks(configuration, settings.command_environment)
