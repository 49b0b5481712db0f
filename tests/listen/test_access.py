"""Who may connect to a listener, and what a token allows."""

import json
import ssl
import stat

import pytest
import trustme
from websockets.exceptions import InvalidStatus

from support.agent import until
from support.listener import TOKEN, SocketHost
from support.model import call
from support.rig import KEY

LIMITED = "token-with-limits-0123456789"
APPROVE = {"approval/request": lambda _: {"approved": True}}


def status(listener, token=TOKEN, **options):
    try:
        return listener.connect(SocketHost, token, **options).socket.response.status_code
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.fixture
def limited(rig, listen):
    """Start a listener with a second token, for the workspace only."""

    def limited(mode="ask", tenant="default", *arguments):
        rig.env["TEAM_TOKEN"] = LIMITED
        token = f'token_env = "TEAM_TOKEN"\nmode = "{mode}"\ntenant = "{tenant}"\nfolders = ["{rig.work}"]\n'
        return listen(f"[listen.tokens.team]\n{token}", *arguments)

    return limited


def test_only_the_right_token_connects(listen):
    listener = listen()
    assert listener.url.startswith("ws://127.0.0.1:")
    assert [status(listener, token) for token in (None, TOKEN[:-1], TOKEN + "x", "é", TOKEN)] == [401] * 4 + [101]
    assert listener.clients[0].socket.response.headers["Acp-Connection-Id"]


def test_without_a_token_one_is_made_and_kept(rig, listen):
    del rig.env["ACP_SERVER_TOKEN"]
    first, path = listen(), rig.home / "store/listen-token"
    token = path.read_text().strip()
    assert (status(first, None), status(first, token), status(listen(), token)) == (401, 101, 101)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert str(path) in first.log.read_text()
    assert token not in first.log.read_text()


def test_a_foreign_origin_is_refused(listen):
    listener = listen('[listen]\norigins = ["https://app.example"]\n')
    own = listener.url.replace("ws:", "http:").removesuffix("/acp")
    origins = "https://other.example", "null", "http://127.0.0.1:1", "https://app.example", own
    assert [status(listener, origin=origin) for origin in origins] == [403, 403, 403, 101, 101]


def test_another_path_is_not_found(listen):
    listener = listen()
    listener.url += "x"
    assert status(listener) == 404


