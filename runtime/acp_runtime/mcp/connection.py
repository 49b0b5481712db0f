"""The MCP client for one server, which wraps the server's tools as ours."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from mcp import Client, MCPError, types
from mcp.client import IncomingMessage, Transport
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from acp_protocol.values.base import JsonObject
from acp_protocol.values.tools import Access, ToolSpec, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.base.redaction import Secrets
from acp_runtime.mcp.listing import Lister, first_problem
from acp_runtime.mcp.names import tool_name
from acp_runtime.mcp.results import to_result
from acp_runtime.mcp.transports import over_http, over_stdio
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool, ToolContext, ToolError, ToolResult
from acp_runtime.system.processes import ServerProcess
from acp_runtime.toolkit.foreign import ForeignTool

CALL_TIMEOUT_S = 600
MAX_DESCRIPTION_CHARS = 2048
_RELIST_TIMEOUT_S = 30
_RELIST_PAUSE_S = 0.1  # so that a server which announces changes without end cannot keep us busy
_RELISTEN_PAUSE_S = 10

# The package logs what a server sent, keys and all. What matters of it reaches the user as notices.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL + 1)


class Connection:
    """Connects to a server, keeps its list of tools current, and calls them.

    `on_tools` gets each new list, and the tools that were skipped. `explain` turns a cause into a message.
    With `probe`, the server is asked for the newest version of the protocol before the older handshake is tried.
    """

    def __init__(
        self,
        config: McpConfig,
        process: ServerProcess | None,
        secrets: Secrets,
        on_tools: Callable[[list[Tool], list[str]], None],
        explain: Callable[[str], str],
        *,
        probe: bool,
    ) -> None:
        self._mode = "auto" if probe else "legacy"
        self._config, self._process, self._secrets = config, process, secrets
        self._on_tools, self._explain = on_tools, explain
        self._lister = Lister()
        self._client: Client | None = None
        self._serving = anyio.CancelScope()
        self._connected, self._changed = anyio.Event(), anyio.Event()
        self._stopped = False
        self._http_status = 0

    async def run(self) -> None:
        """Stay connected until `stop` is called. Raises `Failure` if the connection cannot be kept."""
        try:
            while not self._stopped:  # again whenever an HTTP server has forgotten our session
                await self._serve()
        except Exception as error:  # no error that a server causes may end other tasks
            raise Failure("mcp_failed", self._cause(error)) from None
        finally:
            self._client = None
            self._connected.set()

    def stop(self) -> None:
        self._stopped = True
        self._serving.cancel()

    async def _serve(self) -> None:
        client = Client(
            self._transport(),
            client_info=types.Implementation(name="acp-server", version="1"),
            message_handler=self._on_message,
            middleware=[self._lister.drop_malformed],
            validate_tool_results=False,
            cache=None,
            mode=self._mode,
        )
        self._serving = anyio.CancelScope()
        # Only the inner scope is cancelled, so that the client can still close its session with the server.
        async with client:
            with self._serving:
                async with anyio.create_task_group() as tasks:
                    await self._list(client)
                    self._client = client
                    self._connected.set()
                    tasks.start_soon(self._subscribe, client)
                    await self._follow_changes(client)

    def _transport(self) -> Transport:
        if self._process:
            return over_stdio(self._process)
        assert self._config.url
        return over_http(self._config.url, self._config.headers, partial(setattr, self, "_http_status"))

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed.set()

    async def _subscribe(self, client: Client) -> None:
        """Subscribe to changes of the list, which servers of protocol 2026-07-28 or later send only on request."""
        capability = client.server_capabilities.tools
        with suppress(ListenNotSupportedError):
            while capability and capability.list_changed:
                with suppress(MCPError, SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._changed.set()  # for any that came before the subscription
                        async for _ in changes:
                            self._changed.set()
                await anyio.sleep(_RELISTEN_PAUSE_S)

    async def _follow_changes(self, client: Client) -> None:
        while True:
            await self._changed.wait()
            self._changed = anyio.Event()
            with suppress(MCPError, ValidationError), anyio.move_on_after(_RELIST_TIMEOUT_S):  # or keep the old list
                await self._list(client)
            await anyio.sleep(_RELIST_PAUSE_S)

    async def _list(self, client: Client) -> None:
        tools: list[Tool] = []
        for listed in await self._lister.list(client):
            try:
                tools.append(self._to_tool(listed))
            except Failure as failure:
                self._lister.skipped.append(f"{listed.name} ({failure.message})")
        self._on_tools(tools, self._lister.skipped)

    def _to_tool(self, tool: types.Tool) -> Tool:
        if tool.execution and tool.execution.task_support == "required":
            raise Failure("mcp_failed", "it runs only as an MCP task, which is not supported")
        name = tool_name(self._config.name, tool.name)
        description = self._secrets.redacted(tool.description or tool.title or "")[:MAX_DESCRIPTION_CHARS]
        return ForeignTool(
            ToolSpec(name, description, self._secrets.redacted(tool.input_schema)),
            ToolView(one_line(f"{self._config.name}: {tool.name}"), "other"),
            Access("external", name),
            partial(self._call, tool.name),
            parallel=bool(tool.annotations and tool.annotations.read_only_hint),
        )

    async def _call(self, name: str, arguments: JsonObject, _: ToolContext) -> ToolResult:
        with anyio.move_on_after(CALL_TIMEOUT_S):  # on any cancellation, the package tells the server
            try:
                try:
                    result = await self._send_call(name, arguments)
                except SessionNotFoundError:  # so the call did not run
                    result = await self._send_call(name, arguments)
            except Exception as error:
                raise ToolError(self._explain(f"failed in this call: {self._cause(error)}")) from None
            return to_result(result, self._secrets)
        return ToolResult(self._explain(f"did not answer within {CALL_TIMEOUT_S} s"), "timeout")

    async def _send_call(self, name: str, arguments: JsonObject) -> types.CallToolResult:
        await self._connected.wait()
        if not (client := self._client):
            raise Failure("mcp_failed", "it is no longer running")
        try:
            return await client.call_tool(name, arguments)
        except SessionNotFoundError:
            if client is self._client:
                self._client, self._connected = None, anyio.Event()
                self._serving.cancel()
            raise

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ValidationError):
            text = f"its answer is not valid MCP ({first_problem(error)})"
        elif isinstance(error, MCPError) and error.__cause__:
            text = f"it cannot be reached ({str(error.__cause__) or type(error.__cause__).__name__})"
        elif isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
            text = "its answer is not valid MCP"  # the package's message quotes pydantic's
        elif self._http_status >= 400:
            text = f"HTTP {self._http_status}: {error}"
        else:
            text = str(error) or type(error).__name__
        return self._secrets.excerpt(text)
