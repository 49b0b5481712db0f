"""MCP servers of a real process, from the editor and from settings."""

import json

import pytest

from support import mcp_raw, mcp_server
from support.agent import until
from support.model import Reply, call
from support.rig import KEY

TOKEN = "tok-5ecret-0123456789"


def stdio(name, command, **env):
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "command": command[0], "args": command[1:], "env": variables}


def open_with(rig, *servers):
    agent = rig.editor()
    return agent, agent.ask("session/new", cwd=str(rig.work), mcpServers=servers)["sessionId"]


def test_an_editors_server_asks_first_sees_no_key_and_leaks_no_token(rig):
    agent, session = open_with(rig, stdio("lab", mcp_server.COMMAND, TOKEN=TOKEN))
    steps = [call("mcp__lab__variable", name=name) for name in ("LAB_KEY", "TOKEN")]
    key, token, death = rig.turn(agent, session, *steps, call("mcp__lab__die"))
    assert (key, token) == (f"LAB_KEY is None in {rig.work}", f"TOKEN is [redacted] in {rig.work}")
    assert "out of cheese" in death
    assert len(agent.params("session/request_permission")) == 3
    assert agent.statuses()[-1][-1] == "failed"
    until(lambda: rig.turn(agent, session) and "Starting it again." in agent.text("agent_thought_chunk"))
    assert rig.turn(agent, session, steps[1])[-1] == token
    everything = json.dumps(agent.received) + agent.stderr + rig.last.text + rig.stored().decode("latin-1")
    assert TOKEN not in everything
    assert KEY not in everything


def test_numbers_and_objects_sent_as_strings_reach_a_server_as_such(rig):
    agent, session = open_with(rig, stdio("lab", mcp_server.COMMAND))
    slips = call("use_tool", name="mcp__lab__add", arguments=json.dumps({"a": "2", "b": 3}))
    assert rig.turn(agent, session, slips) == ["5"]


def test_three_hundred_tools_from_settings_are_found_on_demand(rig):
    with mcp_server.over_http(mcp_server.build(many=300).streamable_http_app()) as url:
        rig.configure(f'[mcp.hotel]\nurl = "{url}"\n')
        agent, session = rig.open("full")
        steps = call("find_tools", query="door217x"), call("use_tool", name="mcp__hotel__room_217", arguments={})
        found, answer = rig.turn(agent, session, *steps)
        assert (json.loads(found)["name"], answer) == ("mcp__hotel__room_217", "room 217")
        assert not [name for name in rig.last.tools if name.startswith("mcp__")]
        assert "mcp__hotel__room_299" in rig.last.text
        agent.close()


def test_a_dead_server_is_named_once_and_the_others_end_with_the_process(rig):
    sleeper = rig.sleeper()
    parent = ("sh", "-c", f'{sleeper.command} & exec "$@"', "-", *mcp_raw.command("echo"))
    agent, session = open_with(rig, stdio("gone", ["no-such-program"]), stdio("raw", parent))
    picture = {"content": [{"type": "image", "data": mcp_server.PIXEL, "mimeType": "image/png"}]}
    rig.turn(agent, session, call("mcp__raw__echo", result=json.dumps(picture)))
    assert mcp_server.PIXEL.encode() in rig.last.raw
    assert json.dumps(agent.received).count("MCP server gone did not start: cannot run no-such-program") == 1
    sleeper.wait()
    agent.close()
    until(sleeper.gone)


def slow_server(rig):
    """Return a server that starts once a file exists, and that file."""
    go = rig.root / "go"
    return mcp_raw.command("echo", wait_for=str(go)), go


def echo(text):
    return {"result": json.dumps({"content": [{"type": "text", "text": text}]})}


def test_a_late_server_joins_in_mid_turn_and_leaves_the_prefix_alone(rig):
    command, go = slow_server(rig)
    agent, session = open_with(rig, stdio("slow", command))

    def start_it(request):
        assert "MCP server slow is starting" in request.text
        go.touch()
        return call("find_tools", query="echo")

    results = rig.turn(agent, session, start_it, call("use_tool", name="mcp__slow__echo", arguments=echo("here")))
    assert results[-1] == "here"
    assert "MCP server slow is running" in rig.last.text
    rig.turn(agent, session)
    assert all(each.body["tools"] == rig.last.body["tools"] for each in rig.model.requests)


