"""An OAuth authorization server with rotating refresh tokens, and a browser that approves whatever it is asked.

It follows RFC 6749, with PKCE (7636), registration (7591), metadata (8414, 9728) and revocation (7009).
"""

import base64
import hashlib
import secrets
import sys
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

_FETCH = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
BROWSER = f'{sys.executable} -I -c "{_FETCH}" %s'  # for $BROWSER


class OAuthServer:
    """An ASGI app that serves OAuth itself, and passes other requests to `protected` if they have a live token."""

    def __init__(self, protected=None):
        self.protected = protected
        self.lifetime = 3600
        self.declines = False
        self.registers = True
        self.clients = {}  # id: secret
        self.access_tokens, self.refresh_tokens = set(), set()  # the live ones
        self.issued = []
        self.authorizations, self.refreshes, self.revoked = [], [], []
        self._codes = {}

    async def __call__(self, scope, receive, send):
        app = await self._route(Request(scope, receive)) if scope["type"] == "http" else self.protected
        if app:
            await app(scope, receive, send)

    async def _route(self, request):
        origin, path = str(request.base_url).rstrip("/"), request.url.path
        if path == "/.well-known/oauth-protected-resource":
            return JSONResponse({"resource": origin, "authorization_servers": [origin]})
        if path == "/.well-known/oauth-authorization-server":
            names = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            names |= {"registration": "register"} if self.registers else {}
            endpoints = {f"{name}_endpoint": f"{origin}/{at}" for name, at in names.items()}
            return JSONResponse({"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        if path == "/register":
            self.clients[client := secrets.token_hex(8)] = None
            return JSONResponse(await request.json() | {"client_id": client, "token_endpoint_auth_method": "none"}, 201)
        if path.endswith("/authorize"):
            return self.authorize(dict(request.query_params))
        if path.endswith("/token"):
            return self.token(dict(await request.form()), origin)
        if path.endswith("/revoke"):
            self.revoked.append((await request.form())["token"])
            return Response()
        return self.other(request, origin)

    def other(self, request, origin):
        if request.headers.get("authorization", "").removeprefix("Bearer ") in self.access_tokens:
            return self.protected
        challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource"'
        return Response(status_code=401, headers={"WWW-Authenticate": challenge})

    def authorize(self, asked, **more):
        self.authorizations.append(asked)
        self._codes[code := secrets.token_hex(8)] = asked | more
        answer = {"error": "access_denied"} if self.declines else {"code": code, **more}
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}", 302)

    def token(self, form, origin):
        if form.get("client_id") not in self.clients or form.get("client_secret") != self.clients[form["client_id"]]:
            return JSONResponse({"error": "invalid_client"}, 401)
        asked = {}
        if form["grant_type"] == "refresh_token":
            self.refreshes.append(form)
            is_valid = form["refresh_token"] in self.refresh_tokens
            self.refresh_tokens.discard(form["refresh_token"])
        else:
            asked = self._codes.pop(form["code"], {})
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = form | {"code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("=")}
            is_valid = all(asked.get(key) == proof[key] for key in ("client_id", "redirect_uri", "code_challenge"))
        if not is_valid:
            said = f"{form.get('refresh_token', 'the code')} is not valid"
            return JSONResponse({"error": "invalid_grant", "error_description": said}, 400)
        access, refresh = f"at-{secrets.token_hex(16)}", f"rt-{secrets.token_hex(16)}"
        self.access_tokens.add(access)
        self.refresh_tokens.add(refresh)
        self.issued += [access, refresh]
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": self.lifetime}
        return JSONResponse(tokens | self.more_fields(asked, origin))

    def more_fields(self, asked, origin):
        return {}
