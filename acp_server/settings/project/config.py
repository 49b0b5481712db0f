"""One project folder's files, split into what only restricts and what needs trust.

Each is read once, so what is shown and hashed is what is used.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from acp_runtime.base.errors import Failure
from acp_runtime.base.text import fingerprint
from acp_runtime.permissions.rules import Rules, restrictions
from acp_server.settings.hooks import HookSource, environment_in, hooks_in, parse_claude_settings
from acp_server.settings.project import CLAUDE_FILES, MCP_FILE, SETTINGS_FILE, Restrictions
from acp_server.settings.project.mcp import McpFile
from acp_server.settings.project.trust_store import Digests
from acp_server.settings.schema import PermissionSettings
from acp_server.settings.scripts import Scripts
from acp_server.settings.sources import MAX_FILE_BYTES, Layers, ProjectLayer, SettingsError, Table, convert, parse, read

MAX_RULES = 2000  # in one file: each is tried on every call, and no trust is needed to add them

_USER_ONLY = "store", "telemetry"
_RULE_LISTS = "deny", "ask"
_MENTIONS_RULES = re.compile(rb"""(?i)\b(?:deny|ask)["']?\s*[=:\[]|permissions""")


class _ClaudePermissions(Struct, frozen=True):
    deny: tuple[str, ...] | None = None
    ask: tuple[str, ...] | None = None


class ProjectConfig:
    """One folder's project files.

    The constructor never fails: a property raises `SettingsError` if it needs a broken file.
    """

    def __init__(self, folder: str, names: Iterable[str]) -> None:
        self.folder = folder
        self.text_digests: Digests = {}
        self._parsed: dict[str, Table] = {}
        self._broken: dict[str, SettingsError] = {}
        for name in names:
            try:
                text = read(path := self.path(name))
                self.text_digests[name] = fingerprint(text)
                self._parsed[name] = (parse_claude_settings if name in CLAUDE_FILES else parse)(text, path)
            except SettingsError as error:
                self._broken[name] = error

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    @cached_property
    def restrictions(self) -> list[Restrictions]:
        """The deny and ask rules. A broken file that may hold some is an error, as they would be lost."""
        for name, error in self._broken.items():
            if name != MCP_FILE and _may_hold_rules(self.path(name)):
                raise error
        found = (_restrictions_in(table, self.path(name)) for name, table in self._parsed.items() if name != MCP_FILE)
        return [each for each in found if each.deny or each.ask]

    def rules(self) -> Iterator[Rules]:
        home = os.path.expanduser("~")
        for each in self.restrictions:
            if len(each.deny) + len(each.ask) > MAX_RULES:
                raise SettingsError(each.path, f"`permissions`: it has more than {MAX_RULES} deny and ask rules")
            any_tool = not each.path.endswith(SETTINGS_FILE)
            try:
                deny = restrictions(each.deny, home, self.folder, any_tool=any_tool)
                ask = restrictions(each.ask, home, self.folder, any_tool=any_tool)
            except Failure as failure:
                raise SettingsError(each.path, f"`permissions`: {failure.message}") from None
            yield Rules(deny=deny, ask=ask)

    @cached_property
    def files(self) -> Digests:
        """A digest of what needs trust in each file that has any. A broken file's digest is empty."""
        digests = dict.fromkeys(self._broken, "")
        for name in self._parsed:
            try:
                if document := self._document(name):
                    digests[name] = fingerprint(json.dumps(document, default=str))
            except SettingsError:
                digests[name] = ""
        return digests

    @cached_property
    def documents(self) -> dict[str, Table]:
        """The parts of the files that need trust."""
        return {name: self._document(name) for name in self.files}

    @cached_property
    def scripts(self) -> Scripts:
        return Scripts.named_in(self.folder, list(self.documents.values()))

    @cached_property
    def mcp_file(self) -> McpFile:
        return McpFile(self.documents.get(MCP_FILE, {}), self.path(MCP_FILE))

    @property
    def hook_tables(self) -> Table:
        """The value of `hooks` in each file that has one, unless hooks are switched off."""
        documents = self.documents
        switches = [each["disableAllHooks"] for each in documents.values() if "disableAllHooks" in each]
        if switches and switches[-1] is True:
            return {}
        return {name: document["hooks"] for name, document in documents.items() if "hooks" in document}

    @property
    def hooks(self) -> list[HookSource]:
        return [HookSource(events, self.path(name), self.scripts) for name, events in self.hook_tables.items()]

    @property
    def environment(self) -> dict[str, str]:
        """The variables of the `env` blocks in Claude Code's settings. The local file's win."""
        blocks = (environment_in(self.documents.get(name, {}), self.path(name)) for name in CLAUDE_FILES)
        return {name: value for block in blocks for name, value in block.items()}

    def trusted_layers(self) -> Iterator[ProjectLayer]:
        # Hooks stay out of the layers, where they would replace the user's own and lose their folder.
        own = {key: value for key, value in self.documents.get(SETTINGS_FILE, {}).items() if key != "hooks"}
        servers = {"mcp": self.mcp_file.servers} if self.mcp_file.servers else {}
        for name, table in ((MCP_FILE, servers), (SETTINGS_FILE, own)):
            if table:
                yield ProjectLayer(self.scripts.anchored(table), self.path(name))

    def ceiling_layers(self) -> Iterator[ProjectLayer]:
        """Yield the layer of which only a stricter mode and lower limits count, so that it needs no trust."""
        if table := self._parsed.get(SETTINGS_FILE):
            yield ProjectLayer(table, self.path(SETTINGS_FILE), trusted=False)

    def _document(self, name: str) -> Table:
        if name in self._broken:
            raise self._broken[name]
        document = dict(self._parsed[name])
        if name in CLAUDE_FILES:
            return hooks_in(document, self.path(name))
        if key := next((key for key in _USER_ONLY if key in document), None):
            raise SettingsError(self.path(name), f"`{key}`: a project may not set this; put it in your config.toml")
        if name == SETTINGS_FILE:
            if document.get("mode") == "plan":  # no mode allows less
                del document["mode"]
            permissions = convert(document.pop("permissions", {}), Table, self.path(name), "permissions")
            if allow := permissions.get("allow"):
                document["permissions"] = {"allow": allow}
        return document