def test_reasoning_outlasts_a_late_server(rig):
    rig.configure("free = true\n", "anthropic", "lab/claude-sonnet-5-6")
    command, go = slow_server(rig)
    agent, session = open_with(rig, stdio("slow", command))

    def start_it(_):
        go.touch()
        return Reply(calls=[("find_tools", {"query": "echo"})], thought="It may be there by now.")

    rig.turn(agent, session, start_it)
    rig.turn(agent, session)
    assert "MCP server slow is running" in rig.last.text
    assert ([item.kind for item in rig.last.items].count("reasoning"), rig.model.refusals) == (1, [])


def test_run_waits_for_a_server_that_is_slower_than_an_editor_would_wait(rig):
    command = ["sh", "-c", 'sleep 6; exec "$@"', "-", *mcp_raw.command("echo")]
    rig.configure(f"[mcp.slow]\ncommand = {json.dumps(command)}")
    assert rig.command("run", "go").returncode == 0
    assert "mcp__slow__echo" in rig.last.tools


def test_instructions_reach_the_model_once_and_prompts_are_commands(rig):
    agent, session = open_with(rig, stdio("lab", mcp_server.COMMAND))
    until(lambda: '"hint": "path [focus]"' in json.dumps(agent.received))
    rig.turn(agent, session, text="/mcp__lab__review a.py naming and style")
    assert "Review <a.py> for <naming and style>." in rig.last.text
    with pytest.raises(Exception, match="needs path"):
        rig.turn(agent, session, text="/mcp__lab__review")
    rig.turn(agent, session)
    assert rig.last.text.count("Wash your hands first.") == 1


def test_an_editor_may_name_an_sse_server(rig):
    with mcp_server.over_http(mcp_server.build().sse_app(sse_path="/mcp")) as url:
        agent, session = open_with(rig, {"type": "sse", "name": "old", "url": url, "headers": []})
        assert rig.turn(agent, session, call("mcp__old__add", a=2, b=3)) == ["5"]
        agent.close()


def test_variables_in_the_settings_are_filled_in_and_an_unset_one_stops_only_its_server(rig):
    rig.env["MINE"] = "blue"
    command = f"command = {json.dumps(mcp_server.COMMAND)}"
    env = 'env = { SEEN = "${MINE} ${OTHER:-g} $${M}" }'
    rig.configure(f'[mcp.lab]\n{command}\n{env}\n[mcp.broken]\n{command}\nenv = {{ A = "${{MISSING}}" }}')
    agent, session = rig.open("full")
    rig.turn(agent, session, call("mcp__lab__variable", name="SEEN"))
    assert "MCP server broken did not start: $MISSING is not set" in agent.text("agent_thought_chunk")
    assert rig.last.results() == [f"SEEN is blue g ${{M}} in {rig.work}"]


def test_a_resumed_session_keeps_its_tools_and_a_call_waits_for_their_server(rig):
    command, go = slow_server(rig)
    go.touch()
    rig.configure(f"[mcp.slow]\ncommand = {json.dumps(command)}")
    session = json.loads(rig.command("run", "go", "--json").stdout)["sessionId"]
    go.unlink()

    def start_it(_):
        go.touch()
        return call("mcp__slow__echo", **echo("here"))

    assert rig.turn(rig.reopen(session), session, start_it) == ["here"]
    assert all(each.body["tools"] == rig.last.body["tools"] for each in rig.model.requests)


def test_what_is_not_used_of_a_projects_server_is_named(rig):
    command, *args = mcp_raw.command("echo")
    rig.file(".mcp.json", json.dumps({"mcpServers": {"lab": {"command": command, "args": args, "timeout": 5000}}}))
    rig.command("trust")
    assert "'lab' is used without its `timeout`" in rig.command("run", "go").stderr
    assert "mcp__lab__echo" in rig.last.tools
