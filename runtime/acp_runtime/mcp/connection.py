"""The MCP client for one server, which wraps the server's tools and prompts as ours."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import anyio
from mcp import Client, MCPError, types
from mcp.client import IncomingMessage, Transport
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from acp_protocol.values.base import JsonObject
from acp_protocol.values.messages import Content
from acp_protocol.values.tools import Access, ToolSpec, ToolView
from acp_runtime.base.errors import Failure
from acp_runtime.base.output import one_line
from acp_runtime.base.redaction import Secrets
from acp_runtime.credentials.oauth import APP_NAME, describe
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.mcp.listing import MAX_PROMPTS, Lister, first_problem, list_prompts
from acp_runtime.mcp.names import tool_name
from acp_runtime.mcp.prompts import Prompt
from acp_runtime.mcp.results import to_prompt, to_result
from acp_runtime.mcp.transports import HttpEndpoint, over_stdio
from acp_runtime.ports.options import McpConfig
from acp_runtime.ports.tool import Tool, ToolContext, ToolError, ToolResult
from acp_runtime.system.processes import ServerProcess
from acp_runtime.toolkit.foreign import ForeignTool

CALL_TIMEOUT_S = 600
MAX_DESCRIPTION_CHARS = 2048
MAX_INSTRUCTION_CHARS = 4096
_REQUEST_TIMEOUT_S = 30  # for a list or a prompt
_RELIST_PAUSE_S = 0.1  # so that a server which announces changes without end cannot keep us busy
_RELISTEN_PAUSE_S = 10


class Owner(Protocol):
    """The server that a connection works for."""

    config: McpConfig
    process: ServerProcess | None
    secrets: Secrets
    tokens: TokenStore
    user: str

    def set_tools(self, tools: Sequence[Tool], skipped: Sequence[str], instructions: str) -> None: ...

    def set_prompts(self, prompts: Sequence[Prompt], problem: str | None = None) -> None: ...

    def explain(self, what: str) -> str: ...


class Connection:
    """Connects to a server, keeps its lists of tools and prompts current, and sends it requests.

    With `probe`, the server is asked for the newest version of the protocol before the older handshake is tried.
    """

    def __init__(self, owner: Owner, *, probe: bool) -> None:
        self._owner, self._config, self._secrets, self._probe = owner, owner.config, owner.secrets, probe
        self._endpoint = HttpEndpoint(owner.config, owner.tokens, owner.user)
        self._lister = Lister()
        self._client: Client | None = None
        self._serving = anyio.CancelScope()
        self._connected, self._changed = anyio.Event(), anyio.Event()
        self._stopped = False

    async def run(self) -> None:
        """Stay connected until `stop` is called. Raises `Failure` if the connection cannot be kept."""
        try:
            await self._serve_first()
            while not self._stopped:  # again whenever an HTTP server has ended or forgotten our session
                await self._serve()
        except Exception as error:  # no error that a server causes may end other tasks
            needs_sign_in = isinstance(_innermost(error), AuthorizationRequiredError)
            raise Failure("login_failed" if needs_sign_in else "mcp_failed", self._cause(error)) from None
        finally:
            self._client = None
            self._connected.set()

    def stop(self) -> None:
        self._stopped = True
        self._serving.cancel()

    async def _serve_first(self) -> None:
        """Serve the first session, over HTTP+SSE if the server refuses the newer transport."""
        try:
            await self._serve()
        except Exception as error:
            refusal = Failure("mcp_failed", self._cause(error))
            if self._connected.is_set() or not self._endpoint.switch_to_sse():
                raise
            try:
                await self._serve()
            except Exception as second:
                if self._connected.is_set() or isinstance(_innermost(second), OAuthError):
                    raise
                raise refusal from None  # it is no SSE server either, so its first answer says more

    async def _serve(self) -> None:
        client = Client(
            self._transport(),
            client_info=types.Implementation(name=APP_NAME, version="1"),
            message_handler=self._on_message,
            middleware=[self._lister.drop_malformed],
            validate_tool_results=False,
            cache=None,
            mode="auto" if self._probe and not self._endpoint.uses_sse else "legacy",
        )
        self._serving = anyio.CancelScope()
        # Only the inner scope is cancelled, so that the client can still close its session with the server.
        async with client:
            with self._serving:
                async with anyio.create_task_group() as tasks:
                    await self._list_tools(client)
                    self._client = client
                    self._connected.set()
                    tasks.start_soon(self._subscribe, client)
                    await self._follow_changes(client)

    def _transport(self) -> Transport:
        if process := self._owner.process:
            return over_stdio(process)
        return self._endpoint.transport(on_stream_end=self._reconnect)

    def _reconnect(self) -> None:
        if self._client:
            self._client, self._connected = None, anyio.Event()
            self._serving.cancel()

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification):
            self._changed.set()

    async def _subscribe(self, client: Client) -> None:
        """Subscribe to changes of the lists, which servers of protocol 2026-07-28 or later send only on request."""
        offers = client.server_capabilities
        tools, prompts = (bool(each and each.list_changed) for each in (offers.tools, offers.prompts))
        with suppress(ListenNotSupportedError):
            while tools or prompts:
                with suppress(MCPError, SubscriptionLost, OAuthError):
                    async with client.listen(tools_list_changed=tools, prompts_list_changed=prompts) as changes:
                        self._changed.set()  # for any that came before the subscription
                        async for _ in changes:
                            self._changed.set()
                await anyio.sleep(_RELISTEN_PAUSE_S)

    async def _follow_changes(self, client: Client) -> None:
        while True:
            await self._list_prompts(client)
            await anyio.sleep(_RELIST_PAUSE_S)
            await self._changed.wait()
            self._changed = anyio.Event()
            with suppress(MCPError, ValidationError, OAuthError), anyio.move_on_after(_REQUEST_TIMEOUT_S):
                await self._list_tools(client)  # or keep the old list

    async def _list_tools(self, client: Client) -> None:
        tools: list[Tool] = []
        for listed in await self._lister.list(client):
            try:
                tools.append(self._to_tool(listed))
            except Failure as failure:
                self._lister.skipped.append(f"{listed.name} ({failure.message})")
        instructions = self._secrets.redacted(client.instructions or "").strip()
        if len(instructions) > MAX_INSTRUCTION_CHARS:
            instructions = f"{instructions[:MAX_INSTRUCTION_CHARS]} [The rest is cut.]"
        self._owner.set_tools(tools, self._lister.skipped, instructions)

    async def _list_prompts(self, client: Client) -> None:
        try:
            with anyio.fail_after(_REQUEST_TIMEOUT_S):
                listed, is_whole = await list_prompts(client)
        except (MCPError, ValidationError, OAuthError, TimeoutError) as error:
            self._owner.set_prompts((), f"listing them failed: {self._cause(error)}")
        else:
            problem = None if is_whole else f"it has more than {MAX_PROMPTS}"
            self._owner.set_prompts([self._to_prompt(each) for each in listed], problem)

    def _to_tool(self, tool: types.Tool) -> Tool:
        if tool.execution and tool.execution.task_support == "required":
            raise Failure("mcp_failed", "it runs only as an MCP task, which is not supported")
        name = tool_name(self._config.name, tool.name)
        description = self._secrets.redacted(tool.description or tool.title or "")[:MAX_DESCRIPTION_CHARS]
        return ForeignTool(
            ToolSpec(name, description, self._secrets.redacted(tool.input_schema)),
            ToolView(one_line(f"{self._config.name}: {tool.name}"), "other"),
            Access("external", name),
            partial(self._call_tool, tool.name),
            parallel=bool(tool.annotations and tool.annotations.read_only_hint),
        )

    def _to_prompt(self, prompt: types.Prompt) -> Prompt:
        return Prompt(
            name=tool_name(self._config.name, prompt.name),
            description=one_line(self._secrets.redacted(prompt.description or prompt.title or prompt.name)),
            arguments={argument.name: bool(argument.required) for argument in prompt.arguments or ()},
            fetch=partial(self._get_prompt, prompt.name),
        )

    async def _call_tool(self, name: str, arguments: JsonObject, _: ToolContext) -> ToolResult:
        with anyio.move_on_after(CALL_TIMEOUT_S):  # on any cancellation, the package tells the server
            try:
                result = await self._request(lambda client: client.call_tool(name, arguments))
            except Exception as error:
                raise ToolError(self._owner.explain(f"failed in this call: {self._cause(error)}")) from None
            return to_result(result, self._secrets)
        return ToolResult(self._owner.explain(f"did not answer within {CALL_TIMEOUT_S} s"), "timeout")

    async def _get_prompt(self, name: str, arguments: dict[str, str]) -> tuple[Content, ...]:
        try:
            with anyio.fail_after(_REQUEST_TIMEOUT_S):
                result = await self._request(lambda client: client.get_prompt(name, arguments))
        except Exception as error:
            raise Failure("mcp_failed", self._owner.explain(f"gave no prompt: {self._cause(error)}")) from None
        return to_prompt(result, self._secrets)

    async def _request[T](self, send: Callable[[Client], Awaitable[T]], *, retry: bool = True) -> T:
        await self._connected.wait()
        if not (client := self._client):
            raise Failure("mcp_failed", "it is no longer running")
        try:
            return await send(client)
        except SessionNotFoundError:  # so the request did not run
            if client is self._client:
                self._reconnect()
            if not retry:
                raise
        return await self._request(send, retry=False)

    def _cause(self, error: BaseException) -> str:
        error = _innermost(error)
        if isinstance(error, Failure):
            text = error.message
        elif isinstance(error, AuthorizationRequiredError):
            text = self._how_to_sign_in(error)
        elif isinstance(error, OAuthError):
            text = f"signing in failed: {describe(error)}"
        elif isinstance(error, TimeoutError):
            text = f"it did not answer within {_REQUEST_TIMEOUT_S} s"
        elif isinstance(error, ValidationError):
            text = f"its answer is not valid MCP ({first_problem(error)})"
        elif isinstance(error, MCPError) and error.__cause__:
            text = f"it cannot be reached ({str(error.__cause__) or type(error.__cause__).__name__})"
        elif isinstance(error, MCPError) and error.code == types.PARSE_ERROR:
            text = "its answer is not valid MCP"  # the package's message quotes pydantic's
        elif self._endpoint.status >= 400:
            text = f"HTTP {self._endpoint.status}: {error if isinstance(error, MCPError) else 'check its URL'}"
        else:
            text = str(error) or type(error).__name__
        return self._secrets.excerpt(self._owner.tokens.known.redact(text))

    def _how_to_sign_in(self, error: AuthorizationRequiredError) -> str:
        config = self._config
        which = config.name if config.is_in_settings else config.url
        login = f"`acp-server login --mcp {shlex.quote(which or '')}`"
        if error.reason == "no_tokens":
            return f"it needs a sign-in (HTTP 401): run {login}, or give it a key in `headers`"
        return f"its sign-in is no longer enough: {describe(error)}. Run {login}"


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error, MCPError) and isinstance(error.__cause__, OAuthError) else error
