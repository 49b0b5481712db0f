"""Negotiation, signing in, and what a session is set up with."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from acp_server import __version__
from support.agent import Refused
from support.model import Reply, call, say
from support.rig import KEY


def values(answer):
    assert all(o["currentValue"] in [each["value"] for each in o["options"]] for o in answer["configOptions"])
    return {option.get("id") or option["configId"]: option["currentValue"] for option in answer["configOptions"]}


def test_the_version_is_negotiated_until_the_connection_is_used(rig):
    agent = rig.spawn()
    for wrong in ({}, {"protocolVersion": -1}, {"protocolVersion": 65536}, {"protocolVersion": 1.5}):
        assert agent.refusal("initialize", **wrong).code == -32602
    none = agent.refusal("initialize", protocolVersion=0)
    assert (none.code, none.data) == (-32022, {"requested": 0, "supported": [1, 2]})
    assert agent.refusal("session/list").code == -32600
    assert not {"info", "capabilities"} & agent.ask("initialize", protocolVersion=1).keys()
    assert agent.ask("initialize", protocolVersion=9, capabilities=["?"], more=1, _meta=5)["protocolVersion"] == 2
    assert agent.refusal("initialize", protocolVersion=2, capabilities=["?"]).code == -32602
    assert agent.ask("session/list") == {"sessions": []}
    assert agent.refusal("initialize", protocolVersion=2).code == -32600
    for method in ("session/load", "session/set_mode", "session/archive", "auth/login", "_no/such"):
        assert agent.refusal(method).code == -32601


def test_only_the_version_that_is_spoken_is_loaded(rig, connect):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    client = connect()
    client.run(client.new())
    assert f"wires.acp.v{client.version}" in client.stderr
    for unused in (f"acp.v{3 - client.version}", "wires.sdk", "editor.workspace", "v1_digest", "difflib"):
        assert unused not in client.stderr
    assert "workspace.local" not in client.stderr


def test_options_are_checked_reported_and_kept(rig, connect):
    rig.configure('models = ["other"]\n')
    client = connect()
    session = client.new()
    assert values(client.setup) == {"mode": "ask", "model": "lab/test", "effort": "default"}
    chosen = {"mode": "edit", "model": "lab/other", "effort": "high"}
    for option, value in chosen.items():
        answer = client.choose(session, option, value)
        assert client.updates("config_option_update")[-1]["configOptions"] == answer["configOptions"]
    for option, value in [("colour", "red"), ("mode", "wild"), ("model", "lab/unheard"), ("effort", True)]:
        with pytest.raises(Refused) as refused:
            client.choose(session, option, value)
        assert refused.value.code == -32602
    later = connect()
    assert values(later.load(session)) == chosen
    later.run(session)
    assert (rig.last.body["model"], rig.last.body["reasoning_effort"]) == ("other", "high")
    assert values(later.choose(session, "effort", "default"))["effort"] == "default"


def test_a_title_is_made_and_can_be_set_even_when_closed(connect):
    client = connect()
    session = client.new()
    client.run(session, prompt=["Fix the parser"])
    assert client.ask("session/set_title", sessionId=session, title=" Two\n lines ") == {"title": "Two lines"}
    client.ask("session/close", sessionId=session)
    client.ask("session/set_title", sessionId=session, title="Closed")
    assert [update["title"] for update in client.updates("session_info_update")] == ["Fix the parser", "Two lines"]
    assert client.prompt(session).exception().code == -32002
    assert client.ask("session/list")["sessions"][0]["title"] == "Closed"
    assert client.refusal("session/set_title", sessionId=session, title=" ").code == -32602
    assert client.refusal("session/set_title", sessionId="nobody", title="x").data["sessionId"] == "nobody"
    client.ask("session/delete", sessionId=session)
    assert client.refusal("session/resume", sessionId=session, cwd="/").code == -32002


def test_a_system_prompt_is_added_or_takes_over(rig, connect):
    def system(mode, block=None):
        return {"mode": mode, "content": [block or {"type": "text", "text": "Speak like a pirate."}]}

    client = connect()
    image = {"type": "image", "data": "", "mimeType": "image/png"}
    for wrong in (system("prepend"), system("append", image)):
        assert client.refusal("session/new", cwd=str(rig.work), systemPrompt=wrong).code == -32602
    assert client.ask("session/list")["sessions"] == []
    session = client.new(systemPrompt=system("append"))
    client.run(session)
    ours, theirs, _ = rig.last.body["messages"][0]["content"].partition("Speak like a pirate.")
    assert ours
    assert theirs
    client.load(session, systemPrompt=system("override"))
    client.run(session)
    assert rig.last.body["messages"][0]["content"].count(theirs) == 1
    assert ours[:40] not in rig.last.body["messages"][0]["content"]


def test_additional_directories_are_part_of_the_workspace_until_they_are_left_out(rig, connect):
    (extra := rig.root / "extra").mkdir()
    client, write = connect(), call("write_file", path=str(extra / "a"), content="x")
    assert client.refusal("session/new", cwd=str(rig.work), additionalDirectories=["extra"]).code == -32602
    assert client.refusal("session/new", cwd="work").code == -32602
    session = client.new("edit", additionalDirectories=[str(extra)])
    client.run(session, write)
    assert (extra / "a").exists()
    assert not client.params("session/request_permission")
    client.load(session)
    client.run(session, call("write_file", path=str(extra / "b"), content="x"))
    assert client.params("session/request_permission")


def test_v2_is_strict_about_mcp_servers(rig, connect_v2):
    client, good = connect_v2(), {"type": "stdio", "name": "a", "command": sys.executable}
    for servers in ([good, good], [good | {"command": "python"}], [{"type": "sse", "name": "a", "url": rig.model.url}]):
        assert client.refusal("session/new", cwd=str(rig.work), mcpServers=servers).code == -32602


def test_a_fork_goes_back_to_a_cursor(rig, connect):
    client = connect()
    session = client.new("edit")
    client.run(session, say("one"), prompt=["first"])
    client.run(session, say("two"), prompt=["second"])
    cursors = client.updates("cursor_update")
    client.ask("session/close", sessionId=session)
    later, source = connect(), {"sessionId": session, "cwd": str(rig.work)}
    for cursor, heard in [(cursors[0]["cursorId"], ["one"]), (None, ["one", "two"])]:
        fork = later.ask("session/fork", **source, cursorId=cursor)
        assert values(fork)["mode"] == "edit"
        later.run(fork["sessionId"])
        assert [item.text for item in rig.last.items if item.kind == "assistant"] == heard
    for wrong in ("", "made up", cursors[0]["cursorId"] + "0"):
        assert later.refusal("session/fork", **source, cursorId=wrong).code == -32602
    later.load(session)
    assert later.updates("cursor_update", session=session) == cursors


def sign_in(rig, key):
    """As `acp-server login` leaves it."""
    (rig.home / "store").mkdir(exist_ok=True)
    (rig.home / "store/keys.json").write_text(json.dumps({"lab": {"key": key, "base_url": rig.model.url}}))


def test_signing_in_and_out(rig, connect):
    del rig.env["LAB_KEY"]
    client = connect(terminal_auth=True)
    login, logout = ("authenticate", "logout") if client.version == 1 else ("auth/login", "auth/logout")
    [method] = client.greeting["authMethods"]
    assert (method["type"], method["args"]) == ("terminal", ["login"])
    assert client.ask("auth/status") == {"state": "unauthenticated"}
    assert client.refusal("session/new", cwd=str(rig.work)).code == -32000
    assert client.refusal(login, methodId="password").code == -32602
    sign_in(rig, "sk-wrong-0123456789")
    session = client.new()
    with pytest.raises(Refused) as refused:
        client.run(session, Reply(["bad key"], status=401))
    assert refused.value.code == -32000
    sign_in(rig, KEY)
    client.run(session)
    assert rig.last.headers["authorization"].endswith(KEY)
    sign_in(rig, "sk-second-0123456789")
    client.run(session)
    assert rig.last.headers["authorization"].endswith("sk-second-0123456789")
    assert client.ask("auth/status")["state"] == "authenticated"
    assert client.ask(logout) == client.ask(logout) == {}
    with pytest.raises(Refused, match="LAB_KEY"):
        client.run(session)
    assert KEY not in json.dumps(client.received)


def test_a_client_without_a_terminal_is_offered_nothing_and_told_at_its_prompt(rig, connect):
    (rig.home / "config.toml").unlink()
    client = connect()
    assert not client.greeting.get("authMethods")
    session = client.new()
    with pytest.raises(Refused) as refused:
        client.run(session)
    assert (refused.value.code, refused.value.reason) == (-32000, "no_model")
    rig.configure()
    assert client.run(session) == "end_turn"
    rig.configure(model="ollama/small")
    assert client.ask("auth/status")["state"] == "not_required"


def test_the_registry_finds_a_way_to_sign_in_and_the_current_version(rig):
    [method] = rig.spawn().initialize(_meta={"terminal-auth": True})["authMethods"]
    assert method["_meta"]["terminal-auth"]["args"][-1] == "login"
    entry = json.loads(Path(__file__).parents[2].joinpath("agent.json").read_text())
    assert (entry["version"], entry["distribution"]["uvx"]["package"]) == (__version__, f"acp-server=={__version__}")


def test_the_sdk_is_there_behind_an_underscore(rig, connect):
    client = connect(meta={"capabilities": ["memory"], "tenant": "acme"})
    client.handlers |= {
        "_host/memory/recall": lambda _: {"items": [{"id": "1", "text": "likes herons"}]},
        "_host/memory/threadSummary": lambda _: {"summary": None},
        "_host/tool/call": lambda params: {"success": True, "output": f"ran {params['name']}"},
    }
    session = client.new()
    tool = {"name": "lookup", "description": "Looks up.", "inputSchema": {"type": "object"}}
    client.ask("_tool/register", sessionId=session, tools=[tool])
    client.run(session, call("lookup"))
    assert "likes herons" in rig.last.text
    assert rig.last.results() == ["ran lookup"]
    other = connect()
    assert other.ask("session/list") == other.ask("_session/list") == {"sessions": []}
    stranger = connect(greet=False)
    for meta in ({"capabilities": ["telepathy"]}, {"capabilities": "memory"}, {"tenant": 5}):
        assert stranger.refusal("initialize", protocolVersion=client.version, _meta=meta).code == -32602


def test_a_module_that_a_thread_loads_during_the_start_is_loaded_whole(tmp_path):
    program = """
import importlib, sys, threading
from acp_server import startup
startup.begin()
importlib.import_module("acp_runtime.mcp.servers")
assert "mcp" not in sys.modules
thread = threading.Thread(target=importlib.import_module, args=["acp_runtime.mcp.connection"])
thread.start()
thread.join()
assert "mcp" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
