"""Where a provider's key and headers come from, and that none of them leaks."""

import json
import tomllib

import pytest

from acp_runtime.models.apis.variants import VertexMessages
from acp_runtime.models.providers import PRESETS
from support.model import Reply, call, say
from support.rig import KEY

WORKSPACE = "anthropic-workspace-id"


def only(*keys):
    """Return a script that answers to these keys, and repeats any other in its refusal."""

    def script(request):
        sent = request.headers.get("authorization", "").removeprefix("Bearer ")
        return say("all done") if sent in keys else Reply([f"bad key {sent}"], status=401)

    return script


def with_command(rig, script, more=""):
    rig.configure(f"api_key_command = {json.dumps(['sh', '-c', script])}\n{more}")


def anthropic(rig, config=""):
    (rig.home / "config.toml").write_text(f"[providers.anthropic]\nfree = true\n{config}")
    rig.env["ANTHROPIC_BASE_URL"] = rig.model.url


def test_headers_come_from_the_settings_and_the_environment_and_a_token_is_a_bearer(rig):
    anthropic(rig, 'headers = { X-Team = "${TEAM}", Anthropic-Version = "2030-01-01" }')
    rig.env |= {
        "TEAM": "blue",
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_AUTH_TOKEN": "gateway-token-0123456789",
        "ANTHROPIC_CUSTOM_HEADERS": f"{WORKSPACE}: wrkspc_1\nX-Proxy-Key: proxy-key-0123456789",
    }
    rig.file("notes.txt", "proxy-key-0123456789 gateway-token-0123456789")
    rig.steps = [call("read_file", path="notes.txt")]
    assert rig.command("run", "go").returncode == 0
    names = "x-team", "anthropic-version", WORKSPACE, "authorization", "x-api-key"
    expected = ["blue", "2030-01-01", "wrkspc_1", "Bearer gateway-token-0123456789", None]
    assert [rig.last.headers.get(name) for name in names] == expected
    assert "[redacted] [redacted]" in rig.last.results()[0]


@pytest.mark.parametrize(
    ("headers", "cause"),
    [('a = "${ABSENT}"', "$ABSENT is not set"), ('a = "one\\r\\nb: secret"', "line break"), ('"a b" = "c"', "a space")],
)
def test_a_header_that_cannot_be_sent_names_the_cause(rig, headers, cause):
    rig.configure(f"headers = {{ {headers} }}")
    done = rig.command("run", "go")
    assert (cause in done.stderr, "secret" in done.stderr, rig.model.requests) == (True, False, [])


def test_login_asks_for_the_workspace_when_the_api_does(rig):
    anthropic(rig)
    refusal = Reply([f"{WORKSPACE} is required when authenticating with an identity-linked API key"], status=400)
    rig.otherwise = lambda request: say("OK") if request.headers.get(WORKSPACE) == "wrkspc_1" else refusal
    assert "on the line after the key" in rig.command("login", "anthropic", stdin=None, input=f"{KEY}\n").stderr
    assert rig.command("login", "anthropic", stdin=None, input=f"{KEY}\nwrkspc_1\n").returncode == 0
    assert rig.command("run", "go").returncode == 0
    rig.env["ANTHROPIC_API_KEY"] = "another-key-0123456789"  # which the stored workspace is not for
    assert "Name the key's workspace" in rig.command("run", "go").stderr


def test_a_terminal_asks_for_the_workspace(rig):
    anthropic(rig)
    refusal = Reply([f"{WORKSPACE} is required"], status=400)
    rig.otherwise = lambda request: say("OK") if WORKSPACE in request.headers else refusal
    rig.on_a_terminal(["login", "anthropic"], ("not shown", KEY), ("Workspace id", "wrkspc_1"))
    assert rig.last.headers[WORKSPACE] == "wrkspc_1"


def test_a_key_command_runs_once_and_again_when_its_key_is_refused(rig):
    with_command(rig, "echo >> runs; echo command-key-000000000$(wc -l < runs | tr -d ' ')")
    rig.otherwise = only("command-key-0000000001")
    agent, session = rig.open()
    rig.turn(agent, session)
    rig.turn(agent, session)
    rig.otherwise = only("command-key-0000000002")
    rig.turn(agent, session, text="my key is command-key-0000000001")
    assert (rig.root / "runs").read_text() == "\n\n"
    assert "my key is [redacted]" in rig.last.text
    assert b"command-key" not in rig.stored()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo $S; echo please log in, not with $S >&2; exit 3", "status 3 (please log in, not with [redacted])"),
        ("echo $S >&2; exit 1", "status 1"),
        ("echo $S; sleep 300", "did not finish within 1 s"),
        ("echo here is $S", "printed more than a key"),
        ("true", "printed no key"),
        ("echo $S", "Check the key that api_key_command"),
    ],
)
def test_a_key_command_that_fails_names_the_cause_and_no_secret(rig, script, cause):
    rig.env["S"] = "vault-0123456789-abcdef"
    with_command(rig, script, "api_key_timeout_s = 1" if "sleep" in script else "")
    rig.otherwise = only()
    done = rig.command("run", "go")
    assert (done.returncode, cause in done.stderr, "0123456789" in done.stderr) == (1, True, False), done.stderr


