"""Signing in with a ChatGPT plan, by OpenAI's flow for open-source apps.

It is OpenID Connect with PKCE, except that a first sign-in names a placeholder client, and the callback brings the real
one. See https://developers.openai.com/siwc/token-sharing-open-source.
"""

import secrets
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import msgspec
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    OAuthSteps,
    OAuthUnavailableError,
    PendingAuthorization,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
    UserAuth,
    authorize_in_browser,
)
from msgspec import Struct

from acp_runtime.base.errors import Failure
from acp_runtime.base.redaction import Secrets
from acp_runtime.credentials.oauth import APP_NAME, as_failure, describe, http_client, user_auth
from acp_runtime.credentials.token_store import TokenStore

_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPES = "openid", "profile", "email", "offline_access", "resource.invoke", _PLAN_SCOPE
_NEW_CLIENT = "dynamic_agent_client"
_REDIRECT_URI = "http://127.0.0.1:0/auth/callback"  # only the port may differ
_HOST_ID = "chatgpt host id"
_TIMEOUT_S = 30
_CLOCK_SKEW_S = 60


class _Registration(Struct, frozen=True):
    """The app that OpenAI has registered for one account and workspace. It outlasts a logout and a failed sign-in."""

    client_id: str = _NEW_CLIENT
    plan_declined: bool = False


async def sign_in(store: TokenStore, user: str, issuer: str, base_url: str, *, new_account: bool) -> str:
    """Send the user to the browser, store the tokens, and return the access token. Raises `Failure`."""
    name = msgspec.json.encode(["chatgpt client", user, base_url]).decode()

    async def save(registration: _Registration) -> None:
        await store.compare_and_set(name, store.get(name), msgspec.json.encode(registration).decode())

    stored = None if new_account else store.get(name)
    await store.compare_and_set(_HOST_ID, None, msgspec.json.encode(uuid.uuid4().urn).decode())
    host_id = msgspec.json.decode(store.get(_HOST_ID) or "", type=str)
    steps = _SignIn(issuer, host_id, msgspec.json.decode(stored or "{}", type=_Registration), save)
    auth = _auth(store, user, base_url, steps)
    with as_failure(store, Secrets({})):
        try:
            await authorize_in_browser(auth)
        except Exception:
            if steps.problem:  # the package replaces the errors of a step that finishes a flow
                raise steps.problem from None
            raise
        return await auth.get_access_token()


async def access_token(store: TokenStore, user: str, base_url: str, refused: str | None) -> str:
    """Return a live access token. Of all the processes that need one, only one spends the refresh token."""
    with as_failure(store, Secrets({})):
        try:
            return await _auth(store, user, base_url, OAuthSteps()).get_access_token(rejected_token=refused)
        except OAuthUnavailableError as error:
            raise Failure("model_unavailable", Secrets({}).excerpt(store.known.redact(describe(error)))) from None


def _auth(store: TokenStore, user: str, base_url: str, steps: OAuthSteps) -> UserAuth:
    settings = ServerSettings(scopes=_SCOPES, redirect_uri=_REDIRECT_URI, allow_fixed_redirect_uri=True)
    return user_auth(store, user, base_url, settings, steps)


class _SignIn(OAuthSteps):
    """The steps of one sign-in in which OpenAI's flow differs from MCP's."""

    def __init__(
        self, issuer: str, host_id: str, registration: _Registration, save: Callable[[_Registration], Awaitable[None]]
    ) -> None:
        self._issuer, self._host_id = issuer.rstrip("/"), host_id
        self._registration, self._save = registration, save
        self._nonce = secrets.token_urlsafe(32)
        self._keys_url = ""
        self.problem: Failure | None = None

    async def discover(self, ctx: StepContext, /) -> Discovery:
        document = await _get_json(f"{self._issuer}/.well-known/openid-configuration")
        if str(document.get("issuer")).rstrip("/") != self._issuer:
            raise Failure("login_failed", f"{self._issuer} describes itself as another issuer")
        self._keys_url = str(document.get("jwks_uri"))
        server = AuthorizationServerMetadata.model_validate(document)
        return Discovery(authorization_server=server, resource=ctx.server_url)

    async def get_client(self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /) -> RegisteredClient:
        return RegisteredClient(issuer=discovery.authorization_server.issuer, client_id=self._registration.client_id)

    async def start_authorization(
        self,
        ctx: StepContext,
        discovery: Discovery,
        client: RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> PendingAuthorization:
        params |= {
            "nonce": self._nonce,
            "ext_agent_host_id": self._host_id,
            "agent_name_hint": APP_NAME if client.client_id == _NEW_CLIENT else None,
            "prompt": "consent" if self._registration.plan_declined else None,  # which OpenAI forbids otherwise
        }
        return await super().start_authorization(ctx, discovery, client, scopes, **params)

    async def finish_authorization(
        self, ctx: StepContext, pending: PendingAuthorization, callback_url: str, /, **params: str | None
    ) -> Tokens:
        try:
            client = _issued_client(pending.client, dict(parse_qsl(urlsplit(callback_url).query)))
            if client.client_id != pending.client.client_id:  # now, or each failed exchange would register another app
                await self._save(_Registration(client.client_id))
            pending = pending.model_copy(update={"client": client})
            tokens = await super().finish_authorization(ctx, pending, callback_url, **params)
            await self._check_identity(tokens, client.client_id)
            await self._save(_Registration(client.client_id, plan_declined=_PLAN_SCOPE not in tokens.scopes))
            if _PLAN_SCOPE not in tokens.scopes:
                raise Failure(
                    "login_failed", "the use of your ChatGPT plan was not allowed: sign in again, and allow it"
                )
        except Failure as failure:
            self.problem = failure
            raise
        return tokens

    async def _check_identity(self, tokens: Tokens, client_id: str) -> None:
        token = str(tokens.extra.get("id_token"))
        try:
            key = jwt.PyJWKSet.from_dict(await _get_json(self._keys_url))[jwt.get_unverified_header(token)["kid"]]
            claims = jwt.decode(
                token,
                key,
                ["RS256"],
                options={"require": ["exp", "sub"]},
                audience=client_id,
                issuer=tokens.authorization_server.issuer,
                leeway=_CLOCK_SKEW_S,
            )
        except (jwt.PyJWTError, KeyError) as error:
            problem = f"the ID token is not valid ({type(error).__name__}): check this machine's clock, and try again"
            raise Failure("login_failed", problem) from None
        if claims.get("nonce") != self._nonce:
            raise Failure("login_failed", "the ID token is from another sign-in: try again")


def _issued_client(asked: RegisteredClient, answer: dict[str, str]) -> RegisteredClient:
    """Return the client to exchange the code with. An answer without a code is left for the package to report."""
    if "code" not in answer:
        return asked
    issued = answer.get("client_id", asked.client_id)
    if issued == _NEW_CLIENT or asked.client_id not in (_NEW_CLIENT, issued):
        raise Failure("login_failed", "OpenAI did not name the expected app: try again with --new-account")
    return asked.model_copy(update={"client_id": issued})


async def _get_json(url: str) -> dict[str, Any]:
    try:
        async with http_client(url, timeout=_TIMEOUT_S) as http:
            return msgspec.json.decode((await http.get(url)).raise_for_status().content, type=dict[str, Any])
    except (httpx2.HTTPError, msgspec.DecodeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise Failure("login_failed", f"{url} cannot be read ({cause}): check the network, and try again") from None
