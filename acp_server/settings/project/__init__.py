"""What a project's own files add to a session. Restrictions always apply, and the rest needs the user's trust."""

from msgspec import Struct

from acp_runtime.permissions.rules import NO_RULES, Rules
from acp_server.settings.sources import ProjectLayer
lazy from acp_server.settings.hooks import HookSource

SETTINGS_FILE, MCP_FILE = ".acp-server.toml", ".mcp.json"
CLAUDE_FILES = ".claude/settings.json", ".claude/settings.local.json"

type _HookSources = tuple[HookSource, ...]  # as an alias, it does not load the hooks


class Restrictions(Struct, frozen=True):
    """The deny and ask rules of one file, as they are written."""

    path: str
    deny: tuple[str, ...]
    ask: tuple[str, ...]


class Project(Struct, frozen=True):
    """What is in effect of a project's files.

    Two with one fingerprint have the same effect, though notices may differ.
    """

    fingerprint: str = ""  # empty when nothing takes effect
    layers: tuple[ProjectLayer, ...] = ()  # the nearest folder's last
    restrictions: tuple[Restrictions, ...] = ()
    rules: Rules = NO_RULES  # the restrictions, parsed
    hooks: _HookSources = ()
    environment: dict[str, str] = {}  # from the trusted `env` blocks
    notices: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.fingerprint)


NO_PROJECT = Project()
