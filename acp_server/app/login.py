"""The steps of a login: list a provider's models, check that one answers, and make it the default."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import aclosing

import anyio
from msgspec.structs import replace
lazy import tomlkit

from acp_protocol.values.messages import Text, UserMessage
from acp_runtime.base.concurrency import Later, together
from acp_runtime.base.errors import Failure, WorkspaceError
from acp_runtime.credentials.token_store import TokenStore
from acp_runtime.mcp import servers
from acp_runtime.mcp.server import ServerContext
from acp_runtime.models.catalog import ModelCatalog
from acp_runtime.models.http import HttpClient
from acp_runtime.models.lookups import Lookups
from acp_runtime.ports.model import Entry, ModelRequest
from acp_runtime.ports.options import McpConfig
from acp_runtime.workspace.files import update_file
from acp_server.app.assembly import DEFAULT_TENANT
from acp_server.app.credentials import Credentials
from acp_server.settings.folders import Folders
from acp_server.settings.project.loading import load_project
from acp_server.settings.providers import with_workspace
from acp_server.settings.settings import Settings
from acp_server.settings.sources import SettingsError
lazy from acp_runtime.credentials import chatgpt, oauth

_FIRST_TOKEN_TIMEOUT_S = 120  # a local server may have to load the model first


async def list_models(settings: Settings, providers: Sequence[str], key: str = "") -> dict[str, list[str]]:
    """Return the chat models that each named provider serves. One that cannot be reached has none."""
    async with aclosing(HttpClient(settings.network)) as http:
        listings = {name: Later(Lookups(http, settings.providers[name], key).models) for name in providers}
        await together(list(listings.values()))
    return {name: [model for model in found.value or () if "embed" not in model] for name, found in listings.items()}


def mcp_server_called(settings: Settings, name: str) -> McpConfig:
    """Return the HTTP server that the settings or the current project call so, or the server at a URL."""
    if name.startswith(("https://", "http://")):
        return McpConfig("at that URL", url=name)
    project = load_project(os.getcwd(), settings.folders)
    servers = {server.name: server for server in settings.in_project(project).mcp_servers if server.url}
    if name not in servers:
        known = f"those with a `url` are: {', '.join(servers)}" if servers else "none has a `url`"
        raise Failure("login_failed", "\n".join([f"no MCP server is called {name!r}; {known}", *project.notices]))
    return servers[name]


async def sign_in_to_mcp(settings: Settings, server: McpConfig) -> int:
    """Sign in through the browser, then connect, and return how many tools the server has."""
    assert server.url
    if server.problem:
        raise Failure("login_failed", server.problem)
    if any(header.lower() == "authorization" for header in server.headers):
        raise Failure(
            "login_failed", "its `headers` set Authorization, which is sent in place of a sign-in: remove that"
        )
    tokens = TokenStore(settings.folders.store)
    user = settings.flags.tenant or DEFAULT_TENANT
    await oauth.sign_in_to_mcp(tokens, user, server.url, server.oauth)
    return await servers.check(server, ServerContext(os.getcwd(), {}, tokens, user))


async def sign_in_to_chatgpt(settings: Settings, name: str, new_account: bool) -> str:
    """Sign in to a provider through the browser, and return the access token."""
    provider = settings.providers[name]
    assert provider.sign_in_url
    user = settings.flags.tenant or DEFAULT_TENANT
    tokens = TokenStore(settings.folders.store)
    return await chatgpt.sign_in(tokens, user, provider.sign_in_url, provider.base_url, new_account=new_account)


async def sign_out(folders: Folders, tenant: str | None, url: str | None = None) -> dict[str, bool]:
    """Delete the OAuth tokens for one server or for all. Return, by URL, whether they were also revoked."""
    tokens = TokenStore(folders.store)
    return await oauth.sign_out(tokens, tenant or DEFAULT_TENANT, url) if tokens.names() else {}


async def check_model(
    settings: Settings, model: str, key: str, on_notice: Callable[[str], None], workspace: str | None = None
) -> None:
    """Send one small request, which tests the address, the key and the model's name. Raises `Failure`."""
    provider = settings.providers[model.partition("/")[0]]
    provider = replace(
        with_workspace(provider, workspace) if workspace else provider,
        max_retries=min(provider.max_retries, 1),
        first_token_timeout_s=min(provider.first_token_timeout_s, _FIRST_TOKEN_TIMEOUT_S),
    )
    request = ModelRequest("trial", "trial", "", (), [Entry(UserMessage((Text("Reply with the word OK."),)))])
    credentials = Credentials(settings.folders, settings.flags.tenant or DEFAULT_TENANT)
    catalog = ModelCatalog(
        {provider.name: provider}, {provider.name: key}, settings.network, sys.stderr.isatty(), credentials.of
    )
    async with aclosing(catalog):
        with anyio.CancelScope() as scope:
            await catalog.open(model).complete(request, _CancelAtFirstToken(scope, on_notice))


class _CancelAtFirstToken:
    """Cancels the request when the reply begins. A token limit would not do, since some servers refuse that field."""

    def __init__(self, scope: anyio.CancelScope, on_notice: Callable[[str], None]) -> None:
        self._scope = scope
        self._on_notice = on_notice

    def text(self, piece: str) -> None:
        self._scope.cancel()

    thought = text

    def notice(self, message: str) -> None:
        self._on_notice(message)

    def expect_call(self) -> None: ...

    def call(self, parts: object, use: object) -> None: ...

    def retrying(self, why: str) -> None: ...

    async def drain(self) -> None: ...


def set_default_model(config_file: str, model: str, profile: str | None) -> None:
    """Set `model` in the user's config.toml, keeping its comments, line ends and byte order mark."""

    def revise(text: str | None) -> tuple[str, None]:
        text = text or ""
        body = text.removeprefix("\ufeff")
        crlf = body.count("\r\n") == body.count("\n") > 0
        revised = _with_model(body.replace("\r\n", "\n") if crlf else body, model, profile)
        return text.removesuffix(body) + (revised.replace("\n", "\r\n") if crlf else revised), None

    try:
        update_file(os.path.realpath(config_file), revise, dry_run=False)
    except (OSError, WorkspaceError) as error:
        raise SettingsError(config_file, f'set model = "{model}" yourself, as it cannot be written: {error}') from None


def _with_model(text: str, model: str, profile: str | None) -> str:
    document = tomlkit.parse(text)
    table = document if profile is None else document.get("profiles", {}).get(profile, document)
    if table is document and "model" not in document:
        # tomlkit would put the key between the first table and the comment above it.
        return tomlkit.dumps({"model": model}) + text
    table["model"] = model
    return tomlkit.dumps(document)
