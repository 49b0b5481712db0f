"""Signing in with a ChatGPT plan, against a local copy of the flow that OpenAI documents."""

import json
import subprocess
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.responses import JSONResponse, Response

from support.agent import PATIENCE, SERVER
from support.mcp_server import over_http
from support.model import Reply, call, say
from support.oauth_server import BROWSER, OAuthServer

SCOPES = "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct"
PROCESSES = 4
REFUSED_FIELDS = {
    *("background", "conversation", "max_output_tokens", "max_tool_calls", "metadata", "moderation", "multi_agent"),
    *("previous_response_id", "prompt", "prompt_cache_retention", "safety_identifier", "temperature", "tools"),
    *("top_logprobs", "top_p", "truncation", "user"),
}


class OpenAi(OAuthServer):
    def __init__(self):
        super().__init__()
        self.key = rsa.generate_private_key(65537, 2048)
        self.claims, self.scope = {}, SCOPES

    def other(self, request, origin):
        if request.url.path == "/jwks":
            return JSONResponse(
                {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), True) | {"kid": "1"}]}
            )
        names = {"authorization": "authorize", "token": "oauth/token", "revocation": "oauth/revoke"}
        document = {f"{name}_endpoint": f"{origin}/api/accounts/{path}" for name, path in names.items()}
        return JSONResponse(
            document | {"issuer": origin, "jwks_uri": f"{origin}/jwks", "code_challenge_methods_supported": ["S256"]}
        )

    def authorize(self, asked):
        is_new = asked["client_id"] == "dynamic_agent_client"
        is_valid = asked["ext_agent_host_id"].startswith("urn:uuid:") and is_new == ("agent_name_hint" in asked)
        is_valid &= asked["redirect_uri"].startswith("http://127.0.0.1:") and asked["redirect_uri"].endswith(
            "/auth/callback"
        )
        if not is_valid or asked["scope"] != SCOPES:
            return Response(status_code=400)
        self.clients["oaiapp_1"] = None
        return super().authorize(asked, **{"client_id": "oaiapp_1"} if is_new else {})

    def more_fields(self, asked, origin):
        claims = {"iss": origin, "aud": "oaiapp_1", "sub": "me", "exp": time.time() + 600, "nonce": asked.get("nonce")}
        return {
            "scope": self.scope,
            "id_token": jwt.encode(claims | self.claims, jwt.Key.load(self.key, "RS256"), "RS256", {"kid": "1"}),
        }


@pytest.fixture
def openai(rig):
    server = OpenAi()
    issuer = rig.stack.enter_context(over_http(server)).removesuffix("/mcp")
    provider = f'base_url = "{rig.model.url}"\nsign_in_url = "{issuer}"\nmax_output_tokens = 9000'
    (rig.home / "config.toml").write_text(f"[providers.chatgpt]\n{provider}")
    rig.env["BROWSER"] = BROWSER
    listed = [{"slug": "internal", "visibility": "hide"}, {"slug": "gpt-plan", "visibility": "list"}]
    rig.model.pages["/v1/models"] = {"models": listed}

    def script(request):
        if (token := request.headers["authorization"].removeprefix("Bearer ")) not in server.access_tokens:
            return Reply([f"bad token {token}"], status=401)
        if REFUSED_FIELDS & request.body.keys() or request.body["store"]:
            return Reply(["subscription_sharing_unsupported_capability"], status=400)
        return say("all done")

    rig.otherwise = script
    return server


def log_in(rig):
    done = rig.command("login", "chatgpt")
    assert done.returncode == 0, done.stderr
    return done


def test_a_plan_is_used_within_its_limits_without_loading_the_oauth_client(rig, openai):
    assert "chatgpt/gpt-plan is now the default model" in log_in(rig).stdout
    rig.file("notes.txt", openai.issued[1])
    rig.steps = [call("read_file", path="notes.txt")]
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = rig.command("run", "go")
    assert (done.returncode, "mcp.client" in done.stderr, "[redacted]" in rig.last.results()[0]) == (0, False, True)
    offer = rig.last.body["input"][0]
    assert (offer["type"], "read_file" in json.dumps(offer["tools"])) == ("additional_tools", True)


