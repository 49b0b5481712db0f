"""`.mcp.json`, as Claude Code reads it, mapped to our `[mcp]` table."""

import os
import re

from msgspec import Struct

from acp_server.settings.sources import Layers, SettingsError, Table

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]{0,2000}))?\}")


class _Server(Struct):
    type: str = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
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
            try:
                self.servers[name] = self._table(server)
            except _LeftOut as why:
                self.notices.append(f"{path}: the MCP server {name!r} is left out, because {why}.")

    def _table(self, server: _Server) -> Table:
        if server.type not in ("stdio", "http", "streamable-http"):
            raise _LeftOut(f"the type {server.type!r} is not supported")
        if server.url is not None:
            return {"url": self._expand(server.url), "headers": self._expand_all(server.headers)}
        if server.command is None:
            raise _LeftOut("it has neither a command nor a url")
        command = [self._expand(word) for word in (server.command, *server.args)]
        return {"command": command, "env": self._expand_all(server.env)}

    def _expand_all(self, values: dict[str, str]) -> dict[str, str]:
        return {name: self._expand(value) for name, value in values.items()}

    def _expand(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if (found := self._variables.get(match[1], match[2])) is None:
                raise _LeftOut(f"${match[1]} is not set")
            return found

        return _VARIABLE.sub(value, text)
