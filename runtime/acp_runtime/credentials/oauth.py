"""OAuth, by the `mcp` package's client, on our token store.

That client runs the browser flow with PKCE, and refreshes a token under a lock that it keeps in the store. It is slow
to load, so this module is imported only to sign in, to refresh, or to reach an MCP server over HTTP.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from typing import Any
from urllib.request import proxy_bypass

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.credentials.token_store import TokenStore, signed_in, tokens_name
from acp_runtime.ports.options import OAuthOptions

APP_NAME = "acp-server"

# The package logs what a server sent, keys and all. What matters of it reaches the user in our own messages.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL + 1)


class _Store:
    """Our store, as the package's `OAuthStore`."""

    def __init__(self, store: TokenStore) -> None:
        self._store = store

    async def get(self, key: StoreKey, /) -> str | None:
        return self._store.get(_name(key))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        return await self._store.compare_and_set(_name(key), expected, value, ttl)


def _name(key: StoreKey) -> str:
    return (
        tokens_name(key.context.user_id, key.context.server_url) if key.context and key.kind == "tokens" else str(key)
    )


class _ConfiguredClient(OAuthSteps):
    """Uses the client that the user registered, with the authorization server that the MCP server names."""

    def __init__(self, client_id: str, client_secret: str | None) -> None:
        self._id, self._secret = client_id, client_secret

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        issuer = discovery.authorization_server.issuer
        return RegisteredClient(issuer=issuer, client_id=self._id, client_secret=self._secret)


def user_auth(
    store: TokenStore, user: str, url: str, settings: ServerSettings, steps: OAuthSteps | None = None
) -> UserAuth:
    """Return what signs one user in to one server, and then supplies and refreshes the tokens."""
    app = OAuthApp(
        APP_NAME,
        store=_Store(store),
        server_settings={url: settings},
        steps=steps,
        http_client_factory=partial(http_client, url),
    )
    return app.auth(url, user_id=user)


def mcp_auth(store: TokenStore, user: str, url: str, options: OAuthOptions) -> UserAuth:
    """Return the `UserAuth` for an MCP server, whose authorization server is found by discovery."""
    port = options.callback_port
    settings = ServerSettings(
        scopes=options.scopes,
        redirect_uri=f"http://localhost:{port}/callback" if port else None,
        allow_fixed_redirect_uri=bool(port),
    )
    steps = _ConfiguredClient(options.client_id, options.client_secret) if options.client_id else None
    return user_auth(store, user, url, settings, steps)


async def sign_in_to_mcp(store: TokenStore, user: str, url: str, options: OAuthOptions) -> None:
    """Send the user to the browser, and store the tokens. Raises a `Failure` that names the cause."""
    with as_failure(store, Secrets.of_server([options.client_secret or ""], url=url)):
        await authorize_in_browser(mcp_auth(store, user, url, options))


async def sign_out(store: TokenStore, user: str, url: str | None = None) -> dict[str, bool]:
    """Delete a user's tokens for one server or for all. Return, by URL, whether they were also revoked."""
    urls = [each for owner, each in signed_in(store) if owner == user and url in (None, each)]
    with as_failure(store, Secrets.of_server((), url=url)):
        return {each: await user_auth(store, user, each, ServerSettings()).delete_tokens() for each in urls}


@contextmanager
def as_failure(store: TokenStore, secrets: Secrets) -> Iterator[None]:
    """Turn the package's errors into a `Failure` with no secret in it."""
    try:
        yield
    except OAuthError as error:
        raise Failure("login_failed", secrets.excerpt(store.known.redact(describe(error)))) from None


def describe(error: OAuthError) -> str:
    """Return why signing in or refreshing failed. It may quote a server, so redact it."""
    if isinstance(error.__cause__, Failure):  # the store's, or that of one of our steps
        return error.__cause__.message
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let apps register themselves. Register one there, with the redirect URI "
            "http://localhost:PORT/callback, and set `client_id` and `callback_port` in the server's `oauth` table"
        )
    if error.reason == "insecure_server_url":
        return "tokens are sent only over HTTPS, or to this machine: use an https:// URL"
    if isinstance(error, AuthorizationRequiredError) and error.reason == "insufficient_scope" and error.challenge:
        return f"the sign-in lacks the scopes {' '.join(error.challenge.scopes)}: add them to `oauth.scopes`"
    detail = error.description or (str(error.__cause__) if error.reason == "network_error" else "")
    return f"{error} ({detail})" if detail else str(error)


def http_client(url: str, **options: Any) -> httpx2.AsyncClient:
    """Return a client for a server, with the environment's CAs and, unless it is on this machine, proxies."""
    return httpx2.AsyncClient(
        trust_env=not _is_direct(httpx2.URL(url).host), verify=httpx2.create_ssl_context(), **options
    )


def _is_direct(host: str) -> bool:
    """Return whether to bypass the proxy, which would get a local server's token and could not reach it."""
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return True
    return host == "localhost" or bool(proxy_bypass(host))
