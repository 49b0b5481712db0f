"""The one owner of the settings. Everything else asks here, so no two parts of the process can disagree about them."""

from contextlib import suppress
from functools import cached_property
from weakref import WeakSet

from acp_runtime.base.errors import Failure
from acp_server.settings.credentials import keys_version
from acp_server.settings.project import Project
from acp_server.settings.project.loading import load_project
from acp_server.settings.settings import Settings
from acp_server.settings.sources import Flags


class DirectorySettings:
    """The settings in effect in one directory. The owner updates them when it reloads."""

    def __init__(self, cwd: str, settings: Settings, project: Project) -> None:
        self.cwd, self.settings, self.project = cwd, settings, project


class SettingsOwner:
    """Reads the user's settings at first need, and again only when it is asked to or the stored keys change."""

    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self._by_project: dict[str, Settings] = {}
        self._directories: WeakSet[DirectorySettings] = WeakSet()

    @cached_property
    def user(self) -> Settings:
        """The settings outside any project."""
        return Settings(self.flags)

    def at(self, cwd: str) -> DirectorySettings:
        """Return the settings for a directory, with its project's files as they are now."""
        directory = DirectorySettings(cwd, *self._load(cwd))
        self._directories.add(directory)
        return directory

    def is_current(self, settings: Settings) -> bool:
        """Return whether settings that `at` gave are still from the latest reading."""
        return settings in self._by_project.values()

    def reload(self) -> None:
        """Read the settings and the stored keys again. Open sessions follow from their next call or turn."""
        self.user, self._by_project = Settings(self.flags), {}
        for directory in list(self._directories):
            directory.settings, directory.project = self._load(directory.cwd)

    def reload_after_login(self) -> None:
        """Reload if a login or a logout has changed the stored keys."""
        if self.user.keys_version != keys_version(self.user.folders):
            with suppress(Failure):  # a request to close must not fail for a file that has gone wrong
                self.reload()

    def _load(self, cwd: str) -> tuple[Settings, Project]:
        project = load_project(cwd, self.user.folders)
        if project.fingerprint not in self._by_project:
            self._by_project[project.fingerprint] = self.user.in_project(project)
        return self._by_project[project.fingerprint], project
