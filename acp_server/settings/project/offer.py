"""What one folder's files ask for. Each is read once, so what is shown and hashed is what is used."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from acp_runtime.workspace.text import fingerprint
from acp_server.hooks.shape import HookSource, hooks_in
from acp_server.settings.project import HOOK_FILES, MCP_FILE, SETTINGS_FILE
from acp_server.settings.project.documents import parse, read
from acp_server.settings.project.mcp import McpFile
from acp_server.settings.project.scripts import Digests, Scripts
from acp_server.settings.sources import SettingsError, Table

_USER_ONLY = "store", "telemetry"


class Offer:
    """Making one never fails. Its properties raise `SettingsError` for a broken file."""

    def __init__(self, folder: str, names: Iterable[str]) -> None:
        self.folder = folder
        self._texts: dict[str, str | SettingsError] = {}
        for name in names:
            try:
                text = read(self.path(name))
            except SettingsError as error:
                self._texts[name] = error
            else:
                if name not in HOOK_FILES or "hooks" in text.lower():  # we take nothing else from those
                    self._texts[name] = text

    @classmethod
    def all_in(cls, found: dict[str, list[str]]) -> list["Offer"]:
        return [offer for folder, names in found.items() if (offer := cls(folder, names)).files]

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @cached_property
    def files(self) -> Digests:
        return {name: fingerprint(text) if isinstance(text, str) else "" for name, text in self._texts.items()}

    @cached_property
    def documents(self) -> dict[str, Table]:
        """The parts of the files that take effect."""
        return {name: self.document(name) for name in self._texts}

    @cached_property
    def scripts(self) -> Scripts:
        return Scripts.named_in(self.folder, list(self.documents.values()))

    @cached_property
    def mcp_file(self) -> McpFile:
        return McpFile(self.documents.get(MCP_FILE, {}), self.path(MCP_FILE))

    @property
    def hooks(self) -> list[HookSource]:
        documents = self.documents
        switches = [each["disableAllHooks"] for each in documents.values() if "disableAllHooks" in each]
        if switches and switches[-1] is True:
            return []
        with_hooks = (name for name in documents if "hooks" in documents[name])
        return [HookSource(documents[name]["hooks"], self.path(name), self.scripts) for name in with_hooks]

    def tables(self) -> Iterator[tuple[Table, str]]:
        # Hooks stay out of the layers, where they would replace the user's own and lose their folder.
        own = {key: value for key, value in self.documents.get(SETTINGS_FILE, {}).items() if key != "hooks"}
        servers = {"mcp": self.mcp_file.servers} if self.mcp_file.servers else {}
        for name, table in ((MCP_FILE, servers), (SETTINGS_FILE, own)):
            if table:
                yield self.scripts.anchored(table), self.path(name)

    def document(self, name: str) -> Table:
        if isinstance(text := self._texts[name], SettingsError):
            raise text
        if name in HOOK_FILES:
            return hooks_in(text, self.path(name))
        document = parse(text, self.path(name))
        if key := next((key for key in _USER_ONLY if key in document), None):
            raise SettingsError(self.path(name), f"`{key}`: a project may not set this; put it in your config.toml")
        return document
