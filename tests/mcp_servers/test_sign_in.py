"""Signing in to MCP servers, against a local authorization server."""

import json
import socket
import stat

import pytest

from support import mcp_server
from support.model import call
from support.oauth_server import BROWSER, OAuthServer


def serve(rig, transport="http", settings=""):
    built = mcp_server.build()
    server = OAuthServer(built.sse_app(sse_path="/mcp") if transport == "sse" else built.streamable_http_app())
    server.url = rig.stack.enter_context(mcp_server.over_http(server))
    rig.configure(f'[mcp.lab]\nurl = "{server.url}"\n{settings}')
    rig.env["BROWSER"] = BROWSER
    return server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def log_in(rig, *arguments):
    done = rig.command("login", "--mcp", "lab", *arguments)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_open_session_gains_a_server_after_a_login_and_leaks_no_token(rig, transport):
    server = serve(rig, transport)
    agent, session = rig.open("full")
    rig.turn(agent, session, call("find_tools"))
    assert "run `acp-server login --mcp lab`" in agent.text("agent_thought_chunk")
    done = log_in(rig)
    assert "signed in to the MCP server lab, which has 6 tools" in done.stdout
    server.access_tokens.clear()  # so that the session gets tokens that it did not know at its start
    assert rig.turn(agent, session, call("mcp__lab__header", name="authorization"))[-1] == "Bearer [redacted]"
    assert len(server.refreshes) == 1
    rig.turn(agent, session, text=f"I found {server.issued[-1]}")
    shown = json.dumps(agent.received) + agent.stderr
    assert not [token for token in server.issued if token in shown + rig.last.text + done.stdout + done.stderr]
    assert stat.S_IMODE((rig.home / "store/tokens.json").stat().st_mode) == 0o600
    agent.close()


def test_a_sign_in_that_has_ended_names_the_remedy_and_no_token(rig):
    server = serve(rig)
    log_in(rig)
    server.access_tokens.clear()
    server.refresh_tokens.clear()
    done = rig.command("run", "go")
    assert "invalid_grant" in done.stderr
    assert "acp-server login --mcp lab" in done.stderr
    assert not [token for token in server.issued if token in done.stderr]


def test_a_declined_sign_in_says_so(rig):
    serve(rig).declines = True
    done = rig.command("login", "--mcp", "lab")
    assert (done.returncode, "access_denied" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_a_server_without_registration_takes_the_users_own_client(rig):
    server = serve(rig)
    server.registers = False
    assert "set `client_id` and `callback_port`" in rig.command("login", "--mcp", "lab").stderr
    port = free_port()
    server.clients["mine"] = rig.env["SECRET"] = "client-secret-0123456789"
    oauth = f'client_id = "mine", client_secret = "${{SECRET}}", callback_port = {port}, scopes = ["read"]'
    rig.configure(f'[mcp.lab]\nurl = "{server.url}"\noauth = {{ {oauth} }}')
    log_in(rig)
    [asked] = server.authorizations
    assert (asked["redirect_uri"], asked["scope"]) == (f"http://localhost:{port}/callback", "read")


def test_a_projects_mcp_json_may_name_sse_and_a_client(rig):
    server = serve(rig, "sse")
    server.registers, server.clients["mine"] = False, None
    rig.configure()
    oauth = {"clientId": "mine", "callbackPort": (port := free_port()), "scopes": "read write"}
    rig.file(".mcp.json", json.dumps({"mcpServers": {"lab": {"type": "sse", "url": server.url, "oauth": oauth}}}))
    assert rig.command("trust").returncode == 0
    assert "which has 6 tools" in log_in(rig).stdout
    [asked] = server.authorizations
    assert (asked["redirect_uri"], asked["scope"]) == (f"http://localhost:{port}/callback", "read write")


def test_a_sign_in_is_one_tenants_and_a_logout_revokes_it(rig):
    server = serve(rig)
    log_in(rig)
    assert "needs a sign-in" in rig.command("run", "go", "--tenant", "other").stderr
    assert "signed out of 127.0.0.1" in log_in(rig, "--logout").stdout
    assert server.issued[1] in server.revoked
    assert not [token for token in server.issued if token.encode() in rig.stored()]


def test_a_login_to_an_unknown_server_lists_the_known_ones(rig):
    rig.configure('[mcp.lab]\nurl = "http://127.0.0.1:1/mcp"')
    assert "those with a `url` are: lab" in rig.command("login", "--mcp", "lib").stderr
