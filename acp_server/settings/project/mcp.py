"""`.mcp.json`, as Claude Code reads it, mapped to our `[mcp]` table."""

import os

from msgspec import Struct

from acp_server.settings.sources import Layers, SettingsError, Table
from acp_server.settings.variables import UnsetVariable, escape, expand

_IGNORED = "headersHelper", "timeout", "alwaysLoad", "authServerMetadataUrl"  # Claude Code's keys that we lack


class _OAuth(Struct, rename="camel"):
    client_id: str | None = None
    callback_port: int | None = None
    scopes: str | None = None


class _Server(Struct):
    type: str = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    oauth: _OAuth | None = None
    disabled: bool = False
    cwd: str | None = None


class _LeftOut(Exception):
    pass


class McpFile:
    """The servers of one file. An unusable one is left out, with a notice. Raises `SettingsError` for a wrong shape."""

    def __init__(self, document: Table, path: str) -> None:
        if document and "mcpServers" not in document:
            raise SettingsError(path, 'it needs the key "mcpServers"')
        self._variables = {**os.environ, "CLAUDE_PROJECT_DIR": os.path.dirname(path)}
        self.servers: Table = {}
        self.notices: list[str] = []
        layers = Layers()
        layers.add(document, path)
        for name, table in layers.convert(document.get("mcpServers", {}), Table, ("mcpServers",)).items():
            if (server := layers.convert(table, _Server, ("mcpServers", name))).disabled:
                continue
            if server.cwd:
                self.notices.append(f"{path}: the MCP server {name!r} runs in the session's directory, not its `cwd`.")
            given = {**table, **(table.get("oauth") or {})}
            if ignored := [f"`{key}`" for key in _IGNORED if key in given]:
                self.notices.append(f"{path}: the MCP server {name!r} is used without its {', '.join(ignored)}.")
            try:
                self.servers[name] = self._table(server)
            except (_LeftOut, UnsetVariable) as why:
                self.notices.append(f"{path}: the MCP server {name!r} is left out, because {why}.")

    def _table(self, server: _Server) -> Table:
        if server.type not in ("stdio", "http", "streamable-http", "sse"):
            raise _LeftOut(f"the type {server.type!r} is not supported")
        if server.url is not None:
            table: Table = {"url": expand(server.url, self._variables), "headers": self._expanded(server.headers)}
            if server.type == "sse":
                table["type"] = "sse"
            if oauth := server.oauth:
                scopes = oauth.scopes.split() if oauth.scopes else None
                given = {"client_id": oauth.client_id, "callback_port": oauth.callback_port, "scopes": scopes}
                table["oauth"] = {key: value for key, value in given.items() if value is not None}
            return table
        if server.command is None:
            raise _LeftOut("it has neither a command nor a url")
        command = [expand(word, self._variables) for word in (server.command, *server.args)]
        return {"command": command, "env": self._expanded(server.env)}

    def _expanded(self, values: dict[str, str]) -> dict[str, str]:
        """Return the values with their variables filled in, and escaped, since the settings fill them in too."""
        return {name: escape(expand(value, self._variables)) for name, value in values.items()}
