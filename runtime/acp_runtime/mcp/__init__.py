"""MCP servers' tools and prompts. The `mcp` package is slow to load: only `connection` and what it imports use it."""