@pytest.mark.parametrize(
    ("settings", "arguments", "problem"),
    [
        ("", ["--host", "0.0.0.0"], "needs TLS"),
        ("[listen]\nbehind_tls_proxy = true", [], "too short"),
        ('[listen]\ntls_cert = "missing.pem"', [], "`listen.tls_cert`"),
        ('[listen.tokens.a]\ntoken_env = "UNSET"\nfolders = ["/srv"]', [], "listen.tokens.a.token_env"),
        ('[listen.tokens.a]\ntoken_env = "ACP_SERVER_TOKEN"\nfolders = ["/srv"]', [], "already in use"),
        ('[listen.tokens.a]\ntoken_env = "A"\nfolders = ["srv"]', [], "listen.tokens.a.folders"),
    ],
)
def test_an_unsafe_setup_does_not_start(rig, settings, arguments, problem):
    rig.env["ACP_SERVER_TOKEN"] = "short"
    rig.configure(settings)
    result = rig.command("listen", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert problem in result.stderr


def test_tls(rig, listen):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(rig.root / "server.pem")
    authority.configure_trust(context)
    listener = listen(f'[listen]\ntls_cert = "{rig.root / "server.pem"}"\n')
    assert listener.url.startswith("wss://")
    assert listener.host(ssl=context).ask("session/list")["sessions"] == []


def test_connections_beyond_the_limit_wait_for_one_to_leave(listen):
    listener = listen("[listen]\nmax_connections = 2\n")
    first, _ = listener.host(), listener.host()
    assert status(listener) == 503
    first.cut()
    until(lambda: status(listener) == 101)


def test_a_client_that_sends_too_fast_loses_nothing(listen):
    host = listen("[listen]\nmax_messages_per_s = 100\n").host()
    answers = [host.begin("session/list") for _ in range(130)]
    assert [answer.result()["sessions"] for answer in answers] == [[]] * 130


def test_a_frame_is_one_message_whatever_its_lines(listen):
    host = listen().host()
    message, answer = host.prepare("session/list")
    host.socket.send(b"binary frames are ignored")
    host.socket.send("not json")
    host.socket.send(json.dumps({"jsonrpc": "2.0", **message}, indent=2))
    assert answer.result()["sessions"] == []
    assert [each["error"]["code"] for each in host.received if "error" in each] == [-32700]


def test_a_token_names_its_tenant(rig, limited):
    listener = limited(tenant="blue")
    session = listener.host().ask("session/create", cwd=str(rig.work))["sessionId"]
    other = listener.host(token=LIMITED)
    assert other.ask("session/list")["sessions"] == []
    assert other.refusal("session/follow", sessionId=session).reason == "unknown_session"
    unnamed = listener.connect(SocketHost, LIMITED)
    assert unnamed.refusal("initialize", sdkVersion=1, tenant="default").reason == "tenant_fixed"


def test_no_wire_raises_the_mode_above_the_tokens(rig, limited):
    listener = limited("edit", "default", "--mode", "full")
    host, editor = listener.host(token=LIMITED), listener.editor(LIMITED)
    assert host.refusal("session/create", cwd=str(rig.work), mode="auto").reason == "denied"
    opened = editor.ask("session/new", cwd=str(rig.work), mcpServers=[])
    session = opened["sessionId"]
    assert opened["modes"]["currentModeId"] == "edit"
    assert editor.refusal("session/set_mode", sessionId=session, modeId="full").reason == "denied"
    assert editor.refusal("_session/configure", sessionId=session, mode="auto").reason == "denied"
    assert editor.ask("_session/configure", sessionId=session, mode=None)["mode"] == "edit"


def test_no_session_works_outside_the_tokens_folders(rig, limited):
    (rig.work / "link").symlink_to(rig.root)
    editor = limited().editor(LIMITED)
    for place in ({"cwd": str(rig.root)}, {"cwd": str(rig.work / "link")}, {"additionalDirectories": [str(rig.root)]}):
        assert editor.refusal("session/new", **{"cwd": str(rig.work), "mcpServers": [], **place}).reason == "denied"
    session = editor.ask("session/new", cwd=str(rig.work), mcpServers=[])["sessionId"]
    assert editor.refusal("session/fork", sessionId=session, cwd=str(rig.root), mcpServers=[]).reason == "denied"


@pytest.mark.parametrize("beyond", ["mode", "folder"])
def test_another_tokens_freer_session_is_out_of_reach(rig, limited, beyond):
    listener = limited()
    owner, other = listener.host({"approval/request": lambda _: {"defer": True}}), listener.host(token=LIMITED)
    options = {"cwd": str(rig.work), "mode": "edit"} if beyond == "mode" else {"cwd": str(rig.root)}
    session = owner.ask("session/create", **options)["sessionId"]
    rig.steps = [call("shell", command="touch ran")]
    assert owner.turn(session)["stopReason"] == "awaiting_approval"
    for method in "resume", "follow", "events", "fork", "delete":
        assert other.refusal(f"session/{method}", sessionId=session).reason == "denied"
    assert other.refusal("turn/start", sessionId=session, input="go").reason == "unknown_session"
    [waiting] = owner.ask("approval/list")["approvals"]
    assert other.ask("approval/list")["approvals"] == []
    assert other.refusal("approval/answer", approvalId=waiting["approvalId"], approved=True).reason == "denied"
    assert len(other.ask("session/list")["sessions"]) == (beyond == "mode")


@pytest.mark.parametrize("mode", ["ask", "full"])
def test_file_tools_stay_in_the_tokens_folders_even_if_approved(rig, limited, mode):
    (rig.root / "outside").write_text("a heron")
    host = limited(mode).host(APPROVE, LIMITED)
    session = host.ask("session/create", cwd=str(rig.work), mode=mode)["sessionId"]
    rig.steps = [call("read_file", path="../outside"), call("write_file", path="../new", content="x")]
    host.turn(session)
    assert ["outside its folders" in result for result in rig.last.results()] == [True, True]
    assert not (rig.root / "new").exists()


def test_a_token_for_plan_mode_approves_no_reader_outside_its_folders(rig, limited):
    (rig.root / "outside").write_text("a heron")
    host = limited("plan").host(APPROVE, LIMITED)
    session = host.ask("session/create", cwd=str(rig.work))["sessionId"]
    outcome = host.ask("tool/call", sessionId=session, name="shell", arguments={"command": "cat ../outside"})
    assert "outside its folders" in outcome["output"]


def test_a_token_for_plan_mode_starts_no_mcp_command(rig, limited):
    server = {"name": "a", "command": "touch", "args": ["ran"], "env": []}
    refusal = limited("plan").editor(LIMITED).refusal("session/new", cwd=str(rig.work), mcpServers=[server])
    assert refusal.reason == "denied"


def test_commands_get_no_token(rig, limited):
    host = limited().host()
    session = host.ask("session/create", cwd=str(rig.work), mode="full")["sessionId"]
    host.ask("tool/call", sessionId=session, name="shell", arguments={"command": "env > seen"})
    seen = (rig.work / "seen").read_text()
    assert ("PATH=" in seen, TOKEN in seen, LIMITED in seen) == (True, False, False)


def test_a_client_cannot_log_the_server_out(listen):
    assert listen().editor().refusal("logout").reason == "denied"


def test_a_hosts_key_is_used_for_no_other_client(rig, listen):
    listener, used = listen(), []
    for handlers in {"credentials/resolve": lambda _: {"apiKey": "the-hosts-key-0123456789"}}, None:
        host = listener.host(handlers)
        host.turn(host.ask("session/create", cwd=str(rig.work))["sessionId"])
        used.append(rig.last.headers["authorization"])
    assert used == ["Bearer the-hosts-key-0123456789", f"Bearer {KEY}"]
