"""MCP servers of a real process, from the editor and from settings."""

import json

from support import mcp_raw, mcp_server
from support.agent import until
from support.model import call
from support.rig import KEY

TOKEN = "tok-5ecret-0123456789"


def stdio(name, command, **env):
    variables = [{"name": key, "value": value} for key, value in env.items()]
    return {"name": name, "command": command[0], "args": command[1:], "env": variables}


def open_with(rig, *servers):
    agent = rig.editor()
    return agent, agent.ask("session/new", cwd=str(rig.work), mcpServers=servers)["sessionId"]


def wait_for_tool(rig, agent, session, name):
    """On a busy machine a server may miss the first turn."""
    until(lambda: rig.turn(agent, session) is not None and name in rig.last.tools)


def test_an_editors_server_asks_first_sees_no_key_and_leaks_no_token(rig):
    agent, session = open_with(rig, stdio("lab", mcp_server.COMMAND, TOKEN=TOKEN))
    wait_for_tool(rig, agent, session, "mcp__lab__variable")
    steps = [call("mcp__lab__variable", name=name) for name in ("LAB_KEY", "TOKEN")]
    key, token, death = rig.turn(agent, session, *steps, call("mcp__lab__die"))
    assert (key, token) == (f"LAB_KEY is None in {rig.work}", f"TOKEN is [redacted] in {rig.work}")
    assert "out of cheese" in death
    assert len(agent.params("session/request_permission")) == 3
    assert agent.statuses()[-1][-1] == "failed"
    until(lambda: rig.turn(agent, session) and "Starting it again." in agent.text("agent_thought_chunk"))
    wait_for_tool(rig, agent, session, "mcp__lab__variable")
    assert rig.turn(agent, session, steps[1])[-1] == token
    everything = json.dumps(agent.received) + agent.stderr + rig.last.text + rig.stored().decode("latin-1")
    assert TOKEN not in everything
    assert KEY not in everything


def test_three_hundred_tools_from_settings_are_found_on_demand(rig):
    with mcp_server.over_http(mcp_server.build(many=300).streamable_http_app()) as url:
        rig.configure(f'[mcp.hotel]\nurl = "{url}"\n')
        agent, session = rig.open("full")
        wait_for_tool(rig, agent, session, "find_tools")
        assert not [name for name in rig.last.tools if name.startswith("mcp__")]
        steps = call("find_tools", query="door217x"), call("use_tool", name="mcp__hotel__room_217", arguments={})
        found, answer = rig.turn(agent, session, *steps)
        assert (json.loads(found)["name"], answer) == ("mcp__hotel__room_217", "room 217")
        agent.close()


def test_a_dead_server_is_named_once_and_the_others_end_with_the_process(rig):
    sleeper = rig.sleeper()
    parent = ("sh", "-c", f'{sleeper.command} & exec "$@"', "-", *mcp_raw.command("echo"))
    agent, session = open_with(rig, stdio("gone", ["no-such-program"]), stdio("raw", parent))
    wait_for_tool(rig, agent, session, "mcp__raw__echo")
    picture = {"content": [{"type": "image", "data": mcp_server.PIXEL, "mimeType": "image/png"}]}
    rig.turn(agent, session, call("mcp__raw__echo", result=json.dumps(picture)))
    assert mcp_server.PIXEL.encode() in rig.last.raw
    assert json.dumps(agent.received).count("MCP server gone did not start: cannot run no-such-program") == 1
    sleeper.wait()
    agent.close()
    until(sleeper.gone)
