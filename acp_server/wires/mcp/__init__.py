"""acp-server as a subagent of any MCP client."""