def _restrictions_in(document: Table, path: str) -> Restrictions:
    for key in _rule_lists(document):
        if key not in ("permissions.deny", "permissions.ask"):
            raise SettingsError(path, f"`{key}`: rules are read only from `permissions.deny` and `permissions.ask`")
    table = document.get("permissions") or {}
    if path.endswith(SETTINGS_FILE):
        layers = Layers()
        layers.add(document, path)
        ours = layers.convert(table, PermissionSettings, ("permissions",))
        return Restrictions(path, ours.deny, ours.ask)
    theirs = convert(table, _ClaudePermissions, path, "permissions")
    return Restrictions(path, theirs.deny or (), theirs.ask or ())


def _rule_lists(document: Table) -> Iterator[str]:
    """Yield the key of each list called `deny` or `ask`, in any case, at the top of a file or one level down."""
    tables = {"": document} | {f"{key}.": value for key, value in document.items() if isinstance(value, dict)}
    for prefix, table in tables.items():
        for key, value in table.items():
            if key.lower() in _RULE_LISTS and isinstance(value, list) and value:
                yield prefix + key


def _may_hold_rules(path: str) -> bool:
    """Return whether a file that cannot be parsed mentions rules, or cannot be searched for them."""
    if os.path.exists(path) and not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return True
    return len(data) > MAX_FILE_BYTES or bool(_MENTIONS_RULES.search(data.replace(b"\0", b"")))  # UTF-16 has zeros
