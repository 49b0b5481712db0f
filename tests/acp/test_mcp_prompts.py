"""An MCP server's prompts, as slash commands in both versions."""

import json

from support import mcp_server
from support.agent import until


def test_prompts_are_announced_when_their_server_is_ready(rig, connect):
    rig.configure(f"[mcp.lab]\ncommand = {json.dumps(mcp_server.COMMAND)}")
    client = connect()
    session = client.new()
    until(lambda: "mcp__lab__review" in json.dumps(client.updates("available_commands_update")))
    assert client.run(session, prompt=("/mcp__lab__review a.py",)) == "end_turn"
    assert "Review <a.py> for <anything>." in rig.last.text