def test_the_host_gives_each_session_its_key_which_its_subagents_use(rig, connect):
    keys, asked = {}, []

    def resolve(params):
        asked.append((params["sessionId"], params["provider"], params.get("refused", False)))
        return {"apiKey": keys[params["sessionId"]].pop(0)}

    host, ann = connect({"credentials/resolve": resolve})
    bob = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    keys |= {ann: ["expired-key-0123456789", "anns-key-0123456789"], bob: [None]}
    rig.otherwise = only("anns-key-0123456789", KEY)
    assert host.turn(ann)["stopReason"] == "completed"
    host.ask("subagent/wait", sessionId=ann, subagentId=host.delegate(ann, "use anns-key-0123456789"))
    assert rig.last.headers["authorization"] == "Bearer anns-key-0123456789"
    host.turn(bob)
    assert rig.last.headers["authorization"] == f"Bearer {KEY}"
    assert asked == [(ann, "lab", False), (ann, "lab", True), (bob, "lab", False)]
    assert b"key-0123456789" not in rig.stored()


def test_a_host_that_fails_to_give_a_key_does_not_spend_the_servers(rig, connect):
    host, session = connect({"credentials/resolve": lambda _: {"apiKey": "two words"}})
    assert (host.turn(session)["error"]["reason"], rig.model.requests) == ("model_auth", [])


def test_extra_body_adds_to_a_presets(rig):
    config = '[providers.openrouter]\nfree = true\nextra_body = { top_k = 3, cache_control = { ttl = "1h" } }'
    (rig.home / "config.toml").write_text(config)
    rig.env |= {"OPENROUTER_BASE_URL": rig.model.url, "OPENROUTER_API_KEY": KEY}
    assert rig.command("run", "go").returncode == 0
    assert (rig.last.body["top_k"], rig.last.body["cache_control"]) == (3, {"type": "ephemeral", "ttl": "1h"})


@pytest.mark.parametrize(
    ("name", "variable", "api"),
    [
        ("azure", "AZURE_OPENAI_API_KEY", "openai-responses"),
        ("groq", "GROQ_API_KEY", "openai-chat"),
        ("mistral", "MISTRAL_API_KEY", "openai-chat"),
        ("xai", "XAI_API_KEY", "openai-chat"),
    ],
)
def test_a_preset_sends_its_key_as_a_bearer_token(rig, name, variable, api):
    (rig.home / "config.toml").write_text(f'model = "{name}/m"\n[providers.{name}]\nfree = true')
    rig.env |= {variable: KEY, f"{name.upper()}_BASE_URL": rig.model.url}
    assert rig.command("run", "go").returncode == 0
    assert (rig.last.api, rig.last.headers["authorization"]) == (api, f"Bearer {KEY}")


def test_bedrock_is_reached_where_it_serves_the_latest_models(rig):
    (rig.home / "config.toml").write_text("[providers.bedrock]\nfree = true")
    rig.env |= {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
    shown = tomllib.loads(rig.command("config").stdout)["providers"]["bedrock"]
    assert shown["base_url"] == "https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic"
    rig.env["BEDROCK_BASE_URL"] = rig.model.url
    assert rig.command("run", "go").returncode == 0
    assert (rig.last.body["model"], rig.last.headers["x-api-key"]) == ("global.anthropic.claude-sonnet-5-6", KEY)


def test_a_presets_url_is_built_from_its_vendors_variables(rig):
    (rig.home / "config.toml").write_text('model = "azure/mine"')
    assert "$AZURE_OPENAI_ENDPOINT is not set" in rig.command("run", "go").stderr
    rig.env["AZURE_OPENAI_ENDPOINT"] = "https://acme.openai.azure.example/"
    shown = tomllib.loads(rig.command("config").stdout)
    assert shown["providers"]["azure"]["base_url"] == "https://acme.openai.azure.example/openai/v1"


def test_vertex_takes_the_model_in_the_path_and_a_token_from_gcloud(rig):
    (rig.home / "config.toml").write_text('model = "vertex/claude-sonnet-5-6"\n[providers.vertex]\nfree = true')
    rig.file("bin/gcloud", "#!/bin/sh\necho ya29.token-0123456789").chmod(0o755)
    rig.env |= {
        "PATH": f"{rig.work}/bin:{rig.env['PATH']}",
        "VERTEX_BASE_URL": f"{rig.model.url}/projects/p/locations/eu",
    }
    assert rig.command("run", "go").returncode == 0
    assert (
        rig.last.target == "/v1/projects/p/locations/eu/publishers/anthropic/models/claude-sonnet-5-6:streamRawPredict"
    )
    sent = json.loads(rig.last.raw)
    assert (sent["anthropic_version"], "model" in sent) == ("vertex-2023-10-16", False)
    assert rig.last.headers["authorization"] == "Bearer ya29.token-0123456789"


@pytest.mark.parametrize(
    ("location", "host"), [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")]
)
def test_each_vertex_location_has_its_host(location, host):
    path = f"/v1/projects/p/locations/{location}"
    endpoint = VertexMessages(PRESETS["vertex"], "m").endpoint(f"https://aiplatform.googleapis.com{path}")
    assert endpoint.startswith(f"https://{host}.googleapis.com{path}/")


def test_a_key_that_a_program_gives_at_the_start_wins_over_a_command(rig):
    with_command(rig, "exit 1")
    rig.env["ACP_SERVER_API_KEYS"] = '{"lab": "given-key"}'
    rig.otherwise = only("given-key")
    assert rig.command("run", "go").returncode == 0


def test_a_plain_key_loads_no_other_source_of_keys(rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = rig.command("run", "go").stderr
    assert "models.keys" in loaded
    assert not [name for name in ("credentials.keys", "oauth", "jwt", "httpx", "acp_runtime.mcp") if name in loaded]