def test_a_second_login_reuses_the_client_and_a_logout_revokes(rig, openai):
    log_in(rig)
    log_in(rig)
    first, second = openai.authorizations
    assert (second["client_id"], second["ext_agent_host_id"]) == ("oaiapp_1", first["ext_agent_host_id"])
    assert rig.command("login", "chatgpt", "--logout").returncode == 0
    assert openai.issued[-1] in openai.revoked
    assert "not signed in. Run `acp-server login chatgpt`" in rig.command("run", "go").stderr


def clients_named(openai):
    return [asked["client_id"] for asked in openai.authorizations]


def test_the_client_outlasts_a_logout_until_the_account_changes(rig, openai):
    log_in(rig)
    rig.command("login", "chatgpt", "--logout")
    log_in(rig)
    refresh_token = openai.issued[-1]
    assert rig.command("login", "chatgpt", "--new-account").returncode == 0
    assert clients_named(openai) == ["dynamic_agent_client", "oaiapp_1", "dynamic_agent_client"]
    assert refresh_token in openai.revoked


def test_a_failed_first_sign_in_registers_no_second_client(rig, openai):
    openai.claims = {"nonce": "old"}
    assert rig.command("login", "chatgpt").returncode == 1
    openai.claims = {}
    log_in(rig)
    assert clients_named(openai) == ["dynamic_agent_client", "oaiapp_1"]


def test_consent_is_asked_for_again_only_after_the_plan_was_declined(rig, openai):
    openai.scope = "openid"
    assert rig.command("login", "chatgpt").returncode == 1
    openai.scope = SCOPES
    log_in(rig)
    log_in(rig)
    assert [asked.get("prompt") for asked in openai.authorizations] == [None, "consent", None]


def test_an_editors_logout_ends_the_sign_in(rig, openai):
    log_in(rig)
    rig.editor(auth={"terminal": True}).ask("logout")
    assert openai.issued[-1] in openai.revoked
    assert "not signed in" in rig.command("run", "go").stderr


def test_many_processes_spend_a_refresh_token_once(rig, openai):
    log_in(rig)
    openai.access_tokens.clear()
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    runs = [subprocess.Popen([SERVER, "run", "go"], env=rig.env, cwd=rig.work, **streams) for _ in range(PROCESSES)]
    assert [run.wait(10 * PATIENCE) for run in runs] == [0] * len(runs)
    [refresh] = openai.refreshes
    assert (refresh["client_id"], refresh["resource"], "scope" in refresh) == ("oaiapp_1", rig.model.url, False)


def test_a_token_is_refreshed_before_it_expires(rig, openai):
    log_in(rig)
    path = rig.home / "store/tokens.json"
    entries = json.loads(path.read_text())
    [entry] = [each for name, each in entries.items() if "tokens" in name]
    value = json.loads(entry["value"])
    value["tokens"] |= {"issued_at": time.time() - 3590, "expires_at": time.time() + 10}
    entry["value"] = json.dumps(value)
    path.write_text(json.dumps(entries))
    sent = len(rig.model.requests)
    assert rig.command("run", "go").returncode == 0
    assert [each.headers["authorization"] for each in rig.model.requests[sent:]] == [f"Bearer {openai.issued[2]}"]


def test_a_sign_in_that_has_ended_names_the_remedy_and_no_token(rig, openai):
    log_in(rig)
    openai.access_tokens.clear()
    openai.refresh_tokens.clear()
    said = rig.command("run", "go").stderr
    assert ("invalid_grant" in said, "Run `acp-server login chatgpt`" in said) == (True, True)
    assert not [token for token in openai.issued if token in said]


def test_a_used_up_plan_is_not_retried(rig, openai):
    log_in(rig)
    sent = len(rig.model.requests)
    rig.otherwise = Reply(["subscription_sharing_usage_limit_exceeded"], status=429)
    assert "https://chatgpt.com/settings/usage" in rig.command("run", "go").stderr
    assert len(rig.model.requests) == sent + 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"declines": True}, "access_denied"),
        ({"scope": "openid"}, "plan was not allowed"),
        ({"claims": {"nonce": "old"}}, "from another sign-in"),
        ({"claims": {"aud": "oaiapp_2"}}, "InvalidAudienceError"),
    ],
)
def test_a_failed_sign_in_names_the_cause_and_stores_no_token(rig, openai, change, cause):
    vars(openai).update(change)
    done = rig.command("login", "chatgpt")
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert not [token for token in openai.issued if token.encode() in rig.stored() or token in done.stderr]
